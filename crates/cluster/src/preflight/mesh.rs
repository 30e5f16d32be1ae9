//! Whether a service mesh would keep the operator from the sidecars, or hide who the callers are.

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use mcpfault_crds::file::Manifest;
use mcpfault_protocol::link::ADMIN_PORT;
use serde_json::Value;

use super::{facts::ClusterFacts, findings::Findings, pods::SelectedPod};
use crate::attach::{Mesh, Obstacle};

const TOPIC: &str = "mesh";
/// Where Istio keeps the policy for the whole mesh, unless it is told otherwise.
const ISTIO_ROOT: &str = "istio-system";
const EXCLUDED_PORTS: &str = "traffic.sidecar.istio.io/excludeInboundPorts";

pub async fn check(cluster: &ClusterFacts, manifest: &Manifest, pods: &[&SelectedPod], findings: &mut Findings) {
    let meshed: Vec<_> = pods.iter().filter_map(|selected| Some((*selected, Mesh::of(&selected.pod)?))).collect();
    let is_operator_in_mesh = cluster.operator_pod.as_ref().is_some_and(|operator| Mesh::of(&operator.pod).is_some());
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
        if mesh != Mesh::Linkerd
            && let Some(policy) = strict_policy(&policies, &selected.pod)
        {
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

/// What an Istio mTLS setting applies to, narrowest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum MtlsScope {
    Port,
    Workload,
    Namespace,
    Mesh,
}

struct MtlsSetting<'a> {
    scope: MtlsScope,
    mode: &'a str,
    policy: &'a DynamicObject,
}

/// The name of the policy that turns the operator away. The narrowest setting that has a mode decides.
fn strict_policy(policies: &[DynamicObject], pod: &Pod) -> Option<String> {
    let port = ADMIN_PORT.to_string();
    if pod.annotations().get(EXCLUDED_PORTS).is_some_and(|ports| ports.split(',').any(|own| own.trim() == port)) {
        return None;
    }
    let mut settings = Vec::new();
    for policy in policies {
        for (scope, mtls) in settings_for_pod(policy, pod, &port) {
            if let Some(mode) = mtls["mode"].as_str()
                && mode != "UNSET"
            {
                settings.push(MtlsSetting { scope, mode, policy });
            }
        }
    }
    let narrowest = settings.into_iter().min_by_key(|setting| setting.scope)?;
    if narrowest.mode == "STRICT" { Some(narrowest.policy.name_any()) } else { None }
}

/// The parts of a policy that apply to this port of the pod.
fn settings_for_pod<'a>(policy: &'a DynamicObject, pod: &Pod, port: &str) -> Vec<(MtlsScope, &'a Value)> {
    let spec = &policy.data["spec"];
    let is_in_same_namespace = policy.namespace() == pod.namespace();
    let has_label = |(key, value): (&String, &Value)| pod.labels().get(key).is_some_and(|own| value == own);
    let selector = spec["selector"]["matchLabels"].as_object().filter(|labels| !labels.is_empty());
    match selector {
        Some(labels) if is_in_same_namespace && labels.iter().all(has_label) => {
            vec![(MtlsScope::Port, &spec["portLevelMtls"][port]), (MtlsScope::Workload, &spec["mtls"])]
        }
        Some(_) => Vec::new(),
        None if is_in_same_namespace => vec![(MtlsScope::Namespace, &spec["mtls"])],
        None => vec![(MtlsScope::Mesh, &spec["mtls"])],
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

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
