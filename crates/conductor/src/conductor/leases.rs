//! What each sidecar is told to do: the plan says which faults, and the lease says in which stage and until when.

use mcpfault_crds::spec::Protocol;
use mcpfault_protocol::{
    link::{FAULT_LEASE, LEASE, Lease, Order, Plan, PodPlan},
    time::Time,
};

use super::{Conductor, SidecarId};

impl Conductor {
    pub(super) fn plan(&self, server: &str, pod: Option<PodPlan>) -> Order {
        Order::Plan(Box::new(Plan {
            run: self.run.clone(),
            experiment: self.experiment().clone(),
            key: self.key,
            server: server.into(),
            protocol: if self.analysis.is_a_model_api(server) { Protocol::Model } else { Protocol::Mcp },
            pod,
            callers: self.callers.clone(),
        }))
    }

    pub(super) fn send_plans(&mut self) {
        for id in self.recording_sidecars() {
            let sidecar = &self.sidecars[&id];
            self.orders.push((id, self.plan(&sidecar.origin.server, sidecar.pod.clone())));
        }
    }

    pub(super) fn renew_all_leases(&mut self, now: Time) {
        for id in self.recording_sidecars() {
            self.renew_lease(id, now);
        }
    }

    pub(super) fn renew_lease(&mut self, id: SidecarId, now: Time) {
        if self.has_ended() {
            return;
        }
        let Some(sidecar) = self.recording_sidecar(id) else { return };
        let Some(clock_offset) = sidecar.clock_offset else { return };
        let on_its_clock = |time: Time| time.shifted(-clock_offset);
        let faults_end = if self.may_apply_faults(id) {
            on_its_clock(self.clock.faults_end().min(now + FAULT_LEASE).min(self.faults_allowed_until()))
        } else {
            // Long past, so that no error in the offset can leave a moment of faults.
            Time::default()
        };
        let lease = Lease {
            stage: self.clock.stage(),
            faults_end,
            expires: on_its_clock(now + LEASE),
            bars_hiding: self.bars_hiding(id),
            lacks_writes: self.is_catching_up(),
        };
        self.orders.push((id, Order::Lease(lease)));
    }

    fn may_apply_faults(&self, id: SidecarId) -> bool {
        let are_counts_behind = self.is_catching_up() || self.is_recounting;
        let is_run_held = self.clock.is_paused() || self.out_of_touch_since.is_some() || are_counts_behind;
        let are_stages_over = self.analysis.settling_since().is_some();
        !is_run_held && !are_stages_over && !self.record_only.contains(&id)
    }
}
