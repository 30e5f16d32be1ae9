//! The experiments of one sweep: makes them, watches them for exposed writes, and clears away those that they replace.

use std::collections::{BTreeMap, BTreeSet};

use futures::StreamExt;
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch},
    runtime::{WatchStreamExt, watcher},
};
use mcpfault_crds::spec::McpFaultExperiment;
use serde_json::json;

use super::{connection::readable_error, launch, run::ClusterRun};
use crate::sweep_marks::{CELLS_ANNOTATION, GridCell, SWEEP_LABEL, TRIAL_LABEL};

/// A watch ends and starts again before the client would take its silence for a lost connection.
const WATCH_SECONDS: u32 = 20;

#[derive(Clone)]
pub struct SweepRuns {
    client: Client,
    experiments: Api<McpFaultExperiment>,
    sweep: String,
}

impl SweepRuns {
    /// `sweep` is the value of their label.
    pub fn new(client: &Client, sweep: &str) -> SweepRuns {
        SweepRuns { client: client.clone(), experiments: Api::default_namespaced(client.clone()), sweep: sweep.into() }
    }

    /// `trial` says what it tries, in the same word for any sweep.
    pub async fn create(&self, mut experiment: McpFaultExperiment, trial: &str) -> anyhow::Result<ClusterRun> {
        let labels = [(SWEEP_LABEL.into(), self.sweep.clone()), (TRIAL_LABEL.into(), trial.into())];
        experiment.metadata.labels = Some(BTreeMap::from(labels));
        launch::create(&self.client, &experiment).await
    }

    pub async fn find(&self, name: &str) -> anyhow::Result<Option<ClusterRun>> {
        let found = self.experiments.get_opt(name).await.map_err(readable_error)?;
        Ok(found.map(|resource| ClusterRun::of(&self.client, &resource)))
    }

    /// Waits until one of them has an exposed write, and gives its name. That may come minutes after its verdict.
    pub async fn first_with_an_exposed_write(self) -> Option<String> {
        let ours = watcher::Config::default().labels(&format!("{SWEEP_LABEL}={}", self.sweep)).timeout(WATCH_SECONDS);
        let mut changes = watcher(self.experiments, ours).default_backoff().applied_objects().boxed();
        while let Some(change) = changes.next().await {
            if let Ok(experiment) = change
                && experiment.status.as_ref().is_some_and(|status| status.totals.exposed_writes.is_some())
            {
                return Some(experiment.name_any());
            }
        }
        None
    }

    /// Has the operator serve these cells as metrics.
    pub async fn note_cells(&self, name: &str, cells: &[GridCell]) -> anyhow::Result<()> {
        let patch = json!({"metadata": {"annotations": {CELLS_ANNOTATION: serde_json::to_string(cells)?}}});
        self.experiments.patch(name, &Default::default(), &Patch::Merge(patch)).await.map_err(readable_error)?;
        Ok(())
    }

    /// Deletes the experiments of earlier sweeps that this one has made again, but for any with an exposed write.
    pub async fn delete_replaced(&self) -> anyhow::Result<()> {
        let of_any_sweep = ListParams::default().labels(TRIAL_LABEL);
        let all = self.experiments.list(&of_any_sweep).await.map_err(readable_error)?;
        let is_ours = |experiment: &&McpFaultExperiment| experiment.labels().get(SWEEP_LABEL) == Some(&self.sweep);
        let (ours, others): (Vec<_>, Vec<_>) = all.iter().partition(is_ours);
        let tried = BTreeSet::from_iter(ours.iter().filter_map(|experiment| experiment.labels().get(TRIAL_LABEL)));
        for experiment in others.into_iter().filter(|experiment| experiment.has_ended()) {
            let is_replaced = experiment.labels().get(TRIAL_LABEL).is_some_and(|trial| tried.contains(trial));
            let has_exposed = experiment.status.as_ref().is_some_and(|status| status.totals.exposed_writes.is_some());
            if is_replaced && !has_exposed {
                self.experiments.delete(&experiment.name_any(), &Default::default()).await.map_err(readable_error)?;
            }
        }
        Ok(())
    }
}
