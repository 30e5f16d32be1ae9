//! The fleet as a status shows it.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use mcpfault_cluster::attach::{self as attach, Obstacle, resident};
use mcpfault_conductor::Conductor;
use mcpfault_crds::status::Pods;

use super::{member::Member, sidecars::MemberId};

/// A target is given by its index in `spec.targets`.
#[derive(Default)]
pub struct FleetSummary {
    pub pods: Pods,
    /// What keeps serving pods from being attached. Those that are only starting come last.
    pub obstacles: Vec<Obstacle>,
    /// A target that selects no pod at all.
    pub empty_target: Option<usize>,
    /// A target that has no ready pod.
    pub unready_target: Option<usize>,
    /// The targets that have no attached pod.
    pub unattached_targets: Vec<usize>,
    /// A pod that its resident sidecar keeps from starting.
    pub stuck: Option<Obstacle>,
    /// What to change, if a Service leads past a resident sidecar.
    pub bypass: Option<String>,
}

impl FleetSummary {
    pub(super) fn of(
        members: &BTreeMap<MemberId, Member>,
        targets: usize,
        services: &[Arc<Service>],
        conductor: &Conductor,
    ) -> FleetSummary {
        let members_of = |target: usize| members.iter().filter(move |(id, _)| id.target == target);
        let is_ready = |target: usize| members_of(target).any(|(_, member)| attach::is_serving(&member.pod));
        let mut summary = FleetSummary {
            empty_target: (0..targets).find(|target| members_of(*target).next().is_none()),
            unready_target: (0..targets).find(|target| !is_ready(*target)),
            stuck: members.values().find_map(|member| resident::stuck_sidecar(&member.pod)).map(|stuck| stuck.obstacle),
            unattached_targets: (0..targets).collect(),
            ..FleetSummary::default()
        };
        for (id, member) in members.iter().filter(|(_, member)| attach::is_running(&member.pod)) {
            let redirect_status = member.sidecar.and_then(|sidecar| conductor.redirect_status(sidecar));
            match redirect_status {
                Some(status) if member.obstacle.is_none() => {
                    summary.add_attached(id.target, member, services);
                    summary.pods.bypassing_connections += status.bypassing_connections;
                }
                _ => summary.add_unattached(member),
            }
        }
        summary.obstacles.sort_by_key(|obstacle| obstacle.reason == "Starting");
        summary
    }

    fn add_attached(&mut self, target: usize, member: &Member, services: &[Arc<Service>]) {
        self.pods.selected += 1;
        self.pods.attached += 1;
        if member.is_faulty {
            self.pods.faulty += 1;
        }
        self.unattached_targets.retain(|unattached| *unattached != target);
        if self.bypass.is_none() {
            self.bypass = services.iter().find_map(|service| resident::bypass_remedy(&member.pod, service));
        }
    }

    fn add_unattached(&mut self, member: &Member) {
        if !member.is_terminating() {
            self.pods.selected += 1;
        }
        if attach::is_serving(&member.pod) {
            let starting = || Obstacle::starting(&member.pod.name_any());
            self.obstacles.push(member.obstacle.clone().unwrap_or_else(starting));
        }
    }
}
