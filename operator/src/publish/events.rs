//! Turns the changes of an experiment's status into Kubernetes events. There is no I/O here.

use kube::runtime::events::{Event, EventType};
use mcpfault_analysis::and_list;
use mcpfault_crds::status::{CheckStatus, Condition, ConditionType, Phase, Status, Verdict};

const MAX_NOTE_BYTES: usize = 1000;
const MAX_ACTION_BYTES: usize = 100;

/// The events that tell what has changed from one status to the next.
pub fn events_between(old: &Status, new: &Status) -> Vec<Event> {
    let mut events = Vec::new();
    events.extend(attachment_event(old, new));
    events.extend(condition_warnings(old, new));
    events.extend(pause_event(old, new));
    if new.stage != old.stage
        && let Some(stage) = &new.stage
    {
        events.push(normal("StageStarted", &format!("stage {stage} has begun")));
    }
    for check in &new.checks {
        if check.result == Verdict::Failed && !is_reported_in(old, check) {
            events.push(failed_check_event(check));
        }
    }
    events.extend(completion_event(old, new));
    events
}

pub fn normal(reason: &str, note: &str) -> Event {
    event(EventType::Normal, reason, note)
}

pub fn warning(reason: &str, note: &str) -> Event {
    event(EventType::Warning, reason, note)
}

fn event(type_: EventType, reason: &str, note: &str) -> Event {
    let note = &note[..note.floor_char_boundary(MAX_NOTE_BYTES)];
    Event {
        type_,
        reason: reason.into(),
        note: Some(note.into()),
        // Events with one reason and action are merged into one, whatever their notes say.
        action: note[..note.floor_char_boundary(MAX_ACTION_BYTES)].into(),
        secondary: None,
    }
}

/// The condition as it is now, if it is new or has another reason than before.
fn changed_condition<'a>(old: &Status, new: &'a Status, kind: ConditionType) -> Option<&'a Condition> {
    let condition = new.condition(kind)?;
    let is_unchanged = old.condition(kind).is_some_and(|before| before.reason == condition.reason);
    if is_unchanged { None } else { Some(condition) }
}

fn attachment_event(old: &Status, new: &Status) -> Option<Event> {
    let Condition { status, reason, message, .. } = changed_condition(old, new, ConditionType::Attached)?;
    if reason == "Released" {
        return None;
    }
    let is_expected = status == "True" || reason == "Starting" || reason == "WaitingForStart";
    if is_expected { Some(normal(reason, message)) } else { Some(warning(reason, message)) }
}

fn condition_warnings(old: &Status, new: &Status) -> Vec<Event> {
    let mut warnings = Vec::new();
    for kind in [ConditionType::SeesAllTraffic, ConditionType::Steered, ConditionType::Uninterrupted] {
        if let Some(condition) = changed_condition(old, new, kind)
            && condition.status == "False"
        {
            warnings.push(warning(&condition.reason, &condition.message));
        }
    }
    if let Some(allowed) = changed_condition(old, new, ConditionType::FaultsAllowed)
        && allowed.reason == "NoSafetyReading"
    {
        warnings.push(warning(&allowed.reason, &allowed.message));
    }
    warnings
}

fn pause_event(old: &Status, new: &Status) -> Option<Event> {
    let was_paused = old.phase == Phase::Paused;
    if !was_paused && new.phase == Phase::Paused {
        let allowed = new.condition(ConditionType::FaultsAllowed);
        Some(normal("Paused", allowed.map_or("", |allowed| &allowed.message)))
    } else if was_paused && new.phase == Phase::Running {
        Some(normal("Resumed", "the faults and the stage's clock go on"))
    } else {
        None
    }
}

fn is_reported_in(status: &Status, check: &CheckStatus) -> bool {
    status.checks.iter().any(|was| was.name == check.name && was.result == check.result && was.agents == check.agents)
}

fn failed_check_event(check: &CheckStatus) -> Event {
    let against = if check.agents.is_empty() { String::new() } else { format!(" against {}", and_list(&check.agents)) };
    warning("CheckFailed", &format!("{} failed{against}: {}", check.name, check.message))
}

fn completion_event(old: &Status, new: &Status) -> Option<Event> {
    let complete = changed_condition(old, new, ConditionType::Complete)?;
    if complete.status != "True" {
        return None;
    }
    let type_ = if new.verdict == Some(Verdict::Passed) { EventType::Normal } else { EventType::Warning };
    Some(event(type_, &format!("{:?}", new.phase), &format!("{}: {}", complete.reason, complete.message)))
}
