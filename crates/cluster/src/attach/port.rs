//! Finds the port of a pod's server.

use k8s_openapi::{
    api::core::v1::{Container, PodSpec},
    apimachinery::pkg::util::intstr::IntOrString,
};
use mcpfault_crds::spec::Target;
use mcpfault_protocol::link::{ADMIN_PORT, METRICS_PORT, PROXY_PORT};

use crate::attach::obstacle::Obstacle;

pub const SIDECAR_PORTS: [u16; 3] = [PROXY_PORT, ADMIN_PORT, METRICS_PORT];

/// The port that the target names, or else the only one that the pod declares.
pub fn of(pod: &str, spec: &PodSpec, target: &Target, target_index: usize) -> Result<u16, Obstacle> {
    let declared = spec.containers.iter().flat_map(|container| container.ports.iter().flatten());
    let declared: Vec<_> = declared.filter(|port| is_tcp(&port.protocol)).collect();
    let mut numbers: Vec<i32> = declared.iter().map(|port| port.container_port).collect();
    numbers.sort_unstable();
    numbers.dedup();
    for port in SIDECAR_PORTS.map(i32::from) {
        if numbers.contains(&port) || target.port == Some(IntOrString::Int(port)) {
            let message = format!("pod {pod} uses port {port}, which the sidecar needs: move the server to another");
            return Err(Obstacle::new("PortTaken", message));
        }
    }

    let field = format!("spec.targets[{target_index}].port");
    let unknown = || {
        Obstacle::new("UnknownPort", format!("pod {pod} declares no TCP port of the name in {field}: give its number"))
    };
    let number = match &target.port {
        Some(IntOrString::Int(number)) => *number,
        Some(IntOrString::String(name)) => match declared.iter().find(|port| port.name.as_ref() == Some(name)) {
            Some(port) => port.container_port,
            None => name.parse().map_err(|_| unknown())?,
        },
        None => only_port(pod, &numbers, &field)?,
    };
    u16::try_from(number).map_err(|_| unknown())
}

/// `field` is where the user can choose among several.
fn only_port(pod: &str, numbers: &[i32], field: &str) -> Result<i32, Obstacle> {
    let message = match numbers {
        [only] => return Ok(*only),
        [] => format!("pod {pod} declares no TCP port: set {field}"),
        [others @ .., last] => {
            let others: Vec<_> = others.iter().map(i32::to_string).collect();
            format!("pod {pod} declares ports {} and {last}: set {field}", others.join(", "))
        }
    };
    Err(Obstacle::new("AmbiguousPort", message))
}

/// A port with no protocol is TCP.
pub fn is_tcp(protocol: &Option<String>) -> bool {
    protocol.as_deref().is_none_or(|protocol| protocol == "TCP")
}

pub fn declares_port(container: &Container, number: u16) -> bool {
    container.ports.iter().flatten().any(|port| port.container_port == i32::from(number))
}
