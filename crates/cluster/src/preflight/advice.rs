//! What to do about pods that no live sidecar can enter.

use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::util::intstr::IntOrString};
use kube::ResourceExt;
use mcpfault_crds::{INJECT_LABEL, workload};
use serde::Serialize;
use serde_json::{Value, json};

use super::{facts::ClusterFacts, findings::Findings, pods::SelectedPod};
use crate::attach::{
    admission::{self, AdmissionContext},
    gateway,
    policies::{self, ClientPod},
    resident,
};

const TOPIC: &str = "advice";

#[derive(Serialize)]
#[serde(tag = "way", rename_all = "camelCase")]
pub enum Advice {
    Resident {
        target: usize,
    },
    Gateway {
        target: usize,
        command: String,
        /// The selector that the target is to have in place of its own.
        selector: Value,
        /// Where the agents are to be pointed, with the path that they use now.
        url: String,
    },
}

pub fn for_pod(cluster: &ClusterFacts, selected: &SelectedPod, findings: &mut Findings) -> Advice {
    match why_no_resident(cluster, &selected.pod) {
        None => advise_resident(cluster, selected, findings),
        Some(why_not) => advise_gateway(cluster, selected, &why_not, findings),
    }
}

fn advise_resident(cluster: &ClusterFacts, selected: &SelectedPod, findings: &mut Findings) -> Advice {
    let SelectedPod { pod, server, target, .. } = selected;
    let workload = workload::name_of(pod);
    findings.note(TOPIC, format!("{server}: use a resident sidecar. Give the pod template of {workload} the label {INJECT_LABEL}=true, which restarts its pods"));
    note_image_requirement(cluster, findings);
    Advice::Resident { target: *target }
}

fn advise_gateway(cluster: &ClusterFacts, selected: &SelectedPod, why_not: &str, findings: &mut Findings) -> Advice {
    let SelectedPod { server, target, .. } = selected;
    let namespace = cluster.namespace_name();
    let name = gateway_name(server);
    let upstream = upstream(cluster, selected).unwrap_or_else(|| "SERVER_URL".into());
    let command = format!("mcpfault gateway -n {namespace} --name {name} --upstream {upstream} | kubectl apply -f -");
    let url = format!("http://{name}.{namespace}:8080");
    let selector = json!({"matchLabels": {gateway::LABEL: name}});
    findings.note(TOPIC, format!("{server}: a resident sidecar would not do, since {why_not}. Use a gateway:"));
    findings.note(TOPIC, format!("1. {command}"));
    findings.note(TOPIC, format!("2. point the agents at {url}, with the path that they use now"));
    findings.note(
        TOPIC,
        format!("3. give spec.targets[{target}] the selector {{matchLabels: {{{}: {name}}}}}", gateway::LABEL),
    );

    let blocking = policies_that_block_the_gateway(cluster, selected, name);
    if !blocking.is_empty() {
        findings.note(
            TOPIC,
            format!("4. let the gateway's pods reach the server's, past NetworkPolicy {}", blocking.join(", ")),
        );
    }
    Advice::Gateway { target: *target, command, selector, url }
}

fn policies_that_block_the_gateway(cluster: &ClusterFacts, selected: &SelectedPod, name: String) -> Vec<String> {
    let pod = &selected.pod;
    let labels = [(gateway::LABEL.into(), name.clone()), ("app".into(), name)].into();
    let no_labels = Default::default();
    let namespace_labels = cluster.namespace.as_ref().map_or(&no_labels, ResourceExt::labels);
    let sender = ClientPod { labels: &labels, namespace_labels, is_in_same_namespace: true };
    let port = i32::from(selected.port.unwrap_or_default());
    policies::blocking_policies(&cluster.policies, pod.labels(), &sender, port, port_name(pod, port))
}

/// Why a resident sidecar would not see the pod's calls, or would not be added.
fn why_no_resident(cluster: &ClusterFacts, pod: &Pod) -> Option<String> {
    let Some(operator) = cluster.operator().filter(|operator| operator.install.webhook.is_some()) else {
        return Some("no operator was found whose webhook is on".into());
    };
    let surroundings = AdmissionContext {
        namespace: cluster.namespace_name(),
        version: &cluster.version,
        policies: &cluster.policies,
        pending: &[],
    };
    let port = match admission::admit(pod, &operator.install, &surroundings) {
        Ok(port) => port,
        Err(why) => return Some(why.to_string()),
    };
    let by_number = cluster.services.iter().find(|service| resident::targets_port_by_number(service, pod, port.number));
    by_number.map(|service| {
        format!("Service {} has a number for its targetPort, and would lead past it", service.name_any())
    })
}

/// A server does not start until its resident sidecar has.
fn note_image_requirement(cluster: &ClusterFacts, findings: &mut Findings) {
    let Some(sidecar) = cluster.operator().map(|operator| &operator.install.sidecar) else { return };
    let names = sidecar.pull_secrets.join(" or ");
    let secrets = if names.is_empty() {
        String::new()
    } else {
        format!(", with the Secret {names} in namespace {}", cluster.namespace_name())
    };
    findings.note(
        TOPIC,
        format!(
            "first make sure that its nodes can get {}{secrets}: a pod does not start without its sidecar",
            sidecar.image
        ),
    );
}

/// A Service's name allows fewer characters than a target's.
fn gateway_name(server: &str) -> String {
    let plain: String =
        server.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' }).take(50).collect();
    let start = if plain.starts_with(|c: char| c.is_ascii_lowercase()) { "" } else { "mcp-" };
    format!("{start}{plain}-gateway")
}

/// The URL of a Service that leads to the pod's server.
fn upstream(cluster: &ClusterFacts, SelectedPod { pod, port, .. }: &SelectedPod) -> Option<String> {
    let is_server_port = |target: &IntOrString| match (target, port.map(i32::from)) {
        (_, None) => true,
        (IntOrString::Int(number), Some(port)) => *number == port,
        (IntOrString::String(name), Some(port)) => port_name(pod, port) == Some(name),
    };
    cluster.services.iter().filter(|service| resident::selects(service, pod)).find_map(|service| {
        let ports = service.spec.as_ref()?.ports.as_ref()?;
        let port = ports.iter().find(|port| port.target_port.as_ref().is_some_and(is_server_port))?.port;
        Some(format!("http://{}.{}:{port}", service.name_any(), cluster.namespace_name()))
    })
}

fn port_name(pod: &Pod, number: i32) -> Option<&String> {
    let mut ports = pod.spec.as_ref()?.containers.iter().flat_map(|container| container.ports.iter().flatten());
    ports.find(|port| port.container_port == number)?.name.as_ref()
}
