//! Passes what one sidecar learns to the others, and keeps it for those that join later.

mod tool_lists;
mod writes;

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use mcpfault_protocol::{
    link::{Fact, ListedTool, Order},
    time::Time,
};

use self::{tool_lists::KeptToolLists, writes::KeptWrites};
use crate::SidecarId;

/// Each link makes its own copy of a reply. If the copies would take more, the other pods refuse where they could replay.
const MAX_COPIED_BYTES: usize = 8 << 20;

/// The id of a shared fact to which nobody awaits an answer.
pub const NO_ANSWER_ID: u64 = 0;

pub struct SharedFacts {
    pub writes: KeptWrites,
    tool_lists: KeptToolLists,
    /// By the id in the `Order::Learn` that went to the peers.
    pending: HashMap<u64, PendingShare>,
    last_id: u64,
}

/// A sidecar, and its own id for what it shared.
pub struct ShareRequest {
    pub sidecar: SidecarId,
    pub id: u64,
}

/// A shared fact whose sidecar waits until every peer has answered for it.
struct PendingShare {
    request: ShareRequest,
    waiting_for: BTreeSet<SidecarId>,
    no_room: bool,
}

impl SharedFacts {
    pub fn new(retry_window: Duration) -> SharedFacts {
        SharedFacts {
            writes: KeptWrites::new(retry_window),
            tool_lists: KeptToolLists::default(),
            pending: HashMap::new(),
            last_id: 0,
        }
    }

    /// Keeps a fact, and gives the orders that pass it to `peers`.
    pub fn share(
        &mut self,
        request: ShareRequest,
        server: &str,
        fact: Fact,
        peers: BTreeSet<SidecarId>,
        now: Time,
    ) -> Vec<(SidecarId, Order)> {
        let is_kept = self.keep(request.sidecar, server, &fact, now);
        let is_awaited = request.id != NO_ANSWER_ID;
        if let Fact::HiddenWrite(write) = &fact
            && is_awaited
        {
            self.writes.mark_hidden(write.id);
        }
        let fact = without_oversized_reply(fact, peers.len());
        self.last_id += 1;
        let id = if is_awaited { self.last_id } else { NO_ANSWER_ID };
        let mut orders: Vec<_> = peers.iter().map(|peer| (*peer, Order::Learn { id, fact: fact.clone() })).collect();
        if is_awaited {
            let from = request.sidecar;
            self.pending.insert(id, PendingShare { request, waiting_for: peers, no_room: !is_kept });
            orders.extend(self.acknowledge(id, from, false));
        }
        orders
    }

    /// Notes a peer's answer. After the last, it gives the order that tells the sidecar which shared the fact.
    pub fn acknowledge(&mut self, id: u64, by: SidecarId, no_room: bool) -> Option<(SidecarId, Order)> {
        let pending = self.pending.get_mut(&id)?;
        pending.waiting_for.remove(&by);
        pending.no_room |= no_room;
        if !pending.waiting_for.is_empty() {
            return None;
        }
        let PendingShare { request, no_room, .. } = self.pending.remove(&id)?;
        Some((request.sidecar, Order::ShareAnswered { id: request.id, no_room }))
    }

    /// Stops waiting for a sidecar that has gone. It may still be taking calls, so it counts as having had no room.
    pub fn stop_waiting_for(&mut self, sidecar: SidecarId) -> Vec<(SidecarId, Order)> {
        let awaiting = self.pending.iter().filter(|(_, pending)| pending.waiting_for.contains(&sidecar));
        let ids: Vec<u64> = awaiting.map(|(id, _)| *id).collect();
        ids.into_iter().filter_map(|id| self.acknowledge(id, sidecar, true)).collect()
    }

    /// For a sidecar that joins.
    pub fn orders_to_learn_all(&self, server: &str, sidecar_count: usize, now: Time) -> Vec<Order> {
        let mut facts = self.tool_lists.of_server(server);
        facts.extend(self.writes.as_facts(now));
        facts
            .into_iter()
            .map(|fact| Order::Learn { id: NO_ANSWER_ID, fact: without_oversized_reply(fact, sidecar_count) })
            .collect()
    }

    /// False for a hidden write for which there is no room.
    fn keep(&mut self, from: SidecarId, server: &str, fact: &Fact, now: Time) -> bool {
        match fact {
            Fact::HiddenWrite(write) => return self.writes.keep_write(Some(from), write.clone(), now),
            Fact::Guard { write, event } => self.writes.keep_event(*write, *event, now),
            // A pod that joins later bans the credential when it first meets it, if the fault is still due.
            Fact::Banned { .. } => {}
            // A task has gone on before a new pod could have a call of it.
            Fact::Task(_) => {}
            Fact::Listed { source, tools, .. } => {
                let first_tool = tools.first().map(|tool| tool.name.clone()).unwrap_or_default();
                let bytes = tools.iter().map(ListedTool::bytes).sum();
                self.tool_lists.keep_list((server.into(), *source, first_tool), fact, bytes);
            }
        }
        true
    }
}

/// Drops a hidden write's reply if this many copies of it would take too much memory.
fn without_oversized_reply(mut fact: Fact, copies: usize) -> Fact {
    if let Fact::HiddenWrite(write) = &mut fact
        && write.status.reply().is_some_and(|reply| reply.len() * copies > MAX_COPIED_BYTES)
    {
        write.status.drop_reply();
    }
    fact
}
