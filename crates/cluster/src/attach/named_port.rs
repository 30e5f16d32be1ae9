//! Finds the named port that a resident sidecar takes over from its server.

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use kube::ResourceExt;

use crate::attach::{
    port::{SIDECAR_PORTS, is_tcp},
    resident::CONTAINER,
};

/// On a pod with several ports: the name or number of its MCP server's.
pub const PORT_ANNOTATION: &str = "mcpfault.dev/port";

#[derive(Debug)]
pub struct NamedPort {
    pub(super) container_index: usize,
    /// Among its container's ports.
    pub(super) port_index: usize,
    pub name: String,
    pub number: i32,
}

/// The server's port, or why the pod cannot have a sidecar.
pub fn port(pod: &Pod) -> anyhow::Result<NamedPort> {
    let spec = pod.spec.as_ref().context("the pod has no spec")?;
    ensure_sidecar_fits(spec)?;
    let wanted = pod.annotations().get(PORT_ANNOTATION);
    let mut candidates = Vec::new();
    for (container_index, container) in spec.containers.iter().enumerate() {
        for (port_index, port) in container.ports.iter().flatten().enumerate() {
            let is_wanted = wanted
                .is_none_or(|wanted| port.name.as_ref() == Some(wanted) || port.container_port.to_string() == *wanted);
            if is_tcp(&port.protocol) && is_wanted {
                candidates.push((container_index, port_index, port));
            }
        }
    }
    let [(container_index, port_index, port)] = candidates[..] else {
        bail!(
            "it is not clear which TCP port is the server's: declare it, and name it in the annotation {PORT_ANNOTATION}"
        );
    };
    let number = port.container_port;
    let Some(name) = port.name.clone() else {
        bail!("port {number} has no name: give it one, and use that as its Service's targetPort");
    };
    Ok(NamedPort { container_index, port_index, name, number })
}

fn ensure_sidecar_fits(spec: &PodSpec) -> anyhow::Result<()> {
    ensure!(spec.host_network != Some(true), "the pod uses the node's network");
    ensure!(spec.os.as_ref().is_none_or(|os| os.name == "linux"), "the pod does not run Linux");
    let sidecar_ports = SIDECAR_PORTS.map(i32::from);
    for container in spec.containers.iter().chain(spec.init_containers.iter().flatten()) {
        ensure!(container.name != CONTAINER, "the pod has a container named {CONTAINER}");
        let uses_a_sidecar_port =
            container.ports.iter().flatten().any(|port| sidecar_ports.contains(&port.container_port));
        ensure!(!uses_a_sidecar_port, "the pod uses a port from 17410 to 17412");
    }
    Ok(())
}
