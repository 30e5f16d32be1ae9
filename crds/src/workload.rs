//! Names the workload behind a pod.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

/// The name of the Deployment, StatefulSet, Job or the like that made a pod, or else its own.
pub fn name_of(pod: &Pod) -> String {
    let Some(owner) = pod.owner_references().iter().find(|owner| owner.controller == Some(true)) else {
        return pod.name_any();
    };
    let is_generated = |suffix: &str| match owner.kind.as_str() {
        "ReplicaSet" => pod.labels().get("pod-template-hash").is_some_and(|hash| hash == suffix),
        // A CronJob's jobs end in their minute since 1970.
        "Job" => suffix.len() >= 8 && suffix.bytes().all(|byte| byte.is_ascii_digit()),
        _ => false,
    };
    match owner.name.rsplit_once('-') {
        Some((name, suffix)) if is_generated(suffix) => name.into(),
        _ => owner.name.clone(),
    }
}
