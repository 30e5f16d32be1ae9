//! `mcpfault rerun` and `trigger`. Each makes a new experiment, and leaves the earlier ones and their reports as they are.

use std::process::ExitCode;

use mcpfault_cluster::client::{ClusterRun, launch, resource_name};
use serde_json::json;

use crate::{flags::ClusterArguments, output::OutputFormat, terminal::tell};

#[derive(clap::Args)]
pub struct RerunArguments {
    /// An experiment that has ended.
    name: String,
    /// Default: the seed that it had, so that the same calls are hit.
    #[arg(long)]
    seed: Option<u64>,
    #[command(flatten)]
    cluster: ClusterArguments,
}

#[derive(clap::Args)]
pub struct TriggerArguments {
    /// The schedule. It may be suspended.
    schedule: String,
    #[command(flatten)]
    cluster: ClusterArguments,
}

pub async fn rerun(
    RerunArguments { name, seed, cluster }: RerunArguments,
    output: OutputFormat,
) -> anyhow::Result<ExitCode> {
    let name = resource_name(&name, "mfe", "experiment")?;
    let run = launch::rerun(&cluster.connect().await?, name, seed).await?;
    Ok(announce(&run, output))
}

pub async fn trigger(
    TriggerArguments { schedule, cluster }: TriggerArguments,
    output: OutputFormat,
) -> anyhow::Result<ExitCode> {
    let name = resource_name(&schedule, "mfs", "schedule")?;
    let run = launch::trigger(&cluster.connect().await?, name).await?;
    Ok(announce(&run, output))
}

/// Prints the new run's name alone on standard output, for a script to use.
fn announce(run: &ClusterRun, output: OutputFormat) -> ExitCode {
    let (name, namespace) = (&run.experiment.name, &run.experiment.namespace);
    output.show(&json!({"name": name, "namespace": namespace, "seed": run.as_found.spec.seed}), || name.clone());
    tell(&format!("to follow it: mcpfault watch -n {namespace} {name}"));
    ExitCode::SUCCESS
}
