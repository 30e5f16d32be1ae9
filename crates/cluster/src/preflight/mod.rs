//! Says what would happen if an experiment were applied. It only reads, and asks the API server for dry runs.
//!
//! What it says of pods, ports, limits and resident sidecars comes from [`crate::attach`], as the operator's decisions do.

mod advice;
mod callers;
mod facts;
mod faults;
mod findings;
mod injection;
mod memory;
mod mesh;
mod network;
mod operator;
mod permissions;
mod pods;
mod queries;
mod rollouts;
mod settings;
mod stages;

use mcpfault_conductor::driver::PrometheusClient;
use mcpfault_crds::file::Manifest;
use mcpfault_ingest::tools::ServerTools;
use serde::Serialize;

use self::{
    advice::Advice, facts::ClusterFacts, faults::FaultReach, findings::Findings, pods::SelectedPod, stages::StageReach,
};
pub use self::{findings::Severity, permissions::Purpose};
use crate::{attach::Obstacle, client::forward};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Preflight {
    pub experiment: String,
    pub namespace: String,
    pub can_start: bool,
    pub findings: Findings,
    pub pods: Vec<SelectedPod>,
    /// There is one for each target whose pods cannot take a live sidecar as they are.
    pub advice: Vec<Advice>,
    pub faults: Vec<FaultReach>,
    pub stages: Vec<StageReach>,
    /// Those whose tools could be listed.
    #[serde(skip)]
    pub servers: Vec<ServerTools>,
}

/// The client's namespace is the experiment's.
pub async fn run(
    client: kube::Client,
    mut manifest: Manifest,
    purpose: Purpose,
    endpoint: &forward::McpEndpoint,
    prometheus: Option<&PrometheusClient>,
) -> anyhow::Result<Preflight> {
    let namespace = client.default_namespace().to_owned();
    manifest.experiment.namespace.clone_from(&namespace);
    let mut preflight = Preflight { experiment: manifest.experiment.name.clone(), namespace, ..Preflight::default() };
    match ClusterFacts::read(client, &mut preflight.findings).await? {
        Some(cluster) => {
            preflight.check(&cluster, &manifest, purpose, endpoint).await?;
            queries::check(&cluster, &manifest, prometheus, &mut preflight.findings).await;
        }
        None => {
            let message =
                format!("there is no namespace {}: make it, and the servers in it, first", preflight.namespace);
            preflight.findings.block("namespace", Obstacle::new("NoNamespace", message));
        }
    }
    preflight.can_start = preflight.findings.can_start();
    Ok(preflight)
}

impl Preflight {
    async fn check(
        &mut self,
        cluster: &ClusterFacts,
        manifest: &Manifest,
        purpose: Purpose,
        endpoint: &forward::McpEndpoint,
    ) -> anyhow::Result<()> {
        let findings = &mut self.findings;
        self.pods = pods::select(cluster, manifest).await?;
        let pods = &self.pods;

        operator::check(cluster, manifest, pods, findings).await;
        permissions::check(cluster, manifest, purpose, findings).await;
        let unattachable = pods::check(cluster, manifest, pods, findings).await;
        for pod in &unattachable {
            self.advice.push(advice::for_pod(cluster, pod, findings));
        }

        let is_attachable =
            |pod: &&SelectedPod| pod.is_serving() && unattachable.iter().all(|other| other.target != pod.target);
        let attachable: Vec<_> = pods.iter().filter(is_attachable).collect();
        network::check(cluster, &attachable, findings);
        mesh::check(cluster, manifest, &attachable, findings).await;
        memory::check(cluster, &attachable, findings).await;
        callers::check(cluster, manifest, findings).await;
        settings::check(manifest, &attachable, findings);
        rollouts::check(cluster, manifest, &attachable, findings);
        self.servers = faults::list_servers(cluster, manifest, pods, endpoint, findings).await;
        self.faults = faults::check(manifest, &self.servers, findings);
        self.stages = stages::check(manifest, pods, findings);
        Ok(())
    }
}
