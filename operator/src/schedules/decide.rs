//! Decides what a schedule does now. There is no I/O here.

use std::cmp::Reverse;

use jiff::Timestamp;
use kube::ResourceExt;
use mcpfault_crds::{
    schedule::{McpFaultSchedule, ScheduleStatus},
    spec::McpFaultExperiment,
    status::{Condition, Verdict, api_time},
};
use mcpfault_protocol::time::Time;

const DEFAULT_HISTORY_LIMIT: usize = 3;

pub struct ScheduleActions {
    pub create: Option<McpFaultExperiment>,
    pub delete: Vec<String>,
    pub status: ScheduleStatus,
}

impl ScheduleActions {
    /// Says that the API server would not take the experiment.
    pub fn mark_refused(&mut self, schedule: &McpFaultSchedule, why: &str) {
        let earlier = schedule.status.as_ref().and_then(|status| status.last_schedule_time.clone());
        self.status.last_skipped_time = self.status.last_schedule_time.take();
        self.status.last_schedule_time = earlier;
        self.status.active = None;
        self.status.last_skipped_reason = Some(format!("the experiment was refused: {why:.500}"));
    }
}

/// `owned` are the experiments that it has made.
pub fn next(
    schedule: &McpFaultSchedule,
    owned: &[McpFaultExperiment],
    is_halted: bool,
    now: Timestamp,
) -> ScheduleActions {
    let mut status = schedule.status.clone().unwrap_or_default();
    status.active = owned.iter().find(|experiment| verdict(experiment).is_none()).map(ResourceExt::name_any);
    let times = schedule.spec.times();
    let mut create = None;
    // Only the latest time counts, so missed ones never come in a burst.
    if let Ok(times) = &times
        && let Some(due) = times.latest(now)
        && due > handled_until(schedule, &status, now)
    {
        let name = format!("{}-{}", schedule.name_any(), due.as_second() / 60);
        let experiment = schedule.experiment(&name, Some(api_time(due)));
        let is_already_made = owned.iter().any(|made| made.metadata.name == experiment.metadata.name);
        if is_already_made {
            status.last_schedule_time = Some(api_time(due));
        } else if let Some(reason) = reason_to_skip(schedule, &status, is_halted, due, now) {
            status.last_skipped_time = Some(api_time(due));
            status.last_skipped_reason = Some(reason);
        } else {
            status.last_schedule_time = Some(api_time(due));
            status.active = Some(experiment.name_any());
            create = Some(experiment);
        }
    }
    status.next_schedule_time = times.as_ref().ok().and_then(|times| times.after(now)).map(api_time);
    let problem = times.err().map(|problem| format!("{}: {}", problem.path, problem.message));
    status.conditions = vec![ready_condition(schedule, &status, problem, now)];
    ScheduleActions { create, delete: beyond_history_limits(schedule, owned), status }
}

/// The latest time that has been run or skipped or, with none, when the schedule was made.
fn handled_until(schedule: &McpFaultSchedule, status: &ScheduleStatus, now: Timestamp) -> Timestamp {
    let last_handled = status.last_schedule_time.as_ref().max(status.last_skipped_time.as_ref());
    match last_handled.or(schedule.metadata.creation_timestamp.as_ref()) {
        Some(time) => Time(time.0.as_microsecond()).into(),
        None => now,
    }
}

fn reason_to_skip(
    schedule: &McpFaultSchedule,
    status: &ScheduleStatus,
    is_halted: bool,
    due: Timestamp,
    now: Timestamp,
) -> Option<String> {
    let deadline = schedule.spec.deadline();
    if is_suspended(schedule) {
        Some("the schedule was suspended".into())
    } else if is_halted {
        Some("all experiments were halted".into())
    } else if let Some(active) = &status.active {
        Some(format!("experiment {active} was still going"))
    } else if now.duration_since(due).unsigned_abs() > deadline.0 {
        Some(format!("it was more than {deadline} ago"))
    } else {
        None
    }
}

/// `problem` says why the schedule's times cannot be read.
fn ready_condition(
    schedule: &McpFaultSchedule,
    status: &ScheduleStatus,
    problem: Option<String>,
    now: Timestamp,
) -> Condition {
    let (ready, reason, message) = if let Some(problem) = problem {
        ("False", "InvalidSchedule", problem)
    } else if is_suspended(schedule) {
        ("False", "Suspended", "set spec.suspend to false to go on".into())
    } else {
        ("True", "Scheduled", String::new())
    };
    let last_transition_time = match status.conditions.first() {
        Some(old) if old.status == ready => old.last_transition_time.clone(),
        _ => api_time(now),
    };
    Condition {
        type_: "Ready".into(),
        status: ready.into(),
        reason: reason.into(),
        message,
        last_transition_time,
        observed_generation: schedule.metadata.generation,
    }
}

/// The names of the ended experiments that are too old to keep. Those that passed are counted apart from the others.
fn beyond_history_limits(schedule: &McpFaultSchedule, owned: &[McpFaultExperiment]) -> Vec<String> {
    let mut ended: Vec<_> = owned.iter().filter(|experiment| verdict(experiment).is_some()).collect();
    ended.sort_by_key(|experiment| Reverse((experiment.creation_timestamp(), experiment.name_any())));
    let (passed, others): (Vec<_>, Vec<_>) =
        ended.into_iter().partition(|experiment| verdict(experiment) == Some(Verdict::Passed));
    let spec = &schedule.spec;
    let mut too_old = Vec::new();
    for (newest_first, limit) in
        [(passed, spec.successful_jobs_history_limit), (others, spec.failed_jobs_history_limit)]
    {
        let kept = limit.map_or(DEFAULT_HISTORY_LIMIT, |limit| limit as usize);
        too_old.extend(newest_first.into_iter().skip(kept).map(ResourceExt::name_any));
    }
    too_old
}

fn is_suspended(schedule: &McpFaultSchedule) -> bool {
    schedule.spec.suspend == Some(true)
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
