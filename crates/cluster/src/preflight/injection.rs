//! Whether a container of ours would be let into a pod, and could get its image there.

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::Value;

use super::{facts::ClusterFacts, findings::Findings};
use crate::attach::SidecarSettings;

const TOPIC: &str = "pods";
const POD_SECURITY_LABEL: &str = "pod-security.kubernetes.io/enforce";

/// The message with which the API server would refuse the container, if it would.
pub async fn refusal(cluster: &ClusterFacts, pod: &Pod, container: &Value, findings: &mut Findings) -> Option<String> {
    if !cluster.allows(cluster.injection_attributes()).await.unwrap_or(false) {
        findings.warn(TOPIC, "you may not try adding a container, so of all admission policies only the namespace's Pod Security label was checked");
        return pod_security_refusal(cluster, container);
    }
    let patch = Patch::Strategic(crate::attach::injection_patch(&pod.uid()?, container));
    let dry_run = PatchParams::default().dry_run();
    match cluster.api::<Pod>().patch_ephemeral_containers(&pod.name_any(), &dry_run, &patch).await {
        Err(kube::Error::Api(refusal)) => Some(refusal.message),
        outcome => {
            findings.ok_or_warn(TOPIC, "admission policies", outcome);
            None
        }
    }
}

fn pod_security_refusal(cluster: &ClusterFacts, container: &Value) -> Option<String> {
    let level = cluster.namespace.as_ref()?.labels().get(POD_SECURITY_LABEL)?;
    let is_privileged = container["securityContext"]["capabilities"]["add"].is_array();
    if is_privileged && level != "privileged" { Some(format!("violates PodSecurity {level}")) } else { None }
}

/// A live sidecar is pulled with the secrets that its pod has. Only a pull would show for sure whether it can be.
pub async fn check_image(cluster: &ClusterFacts, pod: &Pod, findings: &mut Findings) {
    let Some((operator, spec)) = cluster.operator().zip(pod.spec.as_ref()) else { return };
    let SidecarSettings { image, pull_policy, pull_secrets, .. } = &operator.install.sidecar;
    let node = Api::<Node>::all(cluster.client.clone()).get(spec.node_name.as_deref().unwrap_or_default()).await;
    let images = node.ok().and_then(|node| node.status?.images).unwrap_or_default();
    let is_on_node = images.iter().any(|loaded| loaded.names.iter().flatten().any(|name| name == image));
    if is_on_node && pull_policy != "Always" {
        return;
    }
    let has_a_secret = spec.image_pull_secrets.iter().flatten().any(|own| pull_secrets.contains(&own.name));
    let name = pod.name_any();
    if !pull_secrets.is_empty() && !has_a_secret {
        let secrets = pull_secrets.join(" or ");
        findings.warn("image", format!("pod {name} lacks the pull secret {secrets}, so its node may be refused {image}: add it to the pod's template"));
    } else if pull_policy == "Never" || image.starts_with("localhost/") {
        findings.warn(
            "image",
            format!(
                "{image} cannot be pulled, and was not seen on the node of pod {name}: make sure that it is loaded"
            ),
        );
    }
}
