//! Reads a pod's status.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{ContainerStatus, Pod};

pub fn is_running(pod: &Pod) -> bool {
    pod.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Running") && status.pod_ip.is_some())
}

/// Whether its containers have stopped for good.
pub fn has_ended(pod: &Pod) -> bool {
    pod.status.as_ref().is_some_and(|status| matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")))
}

/// A pod that is being deleted may still be ready, and a Service that has no other then still sends it calls.
pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// Whether a Service would send it calls.
pub fn is_serving(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_none() && is_ready(pod)
}

pub fn address_of(pod: &Pod) -> Option<IpAddr> {
    pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()
}

/// How often the container of this name has restarted. None unless it is running.
pub fn restarts_if_running(statuses: Option<&Vec<ContainerStatus>>, container: &str) -> Option<i32> {
    let is_running = |status: &ContainerStatus| status.state.as_ref().is_some_and(|state| state.running.is_some());
    let status = statuses?.iter().find(|status| status.name == container && is_running(status))?;
    Some(status.restart_count)
}
