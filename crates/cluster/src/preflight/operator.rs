//! Whether an operator would take the experiment up, and let it start.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use mcpfault_crds::{HALT_CONFIG_MAP, file::Manifest};

use super::{facts::ClusterFacts, findings::Findings, pods::SelectedPod};
use crate::{
    attach::{Obstacle, is_opted_in, is_running, not_opted_in},
    client::operator::InstalledOperator,
};

const TOPIC: &str = "operator";

pub async fn check(cluster: &ClusterFacts, manifest: &Manifest, pods: &[SelectedPod], findings: &mut Findings) {
    let name = cluster.namespace_name();
    match &cluster.namespace {
        Some(namespace) if is_opted_in(namespace) => findings.ok("namespace", format!("{name} has opted in")),
        Some(_) => findings.block("namespace", not_opted_in(name)),
        None => {}
    }
    let operator = match cluster.operators.as_deref() {
        None => return,
        Some([]) => {
            let message = format!(
                "no operator works in namespace {name}: install the chart, or add it to the chart's `namespaces`"
            );
            return findings.block(TOPIC, Obstacle::new("NoOperator", message));
        }
        Some([operator]) => operator,
        Some([operator, other, ..]) => {
            let namespaces = format!("{} and {}", operator.namespace, other.namespace);
            findings.warn(
                TOPIC,
                format!("the installs in {namespaces} both work in {name}, and would fight over its runs"),
            );
            operator
        }
    };
    let InstalledOperator { name, namespace, .. } = operator;
    if operator.is_available {
        findings.ok(TOPIC, format!("{namespace}/{name} is running, on Kubernetes {}", cluster.version.git_version));
    } else {
        let message = format!("{namespace}/{name} has no pod that is ready: see kubectl -n {namespace} get pods");
        findings.block(TOPIC, Obstacle::new("NoOperator", message));
    }
    let halt = Api::<ConfigMap>::namespaced(cluster.client.clone(), namespace).get_opt(HALT_CONFIG_MAP).await;
    if findings.ok_or_warn(TOPIC, "for a halt", halt).flatten().is_some() {
        findings
            .block(TOPIC, Obstacle::new("Halted", "all experiments are halted. To lift that: mcpfault halt --lift"));
    }
    let running = pods.iter().filter(|selected| is_running(&selected.pod)).count();
    if let Some(limit) = operator.install.limits.first_violation(&manifest.experiment, running as u32, Duration::ZERO) {
        findings.block(TOPIC, limit);
    }
}
