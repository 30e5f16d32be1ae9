//! Sidecars that join and leave a run.

use mcpfault_analysis::{BlindSpot, Blindness, RecordOrigin, timeline::EventKind};
use mcpfault_protocol::{
    link::{Fact, Order, PodPlan, RedirectStatus},
    time::Time,
};

use super::{Conductor, Sidecar, SidecarId};
use crate::{merge::Item, shared_facts::Sharer};

impl Conductor {
    pub fn join(&mut self, id: SidecarId, origin: RecordOrigin, pod: Option<PodPlan>, now: Time) {
        if self.has_ended() {
            return self.join_the_guard(id, origin, pod, now);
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
        let mut sidecar = Sidecar::new(origin, pod, now);
        if let Some(earlier) = self.sidecars.remove(&id) {
            sidecar.keep_counts_of(earlier);
        }
        if let Some(catch_up) = &mut self.catch_up {
            catch_up.rewind(&mut sidecar);
        }
        let orders =
            self.briefing(&sidecar.origin.server, sidecar.pod.clone(), now).into_iter().chain([Order::Ping(now)]);
        self.orders.extend(orders.map(|order| (id, order)));
        self.sidecars.insert(id, sidecar);
    }

    /// Says that the link to a sidecar broke.
    pub fn leave(&mut self, id: SidecarId, now: Time) {
        let watching = self.sidecars.get(&id).filter(|sidecar| sidecar.connected && sidecar.sees_calls());
        if let Some(from) = watching.map(|sidecar| sidecar.through)
            && self.has_started()
        {
            self.analysis.add_blind_spot(BlindSpot { why: Blindness::UnattachedPod, source: None, from, until: now });
        }
        if let Some(sidecar) = self.sidecars.get(&id).filter(|sidecar| sidecar.connected) {
            self.analysis.add_to_timeline(
                EventKind::Pod,
                format!("the sidecar in pod {} left the run", sidecar.origin.pod),
                now,
            );
        }
        self.disconnect(id);
        self.unlink(id, now);
    }

    /// What a connected sidecar last said of itself.
    pub fn redirect_status(&self, id: SidecarId) -> Option<&RedirectStatus> {
        self.sidecars.get(&id).filter(|sidecar| sidecar.connected).map(|sidecar| &sidecar.redirect_status)
    }

    /// Whether every sidecar has its plan, and would see a call.
    pub fn is_ready(&self) -> bool {
        self.sidecars.values().all(|sidecar| sidecar.offset.is_some() && sidecar.sees_calls())
    }

    /// Whether a sidecar has joined and can be spoken to. That outlasts the run, as its guard does.
    pub fn is_linked(&self, id: SidecarId) -> bool {
        self.sidecars.get(&id).is_some_and(|sidecar| sidecar.linked)
    }

    pub(super) fn connected(&self) -> Vec<SidecarId> {
        self.sidecars.iter().filter(|(_, sidecar)| sidecar.connected).map(|(id, _)| *id).collect()
    }

    pub(super) fn linked(&self) -> Vec<SidecarId> {
        self.sidecars.iter().filter(|(_, sidecar)| sidecar.linked).map(|(id, _)| *id).collect()
    }

    pub(super) fn disconnect(&mut self, id: SidecarId) {
        let Some(sidecar) = self.sidecars.get_mut(&id).filter(|sidecar| sidecar.connected) else { return };
        sidecar.connected = false;
        let last = if sidecar.has_rejected_its_plan { self.analysis.analysed_through() } else { sidecar.through };
        self.merge.push(last, &sidecar.origin, Item::Gone);
    }

    pub(super) fn unlink(&mut self, id: SidecarId, now: Time) {
        let Some(sidecar) = self.sidecars.get_mut(&id).filter(|sidecar| sidecar.linked) else { return };
        sidecar.linked = false;
        self.orders.extend(self.facts.left(id));
        for write in self.facts.writes.orphans_of(id, now) {
            self.share(Sharer { sidecar: id, id: 0 }, Fact::HiddenWrite(write), now);
        }
    }
}
