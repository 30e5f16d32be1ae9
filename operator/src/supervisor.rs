//! Watches the experiments, and keeps one runner for each that has not ended.
//!
//! There are no finalizers. Sidecars let go by themselves, so nothing has to hold up a deletion.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use kube::{Api, ResourceExt, core::DeserializeGuard, runtime::watcher};
use mcpfault_crds::{spec::McpFaultExperiment, status::ConditionType};
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use crate::{context::Context, notify, pod_claims::Claimant, publish, runner, sweep_grid::NotedCells, watching};

/// How long runs have to hand over when the operator is told to stop.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
struct TrackedExperiment {
    /// Dropping it tells the runner that the experiment is gone. None for one that had ended when it was first seen.
    runner: Option<watch::Sender<McpFaultExperiment>>,
    was_posted: bool,
    sweep_cells: Option<Arc<NotedCells>>,
}

pub async fn supervise(context: Arc<Context>) {
    let runners = TaskTracker::new();
    let apis = crate::context::apis(&context.client, &context.install.namespaces);
    futures::future::join_all(apis.into_iter().map(|api| watch_all(&context, &runners, api))).await;
}

/// `DeserializeGuard` keeps one resource that this version cannot read from stopping the watch for all the others.
async fn watch_all(context: &Arc<Context>, runners: &TaskTracker, api: Api<DeserializeGuard<McpFaultExperiment>>) {
    let mut events = watching::watch(&context.leadership, api, watcher::Config::default());
    // By UID.
    let mut tracked: HashMap<String, TrackedExperiment> = HashMap::new();
    let mut listed = HashSet::new();
    while let Some(Some(event)) = context.stopping.run_until_cancelled(events.next()).await {
        match event {
            watcher::Event::Init => listed.clear(),
            watcher::Event::InitDone => {
                tracked.retain(|uid, _| listed.contains(uid));
                listed.clear();
            }
            watcher::Event::Delete(gone) => {
                tracked.remove(&gone.uid().unwrap_or_default());
            }
            watcher::Event::InitApply(DeserializeGuard(Err(invalid)))
            | watcher::Event::Apply(DeserializeGuard(Err(invalid))) => {
                tracing::warn!(name = invalid.metadata.name, error = invalid.error, "cannot read an experiment");
                tracked.remove(&invalid.metadata.uid.unwrap_or_default());
            }
            watcher::Event::InitApply(DeserializeGuard(Ok(experiment))) => {
                listed.extend(experiment.uid());
                on_experiment(context, runners, &mut tracked, experiment);
            }
            watcher::Event::Apply(DeserializeGuard(Ok(experiment))) => {
                on_experiment(context, runners, &mut tracked, experiment)
            }
        }
    }
    runners.close();
    drop(tokio::time::timeout(HANDOVER_TIMEOUT, runners.wait()).await);
}

fn on_experiment(
    context: &Arc<Context>,
    runners: &TaskTracker,
    tracked: &mut HashMap<String, TrackedExperiment>,
    experiment: McpFaultExperiment,
) {
    let uid = experiment.uid().unwrap_or_default();
    // Someone else's finalizer may keep a deleted experiment around.
    if experiment.metadata.deletion_timestamp.is_some() {
        tracked.remove(&uid);
        return;
    }
    let tracked = tracked.entry(uid).or_default();
    tracked.sweep_cells = context.sweep_grid.add(&experiment);
    let has_ended = experiment.has_ended();
    if has_ended && notify::is_pending(&experiment) && !tracked.was_posted {
        tracked.was_posted = true;
        runners.spawn(publish::post_verdict(context.clone(), experiment.clone()));
    }
    if let Some(runner) = &tracked.runner {
        runner.send_replace(experiment);
    } else if !has_ended {
        restore_claims(context, &experiment);
        let (sender, receiver) = watch::channel(experiment);
        tracked.runner = Some(sender);
        runners.spawn(runner::run(context.clone(), receiver));
    }
}

/// Puts a run where it stood under an earlier operator, before any other can overtake it.
fn restore_claims(context: &Context, experiment: &McpFaultExperiment) {
    let Some(status) = &experiment.status else { return };
    if status.started_at.is_some() {
        context.claims.resume(&Claimant::of(experiment));
    } else if status.condition(ConditionType::Attached).is_some_and(|attached| attached.reason == "PodBusy") {
        context.claims.requeue(&Claimant::of(experiment));
    }
}
