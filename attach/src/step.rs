//! Decides, from a pod as the API server shows it, what comes next in attaching to it.

use k8s_openapi::{
    api::core::v1::{ContainerStatus, Pod, PodSpec},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::ResourceExt;
use mcpfault_crds::{
    INJECT_LABEL,
    spec::{ExistingConnections, Target},
};
use mcpfault_protocol::link::{ADMIN_PORT, METRICS_PORT, PROXY_PORT, PodPlan};
use serde_json::{Value, json};

use crate::{
    memory, mounts,
    obstacle::Obstacle,
    resident,
    sidecar::{AUTHORITIES, Running, SidecarSettings, Trust, authority},
};

const PREFIX: &str = "mcpfault-";
const FIRST_UNPRIVILEGED_PORT: u16 = 1024;
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Add this ephemeral container. `after`: how the sidecar before it failed, if it did.
    Inject {
        container: Value,
        after: Option<String>,
    },
    Connect {
        sidecar: Running,
        plan: PodPlan,
    },
    /// The running sidecar lacks a mount, and must give up its ports to one that has it.
    Retire {
        sidecar: Running,
        successor: Value,
    },
}

pub fn is_running(pod: &Pod) -> bool {
    pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running") && status.pod_ip.is_some())
}

/// Whether a Service would send it calls.
pub fn is_serving(pod: &Pod) -> bool {
    let conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.into_iter().any(|condition| condition.type_ == "Ready" && condition.status == "True")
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
    if spec.host_network == Some(true) {
        let message = format!(
            "pod {name} uses the node's network, where a redirect would affect the whole node: select other pods, or put `mcpfault run` in front of it"
        );
        return Err(Obstacle::new("HostNetwork", message));
    }
    if spec.os.as_ref().is_some_and(|os| os.name != "linux") {
        return Err(Obstacle::new("NotLinux", format!("pod {name} does not run Linux: select other pods")));
    }
    let resident = resident::Resident::of(&spec);
    let port = resident
        .as_ref()
        .map_or_else(|| port(&name, &spec, target, place), |resident| resident.port(&name, target, place))?;
    let (tls, mounts) =
        target.tls.as_ref().map(|tls| mounts::for_tls(&name, &spec, port, tls, place)).transpose()?.unzip();
    let mounts = mounts.unwrap_or_default();
    let address = pod
        .status
        .as_ref()
        .and_then(|status| status.pod_ip.as_ref()?.parse().ok())
        .ok_or_else(|| Obstacle::starting(&name))?;
    let plan = PodPlan { port, existing_connections: target.existing_connections.unwrap_or_default(), tls };
    if let Some(resident) = resident {
        // It has no old connections, and one of the first release would not know `drain`.
        let plan = PodPlan { existing_connections: ExistingConnections::Keep, ..plan };
        return Ok(Step::Connect { sidecar: resident.running(pod, address, &mounts, trust)?, plan });
    }
    let arguments = memory::arguments(&name, &spec)?;
    let ephemeral = spec.ephemeral_containers.iter().flatten();
    let ours: Vec<_> = ephemeral
        .filter(|container| container.name.starts_with(PREFIX) && authority(&container.env).is_some())
        .collect();
    // To take over a connection, it binds the server's port.
    let capabilities =
        if port < FIRST_UNPRIVILEGED_PORT { &["NET_ADMIN", "NET_BIND_SERVICE"][..] } else { &["NET_ADMIN"] };
    let new = json!({
        "name": format!("{PREFIX}{}", spec.ephemeral_containers.as_ref().map_or(0, Vec::len) + 1),
        "image": settings.image,
        "imagePullPolicy": settings.pull_policy,
        "args": arguments,
        "env": [{"name": AUTHORITIES, "value": trust.current}, {"name": "MCPFAULT_POD_UID", "value": pod.uid()}],
        "volumeMounts": mounts,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        // Only root keeps a capability that the runtime adds.
        "securityContext": {
            "runAsUser": 0,
            "runAsNonRoot": false,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"], "add": capabilities},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    });
    // A patch may put a container anywhere in the list, so only the number in its name says which is the newest.
    let Some(last) = ours.iter().max_by_key(|container| container.name[PREFIX.len()..].parse::<u32>().ok()) else {
        return Ok(Step::Inject { container: new, after: None });
    };
    let state = status_of(pod, &last.name).and_then(|status| status.state.clone()).unwrap_or_default();
    if let Some(ended) = state.terminated {
        let how =
            format!("exit code {}, {}", ended.exit_code, ended.message.or(ended.reason).unwrap_or_default().trim());
        return Ok(Step::Inject { container: new, after: Some(how).filter(|_| ended.exit_code != 0) });
    }
    if let Some(waiting) = state.waiting.filter(|waiting| {
        waiting
            .reason
            .as_ref()
            .is_some_and(|reason| reason.contains("Err") || reason.contains("BackOff") || reason.contains("Invalid"))
    }) {
        // It will never start, and so never hold the ports.
        if last.image.as_ref() != Some(&settings.image) {
            return Ok(Step::Inject { container: new, after: None });
        }
        let why = waiting.message.or(waiting.reason).unwrap_or_default();
        let image = &settings.image;
        return Err(Obstacle::new(
            "SidecarNotStarted",
            format!("the sidecar in pod {name} cannot start ({why}): make sure that the node can get {image}"),
        ));
    }
    if state.running.is_none() {
        return Err(Obstacle::starting(&name));
    }
    let sidecar = Running { container: last.name.clone(), address, authority: trust.of(&name, &last.env)? };
    if mounts.iter().all(|wanted| last.volume_mounts.iter().flatten().any(|mount| mount.name == wanted.name)) {
        Ok(Step::Connect { sidecar, plan })
    } else {
        Ok(Step::Retire { sidecar, successor: new })
    }
}

fn status_of<'a>(pod: &'a Pod, container: &str) -> Option<&'a ContainerStatus> {
    pod.status.as_ref()?.ephemeral_container_statuses.as_ref()?.iter().find(|status| status.name == container)
}

fn port(pod: &str, spec: &PodSpec, target: &Target, place: usize) -> Result<u16, Obstacle> {
    let declared = spec.containers.iter().flat_map(|container| container.ports.iter().flatten());
    let declared: Vec<_> =
        declared.filter(|port| port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP")).collect();
    let mut numbers: Vec<i32> = declared.iter().map(|port| port.container_port).collect();
    numbers.sort_unstable();
    numbers.dedup();
    let field = format!("spec.targets[{place}].port");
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
            format!("Pod Security refuses a live sidecar in pod {pod}. {resident}. To allow a live one: {cure}"),
        )
    } else {
        Obstacle::new("InjectionRefused", format!("cannot add the sidecar to pod {pod}: {message}"))
    }
}
