//! Carries news between the sidecars' guards, during a run and for as long after it as they hold a write.

use std::collections::BTreeSet;

use mcpfault_protocol::{
    hidden::{HiddenWrite, MAX_AFTER_RUN},
    link::{Fact, Order},
    time::Time,
};

use super::{Conductor, SidecarId};
use crate::shared_facts::Sharer;

impl Conductor {
    /// Whether any sidecar's guard may still hold a write.
    pub fn is_guarding(&self, now: Time) -> bool {
        let afterwards = self.experiment().retry_window.min(MAX_AFTER_RUN);
        let has_closed = self.analysis.ended_at().is_some_and(|ended| now > ended + afterwards);
        self.facts.has_writes() && !has_closed
    }

    /// What the guards hold.
    pub fn hidden_writes(&self, now: Time) -> Vec<HiddenWrite> {
        self.facts.writes(now)
    }

    /// Has every guard let go at once.
    pub fn empty_guards(&mut self) {
        self.facts.forget_writes();
        let orders: Vec<_> = self.linked().into_iter().map(|id| (id, Order::EmptyGuard)).collect();
        self.orders.extend(orders);
    }

    pub(super) fn share(&mut self, sharer: Sharer, fact: Fact, now: Time) {
        let Some(server) = self.sidecars.get(&sharer.sidecar).map(|sidecar| sidecar.origin.server.clone()) else {
            return;
        };
        let is_for_all = match &fact {
            Fact::Listed { tools, page, .. } => {
                self.analysis.add_list(&server, tools, *page);
                false
            }
            Fact::Banned { .. } => false,
            Fact::HiddenWrite(_) | Fact::Guard { .. } => self.guards_span_servers(),
        };
        let listening =
            self.sidecars.iter().filter(|(id, peer)| **id != sharer.sidecar && peer.linked && !peer.is_puzzled);
        let concerned = listening.filter(|(_, peer)| is_for_all || peer.origin.server == server);
        let peers: BTreeSet<SidecarId> = concerned.map(|(id, _)| *id).collect();
        let orders = self.facts.share(sharer, &server, fact, peers, now);
        self.orders.extend(orders);
    }

    /// A fallback or a status tool may be another server's.
    pub(super) fn guards_span_servers(&self) -> bool {
        self.experiment().tools.iter().any(|tool| tool.fallbacks.is_some() || tool.status_tools.is_some())
    }

    pub(super) fn unlink(&mut self, id: SidecarId, now: Time) {
        let Some(sidecar) = self.sidecars.get_mut(&id).filter(|sidecar| sidecar.linked) else { return };
        sidecar.linked = false;
        self.orders.extend(self.facts.left(id));
        for write in self.facts.orphans_of(id, now) {
            self.share(Sharer { sidecar: id, id: 0 }, Fact::HiddenWrite(write), now);
        }
    }

    pub(super) fn linked(&self) -> Vec<SidecarId> {
        self.sidecars.iter().filter(|(_, sidecar)| sidecar.linked).map(|(id, _)| *id).collect()
    }
}
