//! Writes an experiment's status and events, apart from its run, so that a slow API server never holds up a lease.

mod events;

use std::{sync::Arc, time::Duration};

use kube::{Resource, ResourceExt, runtime::events::Recorder};
use mcpfault_crds::{spec::McpFaultExperiment, status::Status};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout, timeout_at},
};

use self::events::{events_between, normal, warning};
use crate::{
    context::Context,
    experiment_api::{API_TIMEOUT, FIELD_MANAGER, annotate, is_gone, write_status},
    notify,
};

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
        let has_just_ended = status.phase.is_final() && !stored.phase.is_final();
        let write = async {
            // First, so that whichever operator sees the verdict knows that it is still to be posted.
            if has_just_ended && context.notifier.wants(&experiment, &status) {
                annotate(client, &experiment, notify::PENDING_ANNOTATION, Some("true")).await?;
            }
            write_status(client, &experiment, &status).await
        };
        let Ok(written) = timeout(API_TIMEOUT, write).await else { continue };
        let next_write = Instant::now() + AT_MOST_EVERY;
        match written {
            Ok(()) => {
                for event in events_between(&stored, &status) {
                    drop(timeout(API_TIMEOUT, recorder.publish(&event, &experiment.object_ref(&()))).await);
                }
                stored = status;
                // A verdict is written at once, since a sweep's next experiment waits for it.
                let verdict = statuses.wait_for(|next| next.phase.is_final() && !stored.phase.is_final());
                if timeout_at(next_write, verdict).await.is_ok_and(|waited| waited.is_ok()) {
                    continue;
                }
            }
            Err(kube::Error::Api(refusal)) if is_gone(refusal.code) => {
                tracing::info!(name, reason = refusal.message, "the status is no longer wanted");
                return;
            }
            Err(error) => tracing::warn!(name, %error, "cannot write the status"),
        }
        sleep_until(next_write).await;
    }
}

/// For an experiment that has ended. The annotation comes off only afterwards, so a stop in between means a second post
/// and never a lost one.
pub async fn post_verdict(context: Arc<Context>, experiment: McpFaultExperiment) {
    let name = experiment.name_any();
    let event = match context.notifier.post(&experiment).await {
        None => None,
        Some(Ok(())) => Some(normal("Notified", "the verdict was posted to the webhook")),
        Some(Err(why)) => {
            tracing::warn!(name, "cannot post the verdict: {why}");
            Some(warning("NotificationFailed", &format!("the verdict was not posted: {why}")))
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
