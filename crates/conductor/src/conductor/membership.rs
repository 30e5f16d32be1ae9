//! Sidecars that join and leave a run.

use mcpfault_analysis::{BlindSpot, Blindness, RecordOrigin, timeline::EventKind};
use mcpfault_protocol::{
    link::{Fact, Order, PodPlan, RedirectStatus},
    time::Time,
};

use super::{Conductor, SidecarId, SidecarState};
use crate::{
    merge::MergeItem,
    shared_facts::{NO_ANSWER_ID, ShareRequest},
};

impl Conductor {
    /// Adds a sidecar whose link has come up, for the first time or again.
    pub fn join(&mut self, id: SidecarId, origin: RecordOrigin, pod: Option<PodPlan>, now: Time) {
        if self.has_ended() {
            return self.join_after_the_end(id, origin, pod, now);
        }
        self.analysis.add_server(&origin.server);
        // After a takeover, every pod joins again.
        if !self.is_catching_up() {
            self.analysis.add_to_timeline(
                EventKind::Pod,
                format!("the sidecar in pod {} joined the run", origin.pod),
                now,
            );
        }
        let mut sidecar = SidecarState::new(origin, pod, now);
        if let Some(earlier) = self.sidecars.remove(&id) {
            sidecar.keep_counts_of(earlier);
        }
        if let Some(catch_up) = &mut self.catch_up {
            catch_up.rewind(&mut sidecar);
        }
        let mut orders = self.orders_for_new_sidecar(&sidecar.origin.server, sidecar.pod.clone(), now);
        orders.push(Order::Ping(now));
        self.orders.extend(orders.into_iter().map(|order| (id, order)));
        self.sidecars.insert(id, sidecar);
    }

    /// Says that the link to a sidecar broke.
    pub fn leave(&mut self, id: SidecarId, now: Time) {
        if let Some(sidecar) = self.recording_sidecar(id) {
            let message = format!("the sidecar in pod {} left the run", sidecar.origin.pod);
            if sidecar.sees_calls() && self.has_started() {
                let from = sidecar.reported_through;
                self.analysis.add_blind_spot(BlindSpot {
                    why: Blindness::UnattachedPod,
                    source: None,
                    from,
                    until: now,
                });
            }
            self.analysis.add_to_timeline(EventKind::Pod, message, now);
        }
        self.note_recording_ended(id);
        self.unlink(id, now);
    }

    /// What a sidecar last said of its redirect. None unless it is recording.
    pub fn redirect_status(&self, id: SidecarId) -> Option<&RedirectStatus> {
        Some(&self.recording_sidecar(id)?.redirect_status)
    }

    /// Whether every sidecar has its plan, and would see a call.
    pub fn is_ready(&self) -> bool {
        self.sidecars.values().all(|sidecar| sidecar.clock_offset.is_some() && sidecar.sees_calls())
    }

    /// Whether a sidecar has joined and can be spoken to. That outlasts the run, as its guard does.
    pub fn is_linked(&self, id: SidecarId) -> bool {
        self.sidecars.get(&id).is_some_and(|sidecar| sidecar.is_linked)
    }

    pub(super) fn recording_sidecar(&self, id: SidecarId) -> Option<&SidecarState> {
        self.sidecars.get(&id).filter(|sidecar| sidecar.is_recording)
    }

    pub(super) fn recording_sidecars(&self) -> Vec<SidecarId> {
        self.sidecars.iter().filter(|(_, sidecar)| sidecar.is_recording).map(|(id, _)| *id).collect()
    }

    pub(super) fn linked_sidecars(&self) -> Vec<SidecarId> {
        self.sidecars.iter().filter(|(_, sidecar)| sidecar.is_linked).map(|(id, _)| *id).collect()
    }

    pub(super) fn note_recording_ended(&mut self, id: SidecarId) {
        let Some(sidecar) = self.sidecars.get_mut(&id).filter(|sidecar| sidecar.is_recording) else { return };
        sidecar.is_recording = false;
        let last =
            if sidecar.has_rejected_its_plan { self.analysis.analysed_through() } else { sidecar.reported_through };
        self.merger.push(last, &sidecar.origin, MergeItem::SidecarGone);
    }

    /// Stops speaking to a sidecar, and tells the other pods of the hidden writes that it leaves open.
    pub(super) fn unlink(&mut self, id: SidecarId, now: Time) {
        let Some(sidecar) = self.sidecars.get_mut(&id).filter(|sidecar| sidecar.is_linked) else { return };
        sidecar.is_linked = false;
        self.orders.extend(self.shared_facts.stop_waiting_for(id));
        for write in self.shared_facts.writes.orphans_of(id, now) {
            self.share(ShareRequest { sidecar: id, id: NO_ANSWER_ID }, Fact::HiddenWrite(write), now);
        }
    }
}
