//! Finds the MCP servers among some pods, to ask them for their tools.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt, api::ListParams};
use mcpfault_crds::workload;
use mcpfault_ingest::tools::Listing;

use super::{
    connection::readable_error,
    forward::{self, McpEndpoint},
};

/// Labels that differ between the pods of one workload, or between its revisions.
pub(super) const GENERATED_LABELS: [&str; 5] = [
    "pod-template-hash",
    "controller-revision-hash",
    "pod-template-generation",
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
];

/// The pods of one server.
pub struct Workload {
    pub name: String,
    /// The labels that all its pods share.
    pub labels: BTreeMap<String, String>,
    pub port: u16,
    /// The pod that is asked for its tools.
    pod: String,
}

impl Workload {
    pub async fn list_tools(&self, client: &Client, endpoint: &McpEndpoint) -> anyhow::Result<Listing> {
        forward::list_tools(&Api::default_namespaced(client.clone()), &self.pod, self.port, endpoint).await
    }
}

/// The workloads of the running pods that `selector` matches. With a `name`, all the pods count as one.
pub async fn workloads(
    client: &Client,
    name: Option<String>,
    selector: &str,
    port: Option<&str>,
) -> anyhow::Result<Vec<Workload>> {
    let running = ListParams::default().labels(selector).fields("status.phase=Running");
    let pods = Api::<Pod>::default_namespaced(client.clone()).list(&running).await.map_err(readable_error)?;
    let staying = pods.into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
    let one_pod_each: BTreeMap<_, _> =
        staying.map(|pod| (name.clone().unwrap_or_else(|| workload::name_of(&pod)), pod)).collect();
    ensure!(!one_pod_each.is_empty(), "{selector} matches no running pod in namespace {}", client.default_namespace());
    let mut workloads = Vec::new();
    for (name, pod) in one_pod_each {
        let mut labels = pod.labels().clone();
        labels.retain(|key, _| !GENERATED_LABELS.contains(&key.as_str()));
        workloads.push(Workload { name, labels, port: port_of(&pod, port)?, pod: pod.name_any() });
    }
    Ok(workloads)
}

fn port_of(pod: &Pod, wanted: Option<&str>) -> anyhow::Result<u16> {
    if let Some(number) = wanted.and_then(|wanted| wanted.parse().ok()) {
        return Ok(number);
    }
    let declared =
        pod.spec.iter().flat_map(|spec| &spec.containers).flat_map(|container| container.ports.iter().flatten());
    let mut tcp: Vec<_> =
        declared.filter(|port| port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP")).collect();
    // A resident sidecar takes the name of the server's port, which is then the port with no name.
    if wanted.is_some() {
        let is_declared = tcp.iter().any(|port| port.name.as_deref() == wanted);
        let name = if is_declared { wanted } else { None };
        tcp.retain(|port| port.name.as_deref() == name);
    }
    let [port] = tcp[..] else {
        bail!(
            "it is not clear which port of pod {} is the server's: give its number with --port, or in a target of -f",
            pod.name_any()
        )
    };
    Ok(port.container_port.try_into()?)
}
