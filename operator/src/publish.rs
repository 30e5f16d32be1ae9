//! Writes an experiment's status and events, apart from its run, so that a slow API server never holds up a lease.

use std::{sync::Arc, time::Duration};

use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::events::{Event, EventType, Recorder},
};
use mcpfault_analysis::and_list;
use mcpfault_crds::{
    spec::McpFaultExperiment,
    status::{CheckStatus, ConditionType, Phase, Status, Verdict},
};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use crate::{context::Context, notify};

pub const FIELD_MANAGER: &str = "mcpfault-operator";
/// For one request. One that was sent as the API server went out of reach may never be answered.
pub const API_TIMEOUT: Duration = Duration::from_secs(10);
const AT_MOST_EVERY: Duration = Duration::from_secs(1);

/// Writes each new status until the sender is dropped and its last one is stored, or the experiment is gone.
pub async fn publish(context: Arc<Context>, experiment: McpFaultExperiment, mut statuses: watch::Receiver<Status>) {
    let client = &context.client;
    let recorder = Recorder::new(client.clone(), FIELD_MANAGER.into());
    let name = experiment.name_any();
    let mut stored = experiment.status.clone().unwrap_or_default();
    loop {
        context.leadership.until_held().await;
        let status = statuses.borrow_and_update().clone();
        if status == stored {
            match statuses.changed().await {
                Ok(()) => continue,
                Err(_) => return,
            }
        }
        let write = async {
            // First, so that whichever operator sees the verdict knows that it is still to be posted.
            if status.phase.is_final() && !stored.phase.is_final() && context.notifier.wants(&status) {
                annotate(client, &experiment, notify::PENDING_ANNOTATION, Some("true")).await?;
            }
            write_status(client, &experiment, &status).await
        };
        let Ok(written) = timeout(API_TIMEOUT, write).await else { continue };
        match written {
            Ok(()) => {
                for event in events(&stored, &status) {
                    drop(timeout(API_TIMEOUT, recorder.publish(&event, &experiment.object_ref(&()))).await);
                }
                stored = status;
            }
            Err(kube::Error::Api(refusal)) if is_gone(refusal.code) => {
                return tracing::info!(name, reason = refusal.message, "the status is no longer wanted");
            }
            Err(error) => tracing::warn!(name, %error, "cannot write the status"),
        }
        sleep(AT_MOST_EVERY).await;
    }
}

pub async fn write_status(client: &Client, experiment: &McpFaultExperiment, status: &Status) -> kube::Result<()> {
    let api_version = McpFaultExperiment::api_version(&());
    let kind = McpFaultExperiment::kind(&());
    // The UID keeps this status off a new experiment of the same name.
    let patch =
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"uid": experiment.uid()}, "status": status});
    let how = PatchParams::apply(FIELD_MANAGER).force();
    api_of(client, experiment).patch_status(&experiment.name_any(), &how, &Patch::Apply(patch)).await.map(drop)
}

/// Sets an annotation or, given no value, takes it off.
pub async fn annotate(
    client: &Client,
    experiment: &McpFaultExperiment,
    key: &str,
    value: Option<&str>,
) -> kube::Result<()> {
    let patch = json!({"metadata": {"uid": experiment.uid(), "annotations": {key: value}}});
    api_of(client, experiment)
        .patch(&experiment.name_any(), &PatchParams::default(), &Patch::Merge(patch))
        .await
        .map(drop)
}

/// For an experiment that has ended. The annotation comes off only afterwards, so a stop in between means a second post
/// and never a lost one.
pub async fn post_verdict(context: Arc<Context>, experiment: McpFaultExperiment) {
    let name = experiment.name_any();
    let status = experiment.status.clone().unwrap_or_default();
    let event = match context.notifier.post(&experiment.namespace().unwrap_or_default(), &name, &status).await {
        None => None,
        Some(Ok(())) => Some(event(true, "Notified", "the verdict was posted to the webhook")),
        Some(Err(why)) => {
            tracing::warn!(name, "cannot post the verdict: {why}");
            Some(event(false, "NotificationFailed", &format!("the verdict was not posted: {why}")))
        }
    };
    if let Ok(Err(error)) =
        timeout(API_TIMEOUT, annotate(&context.client, &experiment, notify::PENDING_ANNOTATION, None)).await
    {
        tracing::info!(name, %error, "cannot note that the verdict was posted");
    }
    if let Some(event) = event {
        let recorder = Recorder::new(context.client.clone(), FIELD_MANAGER.into());
        drop(timeout(API_TIMEOUT, recorder.publish(&event, &experiment.object_ref(&()))).await);
    }
}

fn api_of(client: &Client, experiment: &McpFaultExperiment) -> Api<McpFaultExperiment> {
    Api::namespaced(client.clone(), &experiment.namespace().unwrap_or_default())
}

/// Whether a refusal with this code means that the experiment has been deleted, and perhaps made anew.
pub fn is_gone(code: u16) -> bool {
    [404, 409, 422].contains(&code)
}

fn event(is_normal: bool, reason: &str, note: &str) -> Event {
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
fn events(old: &Status, new: &Status) -> Vec<Event> {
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
