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
use mcpfault_crds::spec::McpFaultExperiment;
use tokio::sync::watch;
use tokio_util::task::TaskTracker;

use crate::{context::Context, runner, watching};

/// How long runs have to hand over when the operator is told to stop.
const GRACE: Duration = Duration::from_secs(10);

pub async fn supervise(context: Arc<Context>) {
    let runners = TaskTracker::new();
    let apis = crate::context::apis(&context.client, &context.install.namespaces);
    futures::future::join_all(apis.into_iter().map(|api| watch_all(&context, &runners, api))).await;
}

/// The guard keeps one resource that this version cannot read from stopping the watch for all the others.
async fn watch_all(context: &Arc<Context>, runners: &TaskTracker, api: Api<DeserializeGuard<McpFaultExperiment>>) {
    let mut events = watching::watch(&context.lead, api, watcher::Config::default());
    // By UID. Dropping a sender tells its runner that the experiment is gone.
    let mut known: HashMap<String, watch::Sender<McpFaultExperiment>> = HashMap::new();
    let mut listed = HashSet::new();
    while let Some(Some(event)) = context.stopping.run_until_cancelled(events.next()).await {
        match event {
            watcher::Event::Init => listed.clear(),
            watcher::Event::InitDone => {
                known.retain(|uid, _| listed.contains(uid));
                listed.clear();
            }
            watcher::Event::Delete(gone) => {
                known.remove(&gone.uid().unwrap_or_default());
            }
            watcher::Event::InitApply(DeserializeGuard(Err(invalid)))
            | watcher::Event::Apply(DeserializeGuard(Err(invalid))) => {
                tracing::warn!(name = invalid.metadata.name, error = invalid.error, "cannot read an experiment");
                known.remove(&invalid.metadata.uid.unwrap_or_default());
            }
            watcher::Event::InitApply(DeserializeGuard(Ok(experiment))) => {
                listed.extend(experiment.uid());
                follow(context, runners, &mut known, experiment);
            }
            watcher::Event::Apply(DeserializeGuard(Ok(experiment))) => follow(context, runners, &mut known, experiment),
        }
    }
    runners.close();
    drop(tokio::time::timeout(GRACE, runners.wait()).await);
}

fn follow(
    context: &Arc<Context>,
    runners: &TaskTracker,
    known: &mut HashMap<String, watch::Sender<McpFaultExperiment>>,
    experiment: McpFaultExperiment,
) {
    let uid = experiment.uid().unwrap_or_default();
    // Someone else's finalizer may keep a deleted experiment around.
    if experiment.metadata.deletion_timestamp.is_some()
        || experiment.status.as_ref().is_some_and(|status| status.phase.is_final())
    {
        known.remove(&uid);
    } else if let Some(runner) = known.get(&uid) {
        runner.send_replace(experiment);
    } else {
        let (sender, receiver) = watch::channel(experiment);
        known.insert(uid, sender);
        runners.spawn(runner::run(context.clone(), receiver));
    }
}
