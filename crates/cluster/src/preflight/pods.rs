//! The pods that the targets select, and whether each could be attached.

use std::collections::BTreeMap;

use anyhow::Context;
use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, api::ListParams, core::SelectorExt};
use mcpfault_crds::{file::Manifest, spec::McpFaultExperiment, status::Phase, workload};
use serde::Serialize;

use super::{
    facts::ClusterFacts,
    findings::{Findings, first_few},
    injection,
};
use crate::{
    attach::{
        self, AttachStep, Obstacle, SidecarSettings, TrustedAuthorities,
        gateway::Gateway,
        resident::{self, Resident},
    },
    client::{operator::LOCAL_IMAGE, readable_error},
};

const TOPIC: &str = "pods";
const MAX_NAMED: usize = 3;
/// With an obstacle for one of these reasons, no live sidecar can ever be added to the pod as it is.
const PERMANENT_OBSTACLES: [&str; 5] = ["PodSecurity", "InjectionRefused", "HostNetwork", "NotLinux", "PodTooSmall"];

#[derive(Serialize)]
pub struct SelectedPod {
    pub name: String,
    /// Its target's index in `spec.targets`.
    pub target: usize,
    /// Its target's name.
    pub server: String,
    pub sidecar: SidecarKind,
    pub port: Option<u16>,
    #[serde(skip)]
    pub pod: Pod,
    /// What the operator would do next to attach it.
    #[serde(skip)]
    step: Result<AttachStep, Obstacle>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum SidecarKind {
    Live,
    Resident,
    Gateway,
}

impl SelectedPod {
    /// A run starts once every pod that is serving is attached.
    pub fn is_serving(&self) -> bool {
        attach::is_serving(&self.pod)
    }
}

pub async fn select(cluster: &ClusterFacts, manifest: &Manifest) -> anyhow::Result<Vec<SelectedPod>> {
    let default_settings =
        SidecarSettings { image: LOCAL_IMAGE.into(), pull_policy: "IfNotPresent".into(), ..Default::default() };
    let settings = cluster.operator().map_or(&default_settings, |operator| &operator.install.sidecar);
    let mut selected = Vec::new();
    for (target_index, target) in manifest.spec.targets.iter().enumerate() {
        let selector = target.selector.parsed().context("a selector is empty")?;
        let pods =
            cluster.api::<Pod>().list(&ListParams::default().labels_from(&selector)).await.map_err(readable_error)?;
        let server = target.name.clone().or(pods.items.first().map(workload::name_of)).unwrap_or_default();
        for pod in pods {
            // The operator's own authorities are in a Secret, which is not read here, so the pod's are taken as known.
            let known: Vec<_> = attach::authorities_in(&pod).collect();
            selected.push(SelectedPod {
                name: pod.name_any(),
                target: target_index,
                server: server.clone(),
                sidecar: kind_of(&pod),
                port: attach::server_port(&pod, target, target_index).ok(),
                step: attach::next_step(
                    &pod,
                    target,
                    target_index,
                    settings,
                    &TrustedAuthorities { current: "dry run", known: &known },
                ),
                pod,
            });
        }
    }
    Ok(selected)
}

fn kind_of(pod: &Pod) -> SidecarKind {
    match &pod.spec {
        Some(spec) if Gateway::of(spec).is_some() => SidecarKind::Gateway,
        Some(spec) if Resident::of(spec).is_some() => SidecarKind::Resident,
        _ => SidecarKind::Live,
    }
}

/// Gives one pod of each target that can never take a live sidecar.
pub async fn check<'a>(
    cluster: &ClusterFacts,
    manifest: &Manifest,
    pods: &'a [SelectedPod],
    findings: &mut Findings,
) -> Vec<&'a SelectedPod> {
    let mut unattachable = Vec::new();
    for target_index in 0..manifest.spec.targets.len() {
        let of_target: Vec<_> = pods.iter().filter(|pod| pod.target == target_index).collect();
        let serving: Vec<_> = of_target.iter().copied().filter(|pod| pod.is_serving()).collect();
        let stuck = of_target.iter().find_map(|pod| resident::stuck_sidecar(&pod.pod)).map(|stuck| stuck.obstacle);
        if of_target.is_empty() {
            findings.block(TOPIC, Obstacle::no_pods(target_index, cluster.namespace_name()));
        } else if serving.is_empty() {
            findings.block(TOPIC, stuck.unwrap_or_else(|| Obstacle::not_ready(target_index)));
        } else if let Some(stuck) = stuck {
            findings.warn("image", stuck.message);
        }
        match first_obstacle(cluster, &serving, findings).await {
            Some((pod, obstacle)) => {
                if PERMANENT_OBSTACLES.contains(&obstacle.reason) {
                    unattachable.push(pod);
                }
                findings.block(TOPIC, obstacle);
            }
            None => describe_sidecars(&serving, findings),
        }
    }
    check_claims(cluster, manifest, pods, findings).await;
    unattachable
}

async fn first_obstacle<'a>(
    cluster: &ClusterFacts,
    pods: &[&'a SelectedPod],
    findings: &mut Findings,
) -> Option<(&'a SelectedPod, Obstacle)> {
    // The pods of one owner come from one template, so one dry run speaks for them all.
    let mut tried_owners = Vec::new();
    for &selected in pods {
        let container = match &selected.step {
            Ok(AttachStep::Inject { container, .. } | AttachStep::Retire { successor: container, .. }) => container,
            Err(obstacle) if obstacle.reason != "Starting" => return Some((selected, obstacle.clone())),
            Ok(AttachStep::Connect { .. }) | Err(_) => continue,
        };
        let owner = selected.pod.owner_references().first().map_or(&selected.name, |owner| &owner.uid);
        if tried_owners.contains(&owner) {
            continue;
        }
        tried_owners.push(owner);
        if let Some(refusal) = injection::refusal(cluster, &selected.pod, container, findings).await {
            return Some((selected, attach::explain_refusal(&selected.pod, &refusal)));
        }
        if selected.sidecar == SidecarKind::Live {
            injection::check_image(cluster, &selected.pod, findings).await;
        }
    }
    None
}

fn describe_sidecars(pods: &[&SelectedPod], findings: &mut Findings) {
    let mut groups: BTreeMap<_, Vec<&SelectedPod>> = BTreeMap::new();
    for pod in pods {
        let is_reused = pod.sidecar == SidecarKind::Live && matches!(pod.step, Ok(AttachStep::Connect { .. }));
        groups.entry((pod.sidecar, pod.port, is_reused)).or_default().push(pod);
    }
    for ((kind, port, is_reused), pods) in groups {
        let upstream =
            pods[0].pod.spec.as_ref().and_then(Gateway::of).map(|gateway| gateway.upstream).unwrap_or_default();
        let how = match kind {
            SidecarKind::Live if is_reused => "the live sidecar that an earlier run left".into(),
            SidecarKind::Live => {
                "a live sidecar, added with no restart, since there is no resident one and it is allowed".into()
            }
            SidecarKind::Resident => "the resident sidecar that it was made with".into(),
            SidecarKind::Gateway => {
                format!("a gateway to {upstream}, which sees only the agents that are pointed at it")
            }
        };
        let names = first_few(pods.iter().map(|pod| &pod.name), MAX_NAMED);
        findings.ok(TOPIC, format!("{}: {names}, port {}: {how}", pods[0].server, port.unwrap_or_default()));
    }
}

/// A pod serves one target of one experiment at a time.
async fn check_claims(cluster: &ClusterFacts, manifest: &Manifest, pods: &[SelectedPod], findings: &mut Findings) {
    let mut first_targets = BTreeMap::new();
    let selected_twice = pods.iter().find(|pod| *first_targets.entry(&pod.name).or_insert(pod.target) != pod.target);
    if let Some(pod) = selected_twice {
        findings.block(TOPIC, Obstacle::selected_twice(&pod.name, first_targets[&pod.name], pod.target));
    }
    let others = cluster.api::<McpFaultExperiment>().list(&ListParams::default()).await;
    for other in findings.ok_or_warn(TOPIC, "for other experiments on them", others).into_iter().flatten() {
        let phase = other.status.as_ref().map(|status| status.phase);
        let holds_pods = matches!(phase, Some(Phase::Attaching | Phase::Running | Phase::Paused));
        if other.name_any() == manifest.experiment.name || !holds_pods {
            continue;
        }
        let selectors: Vec<_> = other.spec.targets.iter().filter_map(|target| target.selector.parsed()).collect();
        if let Some(pod) = pods.iter().find(|pod| selectors.iter().any(|selector| selector.matches(pod.pod.labels()))) {
            let busy = Obstacle::busy(&pod.name, &other.name_any());
            // The other experiment may have ended by the time of a schedule's next run.
            if manifest.next_run.is_some() { findings.warn(TOPIC, busy.message) } else { findings.block(TOPIC, busy) }
        }
    }
}
