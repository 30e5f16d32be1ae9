//! Finds the named port that a resident sidecar takes over from its server.

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use mcpfault_protocol::link::{ADMIN_PORT, METRICS_PORT, PROXY_PORT};

use crate::attach::resident::CONTAINER;

/// On a pod with several ports: the name or number of its MCP server's.
pub const PORT_ANNOTATION: &str = "mcpfault.dev/port";

#[derive(Debug)]
pub struct Port {
    /// Its container's place, and its own in that container.
    pub(super) place: (usize, usize),
    pub name: String,
    pub number: i32,
}

/// The server's port, or why the pod cannot have a sidecar.
pub fn port(pod: &Pod) -> anyhow::Result<Port> {
    let spec = pod.spec.as_ref().context("the pod has no spec")?;
    ensure!(spec.host_network != Some(true), "the pod uses the node's network");
    ensure!(spec.os.as_ref().is_none_or(|os| os.name == "linux"), "the pod does not run Linux");
    for container in spec.containers.iter().chain(spec.init_containers.iter().flatten()) {
        ensure!(container.name != CONTAINER, "the pod has a container named {CONTAINER}");
        let is_ours = |number: i32| [PROXY_PORT, ADMIN_PORT, METRICS_PORT].map(i32::from).contains(&number);
        ensure!(
            !container.ports.iter().flatten().any(|port| is_ours(port.container_port)),
            "the pod uses a port from 17410 to 17412"
        );
    }
    let declared =
        spec.containers.iter().enumerate().flat_map(|(i, container)| {
            container.ports.iter().flatten().enumerate().map(move |(j, port)| ((i, j), port))
        });
    let wanted = pod.annotations().get(PORT_ANNOTATION);
    let candidates: Vec<_> = declared
        .filter(|(_, port)| port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP"))
        .filter(|(_, port)| {
            wanted.is_none_or(|wanted| port.name.as_ref() == Some(wanted) || port.container_port.to_string() == *wanted)
        })
        .collect();
    let [(place, port)] = candidates[..] else {
        bail!(
            "it is not clear which TCP port is the server's: declare it, and name it in the annotation {PORT_ANNOTATION}"
        );
    };
    let number = port.container_port;
    let name = port
        .name
        .clone()
        .with_context(|| format!("port {number} has no name: give it one, and use that as its Service's targetPort"))?;
    Ok(Port { place, name, number })
}
