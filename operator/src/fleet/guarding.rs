//! Keeps the guard in every pod while pods come and go: who has it, who is to wait for it, and who is about to leave.

use std::time::Duration;

use json_patch::PatchOperation;
use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, core::SelectorExt};
use mcpfault_analysis::RecordOrigin;
use mcpfault_cluster::attach::{self as attach, hold};
use mcpfault_conductor::{Conductor, GuardCoverage, SidecarId};
use mcpfault_crds::{spec::ExistingConnections, workload};
use mcpfault_protocol::{
    link::{PodPlan, Redirect},
    time::Time,
};

use super::{
    Fleet, MemberId, TargetState,
    guard_state::{GuardObservation, RetryRisk},
    member::Member,
};
use crate::pod_claims::PodClaims;

/// How long the API server has to do what the webhook was asked about. It may yet refuse.
const ADMISSION_EXPIRES_AFTER: Duration = Duration::from_secs(10);

impl Fleet {
    /// For a pod that is about to be made: the changes that hold it until it has the guard, if it must be held.
    pub fn admit(&mut self, pod: &Pod, is_dry_run: bool, conductor: &mut Conductor, now: Time) -> Vec<PatchOperation> {
        let selects_the_pod =
            |state: &TargetState| state.target.selector.parsed().is_some_and(|selector| selector.matches(pod.labels()));
        let Some(target_index) = self.targets.iter().position(selects_the_pod) else { return Vec::new() };
        // No write goes to a model's pod.
        if self.targets[target_index].target.is_a_model() {
            return Vec::new();
        }
        if !is_dry_run {
            self.expected_pods.push_back(now + ADMISSION_EXPIRES_AFTER);
            self.is_coverage_settled = false;
            self.update_coverage(conductor, now);
        }
        if !conductor.has_writes_at_stake(now) {
            return Vec::new();
        }
        let TargetState { target, reachable, .. } = &self.targets[target_index];
        let Ok(port) = attach::server_port(pod, target, target_index) else { return Vec::new() };
        let reachable_in = reachable.get(&workload::name_of(pod));
        hold::pod_patch(pod, hold::KnownServer { port, reachable_in }, &conductor.experiment().name)
    }

    /// For a pod that is about to be deleted or evicted: its late commits go now, and it hides nothing more.
    pub fn prepare_for_deletion(&mut self, pod_name: &str, conductor: &mut Conductor, now: Time) {
        for member in self.members.values_mut().filter(|member| member.pod.name_any() == pod_name) {
            member.guard.deletion_expected_until = now + ADMISSION_EXPIRES_AFTER;
            self.is_coverage_settled = false;
        }
        self.update_coverage(conductor, now);
    }

    pub fn has_late_commits(&self, pod_name: &str, conductor: &Conductor) -> bool {
        let named = self.members.values().filter(|member| member.pod.name_any() == pod_name);
        named.filter_map(|member| member.sidecar).any(|sidecar| conductor.has_late_commits(sidecar))
    }

    /// Tells the conductor which pods lack the guard.
    pub fn update_coverage(&mut self, conductor: &mut Conductor, now: Time) {
        if self.is_coverage_settled {
            return;
        }
        self.expected_pods.retain(|until| *until > now);
        let mut coverage = GuardCoverage { expects_a_pod: !self.expected_pods.is_empty(), ..GuardCoverage::default() };
        for (id, member) in &mut self.members {
            if self.targets[id.target].target.is_a_model() {
                continue;
            }
            let is_current = |sidecar: SidecarId| member.is_current(sidecar, &self.sidecars);
            let has_guard = member.sidecar.is_some_and(|sidecar| is_current(sidecar) && conductor.has_guard(sidecar));
            let risk = member.observe_guard(has_guard, conductor).risk();
            let target_state = &mut self.targets[id.target];
            let status = member.sidecar.and_then(|sidecar| conductor.redirect_status(sidecar));
            let is_server_reachable = status.is_some_and(|status| status.is_server_reachable);
            if is_server_reachable && !member.guard.is_known_reachable {
                member.guard.is_known_reachable = true;
                target_state.reachable.insert(workload::name_of(&member.pod), Pod::clone(&member.pod));
            }
            let server = target_state.server.clone().unwrap_or_default();
            let origin = RecordOrigin { server, pod: member.pod.name_any() };
            if risk == RetryRisk::ToAllWrites {
                coverage.open.push(origin.clone());
            }
            if risk != RetryRisk::None {
                coverage.unguarded.push(origin);
            }
            if member.is_terminating() || now < member.guard.deletion_expected_until {
                coverage.leaving.extend(member.sidecar);
            }
            coverage.guarded.extend(member.guard.guarded_process.clone());
        }
        self.is_coverage_settled =
            !coverage.expects_a_pod && coverage.unguarded.is_empty() && coverage.leaving.is_empty();
        conductor.set_coverage(coverage, now);
    }

    /// For a run that is over: gives its guard to the pods that have come since. It claims none, so the next run can start.
    pub fn guard_new_pods(&mut self, claims: &PodClaims, experiment_uid: &str, conductor: &mut Conductor, now: Time) {
        let lacks_the_guard =
            |member: &Member| member.process().is_none() || member.process() != member.guard.guarded_process;
        let takes_writes = |id: &MemberId| !self.targets[id.target].target.is_a_model();
        for (id, member) in self.members.iter_mut().filter(|(id, member)| takes_writes(id) && lacks_the_guard(member)) {
            self.is_coverage_settled = false;
            let server = self.targets[id.target].server.as_deref().unwrap_or_default();
            // The run that had the pod may have let go of it without passing the orders on.
            if !claims.is_held(&id.pod_uid) {
                let was_withdrawn = claims.withdraw_guard(&id.pod_uid, experiment_uid);
                if was_withdrawn {
                    member.guard.is_left_with_claimant = false;
                }
            }
            if attach::has_ended(&member.pod) || claims.is_guard_waiting(&id.pod_uid, experiment_uid) {
                continue;
            }
            if member.guard.is_left_with_claimant {
                // The orders no longer wait, so the run that has the pod has passed them on.
                member.guard.is_left_with_claimant = false;
                member.guard.guarded_process = member.process();
            } else if !claims.is_held(&id.pod_uid) {
                drop(member.attach(id, server, claims, &mut self.sidecars, conductor, now));
            } else if let Ok(port) = attach::server_port(&member.pod, &self.targets[id.target].target, id.target) {
                let plan = PodPlan { port, existing_connections: ExistingConnections::Keep, tls: None };
                claims.leave_guard(
                    &id.pod_uid,
                    experiment_uid,
                    conductor.orders_to_leave_guard(server, Some(plan), now),
                );
                member.guard.is_left_with_claimant = true;
            }
        }
    }
}

impl Member {
    /// Brings what is remembered of its guard up to date.
    fn observe_guard(&mut self, has_guard: bool, conductor: &Conductor) -> GuardObservation {
        let process = self.process();
        let was_guarded_before_takeover =
            process.as_ref().is_some_and(|process| conductor.was_guarded(&self.pod.name_any(), process));
        if has_guard || was_guarded_before_takeover {
            self.guard.guarded_process.clone_from(&process);
        }
        if let Some(status) = self.sidecar.and_then(|sidecar| conductor.redirect_status(sidecar)) {
            self.guard.has_stopped = self.is_terminating() && status.redirect == Redirect::ServerNotListening;
        }
        // After a run's end, a link closes when the next run takes the sidecar.
        let is_silence_explained = was_guarded_before_takeover || conductor.has_ended();
        GuardObservation {
            is_ready: attach::is_ready(&self.pod),
            is_terminating: self.is_terminating(),
            has_stopped: self.guard.has_stopped || attach::has_ended(&self.pod),
            has_guard,
            had_guard: process.is_some() && process == self.guard.guarded_process,
            ever_had_guard: self.guard.guarded_process.is_some(),
            may_have_failed_open: attach::fails_open(&self.pod) && !is_silence_explained,
        }
    }
}
