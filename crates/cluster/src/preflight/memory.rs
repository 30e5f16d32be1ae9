//! Whether each pod has room for a live sidecar just now. A live sidecar shares the pod's limit with the server.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::Request;
use serde_json::Value;

use super::{
    facts::ClusterFacts,
    findings::Findings,
    pods::{SelectedPod, SidecarKind},
};
use crate::attach::memory::{self, MIB};

const TOPIC: &str = "memory";

/// The working set of each pod, in bytes, by its name.
type MemoryByPod = BTreeMap<String, f64>;

struct LimitedPod<'a> {
    selected: &'a SelectedPod,
    /// In bytes.
    limit: f64,
}

pub async fn check(cluster: &ClusterFacts, pods: &[&SelectedPod], findings: &mut Findings) {
    let live: Vec<_> = pods.iter().filter(|selected| selected.sidecar == SidecarKind::Live).collect();
    if live.is_empty() {
        return;
    }
    let mut limited = Vec::new();
    for selected in live {
        if let Some(limit) = selected.pod.spec.as_ref().and_then(memory::pod_limit) {
            limited.push(LimitedPod { selected, limit });
        }
    }
    if limited.is_empty() {
        return findings.ok(TOPIC, "the pods have no limit for a sidecar to share");
    }
    let nodes = limited.iter().filter_map(|pod| pod.selected.pod.spec.as_ref()?.node_name.as_deref()).collect();
    let usage = read_usage(cluster, nodes).await;
    let used_by = |pod: &LimitedPod| usage.get(&pod.selected.name).copied();
    let servers: BTreeSet<_> = limited.iter().map(|pod| &pod.selected.server).collect();
    for server in servers {
        let of_server = limited.iter().filter(|pod| pod.selected.server == *server);
        // None sorts first, so a pod whose use is not known counts as the tightest.
        let tightest = of_server.min_by_key(|pod| used_by(pod).map(|used| (pod.limit - used) as i64));
        if let Some(pod) = tightest {
            add_finding(&pod.selected.name, pod.limit, used_by(pod), findings);
        }
    }
}

fn add_finding(pod: &str, limit: f64, used: Option<f64>, findings: &mut Findings) {
    let mebibytes = |bytes: f64| format!("{:.0}Mi", bytes / MIB);
    let (usual, most) = (mebibytes(memory::usual_use(limit)), mebibytes(memory::allowance(limit)));
    let needs = format!("A sidecar takes about {usual}, and at most {most}");
    let Some(used) = used else {
        let why = "neither the metrics API nor its kubelet told what it uses";
        return findings.warn(TOPIC, format!("pod {pod} is limited to {}, and {why}. {needs}", mebibytes(limit)));
    };
    let headroom =
        format!("pod {pod} has {} of its {} to spare now. {needs}", mebibytes(limit - used), mebibytes(limit));
    if limit - used >= memory::allowance(limit) {
        findings.ok(TOPIC, headroom);
    } else {
        findings.warn(TOPIC, format!("{headroom}, so the server could be killed: raise the limit, or use a gateway"));
    }
}

/// Tries both sources, since many clusters have no metrics server, and few people may ask a kubelet.
async fn read_usage(cluster: &ClusterFacts, nodes: BTreeSet<&str>) -> MemoryByPod {
    let namespace = cluster.namespace_name();
    if let Some(metrics) = get(cluster, &format!("/apis/metrics.k8s.io/v1beta1/namespaces/{namespace}"), "pods").await {
        return from_metrics(&metrics);
    }
    let mut usage = MemoryByPod::new();
    for node in nodes {
        let summary = get(cluster, &format!("/api/v1/nodes/{node}/proxy/stats"), "summary").await.unwrap_or_default();
        for pod in items(&summary["pods"]) {
            if pod["podRef"]["namespace"] == namespace
                && let Some(name) = pod["podRef"]["name"].as_str()
                && let Some(bytes) = pod["memory"]["workingSetBytes"].as_f64()
            {
                usage.insert(name.into(), bytes);
            }
        }
    }
    usage
}

fn from_metrics(metrics: &Value) -> MemoryByPod {
    let of_pod = |pod: &Value| {
        let by_container =
            items(&pod["containers"]).map(|container| memory::parse_quantity(container["usage"]["memory"].as_str()?));
        Some((pod["metadata"]["name"].as_str()?.into(), by_container.sum::<Option<f64>>()?))
    };
    items(&metrics["items"]).filter_map(of_pod).collect()
}

async fn get(cluster: &ClusterFacts, parent: &str, name: &str) -> Option<Value> {
    cluster.client.request(Request::new(parent).get(name, &Default::default()).ok()?).await.ok()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::preflight::Severity;

    #[test]
    fn a_pod_is_warned_of_unless_it_has_room_for_the_most_that_a_sidecar_takes() {
        for (server, level, words) in [
            ("190Mi", Severity::Ok, "has 64Mi of its 256Mi"),
            ("195584Ki", Severity::Warning, "has 63Mi"),
            ("?", Severity::Warning, "neither"),
        ] {
            let containers = [server, "2Mi"].map(|used| json!({"usage": {"memory": used}}));
            let usage = from_metrics(&json!({"items": [{"metadata": {"name": "a"}, "containers": containers}]}));
            let mut findings = Findings::default();
            add_finding("a", 256.0 * MIB, usage.get("a").copied(), &mut findings);
            assert!(
                findings.all()[0].level == level && findings.all()[0].message.contains(words),
                "{:?}",
                findings.all()
            );
        }
    }
}
