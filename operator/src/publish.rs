//! Writes an experiment's status and events, apart from its run, so that a slow API server never holds up a lease.

use std::{sync::Arc, time::Duration};

use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::events::{Event, EventType, Recorder},
};
use mcpfault_crds::{
    spec::McpFaultExperiment,
    status::{ConditionType, Phase, Status, Verdict},
};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::context::Context;

pub const MANAGER: &str = "mcpfault-operator";
/// For one request. One that was sent as the API server went out of reach may never be answered.
pub const API_TIMEOUT: Duration = Duration::from_secs(10);
const AT_MOST_EVERY: Duration = Duration::from_secs(1);

/// Writes each new status until the sender is dropped and its last one is stored, or the experiment is gone.
pub async fn publish(context: Arc<Context>, experiment: McpFaultExperiment, mut statuses: watch::Receiver<Status>) {
    let client = context.client.clone();
    let api = Api::<McpFaultExperiment>::namespaced(client.clone(), &experiment.namespace().unwrap_or_default());
    let recorder = Recorder::new(client, MANAGER.into());
    let name = experiment.name_any();
    let mut stored = experiment.status.clone().unwrap_or_default();
    loop {
        context.lead.until_held().await;
        let status = statuses.borrow_and_update().clone();
        if status == stored {
            match statuses.changed().await {
                Ok(()) => continue,
                Err(_) => return,
            }
        }
        // The UID keeps this status off a new experiment of the same name.
        let api_version = McpFaultExperiment::api_version(&());
        let kind = McpFaultExperiment::kind(&());
        let patch =
            json!({"apiVersion": api_version, "kind": kind, "metadata": {"uid": experiment.uid()}, "status": status});
        let how = PatchParams::apply(MANAGER).force();
        let patch = Patch::Apply(patch);
        let Ok(patched) = timeout(API_TIMEOUT, api.patch_status(&name, &how, &patch)).await else { continue };
        match patched {
            Ok(_) => {
                for event in events(&stored, &status) {
                    drop(timeout(API_TIMEOUT, recorder.publish(&event, &experiment.object_ref(&()))).await);
                }
                stored = status;
            }
            Err(kube::Error::Api(refusal)) if [404, 409, 422].contains(&refusal.code) => {
                return tracing::info!(name, reason = refusal.message, "the status is no longer wanted");
            }
            Err(error) => tracing::warn!(name, %error, "cannot write the status"),
        }
        sleep(AT_MOST_EVERY).await;
    }
}

/// The story of what changed.
fn events(old: &Status, new: &Status) -> Vec<Event> {
    let mut events = Vec::new();
    let mut add = |good: bool, reason: &str, note: &str| {
        let type_ = if good { EventType::Normal } else { EventType::Warning };
        let note = &note[..note.floor_char_boundary(1000)];
        // Events with one reason and action are merged into one, whatever their notes say.
        events.push(Event {
            type_,
            reason: reason.into(),
            note: Some(note.into()),
            action: note[..note.floor_char_boundary(100)].into(),
            secondary: None,
        });
    };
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
    match (old.phase, new.phase) {
        (Phase::Paused, Phase::Paused) => {}
        (_, Phase::Paused) => add(true, "Paused", "the faults and the stage's clock have stopped"),
        (Phase::Paused, Phase::Running) => add(true, "Resumed", "the faults and the stage's clock go on"),
        _ => {}
    }
    if let Some(stage) = new.stage.as_ref().filter(|_| new.stage != old.stage) {
        add(true, "StageStarted", &format!("stage {stage} has begun"));
    }
    let had_failed = |name: &str| old.checks.iter().any(|check| check.name == name && check.result == Verdict::Failed);
    for check in new.checks.iter().filter(|check| check.result == Verdict::Failed && !had_failed(&check.name)) {
        add(false, "CheckFailed", &format!("{}: {}", check.name, check.message));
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
