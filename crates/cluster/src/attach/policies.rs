//! What NetworkPolicies let through: whether moving a pod's port to its sidecar would cut it off, and who can reach it.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::networking::v1::{NetworkPolicy, NetworkPolicyPeer, NetworkPolicyPort},
    apimachinery::pkg::{apis::meta::v1::LabelSelector, util::intstr::IntOrString},
};
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use mcpfault_protocol::link::PROXY_PORT;

use crate::attach::{named_port::NamedPort, port::is_tcp};

type Labels = BTreeMap<String, String>;

/// An ingress or egress rule that bears on traffic to the pod. No peers, or no ports, means any.
struct PolicyRule<'a> {
    /// For an egress rule, the pods that it is for. None for an ingress rule.
    egress_from: Option<&'a Option<LabelSelector>>,
    peers: &'a [NetworkPolicyPeer],
    ports: &'a [NetworkPolicyPort],
}

/// True if `policy` lets someone reach the server's port whom none of `all` lets reach the sidecar's.
///
/// A port that is allowed by name counts as the server's, since not every network plugin looks for names in a native sidecar.
pub fn would_cut_off(policy: &NetworkPolicy, all: &[NetworkPolicy], pod_labels: &Labels, port: &NamedPort) -> bool {
    let reaches_the_sidecar_too = |rule: &PolicyRule| {
        let mut all_rules = all.iter().flat_map(|policy| rules(policy, pod_labels));
        all_rules.any(|other| other.is_as_wide_as(rule) && other.allows(PROXY_PORT.into(), None))
    };
    rules(policy, pod_labels)
        .iter()
        .any(|rule| rule.allows(port.number, Some(&port.name)) && !reaches_the_sidecar_too(rule))
}

/// A pod that makes a connection.
pub struct ClientPod<'a> {
    pub labels: &'a Labels,
    pub namespace_labels: &'a Labels,
    /// Whether it is in the namespace of the policies.
    pub is_in_same_namespace: bool,
}

impl ClientPod<'_> {
    fn is_in(&self, peer: &NetworkPolicyPeer) -> bool {
        let is_in_namespace = match &peer.namespace_selector {
            None => self.is_in_same_namespace,
            selector => selects(selector, self.namespace_labels),
        };
        peer.ip_block.is_some() || (is_in_namespace && selects(&peer.pod_selector, self.labels))
    }
}

/// The policies that select the pod for ingress, if none of them lets the sender reach this port. A range of addresses is
/// taken to hold any sender.
pub fn blocking_policies(
    all: &[NetworkPolicy],
    pod_labels: &Labels,
    sender: &ClientPod,
    port: i32,
    name: Option<&String>,
) -> Vec<String> {
    let isolating: Vec<_> = all.iter().filter(|policy| isolates_for_ingress(policy, pod_labels)).collect();
    for rule in isolating.iter().flat_map(|policy| rules(policy, pod_labels)) {
        let is_ingress = rule.egress_from.is_none();
        let admits_the_sender = rule.peers.is_empty() || rule.peers.iter().any(|peer| sender.is_in(peer));
        if is_ingress && admits_the_sender && rule.allows(port, name) {
            return Vec::new();
        }
    }
    isolating.iter().map(|policy| policy.name_any()).collect()
}

fn isolates_for_ingress(policy: &NetworkPolicy, pod_labels: &Labels) -> bool {
    let Some(spec) = &policy.spec else { return false };
    let covers_ingress = spec.policy_types.as_ref().is_none_or(|kinds| kinds.iter().any(|kind| kind == "Ingress"));
    covers_ingress && selects(&spec.pod_selector, pod_labels)
}

/// A selector that is absent, or cannot be read, selects everything.
fn selects(selector: &Option<LabelSelector>, labels: &Labels) -> bool {
    let selector = selector.clone().and_then(|selector| Selector::try_from(selector).ok());
    selector.is_none_or(|selector| selector.matches(labels))
}

/// The policy's rules that bear on traffic to the pod.
fn rules<'a>(policy: &'a NetworkPolicy, pod_labels: &Labels) -> Vec<PolicyRule<'a>> {
    let Some(spec) = &policy.spec else { return Vec::new() };
    let mut rules = Vec::new();
    if selects(&spec.pod_selector, pod_labels) {
        for ingress in spec.ingress.iter().flatten() {
            let peers = ingress.from.as_deref().unwrap_or_default();
            let ports = ingress.ports.as_deref().unwrap_or_default();
            rules.push(PolicyRule { egress_from: None, peers, ports });
        }
    }
    for egress in spec.egress.iter().flatten() {
        let peers = egress.to.as_deref().unwrap_or_default();
        let ports = egress.ports.as_deref().unwrap_or_default();
        let may_lead_to_the_pod = peers.is_empty() || peers.iter().any(|peer| selects(&peer.pod_selector, pod_labels));
        if may_lead_to_the_pod {
            rules.push(PolicyRule { egress_from: Some(&spec.pod_selector), peers, ports });
        }
    }
    rules
}

impl PolicyRule<'_> {
    fn is_as_wide_as(&self, other: &PolicyRule) -> bool {
        self.egress_from == other.egress_from && (self.peers.is_empty() || self.peers == other.peers)
    }

    fn allows(&self, number: i32, name: Option<&String>) -> bool {
        let is_the_port = |port: &NetworkPolicyPort| match &port.port {
            None => true,
            Some(IntOrString::Int(first)) => (*first..=port.end_port.unwrap_or(*first)).contains(&number),
            Some(IntOrString::String(named)) => Some(named) == name,
        };
        self.ports.is_empty() || self.ports.iter().any(|port| is_tcp(&port.protocol) && is_the_port(port))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rule_for_the_servers_port_needs_one_as_wide_for_the_sidecars() {
        let ours = json!({"matchLabels": {"app": "tools"}});
        let theirs = json!({"matchLabels": {"app": "agent"}});
        let server = json!({"port": 80});
        let sidecar = json!({"port": 17410});
        let peers = json!([{"podSelector": theirs}]);
        let pod = json!({"spec": {"containers": [{"name": "a", "ports": [{"containerPort": 80, "name": "mcp"}]}]}});
        let port = crate::attach::named_port::port(&serde_json::from_value(pod).unwrap()).unwrap();
        for (spec, cut_off) in [
            (json!({"podSelector": {}}), false),
            (json!({"podSelector": ours, "ingress": [{"from": peers}]}), false),
            (json!({"podSelector": ours, "ingress": [{"ports": [server]}]}), true),
            (json!({"podSelector": {}, "ingress": [{"ports": [{"port": "mcp"}]}]}), true),
            (json!({"podSelector": theirs, "ingress": [{"ports": [server]}]}), false),
            (json!({"podSelector": ours, "ingress": [{"ports": [server, sidecar]}]}), false),
            (json!({"podSelector": ours, "ingress": [{"ports": [{"port": 1, "endPort": 20000}]}]}), false),
            (json!({"podSelector": ours, "ingress": [{"ports": [server]}, {"from": peers, "ports": [sidecar]}]}), true),
            (
                json!({"podSelector": ours, "ingress": [{"from": peers, "ports": [server]}, {"ports": [sidecar]}]}),
                false,
            ),
            (json!({"podSelector": theirs, "egress": [{"to": [{"podSelector": ours}], "ports": [server]}]}), true),
            (json!({"podSelector": ours, "egress": [{"to": peers, "ports": [server]}]}), false),
        ] {
            let all: [NetworkPolicy; 1] = [serde_json::from_value(json!({"spec": spec})).unwrap()];
            assert_eq!(
                would_cut_off(&all[0], &all, &Labels::from([("app".into(), "tools".into())]), &port),
                cut_off,
                "{spec}"
            );
        }
    }

    #[test]
    fn a_sender_is_kept_out_only_by_policies_of_which_none_lets_it_in() {
        let operator = json!({"matchLabels": {"app": "operator"}});
        let its_home = json!({"matchLabels": {"home": "yes"}});
        let only_from = |peer| json!({"podSelector": {}, "ingress": [{"from": [peer], "ports": [{"port": 17411}]}]});
        for (specs, kept_out) in [
            (vec![], false),
            (vec![json!({"podSelector": {}})], true),
            (vec![json!({"podSelector": {}, "policyTypes": ["Egress"]})], false),
            (vec![json!({"podSelector": operator})], false),
            (vec![json!({"podSelector": {}, "ingress": [{"ports": [{"port": 80}]}]})], true),
            (vec![only_from(json!({"podSelector": operator}))], true),
            (vec![only_from(json!({"namespaceSelector": operator}))], true),
            (
                vec![
                    json!({"podSelector": {}}),
                    only_from(json!({"namespaceSelector": its_home, "podSelector": operator})),
                ],
                false,
            ),
        ] {
            let policy = |spec| serde_json::from_value(json!({"spec": spec})).unwrap();
            let all: Vec<NetworkPolicy> = specs.iter().map(policy).collect();
            let labels = |key: &str, value: &str| Labels::from([(key.into(), value.into())]);
            let sender = ClientPod {
                labels: &labels("app", "operator"),
                namespace_labels: &labels("home", "yes"),
                is_in_same_namespace: false,
            };
            assert_eq!(
                !blocking_policies(&all, &labels("app", "tools"), &sender, 17411, None).is_empty(),
                kept_out,
                "{specs:?}"
            );
        }
    }
}
