//! Finds the port of a pod's server.

use k8s_openapi::{api::core::v1::PodSpec, apimachinery::pkg::util::intstr::IntOrString};
use mcpfault_crds::spec::Target;
use mcpfault_protocol::link::{ADMIN_PORT, METRICS_PORT, PROXY_PORT};

use crate::attach::obstacle::Obstacle;

/// `place` is the target's place in `spec.targets`.
pub fn of(pod: &str, spec: &PodSpec, target: &Target, target_index: usize) -> Result<u16, Obstacle> {
    let declared = spec.containers.iter().flat_map(|container| container.ports.iter().flatten());
    let declared: Vec<_> =
        declared.filter(|port| port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP")).collect();
    let mut numbers: Vec<i32> = declared.iter().map(|port| port.container_port).collect();
    numbers.sort_unstable();
    numbers.dedup();
    let field = format!("spec.targets[{target_index}].port");
    if let Some(taken) = [PROXY_PORT, ADMIN_PORT, METRICS_PORT]
        .into_iter()
        .find(|own| numbers.contains(&i32::from(*own)) || target.port == Some(IntOrString::Int((*own).into())))
    {
        return Err(Obstacle::new(
            "PortTaken",
            format!("pod {pod} uses port {taken}, which the sidecar needs: move the server to another"),
        ));
    }
    let number = match (&target.port, &numbers[..]) {
        (Some(IntOrString::Int(number)), _) | (None, [number]) => Some(*number),
        (Some(IntOrString::String(name)), _) => declared
            .iter()
            .find(|port| port.name.as_ref() == Some(name))
            .map(|port| port.container_port)
            .or(name.parse().ok()),
        (None, []) => {
            return Err(Obstacle::new("AmbiguousPort", format!("pod {pod} declares no TCP port: set {field}")));
        }
        (None, [some @ .., last]) => {
            let some: Vec<_> = some.iter().map(i32::to_string).collect();
            return Err(Obstacle::new(
                "AmbiguousPort",
                format!("pod {pod} declares ports {} and {last}: set {field}", some.join(", ")),
            ));
        }
    };
    let number = number.and_then(|number| number.try_into().ok());
    number.ok_or_else(|| {
        Obstacle::new("UnknownPort", format!("pod {pod} declares no TCP port of the name in {field}: give its number"))
    })
}
