//! Makes a new experiment in the cluster.

use anyhow::{Context, bail};
use k8s_openapi::jiff::Timestamp;
use kube::{Api, Client, ResourceExt};
use mcpfault_crds::{schedule::McpFaultSchedule, spec::McpFaultExperiment};

use super::{connection::readable_error, run::ClusterRun, series};

pub async fn create(client: &Client, experiment: &McpFaultExperiment) -> anyhow::Result<ClusterRun> {
    match Api::default_namespaced(client.clone()).create(&Default::default(), experiment).await {
        Ok(created) => Ok(ClusterRun::of(client, &created)),
        Err(kube::Error::Api(refusal)) if series::is_unknown_kind(&refusal) => bail!(series::NOT_INSTALLED),
        Err(error) => Err(readable_error(error)),
    }
}

/// Starts a copy of an experiment that has ended.
pub async fn rerun(client: &Client, name: &str, seed: Option<u64>) -> anyhow::Result<ClusterRun> {
    let all = series::all(client).await?;
    let earlier = all.iter().find(|experiment| experiment.name_any() == name);
    let earlier = earlier.with_context(|| {
        format!("namespace {} has no experiment {name}; for a schedule, use `trigger`", client.default_namespace())
    })?;
    series::ensure_all_have_ended(&all, &series::name_of(earlier))?;
    create(client, &series::rerun(earlier, seed, &all)).await
}

/// Starts a schedule's experiment now.
pub async fn trigger(client: &Client, name: &str) -> anyhow::Result<ClusterRun> {
    let schedule =
        Api::<McpFaultSchedule>::default_namespaced(client.clone()).get_opt(name).await.map_err(readable_error)?;
    let schedule = schedule.with_context(|| {
        format!("namespace {} has no schedule {name}; for an experiment, use `rerun`", client.default_namespace())
    })?;
    series::ensure_all_have_ended(&series::all(client).await?, name)?;
    // The operator numbers a schedule's runs by the minute, so a name by the second cannot collide with one.
    let experiment = schedule.experiment(&format!("{name}-{}", Timestamp::now().as_second()), None);
    create(client, &experiment).await
}
