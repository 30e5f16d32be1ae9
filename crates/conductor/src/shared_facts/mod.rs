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

pub struct SharedFacts {
    pub writes: KeptWrites,
    tool_lists: KeptToolLists,
    spreading: HashMap<u64, Spreading>,
    last_id: u64,
}

/// A sidecar, and its own id for what it shared. It does not wait for an answer to id 0.
pub struct Sharer {
    pub sidecar: SidecarId,
    pub id: u64,
}

struct Spreading {
    sharer: Sharer,
    waiting_for: BTreeSet<SidecarId>,
    no_room: bool,
}

impl SharedFacts {
    pub fn new(window: Duration) -> SharedFacts {
        SharedFacts {
            writes: KeptWrites::new(window),
            tool_lists: KeptToolLists::default(),
            spreading: HashMap::new(),
            last_id: 0,
        }
    }

    pub fn share(
        &mut self,
        sharer: Sharer,
        server: &str,
        fact: Fact,
        peers: BTreeSet<SidecarId>,
        now: Time,
    ) -> Vec<(SidecarId, Order)> {
        let is_kept = self.keep(sharer.sidecar, server, &fact, now);
        let is_awaited = sharer.id != 0;
        if let Fact::HiddenWrite(write) = &fact
            && is_awaited
        {
            self.writes.mark_hidden(write.id);
        }
        let fact = light_enough(fact, peers.len());
        self.last_id += 1;
        let id = if is_awaited { self.last_id } else { 0 };
        let mut orders: Vec<_> = peers.iter().map(|peer| (*peer, Order::Learn { id, fact: fact.clone() })).collect();
        if is_awaited {
            let from = sharer.sidecar;
            self.spreading.insert(id, Spreading { sharer, waiting_for: peers, no_room: !is_kept });
            orders.extend(self.learned(id, from, false));
        }
        orders
    }

    pub fn learned(&mut self, id: u64, by: SidecarId, no_room: bool) -> Option<(SidecarId, Order)> {
        let spreading = self.spreading.get_mut(&id)?;
        spreading.waiting_for.remove(&by);
        spreading.no_room |= no_room;
        if !spreading.waiting_for.is_empty() {
            return None;
        }
        let Spreading { sharer, no_room, .. } = self.spreading.remove(&id)?;
        Some((sharer.sidecar, Order::Spread { id: sharer.id, no_room }))
    }

    /// Stops waiting for a sidecar that has gone. It may still be taking calls, so what it has not learned is not spread.
    pub fn left(&mut self, sidecar: SidecarId) -> Vec<(SidecarId, Order)> {
        let awaiting = self.spreading.iter().filter(|(_, spreading)| spreading.waiting_for.contains(&sidecar));
        let ids: Vec<u64> = awaiting.map(|(id, _)| *id).collect();
        ids.into_iter().filter_map(|id| self.learned(id, sidecar, true)).collect()
    }

    /// For a sidecar that joins. `fleet` is how many have joined.
    pub fn known(&self, server: &str, fleet: usize, now: Time) -> Vec<Order> {
        let mut facts = self.tool_lists.of_server(server);
        facts.extend(self.writes.as_facts(now));
        facts.into_iter().map(|fact| Order::Learn { id: 0, fact: light_enough(fact, fleet) }).collect()
    }

    /// False for a hidden write for which there is no room.
    fn keep(&mut self, from: SidecarId, server: &str, fact: &Fact, now: Time) -> bool {
        match fact {
            Fact::HiddenWrite(write) => return self.writes.keep_write(Some(from), write.clone(), now),
            Fact::Guard { write, event } => self.writes.keep_event(*write, *event, now),
            // A pod that joins later bans the credential when it first meets it, if the fault is still due.
            Fact::Banned { .. } => {}
            Fact::Listed { source, tools, .. } => {
                let first = tools.first().map(|tool| tool.name.clone()).unwrap_or_default();
                self.tool_lists.keep_list(
                    (server.into(), *source, first),
                    fact,
                    tools.iter().map(ListedTool::bytes).sum(),
                );
            }
        }
        true
    }
}

fn light_enough(mut fact: Fact, copies: usize) -> Fact {
    if let Fact::HiddenWrite(write) = &mut fact
        && write.status.reply().is_some_and(|reply| reply.len() * copies > MAX_COPIED_BYTES)
    {
        write.status.drop_reply();
    }
    fact
}
