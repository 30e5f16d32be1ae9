//! Whether the operator can reach the sidecars, whether calls would, and what the server would see of its callers.

use kube::ResourceExt;
use mcpfault_protocol::link::ADMIN_PORT;

use super::{
    facts::{ClusterFacts, OperatorPod},
    findings::Findings,
    pods::{SelectedPod, SidecarKind},
};
use crate::attach::{
    Obstacle,
    policies::{self, ClientPod},
    resident,
};

const TOPIC: &str = "network";

pub fn check(cluster: &ClusterFacts, pods: &[&SelectedPod], findings: &mut Findings) {
    for selected in pods {
        let blocking = policies_that_block_the_operator(cluster, selected);
        if !blocking.is_empty() {
            let message = format!(
                "NetworkPolicy {} keeps the operator from port {ADMIN_PORT} of the pods of {}, wherever policies are enforced: allow it, as deploy/network-policy.yaml does",
                blocking.join(", "),
                selected.server
            );
            findings.block(TOPIC, Obstacle::new("SidecarUnreachable", message));
        }
        if let Some(remedy) =
            cluster.services.iter().find_map(|service| resident::bypass_remedy(&selected.pod, service))
        {
            findings.warn(TOPIC, format!("the run could not pass. {remedy}"));
        }
        let source_address =
            if selected.sidecar == SidecarKind::Gateway { "the gateway's address" } else { "its pod's own address" };
        let matters = "That matters to allow-lists, rate limits and logs that go by source address";
        findings.note(
            TOPIC,
            format!("server {} will see {source_address} in place of each caller's. {matters}", selected.server),
        );
    }
}

fn policies_that_block_the_operator(cluster: &ClusterFacts, selected: &SelectedPod) -> Vec<String> {
    let Some(OperatorPod { pod, namespace }) = &cluster.operator_pod else { return Vec::new() };
    let is_in_same_namespace = namespace.name_any() == cluster.namespace_name();
    let sender = ClientPod { labels: pod.labels(), namespace_labels: namespace.labels(), is_in_same_namespace };
    policies::blocking_policies(&cluster.policies, selected.pod.labels(), &sender, ADMIN_PORT.into(), None)
}
