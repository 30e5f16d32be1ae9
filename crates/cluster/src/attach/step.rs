//! Decides, from a pod as the API server shows it, what comes next in attaching to it.

use k8s_openapi::api::core::v1::{Pod, PodSpec, VolumeMount};
use kube::ResourceExt;
use mcpfault_crds::spec::{ExistingConnections, Target};
use mcpfault_protocol::link::{PROXY_PORT, PodPlan};
use serde_json::{Value, json};

use crate::attach::{
    ephemeral::{self, EphemeralState},
    gateway::Gateway,
    live::container_fields,
    memory, mounts,
    obstacle::Obstacle,
    pod_status::address_of,
    port,
    resident::Resident,
    sidecar::{Running, SidecarSettings, Step, Trust},
};

/// The sidecar of ours that runs in a pod, of whatever kind and for whatever port.
pub fn running_in(pod: &Pod, trust: &Trust) -> Option<Running> {
    let spec = pod.spec.as_ref()?;
    let address = address_of(pod)?;
    if let Some(gateway) = Gateway::of(spec) {
        let Ok(Step::Connect { sidecar, .. }) = gateway.next_step(pod, spec, Some(address), trust) else { return None };
        return Some(sidecar);
    }
    if let Some(resident) = Resident::of(spec) {
        return resident.running(pod, address, &[], trust).ok();
    }
    let (container, EphemeralState::Running) = ephemeral::newest(pod, spec)? else { return None };
    let authority = trust.authority_of(&pod.name_any(), &container.env).ok()?;
    Some(Running { container: container.name.clone(), address, authority, is_unconfirmed: false })
}

/// Whether its sidecar is or would be a live one, past which calls go while it is not working.
pub fn fails_open(pod: &Pod) -> bool {
    pod.spec.as_ref().is_none_or(|spec| Gateway::of(spec).is_none() && Resident::of(spec).is_none())
}

/// `place` is the target's place in `spec.targets`.
pub fn next(
    pod: &Pod,
    target: &Target,
    target_index: usize,
    settings: &SidecarSettings,
    trust: &Trust,
) -> Result<Step, Obstacle> {
    let name = pod.name_any();
    let spec = pod.spec.clone().unwrap_or_default();
    check_supported(&name, &spec)?;
    let address = || address_of(pod).ok_or_else(|| Obstacle::starting(&name));
    if let Some(gateway) = Gateway::of(&spec) {
        return gateway.next_step(pod, &spec, address_of(pod), trust);
    }
    let port = server_port(pod, target, target_index)?;
    let (tls, mounts) =
        target.tls.as_ref().map(|tls| mounts::for_tls(&name, &spec, port, tls, target_index)).transpose()?.unzip();
    let mounts = mounts.unwrap_or_default();
    if let Some(resident) = Resident::of(&spec) {
        // It has no old connections.
        let plan = PodPlan { port, existing_connections: ExistingConnections::Keep, tls };
        return Ok(Step::Connect {
            sidecar: resident.running(pod, address()?, &mounts, trust)?,
            plan,
            successor: None,
        });
    }
    let plan = PodPlan { port, existing_connections: target.existing_connections.unwrap_or_default(), tls };
    let mut new = ephemeral::base_container(pod, &spec, trust.current);
    json_patch::merge(&mut new, &container_fields(settings, memory::live_arguments(&name, &spec)?, port, &mounts));
    match ephemeral::newest(pod, &spec) {
        None => Ok(Step::Inject { container: new, after: None }),
        Some((_, EphemeralState::Ended(after))) => Ok(Step::Inject { container: new, after }),
        // It will never start, and so never hold the ports.
        Some((last, EphemeralState::Stuck(_))) if last.image.as_ref() != Some(&settings.image) => {
            Ok(Step::Inject { container: new, after: None })
        }
        Some((_, EphemeralState::Stuck(why))) => Err(ephemeral::not_started(&name, &why, &settings.image)),
        // An earlier sidecar may be the one that would answer.
        Some((_, EphemeralState::Starting)) if ephemeral::count(&spec) > 1 => Err(Obstacle::starting(&name)),
        Some((last, state @ (EphemeralState::Starting | EphemeralState::Running))) => {
            let sidecar = Running {
                container: last.name.clone(),
                address: address()?,
                authority: trust.authority_of(&name, &last.env)?,
                is_unconfirmed: matches!(state, EphemeralState::Starting),
            };
            let has = |wanted: &VolumeMount| last.volume_mounts.iter().flatten().any(|mount| mount.name == wanted.name);
            Ok(if mounts.iter().all(has) {
                Step::Connect { sidecar, plan, successor: Some(new) }
            } else {
                Step::Retire { sidecar, successor: new }
            })
        }
    }
}

/// The port at which the pod speaks MCP.
pub fn server_port(pod: &Pod, target: &Target, target_index: usize) -> Result<u16, Obstacle> {
    let spec = pod.spec.clone().unwrap_or_default();
    match Resident::of(&spec) {
        _ if Gateway::of(&spec).is_some() => Ok(PROXY_PORT),
        Some(resident) => resident.port(&pod.name_any(), target, target_index),
        None => port::of(&pod.name_any(), &spec, target, target_index),
    }
}

/// The strategic merge patch that adds the container of a [`Step::Inject`]. It holds nothing else of the pod, so fields that
/// are newer than our types stay as they are.
pub fn injection(pod_uid: &str, container: &Value) -> Value {
    json!({"metadata": {"uid": pod_uid}, "spec": {"ephemeralContainers": [container]}})
}

fn check_supported(name: &str, spec: &PodSpec) -> Result<(), Obstacle> {
    if spec.host_network == Some(true) {
        let message = format!(
            "pod {name} uses the node's network, where a redirect would affect the whole node: select other pods, or put `mcpfault gateway` in front of it"
        );
        return Err(Obstacle::new("HostNetwork", message));
    }
    if spec.os.as_ref().is_some_and(|os| os.name != "linux") {
        let message =
            format!("pod {name} does not run Linux: select other pods, or put `mcpfault gateway` in front of it");
        return Err(Obstacle::new("NotLinux", message));
    }
    Ok(())
}
