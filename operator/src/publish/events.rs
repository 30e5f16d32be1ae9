//! Turns the changes of an experiment's status into Kubernetes events. There is no I/O here.

use kube::runtime::events::{Event, EventType};
use mcpfault_analysis::and_list;
use mcpfault_crds::status::{CheckStatus, ConditionType, Phase, Status, Verdict};

pub fn event(is_normal: bool, reason: &str, note: &str) -> Event {
    let note = &note[..note.floor_char_boundary(1000)];
    Event {
        type_: if is_normal { EventType::Normal } else { EventType::Warning },
        reason: reason.into(),
        note: Some(note.into()),
        // Events with one reason and action are merged into one, whatever their notes say.
        action: note[..note.floor_char_boundary(100)].into(),
        secondary: None,
    }
}

/// The story of what changed.
pub fn events(old: &Status, new: &Status) -> Vec<Event> {
    let mut events = Vec::new();
    let mut add = |is_normal: bool, reason: &str, note: &str| events.push(event(is_normal, reason, note));
    let changed =
        |kind| new.condition(kind).filter(|now| old.condition(kind).is_none_or(|before| before.reason != now.reason));
    if let Some(attached) = changed(ConditionType::Attached).filter(|attached| attached.reason != "Released") {
        add(
            attached.status == "True" || ["Starting", "WaitingForStart"].contains(&attached.reason.as_str()),
            &attached.reason,
            &attached.message,
        );
    }
    let troubles = [ConditionType::SeesAllTraffic, ConditionType::Steered, ConditionType::Uninterrupted].map(changed);
    for trouble in troubles.into_iter().flatten().filter(|condition| condition.status == "False") {
        add(false, &trouble.reason, &trouble.message);
    }
    if let Some(allowed) = changed(ConditionType::FaultsAllowed).filter(|allowed| allowed.reason == "NoSafetyReading") {
        add(false, &allowed.reason, &allowed.message);
    }
    match (old.phase, new.phase) {
        (Phase::Paused, Phase::Paused) => {}
        (_, Phase::Paused) => {
            let allowed = new.condition(ConditionType::FaultsAllowed);
            add(true, "Paused", allowed.map_or("", |allowed| &allowed.message));
        }
        (Phase::Paused, Phase::Running) => add(true, "Resumed", "the faults and the stage's clock go on"),
        _ => {}
    }
    if let Some(stage) = new.stage.as_ref().filter(|_| new.stage != old.stage) {
        add(true, "StageStarted", &format!("stage {stage} has begun"));
    }
    let is_known = |check: &CheckStatus| {
        old.checks.iter().any(|was| was.name == check.name && was.result == check.result && was.agents == check.agents)
    };
    for check in new.checks.iter().filter(|check| check.result == Verdict::Failed && !is_known(check)) {
        let against =
            if check.agents.is_empty() { String::new() } else { format!(" against {}", and_list(&check.agents)) };
        add(false, "CheckFailed", &format!("{} failed{against}: {}", check.name, check.message));
    }
    if let Some(complete) = changed(ConditionType::Complete).filter(|complete| complete.status == "True") {
        add(
            new.verdict == Some(Verdict::Passed),
            &format!("{:?}", new.phase),
            &format!("{}: {}", complete.reason, complete.message),
        );
    }
    events
}
