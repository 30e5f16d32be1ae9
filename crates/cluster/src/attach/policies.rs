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

use crate::attach::named_port::Port;

type Labels = BTreeMap<String, String>;

/// An ingress or egress rule that bears on traffic to the pod. No peers, or no ports, means any.
struct PolicyRule<'a> {
    /// For egress, the pods that it is for.
    clients: Option<&'a Option<LabelSelector>>,
    peers: &'a [NetworkPolicyPeer],
    ports: &'a [NetworkPolicyPort],
}

/// True if `policy` lets someone reach the server's port whom none of `all` lets reach the sidecar's.
///
/// A port that is allowed by name counts as the server's, since not every network plugin looks for names in a native sidecar.
pub fn would_cut_off(policy: &NetworkPolicy, all: &[NetworkPolicy], pod_labels: &Labels, port: &Port) -> bool {
    let covered = |rule: &PolicyRule| {
        let as_wide =
            |other: &PolicyRule| other.clients == rule.clients && (other.peers.is_empty() || other.peers == rule.peers);
        all.iter()
            .flat_map(|policy| rules(policy, pod_labels))
            .any(|other| as_wide(&other) && other.allows(PROXY_PORT.into(), None))
    };
    rules(policy, pod_labels).iter().any(|rule| rule.allows(port.number, Some(&port.name)) && !covered(rule))
}

/// A pod that makes a connection.
pub struct Sender<'a> {
    pub labels: &'a Labels,
    pub namespace_labels: &'a Labels,
    /// Whether it is in the namespace of the policies.
    pub is_beside: bool,
}

/// The policies that select the pod for ingress, if none of them lets the sender reach this port. A range of addresses is
/// taken to hold any sender.
pub fn keeping_out(
    all: &[NetworkPolicy],
    pod_labels: &Labels,
    sender: &Sender,
    port: i32,
    name: Option<&String>,
) -> Vec<String> {
    let is_for_ingress = |policy: &&NetworkPolicy| {
        policy.spec.as_ref().is_some_and(|spec| {
            let covers_ingress =
                spec.policy_types.as_ref().is_none_or(|kinds| kinds.iter().any(|kind| kind == "Ingress"));
            covers_ingress && selects(&spec.pod_selector, pod_labels)
        })
    };
    let is_sender = |peer: &NetworkPolicyPeer| {
        let is_in_namespace = match &peer.namespace_selector {
            None => sender.is_beside,
            selector => selects(selector, sender.namespace_labels),
        };
        peer.ip_block.is_some() || (is_in_namespace && selects(&peer.pod_selector, sender.labels))
    };
    let lets_in = |rule: &PolicyRule| {
        rule.clients.is_none() && rule.allows(port, name) && (rule.peers.is_empty() || rule.peers.iter().any(is_sender))
    };
    let isolating: Vec<_> = all.iter().filter(is_for_ingress).collect();
    if isolating.iter().any(|policy| rules(policy, pod_labels).iter().any(lets_in)) {
        return Vec::new();
    }
    isolating.iter().map(|policy| policy.name_any()).collect()
}

/// One that is absent selects everything.
fn selects(selector: &Option<LabelSelector>, labels: &Labels) -> bool {
    let selector = selector.clone().and_then(|selector| Selector::try_from(selector).ok());
    selector.is_none_or(|selector| selector.matches(labels))
}

fn rules<'a>(policy: &'a NetworkPolicy, pod_labels: &Labels) -> Vec<PolicyRule<'a>> {
    let Some(spec) = &policy.spec else { return Vec::new() };
    let rule = |clients, peers: &'a Option<Vec<_>>, ports: &'a Option<Vec<_>>| PolicyRule {
        clients,
        peers: peers.as_deref().unwrap_or_default(),
        ports: ports.as_deref().unwrap_or_default(),
    };
    let ingress = spec
        .ingress
        .iter()
        .flatten()
        .filter(|_| selects(&spec.pod_selector, pod_labels))
        .map(|own| rule(None, &own.from, &own.ports));
    let egress = spec.egress.iter().flatten().map(|own| rule(Some(&spec.pod_selector), &own.to, &own.ports));
    let may_lead_here = |rule: &PolicyRule| {
        rule.peers.is_empty() || rule.peers.iter().any(|peer| selects(&peer.pod_selector, pod_labels))
    };
    ingress.chain(egress.filter(may_lead_here)).collect()
}

impl PolicyRule<'_> {
    fn allows(&self, number: i32, name: Option<&String>) -> bool {
        let allows = |port: &NetworkPolicyPort| match &port.port {
            _ if port.protocol.as_deref().is_some_and(|protocol| protocol != "TCP") => false,
            None => true,
            Some(IntOrString::Int(first)) => (*first..=port.end_port.unwrap_or(*first)).contains(&number),
            Some(IntOrString::String(named)) => Some(named) == name,
        };
        self.ports.is_empty() || self.ports.iter().any(allows)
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
            let sender = Sender {
                labels: &labels("app", "operator"),
                namespace_labels: &labels("home", "yes"),
                is_beside: false,
            };
            assert_eq!(
                !keeping_out(&all, &labels("app", "tools"), &sender, 17411, None).is_empty(),
                kept_out,
                "{specs:?}"
            );
        }
    }
}
