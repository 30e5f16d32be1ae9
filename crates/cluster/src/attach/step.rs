//! Decides, from a pod as the API server shows it, what comes next in attaching to it.

use k8s_openapi::api::core::v1::{Pod, PodSpec, VolumeMount};
use kube::ResourceExt;
use mcpfault_crds::spec::{ExistingConnections, Target};
use mcpfault_protocol::link::{PROXY_PORT, PodPlan};
use serde_json::{Value, json};

use crate::attach::{
    ephemeral::{self, EphemeralState},
    gateway::Gateway,
    live, memory, mounts,
    obstacle::Obstacle,
    pod_status::address_of,
    port,
    resident::Resident,
    sidecar::{AttachStep, RunningSidecar, SidecarSettings, TrustedAuthorities},
};

/// The sidecar of ours that runs in a pod, of whatever kind and for whatever port.
pub fn running_sidecar(pod: &Pod, trust: &TrustedAuthorities) -> Option<RunningSidecar> {
    let spec = pod.spec.as_ref()?;
    let address = address_of(pod)?;
    if let Some(gateway) = Gateway::of(spec) {
        let Ok(AttachStep::Connect { sidecar, .. }) = gateway.next_step(pod, spec, Some(address), trust) else {
            return None;
        };
        return Some(sidecar);
    }
    if let Some(resident) = Resident::of(spec) {
        return resident.running(pod, address, &[], trust).ok();
    }
    let (container, EphemeralState::Running) = ephemeral::newest(pod, spec)? else { return None };
    let authority = trust.authority_of(&pod.name_any(), &container.env).ok()?;
    Some(RunningSidecar { container: container.name.clone(), address, authority, is_unconfirmed: false })
}

/// Whether its sidecar is or would be a live one, past which calls go while it is not working.
pub fn fails_open(pod: &Pod) -> bool {
    pod.spec.as_ref().is_none_or(|spec| Gateway::of(spec).is_none() && Resident::of(spec).is_none())
}

/// What to do next to attach to this pod, or what stands in the way.
pub fn next_step(
    pod: &Pod,
    target: &Target,
    target_index: usize,
    settings: &SidecarSettings,
    trust: &TrustedAuthorities,
) -> Result<AttachStep, Obstacle> {
    let name = pod.name_any();
    let spec = pod.spec.clone().unwrap_or_default();
    check_supported(&name, &spec)?;

    if let Some(gateway) = Gateway::of(&spec) {
        return gateway.next_step(pod, &spec, address_of(pod), trust);
    }
    let port = server_port(pod, target, target_index)?;
    let (tls, mounts) = match &target.tls {
        Some(tls) => {
            let (files, mounts) = mounts::for_tls(&name, &spec, port, tls, target_index)?;
            (Some(files), mounts)
        }
        None => (None, Vec::new()),
    };
    if let Some(resident) = Resident::of(&spec) {
        let address = address_of(pod).ok_or_else(|| Obstacle::starting(&name))?;
        let sidecar = resident.running(pod, address, &mounts, trust)?;
        // It was there before the server, so no connection is older than it.
        let plan = PodPlan { port, existing_connections: ExistingConnections::Keep, tls };
        return Ok(AttachStep::Connect { sidecar, plan, successor: None });
    }
    let plan = PodPlan { port, existing_connections: target.existing_connections.unwrap_or_default(), tls };
    next_live_step(pod, &spec, plan, &mounts, settings, trust)
}

fn next_live_step(
    pod: &Pod,
    spec: &PodSpec,
    plan: PodPlan,
    mounts: &[VolumeMount],
    settings: &SidecarSettings,
    trust: &TrustedAuthorities,
) -> Result<AttachStep, Obstacle> {
    let name = pod.name_any();
    let arguments = memory::live_arguments(&name, spec)?;
    let mut new_container = ephemeral::base_container(pod, spec, trust.current);
    json_patch::merge(&mut new_container, &live::container_fields(settings, arguments, plan.port, mounts));

    let Some((newest, state)) = ephemeral::newest(pod, spec) else {
        return Ok(AttachStep::Inject { container: new_container, previous_failure: None });
    };
    match state {
        EphemeralState::Ended(failure) => {
            Ok(AttachStep::Inject { container: new_container, previous_failure: failure })
        }
        // It will never start, and so never hold the ports.
        EphemeralState::Stuck(_) if newest.image.as_ref() != Some(&settings.image) => {
            Ok(AttachStep::Inject { container: new_container, previous_failure: None })
        }
        EphemeralState::Stuck(why) => Err(ephemeral::not_started(&name, &why, &settings.image)),
        // An earlier sidecar may be the one that would answer.
        EphemeralState::Starting if ephemeral::count(spec) > 1 => Err(Obstacle::starting(&name)),
        EphemeralState::Starting | EphemeralState::Running => {
            let sidecar = RunningSidecar {
                container: newest.name.clone(),
                address: address_of(pod).ok_or_else(|| Obstacle::starting(&name))?,
                authority: trust.authority_of(&name, &newest.env)?,
                is_unconfirmed: matches!(state, EphemeralState::Starting),
            };
            if mounts::has_all(&newest.volume_mounts, mounts) {
                Ok(AttachStep::Connect { sidecar, plan, successor: Some(new_container) })
            } else {
                Ok(AttachStep::Retire { sidecar, successor: new_container })
            }
        }
    }
}

/// The port at which the pod speaks MCP.
pub fn server_port(pod: &Pod, target: &Target, target_index: usize) -> Result<u16, Obstacle> {
    let spec = pod.spec.clone().unwrap_or_default();
    if Gateway::of(&spec).is_some() {
        return Ok(PROXY_PORT);
    }
    match Resident::of(&spec) {
        Some(resident) => resident.port(&pod.name_any(), target, target_index),
        None => port::of(&pod.name_any(), &spec, target, target_index),
    }
}

/// The strategic merge patch that adds the container of an [`AttachStep::Inject`]. It holds nothing else of the pod, so
/// fields that are newer than our types stay as they are.
pub fn injection_patch(pod_uid: &str, container: &Value) -> Value {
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
