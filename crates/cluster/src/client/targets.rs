//! Makes an experiment's targets from label selectors: one for each server among their pods.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, ensure};
use k8s_openapi::{
    api::core::v1::{Pod, Service},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::{Api, Client, ResourceExt, api::ListParams};
use mcpfault_crds::{
    spec::{ExistingConnections, Protocol, Selector, Target},
    workload,
};

use super::{connection::readable_error, pod_tools::GENERATED_LABELS, selector};

const MAX_NAME_CHARS: usize = 63;
/// These say which program a pod runs, and last through its rollouts.
const NAMING_LABELS: [&str; 4] =
    ["app.kubernetes.io/name", "app", "app.kubernetes.io/component", "app.kubernetes.io/instance"];
/// A label with one of these in its name is likely to change in a rollout, and the new pods must be selected too.
const SIGNS_OF_A_VERSION: [&str; 6] = ["version", "revision", "chart", "hash", "commit", "build"];

type Labels = BTreeMap<String, String>;

/// Pods from the command line.
#[derive(Clone, Debug)]
pub struct PodChoice {
    pub selector: String,
    pub protocol: Protocol,
    pub port: Option<String>,
}

/// The pods that one chosen selector has of one server.
struct ServerPods<'a> {
    choice: usize,
    workloads: BTreeSet<String>,
    pods: Vec<&'a Pod>,
}

/// A selector that matches no pod still gives a target, for `preflight` to refuse.
pub async fn of(client: &Client, choices: &[PodChoice]) -> anyhow::Result<Vec<Target>> {
    let mut selected = Vec::new();
    for choice in choices {
        selector::parse(&choice.selector)?;
        let wanted = ListParams::default().labels(&choice.selector);
        selected
            .push(Api::<Pod>::default_namespaced(client.clone()).list(&wanted).await.map_err(readable_error)?.items);
    }
    let workloads = BTreeSet::from_iter(selected.iter().flatten().map(workload::name_of));
    let mut services = Vec::new();
    if workloads.len() > 1 {
        let listed = Api::<Service>::default_namespaced(client.clone()).list(&ListParams::default()).await;
        let listed = listed.map_err(readable_error).context("cannot tell which of the pods are one server's")?;
        services.extend(listed.into_iter().filter_map(|service| service.spec?.selector));
    }
    targets_among(choices, &selected, &services)
}

/// `selected` has the pods of each choice, and `services` the selector of each Service.
fn targets_among(choices: &[PodChoice], selected: &[Vec<Pod>], services: &[Labels]) -> anyhow::Result<Vec<Target>> {
    let servers = servers_among(choices, selected, services)?;
    let mut targets = Vec::new();
    for (index, choice) in choices.iter().enumerate() {
        let whole = selector::parse(&choice.selector)?;
        if selected[index].is_empty() {
            targets.push(target(None, whole.clone(), choice));
        }
        for server in servers.iter().filter(|server| server.choice == index) {
            let is_anothers = |pod: &&Pod| !server.workloads.contains(&workload::name_of(pod));
            let own_labels = labels_that_tell_apart(&server.pods, selected[index].iter().filter(is_anothers).collect());
            let name = server.workloads.first().cloned().unwrap_or_default();
            let own_labels = own_labels.with_context(|| {
                format!("no lasting label tells the pods of {name} from the others of {}: give each server an -l of its own", choice.selector)
            })?;
            let mut narrowed = whole.clone();
            if !own_labels.is_empty() {
                narrowed.match_labels.get_or_insert_default().extend(own_labels);
            }
            let name = name.chars().take(MAX_NAME_CHARS).collect::<String>().trim_end_matches(['-', '.']).to_owned();
            targets.push(target(Some(name), narrowed, choice));
        }
    }
    Ok(targets)
}

/// Workloads behind one Service are one server, as a canary and its stable pods are: a retry may go to either, so they must
/// share the guard. A workload that serves a model is none of the MCP servers, though their selector may match it.
fn servers_among<'a>(
    choices: &[PodChoice],
    selected: &'a [Vec<Pod>],
    services: &[Labels],
) -> anyhow::Result<Vec<ServerPods<'a>>> {
    let mut by_workload: BTreeMap<String, ServerPods> = BTreeMap::new();
    let mut order = Vec::from_iter(0..choices.len());
    order.sort_by_key(|choice| choices[*choice].protocol != Protocol::Model);
    for choice in order {
        for pod in &selected[choice] {
            let name = workload::name_of(pod);
            let new = || ServerPods { choice, workloads: [name.clone()].into(), pods: Vec::new() };
            by_workload.entry(name.clone()).or_insert_with(new).pods.push(pod);
        }
    }
    let mut servers = Vec::from_iter(by_workload.into_values());
    for service in services.iter().filter(|service| !service.is_empty()) {
        let is_behind = |server: &mut ServerPods| server.pods.iter().any(|pod| has_all(pod, service));
        let mut behind = Vec::from_iter(servers.extract_if(.., is_behind)).into_iter();
        let Some(mut joined) = behind.next() else { continue };
        for other in behind {
            ensure!(
                other.choice == joined.choice,
                "one Service leads to pods of both {} and {}, so they are one server: give one selector for them",
                choices[joined.choice].selector,
                choices[other.choice].selector
            );
            joined.workloads.extend(other.workloads);
            joined.pods.extend(other.pods);
        }
        servers.push(joined);
    }
    servers.sort_by(|one, other| one.workloads.cmp(&other.workloads));
    Ok(servers)
}

fn has_all(pod: &Pod, labels: &Labels) -> bool {
    labels.iter().all(|(key, value)| pod.labels().get(key) == Some(value))
}

/// As few as it takes of the labels that all of `own` have, such that none of `others` has them all.
fn labels_that_tell_apart(own: &[&Pod], mut others: Vec<&Pod>) -> Option<Labels> {
    let may_change =
        |key: &str| GENERATED_LABELS.contains(&key) || SIGNS_OF_A_VERSION.iter().any(|sign| key.contains(sign));
    let is_shared = |(key, value): &(&String, &String)| own.iter().all(|pod| pod.labels().get(*key) == Some(value));
    let mut shared = Vec::from_iter(own.first()?.labels().iter().filter(is_shared).filter(|(key, _)| !may_change(key)));
    shared.sort_by_key(|(key, _)| NAMING_LABELS.iter().position(|naming| naming == key).unwrap_or(usize::MAX));
    let mut chosen = Labels::new();
    for (key, value) in shared {
        let before = others.len();
        others.retain(|pod| pod.labels().get(key) == Some(value));
        if others.len() < before {
            chosen.insert(key.clone(), value.clone());
        }
    }
    others.is_empty().then_some(chosen)
}

fn target(name: Option<String>, selector: Selector, choice: &PodChoice) -> Target {
    let port = |port: &String| port.parse().map_or_else(|_| IntOrString::String(port.clone()), IntOrString::Int);
    Target {
        name,
        selector,
        protocol: (choice.protocol == Protocol::Model).then_some(Protocol::Model),
        port: choice.port.as_ref().map(port),
        faulty_pods: None,
        existing_connections: Some(ExistingConnections::Drain),
        tls: None,
    }
}

#[cfg(test)]
mod tests {
    use kube::core::SelectorExt;
    use serde_json::json;

    use super::*;

    fn labels(text: &str) -> Labels {
        selector::parse(text).unwrap().match_labels.unwrap()
    }

    /// A selector that starts with `model:` is for a model's pods.
    fn targets(selectors: &[&str], services: &[&str]) -> String {
        let pods = [
            ("shop", "mcp=1,app=shop,track=stable,version=1"),
            ("shop-canary", "mcp=1,app=shop,track=canary,version=2"),
            ("mail", "mcp=1,app=mail,version=1"),
            ("vllm", "mcp=1,app=vllm"),
            ("old-a", "old=1,version=1"),
            ("old-b", "old=1,version=2"),
        ];
        let pod = |(name, own)| serde_json::from_value(json!({"metadata": {"name": name, "labels": labels(own)}}));
        let pods: Vec<Pod> = pods.into_iter().map(pod).collect::<Result<_, _>>().unwrap();
        let choices = Vec::from_iter(selectors.iter().map(|text| PodChoice {
            selector: text.trim_start_matches("model:").into(),
            protocol: if text.starts_with("model:") { Protocol::Model } else { Protocol::Mcp },
            port: None,
        }));
        let selected = Vec::from_iter(choices.iter().map(|choice| {
            let selector = selector::parse(&choice.selector).unwrap().parsed().unwrap();
            Vec::from_iter(pods.iter().filter(|pod| selector.matches(pod.labels())).cloned())
        }));
        let in_words =
            |target: Target| format!("{}: {}", target.name.unwrap_or_default(), target.selector.parsed().unwrap());
        match targets_among(&choices, &selected, &Vec::from_iter(services.iter().map(|service| labels(service)))) {
            Ok(targets) => Vec::from_iter(targets.into_iter().map(in_words)).join("; "),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn each_server_gets_one_target_whose_selector_outlasts_a_rollout() {
        let shop = ["app=shop"];
        for (selectors, services, wanted) in [
            (&["app=mail"][..], &[][..], "mail: app=mail"),
            (&["app=shop"], &shop, "shop: app=shop"),
            (&["app=shop"], &[], "shop: app=shop,track=stable; shop-canary: app=shop,track=canary"),
            (&["mcp=1", "model:app=vllm"], &shop, "mail: app=mail,mcp=1; shop: app=shop,mcp=1; vllm: app=vllm"),
            (&["app=none"], &[], ": app=none"),
            (&["track=stable", "track=canary"], &shop, "one Service leads to pods of both track=stable and"),
            (&["old=1"], &[], "no lasting label tells the pods of old-a from the others"),
        ] {
            let found = targets(selectors, services);
            assert!(found.starts_with(wanted), "{selectors:?}: {found}");
        }
    }
}
