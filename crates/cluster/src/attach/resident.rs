//! A pod that the webhook has given a native sidecar.

use std::net::IpAddr;

use k8s_openapi::{
    api::core::v1::{Container, Pod, PodSpec, Service, VolumeMount},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::ResourceExt;
use mcpfault_crds::{INJECT_LABEL, spec::Target};

use crate::attach::{
    mounts::has_all,
    obstacle::Obstacle,
    pod_status::restarts_if_running,
    port::is_tcp,
    sidecar::{RunningSidecar, TrustedAuthorities, why_stuck},
};

pub const CONTAINER: &str = "mcpfault";
/// Followed by the server's port.
pub const FLAG: &str = "--resident=";
/// On a pod that asked for a sidecar and got none: why.
pub const NOT_INJECTED_ANNOTATION: &str = "mcpfault.dev/not-injected";
/// On a pod: the volumes that hold its server's certificate and key, with commas between.
pub const TLS_VOLUMES: &str = "mcpfault.dev/tls-volumes";

pub struct Resident<'a> {
    container: &'a Container,
    server_port: u16,
    /// The name that the server's port had.
    port_name: &'a str,
}

impl<'a> Resident<'a> {
    pub fn of(spec: &'a PodSpec) -> Option<Resident<'a>> {
        let container = spec.init_containers.iter().flatten().find(|container| container.name == CONTAINER)?;
        let server_port =
            container.args.iter().flatten().find_map(|argument| argument.strip_prefix(FLAG)?.parse().ok())?;
        let port_name = container.ports.as_ref()?.first()?.name.as_ref()?;
        Some(Resident { container, server_port, port_name })
    }

    pub(super) fn port(&self, pod: &str, target: &Target, target_index: usize) -> Result<u16, Obstacle> {
        let Resident { server_port, port_name, .. } = *self;
        match &target.port {
            None => Ok(server_port),
            Some(IntOrString::Int(number)) if *number == i32::from(server_port) => Ok(server_port),
            Some(IntOrString::String(name)) if name == port_name || name.parse() == Ok(server_port) => Ok(server_port),
            Some(_) => Err(Obstacle::new(
                "UnknownPort",
                format!(
                    "the resident sidecar in pod {pod} stands in front of port {port_name} ({server_port}): set spec.targets[{target_index}].port to that"
                ),
            )),
        }
    }

    pub(super) fn running(
        &self,
        pod: &Pod,
        address: IpAddr,
        mounts: &[VolumeMount],
        trust: &TrustedAuthorities,
    ) -> Result<RunningSidecar, Obstacle> {
        let name = pod.name_any();
        if !has_all(&self.container.volume_mounts, mounts) {
            let volumes = mounts.iter().map(|mount| mount.name.as_str()).collect::<Vec<_>>().join(",");
            let message = format!(
                "the resident sidecar in pod {name} cannot read the TLS files: give the pod's template the annotation {TLS_VOLUMES}={volumes}"
            );
            return Err(Obstacle::new("TlsNotMounted", message));
        }
        let authority = trust.authority_of(&name, &self.container.env)?;
        let statuses = pod.status.as_ref().and_then(|status| status.init_container_statuses.as_ref());
        let restarts = restarts_if_running(statuses, CONTAINER).ok_or_else(|| Obstacle::starting(&name))?;
        Ok(RunningSidecar {
            container: format!("{CONTAINER}, restart {restarts}"),
            address,
            authority,
            is_unconfirmed: false,
        })
    }
}

/// A resident sidecar that cannot start, and so keeps its server from starting.
pub struct StuckSidecar {
    pub image: String,
    pub obstacle: Obstacle,
}

pub fn stuck_sidecar(pod: &Pod) -> Option<StuckSidecar> {
    let image = Resident::of(pod.spec.as_ref()?)?.container.image.clone()?;
    let status =
        pod.status.as_ref()?.init_container_statuses.as_ref()?.iter().find(|status| status.name == CONTAINER)?;
    // One that has run before is only waiting to be restarted.
    let has_run = status.restart_count != 0 || status.container_id.is_some();
    if has_run {
        return None;
    }
    let why = why_stuck(status.state.as_ref()?)?;
    let name = pod.name_any();
    let message = format!(
        "pod {name} cannot start, since its resident sidecar cannot ({why}): make sure that the node can get {image}, or take the label {INJECT_LABEL} off the pod's template"
    );
    Some(StuckSidecar { image, obstacle: Obstacle::new("SidecarNotStarted", message) })
}

/// What to change, if the Service sends calls to the pod's server past its resident sidecar.
pub fn bypass_remedy(pod: &Pod, service: &Service) -> Option<String> {
    let Resident { server_port, port_name, .. } = Resident::of(pod.spec.as_ref()?)?;
    if !targets_port_by_number(service, pod, server_port.into()) {
        return None;
    }
    let name = service.name_any();
    Some(format!(
        "Service {name} has targetPort {server_port}, which bypasses the resident sidecar: change it to the port's name, {port_name}"
    ))
}

pub fn selects(service: &Service, pod: &Pod) -> bool {
    let Some(selector) = service.spec.as_ref().and_then(|spec| spec.selector.as_ref()) else { return false };
    !selector.is_empty() && selector.iter().all(|(key, value)| pod.labels().get(key) == Some(value))
}

/// Whether the Service sends calls to this port of the pod by its number.
pub fn targets_port_by_number(service: &Service, pod: &Pod, number: i32) -> bool {
    let ports = service.spec.iter().flat_map(|spec| spec.ports.iter().flatten());
    let mut tcp = ports.filter(|port| is_tcp(&port.protocol));
    selects(service, pod) && tcp.any(|port| port.target_port == Some(IntOrString::Int(number)))
}
