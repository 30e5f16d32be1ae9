//! The ephemeral containers that the operator adds to a pod.

use k8s_openapi::api::core::v1::{EphemeralContainer, Pod, PodSpec};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::attach::{
    obstacle::Obstacle,
    sidecar::{AUTHORITIES_VARIABLE, authority_in, why_stuck},
};

const PREFIX: &str = "mcpfault-";

pub enum EphemeralState {
    Starting,
    /// It cannot start, for this reason.
    Stuck(String),
    Running,
    /// With its exit code and message, if it failed.
    Ended(Option<String>),
}

/// The fields that every new ephemeral container of ours has. The caller merges in the rest.
pub fn base_container(pod: &Pod, spec: &PodSpec, authorities: &str) -> Value {
    let number = spec.ephemeral_containers.as_ref().map_or(0, Vec::len) + 1;
    json!({
        "name": format!("{PREFIX}{number}"),
        "env": [{"name": AUTHORITIES_VARIABLE, "value": authorities}, {"name": "MCPFAULT_POD_UID", "value": pod.uid()}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    })
}

pub fn newest<'a>(pod: &Pod, spec: &'a PodSpec) -> Option<(&'a EphemeralContainer, EphemeralState)> {
    // A patch may put a container anywhere in the list, so only the number in its name says which is the newest.
    let newest = our_containers(spec).max_by_key(|container| container.name[PREFIX.len()..].parse::<u32>().ok())?;
    Some((newest, state_of(pod, &newest.name)))
}

/// How many the operator has added.
pub fn count(spec: &PodSpec) -> usize {
    our_containers(spec).count()
}

fn our_containers(spec: &PodSpec) -> impl Iterator<Item = &EphemeralContainer> {
    let is_ours =
        |container: &&EphemeralContainer| container.name.starts_with(PREFIX) && authority_in(&container.env).is_some();
    spec.ephemeral_containers.iter().flatten().filter(is_ours)
}

pub fn not_started(pod: &str, why: &str, image: &str) -> Obstacle {
    let message = format!("the sidecar in pod {pod} cannot start ({why}): make sure that the node can get {image}");
    Obstacle::new("SidecarNotStarted", message)
}

fn state_of(pod: &Pod, container: &str) -> EphemeralState {
    let mut statuses = pod.status.iter().flat_map(|status| status.ephemeral_container_statuses.iter().flatten());
    let Some(state) = statuses.find(|status| status.name == container).and_then(|status| status.state.as_ref()) else {
        return EphemeralState::Starting;
    };
    if let Some(ended) = &state.terminated {
        if ended.exit_code == 0 {
            return EphemeralState::Ended(None);
        }
        let message = ended.message.as_deref().or(ended.reason.as_deref()).unwrap_or_default().trim();
        return EphemeralState::Ended(Some(format!("exit code {}, {message}", ended.exit_code)));
    }
    match why_stuck(state) {
        Some(why) => EphemeralState::Stuck(why),
        None if state.running.is_some() => EphemeralState::Running,
        None => EphemeralState::Starting,
    }
}
