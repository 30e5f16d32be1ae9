//! Carries news between the sidecars' guards, during a run and for as long after it as they hold a write.

use std::collections::BTreeSet;

use mcpfault_analysis::RecordOrigin;
use mcpfault_protocol::{
    hidden::{HiddenWrite, MAX_AFTER_RUN},
    link::{Fact, LEASE, Lease, Order, PodPlan},
    time::Time,
};

use super::{Conductor, SidecarId, SidecarState};
use crate::shared_facts::ShareRequest;

impl Conductor {
    /// Whether any sidecar's guard may still hold a write.
    pub fn is_guarding(&self, now: Time) -> bool {
        self.shared_facts.writes.holds_calls_back() && self.guard_closes_at().is_none_or(|closes| now <= closes)
    }

    /// For a run that is over: the orders that leave its guard in a pod which a later run has.
    pub fn guard_to_leave(&self, server: &str, pod: Option<PodPlan>, now: Time) -> Vec<Order> {
        let mut orders = self.orders_for_new_sidecar(server, pod, now);
        orders.push(Order::Release);
        orders
    }

    /// What the guards hold.
    pub fn hidden_writes(&self, now: Time) -> Vec<HiddenWrite> {
        self.shared_facts.writes.unexpired(now)
    }

    /// Has every guard let go at once.
    pub fn empty_guards(&mut self) {
        self.shared_facts.writes.forget_writes();
        let orders: Vec<_> = self.linked_sidecars().into_iter().map(|id| (id, Order::EmptyGuard)).collect();
        self.orders.extend(orders);
    }

    /// The plan, and all that the other pods have shared.
    pub(super) fn orders_for_new_sidecar(&self, server: &str, pod: Option<PodPlan>, now: Time) -> Vec<Order> {
        let mut known = self.shared_facts.orders_to_learn_all(server, self.sidecars.len(), now);
        if let Some(left) = self.guard_closes_at().map(|closes| closes - now) {
            for order in &mut known {
                if let Order::Learn { fact: Fact::HiddenWrite(write), .. } = order {
                    write.lasts = Some(write.lasts.map_or(left, |lasts| lasts.min(left)));
                }
            }
        }
        [self.plan(server, pod)].into_iter().chain(known).collect()
    }

    /// A pod that comes after the run's end gets only the guard.
    pub(super) fn join_after_the_end(&mut self, id: SidecarId, origin: RecordOrigin, pod: Option<PodPlan>, now: Time) {
        let mut orders = self.orders_for_new_sidecar(&origin.server, pod.clone(), now);
        let has_every_write = Lease { expires: now + LEASE, ..Lease::default() };
        orders.extend([Order::Lease(has_every_write), Order::Release, Order::Ping(now)]);
        self.orders.extend(orders.into_iter().map(|order| (id, order)));
        self.sidecars.insert(id, SidecarState { is_recording: false, ..SidecarState::new(origin, pod, now) });
    }

    pub(super) fn accept_recalled_write(&mut self, by: SidecarId, mut write: HiddenWrite, now: Time) {
        // The pod that hid it may be gone. If it is not, it says more.
        write.lasts.get_or_insert(self.experiment().retry_window);
        write.status.give_up();
        if !self.shared_facts.writes.restore(write.clone(), now) {
            return;
        }
        let peers = self.peers_of(by, &write.server, true);
        let learn = Order::Learn { id: 0, fact: Fact::HiddenWrite(write) };
        self.orders.extend(peers.into_iter().map(|peer| (peer, learn.clone())));
    }

    pub(super) fn share(&mut self, request: ShareRequest, fact: Fact, now: Time) {
        let Some(server) = self.sidecars.get(&request.sidecar).map(|sidecar| sidecar.origin.server.clone()) else {
            return;
        };
        let asks_to_hide = request.id != 0;
        if asks_to_hide && matches!(&fact, Fact::HiddenWrite(write) if !self.may_hide(request.sidecar, write)) {
            return self.orders.push((request.sidecar, Order::Spread { id: request.id, no_room: true }));
        }
        let is_for_all = match &fact {
            Fact::Listed { tools, page, .. } => {
                self.analysis.add_list(&server, tools, *page);
                false
            }
            Fact::Banned { .. } => false,
            // A look or a fallback may be on another server.
            Fact::HiddenWrite(_) | Fact::Guard { .. } => true,
        };
        let peers = self.peers_of(request.sidecar, &server, is_for_all);
        let orders = self.shared_facts.share(request, &server, fact, peers, now);
        self.orders.extend(orders);
    }

    fn peers_of(&self, sidecar: SidecarId, server: &str, of_any_server: bool) -> BTreeSet<SidecarId> {
        let listening =
            self.sidecars.iter().filter(|(id, peer)| **id != sidecar && peer.is_linked && !peer.has_rejected_its_plan);
        let concerned = listening.filter(|(_, peer)| of_any_server || peer.origin.server == server);
        concerned.map(|(id, _)| *id).collect()
    }

    pub(super) fn guard_closes_at(&self) -> Option<Time> {
        Some(self.analysis.ended_at()? + self.experiment().retry_window.min(MAX_AFTER_RUN))
    }
}
