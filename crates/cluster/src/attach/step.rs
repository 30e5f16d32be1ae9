//! Decides, from a pod as the API server shows it, what comes next in attaching to it.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{Pod, PodSpec, VolumeMount};
use kube::ResourceExt;
use mcpfault_crds::{
    INJECT_LABEL,
    spec::{ExistingConnections, Target},
};
use mcpfault_protocol::link::{PROXY_PORT, PodPlan};
use serde_json::{Value, json};

use crate::attach::{
    ephemeral::{self, State},
    gateway::Gateway,
    memory, mounts,
    obstacle::Obstacle,
    port,
    resident::{self, Resident},
    sidecar::{Running, SidecarSettings, Step, Trust},
};

const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

pub fn is_running(pod: &Pod) -> bool {
    pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running") && status.pod_ip.is_some())
}

/// Whether its containers have stopped for good.
pub fn has_ended(pod: &Pod) -> bool {
    pod.status.as_ref().is_some_and(|status| matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")))
}

/// One that is being deleted may still be, and a Service that has no other then still sends it calls.
pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// Whether a Service would send it calls.
pub fn is_serving(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_none() && is_ready(pod)
}

/// The sidecar of ours that runs in a pod, of whatever kind and for whatever port.
pub fn running_in(pod: &Pod, trust: &Trust) -> Option<Running> {
    let spec = pod.spec.as_ref()?;
    let address = address_of(pod)?;
    if let Some(gateway) = Gateway::of(spec) {
        let Ok(Step::Connect { sidecar, .. }) = gateway.next(pod, spec, Some(address), trust) else { return None };
        return Some(sidecar);
    }
    if let Some(resident) = Resident::of(spec) {
        return resident.running(pod, address, &[], trust).ok();
    }
    let (container, State::Running) = ephemeral::newest(pod, spec)? else { return None };
    let authority = trust.of(&pod.name_any(), &container.env).ok()?;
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
    place: usize,
    settings: &SidecarSettings,
    trust: &Trust,
) -> Result<Step, Obstacle> {
    let name = pod.name_any();
    let spec = pod.spec.clone().unwrap_or_default();
    check_kind(&name, &spec)?;
    let address = || address_of(pod).ok_or_else(|| Obstacle::starting(&name));
    if let Some(gateway) = Gateway::of(&spec) {
        return gateway.next(pod, &spec, address_of(pod), trust);
    }
    let port = server_port(pod, target, place)?;
    let (tls, mounts) =
        target.tls.as_ref().map(|tls| mounts::for_tls(&name, &spec, port, tls, place)).transpose()?.unzip();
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
    let mut new = ephemeral::new(pod, &spec, trust.current);
    json_patch::merge(&mut new, &live_sidecar(settings, memory::arguments(&name, &spec)?, port, &mounts));
    match ephemeral::newest(pod, &spec) {
        None => Ok(Step::Inject { container: new, after: None }),
        Some((_, State::Ended(after))) => Ok(Step::Inject { container: new, after }),
        // It will never start, and so never hold the ports.
        Some((last, State::Stuck(_))) if last.image.as_ref() != Some(&settings.image) => {
            Ok(Step::Inject { container: new, after: None })
        }
        Some((_, State::Stuck(why))) => Err(ephemeral::not_started(&name, &why, &settings.image)),
        // An earlier sidecar may be the one that would answer.
        Some((_, State::Starting)) if ephemeral::count(&spec) > 1 => Err(Obstacle::starting(&name)),
        Some((last, state @ (State::Starting | State::Running))) => {
            let sidecar = Running {
                container: last.name.clone(),
                address: address()?,
                authority: trust.of(&name, &last.env)?,
                is_unconfirmed: matches!(state, State::Starting),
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
pub fn server_port(pod: &Pod, target: &Target, place: usize) -> Result<u16, Obstacle> {
    let spec = pod.spec.clone().unwrap_or_default();
    match Resident::of(&spec) {
        _ if Gateway::of(&spec).is_some() => Ok(PROXY_PORT),
        Some(resident) => resident.port(&pod.name_any(), target, place),
        None => port::of(&pod.name_any(), &spec, target, place),
    }
}

/// The strategic merge patch that adds the container of a [`Step::Inject`]. It holds nothing else of the pod, so fields that
/// are newer than our types stay as they are.
pub fn injection(pod_uid: &str, container: &Value) -> Value {
    json!({"metadata": {"uid": pod_uid}, "spec": {"ephemeralContainers": [container]}})
}

fn check_kind(name: &str, spec: &PodSpec) -> Result<(), Obstacle> {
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

fn address_of(pod: &Pod) -> Option<IpAddr> {
    pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()
}

/// What a live sidecar's container has beyond any other of ours. `port` is the server's.
fn live_sidecar(settings: &SidecarSettings, arguments: Vec<String>, port: u16, mounts: &[VolumeMount]) -> Value {
    // To take over a connection, it binds the server's port.
    let capabilities =
        if port < FIRST_UNPRIVILEGED_PORT { &["NET_ADMIN", "NET_BIND_SERVICE"][..] } else { &["NET_ADMIN"] };
    json!({
        "image": settings.image,
        "imagePullPolicy": settings.pull_policy,
        "args": arguments,
        "volumeMounts": mounts,
        // Only root keeps a capability that the runtime adds.
        "securityContext": {"runAsUser": 0, "runAsNonRoot": false, "capabilities": {"add": capabilities}},
    })
}

/// What to tell people when the API server refuses to add the sidecar.
pub fn refusal(pod: &Pod, message: &str) -> Obstacle {
    let namespace = pod.namespace().unwrap_or_default();
    let left_alone = pod.annotations().get(resident::LEFT_ALONE);
    let pod = pod.name_any();
    if message.contains("violates PodSecurity") {
        let resident = left_alone.map_or_else(
            || format!("For a resident one, which needs no privilege, give the pod's template the label {INJECT_LABEL}=true"),
            |why| format!("It has no resident one, because {why}"),
        );
        let cure =
            format!("kubectl label namespace {namespace} pod-security.kubernetes.io/enforce=privileged --overwrite");
        Obstacle::new(
            "PodSecurity",
            format!(
                "Pod Security refuses a live sidecar in pod {pod}. {resident}. Where that would not see its calls, use `mcpfault gateway`. To allow a live one: {cure}"
            ),
        )
    } else {
        Obstacle::new("InjectionRefused", format!("cannot add the sidecar to pod {pod}: {message}"))
    }
}
