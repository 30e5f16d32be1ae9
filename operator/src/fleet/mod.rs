//! The selected pods of one run, and the decisions that get a linked sidecar into each. There is no I/O here: what is to be
//! done comes out as [`FleetTask`]s.

mod faulty;
mod guard_state;
mod guarding;
mod member;
mod sidecars;
mod summary;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    sync::Arc,
};

use k8s_openapi::api::core::v1::{Pod, Service};
use kube::{ResourceExt, runtime::watcher::Event};
use mcpfault_cluster::attach::{self as attach, Obstacle, SidecarSettings, TrustedAuthorities};
use mcpfault_conductor::{Conductor, SidecarId};
use mcpfault_crds::{spec::Target, workload};
use mcpfault_protocol::{link::Redirect, time::Time};

use self::{member::Member, sidecars::Sidecars};
pub use self::{
    sidecars::{FleetTask, MemberId, SidecarInjection},
    summary::FleetSummary,
};
use crate::{
    link::LinkEvent,
    pod_claims::{Claimant, PodClaims},
};

const ADVICE_ON_A_SILENT_MODEL: &str =
    "the agents' base URL, such as OPENAI_BASE_URL, must lead to its pods, on connections that the sidecar sees";

pub struct Fleet {
    targets: Vec<TargetState>,
    members: BTreeMap<MemberId, Member>,
    sidecars: Sidecars,
    services: Vec<Arc<Service>>,
    summary: FleetSummary,
    /// While these two are false, as they are for a fleet that is attached and left alone, no pod is looked at.
    has_work: bool,
    is_summary_stale: bool,
    /// Every pod has the guard, and none is coming or going.
    is_coverage_settled: bool,
    /// For each pod that the webhook has admitted and the watch has yet to show: when it is given up on.
    expected_pods: VecDeque<Time>,
    /// Whether anything has changed since [`Self::take_changed`].
    has_changed: bool,
}

/// One of `spec.targets`, and how far the watch of its pods has got.
struct TargetState {
    target: Target,
    /// Its name, which is fixed when its first pod is seen.
    server: Option<String>,
    /// The UIDs seen so far in a list that is under way.
    listing: HashSet<String>,
    was_listed: bool,
    /// For each workload, the last pod whose sidecar found that its server takes connections from outside.
    reachable: HashMap<String, Pod>,
}

impl Fleet {
    pub fn new(targets: &[Target]) -> Fleet {
        let target_state = |target: &Target| TargetState {
            target: target.clone(),
            server: target.name.clone(),
            listing: HashSet::new(),
            was_listed: false,
            reachable: HashMap::new(),
        };
        Fleet {
            targets: targets.iter().map(target_state).collect(),
            members: BTreeMap::new(),
            sidecars: Sidecars::default(),
            services: Vec::new(),
            summary: FleetSummary::default(),
            has_work: true,
            is_summary_stale: true,
            is_coverage_settled: false,
            expected_pods: VecDeque::new(),
            has_changed: false,
        }
    }

    /// Whether every target's pods have been listed once.
    pub fn is_listed(&self) -> bool {
        self.targets.iter().all(|target_state| target_state.was_listed)
    }

    pub fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    /// In the order in which they are to be done.
    pub fn take_tasks(&mut self) -> Vec<FleetTask> {
        self.sidecars.take_tasks()
    }

    /// Follows the watch of one target's pods. `settings` and `trust` are for any sidecar that has to be added.
    pub fn on_pod(
        &mut self,
        target: usize,
        event: Event<Pod>,
        (settings, trust): (&SidecarSettings, &TrustedAuthorities),
        conductor: &mut Conductor,
        now: Time,
    ) {
        self.mark_changed();
        let target_state = &mut self.targets[target];
        match event {
            Event::Init => target_state.listing.clear(),
            Event::InitApply(pod) => {
                target_state.listing.extend(pod.uid());
                self.update(target, pod, settings, trust, conductor);
            }
            Event::InitDone => {
                target_state.was_listed = true;
                let listed = std::mem::take(&mut target_state.listing);
                let is_gone = |id: &&MemberId| id.target == target && !listed.contains(&id.pod_uid);
                let gone: Vec<_> = self.members.keys().filter(is_gone).cloned().collect();
                for id in gone {
                    self.remove(&id, conductor, now);
                }
            }
            Event::Apply(pod) => self.update(target, pod, settings, trust, conductor),
            Event::Delete(pod) => self.remove(&MemberId::of(target, &pod), conductor, now),
        }
    }

    pub fn on_services(&mut self, services: Vec<Arc<Service>>) {
        self.services = services;
        self.is_summary_stale = true;
    }

    pub fn on_link(&mut self, id: SidecarId, event: LinkEvent, conductor: &mut Conductor, now: Time) {
        // A link that has been let go may have left events behind.
        if !self.sidecars.has_link(id) {
            return;
        }
        match event {
            LinkEvent::Up => {
                self.sidecars.mark_up(id);
                self.mark_changed();
            }
            LinkEvent::OtherVersion => {
                self.sidecars.mark_other_version(id);
                self.mark_changed();
            }
            LinkEvent::Notice(notice) => {
                let before = redirect_of(id, conductor);
                conductor.receive(id, *notice, now);
                if redirect_of(id, conductor) != before {
                    self.mark_changed();
                }
            }
            LinkEvent::Down(why) => {
                self.sidecars.on_link_down(id, why, now);
                conductor.leave(id, now);
                self.mark_changed();
            }
        }
    }

    /// Takes the API server's answer to a [`SidecarInjection`].
    pub fn on_injected(&mut self, id: &MemberId, outcome: Result<(), String>) {
        if let Some(member) = self.members.get_mut(id) {
            member.refusal = outcome.err().map(|message| attach::explain_refusal(&member.pod, &message));
        }
        self.mark_changed();
    }

    /// Lets go of every pod.
    pub fn release_all(&mut self, conductor: &mut Conductor, now: Time) {
        for id in self.members.values().filter_map(|member| member.sidecar) {
            self.sidecars.release(id, conductor, now);
        }
        self.mark_changed();
    }

    /// Takes each pod one step further.
    pub fn advance(&mut self, claims: &PodClaims, claimant: &Claimant, conductor: &mut Conductor, now: Time) {
        if !self.has_work {
            return;
        }
        self.choose_faulty(conductor, now);
        // No pod is touched for a run that cannot start.
        let has_started = conductor.has_started();
        let is_blocked = !has_started && self.members.values().any(Member::blocks_the_start);
        // A pod that has yet to start is attached too, so that it has its sidecar before it has calls.
        let current = self.members.iter().filter(|(_, member)| !attach::has_ended(&member.pod));
        let wanted: Vec<&str> = if is_blocked { Vec::new() } else { current.map(|(id, _)| &*id.pod_uid).collect() };
        let busy = claims.claim(claimant, &wanted, !has_started);
        let must_wait = !has_started && (is_blocked || !busy.is_empty());

        let mut first_targets: HashMap<&str, usize> = HashMap::new();
        self.has_work = false;
        self.is_summary_stale = true;
        for (id, member) in self.members.iter_mut().filter(|(_, member)| !attach::has_ended(&member.pod)) {
            let first_target = *first_targets.entry(&id.pod_uid).or_insert(id.target);
            member.obstacle = if let Some(other) = busy.get(&id.pod_uid) {
                Some(Obstacle::busy(&member.pod.name_any(), other))
            } else if first_target != id.target {
                Some(Obstacle::selected_twice(&member.pod.name_any(), first_target, id.target))
            } else if must_wait {
                Some(member.wait(&mut self.sidecars, conductor, now))
            } else {
                let server = self.targets[id.target].server.as_deref().unwrap_or_default();
                member.attach(id, server, claims, &mut self.sidecars, conductor, now).err()
            };
            // Time alone can lift an obstacle, or make it worth another try.
            if member.obstacle.is_some() {
                self.has_work = true;
            }
        }
    }

    pub fn update_summary(&mut self, conductor: &Conductor) {
        if self.is_summary_stale {
            self.summary = FleetSummary::of(&self.members, self.targets.len(), &self.services, conductor);
            self.is_summary_stale = false;
        }
    }

    /// As of the last [`Self::update_summary`].
    pub fn summary(&self) -> &FleetSummary {
        &self.summary
    }

    fn mark_changed(&mut self) {
        self.has_work = true;
        self.is_summary_stale = true;
        self.is_coverage_settled = false;
        self.has_changed = true;
    }

    fn update(
        &mut self,
        target: usize,
        pod: Pod,
        settings: &SidecarSettings,
        trust: &TrustedAuthorities,
        conductor: &mut Conductor,
    ) {
        let target_state = &mut self.targets[target];
        let server = target_state.server.get_or_insert_with(|| workload::name_of(&pod));
        let is_a_model = target_state.target.is_a_model();
        if is_a_model && !conductor.analysis().is_a_model_api(server) {
            conductor.analysis_mut().add_model_api(server, ADVICE_ON_A_SILENT_MODEL.into());
        }
        let step = attach::next_step(&pod, &target_state.target, target, settings, trust);
        let id = MemberId::of(target, &pod);
        if let Some(member) = self.members.get_mut(&id) {
            member.pod = pod;
            member.step = step;
        } else {
            if !is_a_model {
                self.expected_pods.pop_front();
            }
            let are_all_faulty = target_state.target.faulty_pods.is_none();
            self.members.insert(id, Member::new(pod, step, are_all_faulty));
        }
    }

    /// Its sidecar is told to let go first, since the pod may only have left the selection.
    fn remove(&mut self, id: &MemberId, conductor: &mut Conductor, now: Time) {
        let Some(member) = self.members.remove(id) else { return };
        if let Some(sidecar) = member.sidecar {
            self.sidecars.release(sidecar, conductor, now);
            self.sidecars.forget(sidecar);
        }
    }

    fn choose_faulty(&mut self, conductor: &mut Conductor, now: Time) {
        for (target_index, target_state) in self.targets.iter().enumerate() {
            let Some(wanted) = &target_state.target.faulty_pods else { continue };
            let of_this_target = self.members.iter_mut().filter(|(id, _)| id.target == target_index);
            let members: Vec<&mut Member> = of_this_target.map(|(_, member)| member).collect();
            let candidates: Vec<_> = members.iter().map(|member| member.candidate()).collect();
            let chosen = faulty::choose(wanted, &candidates, conductor.experiment().seed);
            for (member, is_faulty) in members.into_iter().zip(chosen) {
                member.is_faulty = is_faulty;
                if let Some(id) = member.sidecar {
                    conductor.set_record_only(id, !is_faulty, now);
                }
            }
        }
    }
}

/// What the fleet reads of a sidecar's reports: its redirect, and how many connections bypass it.
fn redirect_of(id: SidecarId, conductor: &Conductor) -> Option<(Redirect, u32)> {
    conductor.redirect_status(id).map(|status| (status.redirect.clone(), status.bypassing_connections))
}
