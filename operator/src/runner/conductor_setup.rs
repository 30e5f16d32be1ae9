//! Builds a run's conductor from its resource, and from what another operator stored of it.

use std::sync::Arc;

use kube::ResourceExt;
use mcpfault_analysis::archive::Archive;
use mcpfault_cluster::sweep_marks;
use mcpfault_conductor::Conductor;
use mcpfault_crds::{
    experiment::Experiment,
    spec::McpFaultExperiment,
    steering::{self, Steering},
};
use mcpfault_protocol::time::Time;

use super::journal;
use crate::{context::Context, report_store::StoredRun};

/// A new conductor, or one that goes on from what another operator stored, and the trace so far.
pub fn build_conductor(
    context: &Context,
    resource: &McpFaultExperiment,
    drawn_seed: Option<u64>,
    stored: Option<StoredRun>,
) -> anyhow::Result<(Conductor, Archive)> {
    let namespace = resource.namespace().unwrap_or_default();
    let seed = drawn_seed.unwrap_or(getrandom::u32()?.into());
    let (mut experiment, problems) = Experiment::as_written(&resource.name_any(), &namespace, &resource.spec, seed);
    experiment.names_values = resource.annotations().contains_key(sweep_marks::NAMES_VALUES_ANNOTATION);
    let key = context.authorities().hash_key(&resource.uid().unwrap_or_default());
    if let Some(StoredRun { report, lines, handover: Some(handover) }) = stored {
        let toggled = Steering::read(resource.annotations(), &experiment).toggled(experiment);
        let mut conductor = Conductor::take_over(toggled, key, handover, &lines, Time::now());
        conductor.set_journal(journal::entries_on(resource));
        conductor.count_at_least(resource.status.clone().unwrap_or_default().totals);
        return Ok((conductor, Archive::resume(lines, &report)));
    }
    // Even an experiment that is not valid can be aborted.
    if !is_aborted(resource) {
        problems.or(())?;
    }
    let run = format!("{:x}", getrandom::u64()?);
    Ok((Conductor::new(run, Arc::new(experiment), key), Archive::default()))
}

pub fn is_aborted(resource: &McpFaultExperiment) -> bool {
    steering::flag(resource.annotations(), steering::ABORT).is_some()
}
