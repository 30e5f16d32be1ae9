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
                if status.phase.is_final() && !stored.phase.is_final() {
                    tokio::spawn(notify(context.clone(), recorder.clone(), experiment.clone(), status.clone()));
                }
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

/// It has a task of its own, and begins once the verdict is stored, so it can neither change nor delay a run.
async fn notify(context: Arc<Context>, recorder: Recorder, experiment: McpFaultExperiment, status: Status) {
    let name = experiment.name_any();
    let event = match context.notifier.post(&experiment.namespace().unwrap_or_default(), &name, &status).await {
        None => return,
        Some(Ok(())) => event(true, "Notified", "the verdict was posted to the webhook"),
        Some(Err(why)) => {
            tracing::warn!(name, "cannot post the verdict: {why}");
            event(false, "NotificationFailed", &format!("the verdict was not posted: {why}"))
        }
    };
    drop(timeout(API_TIMEOUT, recorder.publish(&event, &experiment.object_ref(&()))).await);
}

fn event(is_good: bool, reason: &str, note: &str) -> Event {
    let note = &note[..note.floor_char_boundary(1000)];
    Event {
        type_: if is_good { EventType::Normal } else { EventType::Warning },
        reason: reason.into(),
        note: Some(note.into()),
        // Events with one reason and action are merged into one, whatever their notes say.
        action: note[..note.floor_char_boundary(100)].into(),
        secondary: None,
    }
}

/// The story of what changed.
fn events(old: &Status, new: &Status) -> Vec<Event> {
    let mut events = Vec::new();
    let mut add = |is_good: bool, reason: &str, note: &str| events.push(event(is_good, reason, note));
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
