//! Which tools each fault would hit, by the lists that the servers give now.

use std::collections::BTreeMap;

use mcpfault_crds::{
    experiment::{Experiment, Fault},
    file::Manifest,
    matching::{Globs, Method, among},
};
use mcpfault_faults::CallSelection;
use mcpfault_ingest::tools::{ServerTools, ToolDefinition};
use serde::Serialize;

use super::{
    facts::ClusterFacts,
    findings::{Findings, first_few},
    pods::{SelectedPod, SidecarKind},
};
use crate::{attach::Obstacle, client::forward};

const TOPIC: &str = "faults";
const MAX_NAMED: usize = 12;

#[derive(Serialize)]
pub struct FaultReach {
    stage: String,
    name: String,
    /// The tools that it would hit, by server. A server whose tools could not be listed is left out.
    tools: BTreeMap<String, Vec<String>>,
}

/// The servers whose tools can be listed.
pub async fn list_servers(
    cluster: &ClusterFacts,
    manifest: &Manifest,
    pods: &[SelectedPod],
    endpoint: &forward::McpEndpoint,
    findings: &mut Findings,
) -> Vec<ServerTools> {
    let mut servers = Vec::new();
    for (target_index, target) in manifest.spec.targets.iter().enumerate() {
        let Some(selected) = pods.iter().find(|pod| pod.target == target_index && pod.is_serving()) else { continue };
        if target.is_a_model() {
            check_model(cluster, selected, findings).await;
        } else if target.tls.is_some() {
            findings.warn(TOPIC, format!("could not check the tools of {}, which speaks TLS", selected.server));
        } else if let Some(tools) = list_tools(cluster, selected, endpoint, findings).await {
            servers.push(ServerTools { name: selected.server.clone(), tools, pods: None });
        }
    }
    servers
}

pub fn check(manifest: &Manifest, listed: &[ServerTools], findings: &mut Findings) -> Vec<FaultReach> {
    let tools_by_server = BTreeMap::from_iter(listed.iter().map(|server| (server.name.clone(), &server.tools)));
    let servers_with_tools = manifest.spec.targets.iter().filter(|target| !target.is_a_model());
    let all_tools_are_known = tools_by_server.len() == servers_with_tools.count();
    let experiment = &manifest.experiment;
    let mut reaches = Vec::new();
    for stage in &experiment.stages {
        for fault in &stage.faults {
            let servers = tools_by_server.iter().filter(|(server, _)| among(fault.matching.servers.as_deref(), server));
            let tools =
                servers.map(|(server, tools)| (server.clone(), tools_hit(experiment, fault, server, tools))).collect();
            let reach = FaultReach { stage: stage.name.clone(), name: fault.name.clone(), tools };
            if fault.is_for_a_model() && !experiment.sees_a_model {
                let (name, stage) = (&fault.name, &stage.name);
                findings
                    .warn(TOPIC, format!("{name} in stage {stage} is for a model, and no target has protocol: model"));
            } else {
                add_finding(&reach, fault, all_tools_are_known, findings);
            }
            reaches.push(reach);
        }
    }
    reaches
}

/// It is sent no prompt, which would be billed.
async fn check_model(cluster: &ClusterFacts, selected: &SelectedPod, findings: &mut Findings) {
    if has_no_upstream(cluster, selected, findings).await || is_not_listening(cluster, selected, findings).await {
        return;
    }
    findings.ok(
        TOPIC,
        format!("{} is read as a model's API, and only faults with methods: [model] hit it", selected.server),
    );
}

async fn list_tools(
    cluster: &ClusterFacts,
    selected: &SelectedPod,
    endpoint: &forward::McpEndpoint,
    findings: &mut Findings,
) -> Option<Vec<ToolDefinition>> {
    if has_no_upstream(cluster, selected, findings).await {
        return None;
    }
    let error = match forward::list_tools(&cluster.api(), &selected.name, selected.port?, endpoint).await {
        Ok(listing) => return Some(listing.tools),
        Err(error) => error,
    };
    if !is_not_listening(cluster, selected, findings).await {
        let server = &selected.server;
        let hints = "--path and --header say how to ask, and a model's API needs protocol: model";
        findings.warn(TOPIC, format!("could not check the tools of {server} ({hints}): {error:#}"));
    }
    None
}

/// Whether it is a gateway that gets no answer, which blocks the start.
async fn has_no_upstream(cluster: &ClusterFacts, selected: &SelectedPod, findings: &mut Findings) -> bool {
    let (SidecarKind::Gateway, Some(port)) = (&selected.sidecar, selected.port) else { return false };
    if forward::is_answered(&cluster.api(), &selected.name, port).await != Some(false) {
        return false;
    }
    let remedy = "check its --upstream, its --ca-configmap, and any NetworkPolicy between them";
    let message = format!("the gateway in pod {} gets no answer from its upstream: {remedy}", selected.name);
    findings.block("pods", Obstacle::new("RedirectFailed", message));
    true
}

/// Whether it is a server whose port is closed, which blocks the start.
async fn is_not_listening(cluster: &ClusterFacts, selected: &SelectedPod, findings: &mut Findings) -> bool {
    let Some(port) = selected.port else { return false };
    if selected.sidecar == SidecarKind::Gateway || !forward::is_refused(&cluster.api(), &selected.name, port).await {
        return false;
    }
    let mut obstacle = Obstacle::not_listening(&selected.name, port, selected.target);
    obstacle.message += ". If the server listens on the pod's address alone, this is a false alarm";
    findings.block("pods", obstacle);
    true
}

fn tools_hit(experiment: &Experiment, fault: &Fault, server: &str, tools: &[ToolDefinition]) -> Vec<String> {
    let declared = |tool: &ToolDefinition| experiment.tool(server, &tool.name).and_then(|facts| facts.writes);
    let writes: BTreeMap<_, _> = tools.iter().map(|tool| (tool.name.clone(), declared(tool).or(tool.writes))).collect();
    let selection = CallSelection {
        methods: mcpfault_faults::methods(fault).to_vec(),
        names: Globs::new(fault.matching.tools.as_deref()),
        writes: fault.matching.writes,
        tool_writes: Box::new(move |name| writes.get(name).copied().flatten()),
    };
    if !selection.covers_list(Method::ListTools) {
        return Vec::new();
    }
    tools.iter().map(|tool| tool.name.clone()).filter(|name| selection.includes(name)).collect()
}

fn add_finding(reach: &FaultReach, fault: &Fault, all_tools_are_known: bool, findings: &mut Findings) {
    let mut subject = format!("{} in stage {}", reach.name, reach.stage);
    if !fault.enabled {
        subject += ", once it is turned on,";
    }
    let methods = mcpfault_faults::methods(fault);
    if !methods.iter().any(|method| matches!(method, Method::CallTool | Method::ListTools)) {
        let names: Vec<_> = methods.iter().map(|method| method.name()).collect();
        return findings.ok(TOPIC, format!("{subject} is for {}", names.join(", ")));
    }
    let of_server = |(server, tools): (&String, &Vec<String>)| format!("{} on {server}", first_few(tools, MAX_NAMED));
    let hit: Vec<_> = reach.tools.iter().filter(|(_, tools)| !tools.is_empty()).map(of_server).collect();
    if !hit.is_empty() {
        findings.ok(TOPIC, format!("{subject} would hit {}", hit.join("; ")));
    } else if all_tools_are_known {
        findings.warn(TOPIC, format!("{subject} matches no tool that the servers list: see `mcpfault tools`"));
    }
}
