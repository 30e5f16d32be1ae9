//! `mcpfault rerun` and `trigger`. Each makes a new experiment, and leaves the earlier ones and their reports as they are.

use std::process::ExitCode;

use anyhow::Context;
use k8s_openapi::jiff::Timestamp;
use kube::{Api, Client, ResourceExt};
use mcpfault_crds::{schedule::McpFaultSchedule, spec::McpFaultExperiment};
use serde_json::json;

use crate::{
    Output,
    cluster::{ClusterArguments, plain_name, plainly, series},
    terminal::tell,
};

#[derive(clap::Args)]
pub struct Rerun {
    /// An experiment that has ended.
    name: String,
    /// Default: the seed that it had, so that the same calls are hit.
    #[arg(long)]
    seed: Option<u64>,
    #[command(flatten)]
    cluster: ClusterArguments,
}

#[derive(clap::Args)]
pub struct Trigger {
    /// The schedule. It may be suspended.
    schedule: String,
    #[command(flatten)]
    cluster: ClusterArguments,
}

pub async fn rerun(Rerun { name, seed, cluster }: Rerun, output: Output) -> anyhow::Result<ExitCode> {
    let name = plain_name(&name, "mfe", "experiment")?;
    let client = cluster.connect().await?;
    let all = series::all(&client).await?;
    let earlier = all.iter().find(|experiment| experiment.name_any() == name);
    let earlier = earlier.with_context(|| {
        format!("namespace {} has no experiment {name}; for a schedule, use `trigger`", client.default_namespace())
    })?;
    series::ensure_none_is_going(&all, &series::name_of(earlier))?;
    create(&client, &series::rerun(earlier, seed, &all), output).await
}

pub async fn trigger(Trigger { schedule, cluster }: Trigger, output: Output) -> anyhow::Result<ExitCode> {
    let name = plain_name(&schedule, "mfs", "schedule")?;
    let client = cluster.connect().await?;
    let schedule = Api::<McpFaultSchedule>::default_namespaced(client.clone()).get_opt(name).await.map_err(plainly)?;
    let schedule = schedule.with_context(|| {
        format!("namespace {} has no schedule {name}; for an experiment, use `rerun`", client.default_namespace())
    })?;
    series::ensure_none_is_going(&series::all(&client).await?, name)?;
    // The operator names its own by the minute, so the two never meet.
    let experiment = schedule.experiment(&format!("{name}-{}", Timestamp::now().as_second()), None);
    create(&client, &experiment, output).await
}

/// Prints its name alone, for a script to use.
async fn create(client: &Client, experiment: &McpFaultExperiment, output: Output) -> anyhow::Result<ExitCode> {
    let experiments = Api::default_namespaced(client.clone());
    let name = experiments.create(&Default::default(), experiment).await.map_err(plainly)?.name_any();
    let namespace = client.default_namespace();
    output.show(&json!({"name": name, "namespace": namespace, "seed": experiment.spec.seed}), || name.clone());
    tell(&format!("to follow it: mcpfault watch -n {namespace} {name}"));
    Ok(ExitCode::SUCCESS)
}
