//! Which callers `traffic.from` and `traffic.fromNamespaces` select just now.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::{Api, ResourceExt, api::ListParams};
use mcpfault_crds::{
    file::Manifest,
    spec::{Selector, Traffic},
    workload,
};

use super::{
    facts::ClusterFacts,
    findings::{Findings, first_few},
};

const TOPIC: &str = "callers";
const MAX_NAMED: usize = 10;

pub async fn check(cluster: &ClusterFacts, manifest: &Manifest, findings: &mut Findings) {
    let traffic = &manifest.experiment.traffic;
    if !traffic.selects_callers() {
        if traffic.headers.is_none() {
            findings.note(
                TOPIC,
                "every caller is in scope. To leave some out, set traffic.from, fromNamespaces or headers",
            );
        }
        return;
    }
    let callers = workloads(cluster, traffic, findings).await;
    let Some(callers) = findings.ok_or_warn(TOPIC, "who they are", callers) else { return };
    if callers.is_empty() {
        let hint = if traffic.from_namespaces.is_none() {
            ". For agents in other namespaces, add traffic.fromNamespaces"
        } else {
            ""
        };
        return findings.warn(TOPIC, format!("no running pod is in scope, so no call would be hit{hint}"));
    }
    findings.ok(TOPIC, first_few(callers, MAX_NAMED));
}

/// The workloads whose calls are in scope, each as NAMESPACE/NAME.
async fn workloads(
    cluster: &ClusterFacts,
    traffic: &Traffic,
    findings: &mut Findings,
) -> kube::Result<BTreeSet<String>> {
    let mut namespaces = vec![cluster.namespace_name().to_owned()];
    if traffic.from_namespaces.is_some() {
        let found = Api::<Namespace>::all(cluster.client.clone()).list(&matching(&traffic.from_namespaces)).await?;
        namespaces = found.iter().map(ResourceExt::name_any).collect();
    }
    let mut workloads = BTreeSet::new();
    for namespace in namespaces {
        if cluster.operator().is_some_and(|operator| !operator.install.works_in(&namespace)) {
            findings.warn(
                TOPIC,
                format!("the operator cannot see the pods of {namespace}: add it to the chart's `namespaces`"),
            );
            continue;
        }
        let running = matching(&traffic.from).fields("status.phase=Running");
        let pods = Api::<Pod>::namespaced(cluster.client.clone(), &namespace).list(&running).await?;
        workloads.extend(pods.iter().map(|pod| format!("{namespace}/{}", workload::name_of(pod))));
    }
    Ok(workloads)
}

fn matching(selector: &Option<Selector>) -> ListParams {
    ListParams::default().labels_from(&selector.as_ref().and_then(Selector::parsed).unwrap_or_default())
}
