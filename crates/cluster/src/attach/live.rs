//! A live sidecar: an ephemeral container that is added to a running pod.

use k8s_openapi::api::core::v1::{Pod, VolumeMount};
use kube::ResourceExt;
use mcpfault_crds::INJECT_LABEL;
use serde_json::{Value, json};

use crate::attach::{obstacle::Obstacle, resident, sidecar::SidecarSettings};

const FIRST_UNPRIVILEGED_PORT: u16 = 1024;

/// What a live sidecar's container has beyond any other of ours. `port` is the server's.
pub fn container_fields(
    settings: &SidecarSettings,
    arguments: Vec<String>,
    port: u16,
    mounts: &[VolumeMount],
) -> Value {
    let mut capabilities = vec!["NET_ADMIN"];
    // To take over a connection, it binds the server's port.
    if port < FIRST_UNPRIVILEGED_PORT {
        capabilities.push("NET_BIND_SERVICE");
    }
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
pub fn explain_refusal(pod: &Pod, message: &str) -> Obstacle {
    let name = pod.name_any();
    if !message.contains("violates PodSecurity") {
        return Obstacle::new("InjectionRefused", format!("cannot add the sidecar to pod {name}: {message}"));
    }
    let about_resident = match pod.annotations().get(resident::NOT_INJECTED_ANNOTATION) {
        Some(why) => format!("It has no resident one, because {why}"),
        None => format!(
            "For a resident one, which needs no privilege, give the pod's template the label {INJECT_LABEL}=true"
        ),
    };
    let namespace = pod.namespace().unwrap_or_default();
    let command =
        format!("kubectl label namespace {namespace} pod-security.kubernetes.io/enforce=privileged --overwrite");
    Obstacle::new(
        "PodSecurity",
        format!(
            "Pod Security refuses a live sidecar in pod {name}. {about_resident}. Where that would not see its calls, use `mcpfault gateway`. To allow a live one: {command}"
        ),
    )
}
