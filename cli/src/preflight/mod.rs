//! Says what would happen if an experiment were applied. It only reads, and asks the API server for dry runs.
//!
//! What it says of pods, ports, limits and resident sidecars comes from `mcpfault_attach`, as the operator's decisions do.

mod advice;
mod callers;
mod cluster;
mod faults;
mod findings;
mod injection;
mod memory;
mod mesh;
mod network;
mod operator;
mod permissions;
mod pods;
mod settings;

use mcpfault_crds::file::Manifest;
use serde::Serialize;

pub use self::findings::Level;
use self::{advice::Advice, cluster::Cluster, faults::FaultReach, findings::Findings, pods::Selected};
use crate::cluster::forward;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preflight {
    pub experiment: String,
    pub namespace: String,
    pub can_start: bool,
    pub findings: Findings,
    pub pods: Vec<Selected>,
    /// For each target whose pods cannot be entered as they are.
    pub advice: Vec<Advice>,
    pub faults: Vec<FaultReach>,
}

/// The client's namespace is the experiment's.
pub async fn run(
    client: kube::Client,
    mut manifest: Manifest,
    request: &forward::Request,
) -> anyhow::Result<Preflight> {
    manifest.experiment.namespace = client.default_namespace().into();
    let mut findings = Findings::default();
    let cluster = Cluster::read(client, &mut findings).await?;
    let pods = pods::select(&cluster, &manifest).await?;

    operator::check(&cluster, &manifest, &pods, &mut findings).await;
    permissions::check(&cluster, &manifest, &mut findings).await;
    let closed = pods::check(&cluster, &manifest, &pods, &mut findings).await;
    let advice = closed.iter().map(|pod| advice::for_pod(&cluster, pod, &mut findings)).collect();
    let entered: Vec<_> =
        pods.iter().filter(|pod| pod.is_serving() && closed.iter().all(|own| own.target != pod.target)).collect();
    network::check(&cluster, &entered, &mut findings);
    mesh::check(&cluster, &manifest, &entered, &mut findings).await;
    memory::check(&cluster, &entered, &mut findings).await;
    callers::check(&cluster, &manifest, &mut findings).await;
    settings::check(&manifest, &entered, &mut findings);
    let faults = faults::check(&cluster, &manifest, &pods, request, &mut findings).await;

    let mcpfault_crds::experiment::Experiment { name, namespace, .. } = manifest.experiment;
    Ok(Preflight { experiment: name, namespace, can_start: findings.can_start(), findings, pods, advice, faults })
}
