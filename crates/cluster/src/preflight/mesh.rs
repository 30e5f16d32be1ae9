//! What a service mesh changes.

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use mcpfault_crds::file::Manifest;
use mcpfault_protocol::link::ADMIN_PORT;

use super::{facts::ClusterFacts, findings::Findings, pods::SelectedPod};
use crate::attach::{Mesh, Obstacle};

const TOPIC: &str = "mesh";
/// Where Istio keeps the policy for the whole mesh, unless it is told otherwise.
const ISTIO_ROOT: &str = "istio-system";
const EXCLUDED_PORTS: &str = "traffic.sidecar.istio.io/excludeInboundPorts";

pub async fn check(cluster: &ClusterFacts, manifest: &Manifest, pods: &[&SelectedPod], findings: &mut Findings) {
    let meshed: Vec<_> = pods.iter().filter_map(|selected| Some((*selected, Mesh::of(&selected.pod)?))).collect();
    let is_operator_in_mesh = cluster.operator_pod.as_ref().is_some_and(|(pod, _)| Mesh::of(pod).is_some());
    let mut policies = Vec::new();
    if !is_operator_in_mesh && meshed.iter().any(|(_, mesh)| *mesh != Mesh::Linkerd) {
        for namespace in [cluster.namespace_name(), ISTIO_ROOT] {
            let listed = peer_authentications(cluster, namespace).await;
            policies
                .extend(findings.ok_or_warn(TOPIC, "whether Istio lets the operator in", listed).unwrap_or_default());
        }
    }
    for (selected, mesh) in meshed {
        let server = &selected.server;
        let name = match mesh {
            Mesh::IstioSidecar => "Istio",
            Mesh::IstioAmbient => "Istio's ambient mode",
            Mesh::Linkerd => "Linkerd",
        };
        findings.note(TOPIC, format!("{server} is behind {name}, whose proxy keeps connections to it open. mcpfault is untested with a real mesh"));
        if mesh.has_sidecar() && manifest.experiment.traffic.selects_callers() {
            let remedy = "so traffic.from and fromNamespaces would match no call: use traffic.headers";
            findings.warn(TOPIC, format!("behind its mesh, every call to {server} comes from one address, {remedy}"));
        }
        if let Some(policy) = strict_policy(&policies, &selected.pod).filter(|_| mesh != Mesh::Linkerd) {
            let message = format!(
                "PeerAuthentication {policy} asks for the mesh's mutual TLS on port {ADMIN_PORT} of {server}, and the operator is outside the mesh: make that port PERMISSIVE with portLevelMtls"
            );
            findings.block(TOPIC, Obstacle::new("SidecarUnreachable", message));
        }
    }
}

async fn peer_authentications(cluster: &ClusterFacts, namespace: &str) -> kube::Result<Vec<DynamicObject>> {
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk("security.istio.io", "v1beta1", "PeerAuthentication"));
    Ok(Api::namespaced_with(cluster.client.clone(), namespace, &kind).list(&Default::default()).await?.items)
}

/// The policy that turns the operator away. The narrowest that sets a mode decides: the port's, the workload's, the
/// namespace's, and then the mesh's.
fn strict_policy(policies: &[DynamicObject], pod: &Pod) -> Option<String> {
    let port = ADMIN_PORT.to_string();
    if pod.annotations().get(EXCLUDED_PORTS).is_some_and(|ports| ports.split(',').any(|own| own.trim() == port)) {
        return None;
    }
    let mut modes = Vec::new();
    for policy in policies {
        let spec = &policy.data["spec"];
        let is_in_same_namespace = policy.namespace() == pod.namespace();
        let has_label =
            |(key, value): (&String, &serde_json::Value)| pod.labels().get(key).is_some_and(|own| value == own);
        match spec["selector"]["matchLabels"].as_object().filter(|labels| !labels.is_empty()) {
            Some(labels) if is_in_same_namespace && labels.iter().all(has_label) => {
                modes.extend([(0, &spec["portLevelMtls"][&port], policy), (1, &spec["mtls"], policy)]);
            }
            Some(_) => {}
            None => modes.push((if is_in_same_namespace { 2 } else { 3 }, &spec["mtls"], policy)),
        }
    }
    let set = modes.into_iter().filter(|(_, mtls, _)| mtls["mode"].is_string() && mtls["mode"] != "UNSET");
    let (_, mtls, policy) = set.min_by_key(|(width, ..)| *width)?;
    (mtls["mode"] == "STRICT").then(|| policy.name_any())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_narrowest_policy_with_a_mode_decides() {
        let pod = json!({"metadata": {"namespace": "shop", "labels": {"app": "tools"}}});
        let mode = |mode: &str| json!({"mtls": {"mode": mode}});
        let for_app =
            |app: &str, port: Value| json!({"selector": {"matchLabels": {"app": app}}, "portLevelMtls": port});
        let open_port = json!({"17411": {"mode": "PERMISSIVE"}});
        for (own, is_strict) in [
            (mode("UNSET"), true),
            (mode("PERMISSIVE"), false),
            (for_app("tools", open_port.clone()), false),
            (for_app("tools", json!({"80": {"mode": "PERMISSIVE"}})), true),
            (for_app("another", open_port), true),
        ] {
            let policy = |namespace, spec| json!({"metadata": {"name": "p", "namespace": namespace}, "spec": spec});
            let all = json!([policy(ISTIO_ROOT, mode("STRICT")), policy("shop", own.clone())]);
            let all: Vec<_> = serde_json::from_value(all).unwrap();
            assert_eq!(
                strict_policy(&all, &serde_json::from_value(pod.clone()).unwrap()).is_some(),
                is_strict,
                "{own}"
            );
        }
    }
}
