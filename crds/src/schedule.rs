//! `McpFaultSchedule`: makes experiments from a template, with a CronJob's field names.

use std::{collections::BTreeMap, time::Duration};

use croner::{
    Cron,
    parser::{CronParser, Seconds, Year},
};
use jiff::{Timestamp, tz::TimeZone};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::{CustomResource, Resource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    duration::GoDuration,
    problem::Problem,
    spec::{McpFaultExperiment, Spec},
};

/// On each of a schedule's experiments, the schedule's name.
pub const LABEL: &str = "mcpfault.dev/schedule";

/// Makes an McpFaultExperiment from a template at set times.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "mcpfault.dev",
    version = "v1alpha1",
    kind = "McpFaultSchedule",
    doc = "Makes an McpFaultExperiment from a template at set times. Runs never overlap, and missed ones are not made up.",
    shortname = "mfs",
    namespaced,
    status = "ScheduleStatus",
    printcolumn = r#"{"name": "Schedule", "type": "string", "jsonPath": ".spec.schedule"}"#,
    printcolumn = r#"{"name": "Timezone", "type": "string", "jsonPath": ".spec.timeZone"}"#,
    printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.conditions[0].reason"}"#,
    printcolumn = r#"{"name": "Active", "type": "string", "jsonPath": ".status.active"}"#,
    printcolumn = r#"{"name": "Next", "type": "string", "jsonPath": ".status.nextScheduleTime"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct Schedule {
    /// When, in the five fields of cron, such as `0 10 * * MON`; or @hourly, @daily, @weekly, @monthly or @yearly.
    #[schemars(pattern(r"^(@[a-z]+|\S+( +\S+){4})$"))]
    pub schedule: String,
    /// The IANA time zone of the schedule, such as Europe/Berlin. Default: UTC.
    pub time_zone: Option<String>,
    /// Make no experiments for now. One that is running goes on.
    pub suspend: Option<bool>,
    /// How late an experiment may be made, or start, after its time. Default: 300.
    #[schemars(range(min = 10, max = 2_592_000))]
    pub starting_deadline_seconds: Option<u32>,
    /// Only Forbid: a time that comes while the last run is still going is skipped.
    pub concurrency_policy: Option<ConcurrencyPolicy>,
    /// How many Passed experiments to keep. Default: 3.
    pub successful_jobs_history_limit: Option<u32>,
    /// How many Failed or Inconclusive experiments to keep. Default: 3.
    pub failed_jobs_history_limit: Option<u32>,
    /// The experiment to make.
    pub job_template: Template,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ConcurrencyPolicy {
    Forbid,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Template {
    /// For each experiment.
    pub metadata: Option<TemplateMetadata>,
    /// The spec of an McpFaultExperiment. Its startAt is replaced by the scheduled time.
    pub spec: Spec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TemplateMetadata {
    /// Its labels.
    pub labels: Option<BTreeMap<String, String>>,
    /// Its annotations.
    pub annotations: Option<BTreeMap<String, String>>,
}

/// What the schedule has done, and does next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ScheduleStatus {
    /// The experiment that has not ended yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub active: Option<String>,
    /// The last time for which an experiment was made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_schedule_time: Option<Time>,
    /// The last time for which none was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_skipped_time: Option<Time>,
    /// Why not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_skipped_reason: Option<String>,
    /// The next time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_schedule_time: Option<Time>,
    /// Ready. When it is False, the message says what to do.
    pub conditions: Vec<Condition>,
}

/// A schedule's times.
pub struct Times {
    cron: Cron,
    zone: TimeZone,
}

impl McpFaultSchedule {
    /// One of its experiments. With no `start_at`, that starts at once.
    pub fn experiment(&self, name: &str, start_at: Option<Time>) -> McpFaultExperiment {
        let template = self.spec.job_template.clone();
        let mut experiment = McpFaultExperiment::new(name, template.spec);
        experiment.spec.start_at = start_at;
        experiment.spec.start_deadline.get_or_insert(self.spec.deadline());
        let metadata = template.metadata.unwrap_or_default();
        experiment.metadata.labels = metadata.labels;
        experiment.metadata.annotations = metadata.annotations;
        experiment.labels_mut().insert(LABEL.into(), self.name_any());
        experiment.metadata.owner_references = self.controller_owner_ref(&()).map(|owner| vec![owner]);
        experiment
    }
}

impl Schedule {
    pub fn deadline(&self) -> GoDuration {
        GoDuration(Duration::from_secs(self.starting_deadline_seconds.unwrap_or(300).into()))
    }

    pub fn times(&self) -> Result<Times, Problem> {
        let problem = |field: &str, message: String| Problem { path: format!("spec.{field}"), message };
        let parser =
            CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true).build();
        let cron = parser.parse(&self.schedule).map_err(|error| problem("schedule", error.to_string()))?;
        let zone = self.time_zone.as_deref().map_or(Ok(TimeZone::UTC), TimeZone::get);
        let zone = zone.map_err(|_| problem("timeZone", "must be an IANA time zone, such as Europe/Berlin".into()))?;
        let times = Times { cron, zone };
        if times.after(Timestamp::now()).is_none() {
            return Err(problem("schedule", "no day matches it".into()));
        }
        Ok(times)
    }
}

impl Times {
    pub fn after(&self, time: Timestamp) -> Option<Timestamp> {
        Some(self.cron.find_next_occurrence(&self.local(time)?, false).ok()?.timestamp())
    }

    /// The last one that is no later than `time`.
    pub fn latest(&self, time: Timestamp) -> Option<Timestamp> {
        Some(self.cron.find_previous_occurrence(&self.local(time)?, true).ok()?.timestamp())
    }

    fn local(&self, time: Timestamp) -> Option<jiff::ZonedDateTime> {
        Some(Timestamp::from_second(time.as_second()).ok()?.to_zoned_datetime(self.zone.clone()))
    }
}
