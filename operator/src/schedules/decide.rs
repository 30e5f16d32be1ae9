//! Decides what a schedule does now. There is no I/O here.

use jiff::Timestamp;
use kube::ResourceExt;
use mcpfault_crds::{
    schedule::{McpFaultSchedule, ScheduleStatus},
    spec::McpFaultExperiment,
    status::{Condition, Verdict, api_time},
};
use mcpfault_protocol::time::Time;

pub struct ScheduleActions {
    pub create: Option<McpFaultExperiment>,
    pub delete: Vec<String>,
    pub status: ScheduleStatus,
}

impl ScheduleActions {
    /// Says that the API server would not take the experiment.
    pub fn mark_refused(&mut self, schedule: &McpFaultSchedule, why: &str) {
        let earlier = schedule.status.as_ref().and_then(|status| status.last_schedule_time.clone());
        self.status.last_skipped_time = std::mem::replace(&mut self.status.last_schedule_time, earlier);
        self.status.active = None;
        self.status.last_skipped_reason = Some(format!("the experiment was refused: {why:.500}"));
    }
}

/// `owned` are the experiments that it has made.
pub fn next(
    schedule: &McpFaultSchedule,
    owned: &[McpFaultExperiment],
    halted: bool,
    now: Timestamp,
) -> ScheduleActions {
    let spec = &schedule.spec;
    let mut status = schedule.status.clone().unwrap_or_default();
    status.active = owned.iter().find(|experiment| verdict(experiment).is_none()).map(ResourceExt::name_any);
    let times = spec.times();
    let suspended = spec.suspend == Some(true);
    let mut create = None;
    let settled = [&status.last_schedule_time, &status.last_skipped_time].into_iter().flatten().max();
    let since = settled
        .or(schedule.metadata.creation_timestamp.as_ref())
        .map_or(now, |time| Time(time.0.as_microsecond()).into());
    // Only the latest time counts, so missed ones never come in a burst.
    if let Some(due) = times.as_ref().ok().and_then(|times| times.latest(now)).filter(|due| *due > since) {
        let deadline = spec.deadline();
        let name = format!("{}-{}", schedule.name_any(), due.as_second() / 60);
        let experiment = schedule.experiment(&name, Some(api_time(due)));
        let made = owned.iter().any(|owned| owned.metadata.name == experiment.metadata.name);
        let skipped = match &status.active {
            _ if made => None,
            _ if suspended => Some("the schedule was suspended".into()),
            _ if halted => Some("all experiments were halted".into()),
            Some(active) => Some(format!("experiment {active} was still going")),
            None => (now.duration_since(due).unsigned_abs() > deadline.0)
                .then(|| format!("it was more than {deadline} ago")),
        };
        if skipped.is_some() {
            status.last_skipped_time = Some(api_time(due));
            status.last_skipped_reason = skipped;
        } else {
            status.last_schedule_time = Some(api_time(due));
            create = (!made).then_some(experiment);
            status.active = create.as_ref().map(ResourceExt::name_any).or(status.active);
        }
    }
    status.next_schedule_time = times.as_ref().ok().and_then(|times| times.after(now)).map(api_time);
    let (ready, reason, message) = match times {
        Err(problem) => ("False", "InvalidSchedule", format!("{}: {}", problem.path, problem.message)),
        Ok(_) if suspended => ("False", "Suspended", "set spec.suspend to false to go on".into()),
        Ok(_) => ("True", "Scheduled", String::new()),
    };
    let since = status.conditions.first().filter(|old| old.status == ready).map(|old| old.last_transition_time.clone());
    status.conditions = vec![Condition {
        type_: "Ready".into(),
        status: ready.into(),
        reason: reason.into(),
        message,
        last_transition_time: since.unwrap_or_else(|| api_time(now)),
        observed_generation: schedule.metadata.generation,
    }];
    let limits = [(true, spec.successful_jobs_history_limit), (false, spec.failed_jobs_history_limit)];
    let delete = limits.into_iter().flat_map(|(passed, limit)| {
        let mut ended: Vec<_> = owned
            .iter()
            .filter(|owned| verdict(owned).is_some_and(|verdict| (verdict == Verdict::Passed) == passed))
            .collect();
        ended.sort_by_key(|experiment| std::cmp::Reverse((experiment.creation_timestamp(), experiment.name_any())));
        ended.into_iter().skip(limit.unwrap_or(3) as usize).map(ResourceExt::name_any)
    });
    ScheduleActions { create, delete: delete.collect(), status }
}

/// None until it has ended.
fn verdict(experiment: &McpFaultExperiment) -> Option<Verdict> {
    experiment.status.as_ref().filter(|status| status.phase.is_final())?.verdict
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A schedule for ten in the morning in Berlin, made on the 1st of March 2030. Clocks go forward on the 31st.
    fn actions(change: Value, status: Value, owned: &[(&str, &str)], halted: bool, now: &str) -> ScheduleActions {
        let template = json!({"targets": [], "stages": []});
        let mut spec =
            json!({"schedule": "0 10 * * *", "timeZone": "Europe/Berlin", "jobTemplate": {"spec": template}});
        spec.as_object_mut().unwrap().extend(change.as_object().cloned().unwrap());
        let metadata = json!({"name": "s", "uid": "u", "creationTimestamp": "2030-03-01T12:00:00Z"});
        let schedule = serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap();
        let experiment = |(name, verdict): &(&str, &str)| {
            let status = if verdict.is_empty() { json!({}) } else { json!({"phase": "Completed", "verdict": verdict}) };
            serde_json::from_value(json!({"metadata": {"name": name}, "spec": template, "status": status})).unwrap()
        };
        next(
            &schedule,
            &owned.iter().map(experiment).collect::<Vec<_>>(),
            halted,
            format!("2030-{now}Z").parse().unwrap(),
        )
    }

    #[test]
    fn one_experiment_is_made_on_time_or_the_skip_is_explained() {
        let none = json!({});
        let done = json!({"lastScheduleTime": "2030-03-02T09:00:00Z"});
        for (change, status, owned, halted, now, wanted) in [
            (&none, &none, &[][..], false, "03-01T12:01:00", "nothing"),
            (&none, &none, &[], false, "03-02T08:59:59", "nothing"),
            (&none, &none, &[], false, "03-02T09:00:00.5", "start 2030-03-02T09:00:00Z"),
            (&none, &done, &[], false, "03-02T09:00:30", "nothing"),
            (&none, &done, &[], false, "03-31T08:04:00", "start 2030-03-31T08:00:00Z"),
            (&none, &done, &[], false, "03-31T08:06:00", "it was more than 5m ago"),
            (&none, &done, &[("s-1", "")], false, "03-03T09:00:00", "experiment s-1 was still going"),
            (&none, &none, &[], true, "03-02T09:00:00", "all experiments were halted"),
            (&json!({"suspend": true}), &none, &[], false, "03-02T09:00:00", "the schedule was suspended"),
            (&json!({"timeZone": "Mars"}), &none, &[], false, "03-02T09:00:00", "nothing"),
        ] {
            let actions = actions(change.clone(), status.clone(), owned, halted, now);
            let started = actions.create.map(|experiment| format!("start {}", experiment.spec.start_at.unwrap().0));
            assert_eq!(started.or(actions.status.last_skipped_reason).as_deref().unwrap_or("nothing"), wanted, "{now}");
        }
    }

    #[test]
    fn history_keeps_the_newest_of_each_kind_and_whatever_is_running() {
        let owned = [("1", "Passed"), ("2", "Failed"), ("3", "Inconclusive"), ("4", "Passed"), ("5", "")];
        let limits = json!({"successfulJobsHistoryLimit": 0, "failedJobsHistoryLimit": 1});
        assert_eq!(actions(limits, json!({}), &owned, false, "03-01T13:00:00").delete, ["4", "1", "2"]);
    }
}
