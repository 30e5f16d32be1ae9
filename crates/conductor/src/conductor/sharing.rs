//! Carries facts between the sidecars' guards, during a run and for as long after it as they hold a write.

use std::collections::BTreeSet;

use mcpfault_analysis::RecordOrigin;
use mcpfault_protocol::{
    hidden::{HiddenWrite, MAX_AFTER_RUN},
    link::{Fact, LEASE, Lease, Order, PodPlan},
    tasks::{TaskEvent, TaskNews},
    time::Time,
};

use super::{Conductor, SidecarId, SidecarState};
use crate::shared_facts::{NO_ANSWER_ID, ShareRequest};

impl Conductor {
    /// Whether any sidecar's guard may still hold a write.
    pub fn is_guarding(&self, now: Time) -> bool {
        self.shared_facts.writes.holds_calls_back() && self.guard_closes_at().is_none_or(|closes| now <= closes)
    }

    /// For a run that is over: the orders that leave its guard in a pod which a later run has.
    pub fn orders_to_leave_guard(&self, server: &str, pod: Option<PodPlan>, now: Time) -> Vec<Order> {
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
        let mut orders = vec![self.plan(server, pod)];
        if !self.analysis.is_a_model_api(server) {
            orders.extend(self.shared_facts.orders_to_learn_all(server, self.sidecars.len(), now));
        }
        // After the run, no write is held for longer than the guard lasts.
        if let Some(closes_at) = self.guard_closes_at() {
            let time_left = closes_at - now;
            for order in &mut orders {
                if let Order::Learn { fact: Fact::HiddenWrite(write), .. } = order {
                    write.lasts = Some(write.lasts.unwrap_or(time_left).min(time_left));
                }
            }
        }
        orders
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
        // The pod that hid it may be gone, so it counts as given up. If that pod is alive, it shares the true state.
        write.lasts.get_or_insert(self.experiment().retry_window);
        write.status.give_up();
        if !self.shared_facts.writes.restore(write.clone(), now) {
            return;
        }
        let peers = self.peers_of(by, None);
        let learn = Order::Learn { id: NO_ANSWER_ID, fact: Fact::HiddenWrite(write) };
        self.orders.extend(peers.into_iter().map(|peer| (peer, learn.clone())));
    }

    pub(super) fn share(&mut self, request: ShareRequest, fact: Fact, now: Time) {
        let Some(sidecar) = self.sidecars.get(&request.sidecar) else { return };
        let server = sidecar.origin.server.clone();
        let awaits_an_answer = request.id != NO_ANSWER_ID;
        let is_barred = || match &fact {
            Fact::HiddenWrite(write) => !self.may_hide(request.sidecar, write),
            Fact::Task(TaskNews { event: TaskEvent::Asked { asks, .. }, .. }) => !self.may_cut_off(asks.last()),
            _ => false,
        };
        if awaits_an_answer && is_barred() {
            self.orders.push((request.sidecar, Order::ShareAnswered { id: request.id, no_room: true }));
            return;
        }
        if let Fact::Listed { source, client_name, tools, page } = &fact {
            self.analysis.add_list(&server, tools, *page);
            if let Some(name) = client_name {
                self.analysis.name_agent(*source, name);
            }
        }
        let peers = match &fact {
            Fact::Listed { .. } | Fact::Banned { .. } => self.peers_of(request.sidecar, Some(&server)),
            // A status tool or a fallback may be on another server.
            Fact::HiddenWrite(_) | Fact::Guard { .. } | Fact::Task(_) => self.peers_of(request.sidecar, None),
        };
        let orders = self.shared_facts.share(request, &server, fact, peers, now);
        self.orders.extend(orders);
    }

    /// The other sidecars that can learn a fact: those of one server, or else all.
    fn peers_of(&self, sidecar: SidecarId, only_server: Option<&str>) -> BTreeSet<SidecarId> {
        let mut peers = BTreeSet::new();
        for (id, peer) in &self.sidecars {
            let is_listening = peer.is_linked && !peer.has_rejected_its_plan;
            let has_a_guard = !self.analysis.is_a_model_api(&peer.origin.server);
            let is_concerned = has_a_guard && only_server.is_none_or(|server| peer.origin.server == server);
            if *id != sidecar && is_listening && is_concerned {
                peers.insert(*id);
            }
        }
        peers
    }

    pub(super) fn guard_closes_at(&self) -> Option<Time> {
        Some(self.analysis.ended_at()? + self.experiment().retry_window.min(MAX_AFTER_RUN))
    }
}
