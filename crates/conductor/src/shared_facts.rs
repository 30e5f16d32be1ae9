//! Passes what one sidecar learns to the others, and keeps it for those that join later.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use hashlink::LinkedHashMap;
use mcpfault_protocol::{
    digest::Digest,
    hidden::{GuardEvent, GuardEvents, HiddenWrite, MAX_PAST_THEIR_WINDOWS, WriteStatus},
    link::{Fact, ListedTool, Order},
    time::Time,
};

use crate::SidecarId;

/// The most that is kept of hidden writes. Replies give way first. When that is not enough, no further reply is hidden.
const MAX_WRITE_BYTES: usize = 32 << 20;
/// The same for lists of tools, of which the oldest goes.
const MAX_LIST_BYTES: usize = 8 << 20;
/// Each link makes its own copy of a reply. If the copies would take more, the other pods refuse where they could replay.
const MAX_COPIED_BYTES: usize = 8 << 20;

pub struct SharedFacts {
    window: Duration,
    /// By id, oldest first.
    writes: LinkedHashMap<u64, KeptWrite>,
    write_bytes: usize,
    /// By server, source and the name of the page's first tool, oldest first, each with its size.
    lists: LinkedHashMap<(String, Digest, String), (Fact, usize)>,
    list_bytes: usize,
    spreading: HashMap<u64, Spreading>,
    last_id: u64,
}

struct KeptWrite {
    write: HiddenWrite,
    /// None for one that is known only from a handover, or from a pod that did not hide it.
    from: Option<SidecarId>,
    /// A fault has been let hide its reply.
    is_hidden: bool,
    /// When `write.age` was true.
    heard: Time,
    /// None for as long as the agent is waiting, however long that is.
    expires: Option<Time>,
    events: GuardEvents,
}

impl KeptWrite {
    fn is_past_its_window(&self, now: Time) -> bool {
        self.write.is_past_its_window(self.expires, now)
    }

    fn has_expired(&self, now: Time) -> bool {
        self.write.has_expired(self.expires, &self.events, now)
    }

    /// Whether the agent lacks its true reply, and a retry would carry it out again.
    fn is_at_stake(&self) -> bool {
        self.write.is_at_stake() && (self.is_hidden || self.expires.is_some())
    }

    fn as_of(&self, now: Time) -> HiddenWrite {
        let lasts = self.expires.map(|expires| expires - now);
        HiddenWrite { age: self.write.age + (now - self.heard), lasts, ..self.write.clone() }
    }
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
            window,
            writes: LinkedHashMap::new(),
            write_bytes: 0,
            lists: LinkedHashMap::new(),
            list_bytes: 0,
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
            && let Some(kept) = self.writes.get_mut(&write.id)
        {
            kept.is_hidden |= is_awaited;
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

    /// The open writes of a sidecar that has gone, as the others are to know them now: given up, with an unknown fate.
    pub fn orphans_of(&self, sidecar: SidecarId, now: Time) -> Vec<HiddenWrite> {
        let is_open = |kept: &&KeptWrite| kept.expires.is_none() || kept.write.status == WriteStatus::Deferred;
        let orphan = |kept: &KeptWrite| {
            let mut write = HiddenWrite { lasts: Some(self.window), ..kept.as_of(now) };
            write.status.give_up();
            write
        };
        self.writes.values().filter(|kept| kept.from == Some(sidecar)).filter(is_open).map(orphan).collect()
    }

    /// For a sidecar that joins. `fleet` is how many have joined.
    pub fn known(&self, server: &str, fleet: usize, now: Time) -> Vec<Order> {
        let lists = self.lists.iter().filter(|((own, ..), _)| own == server);
        let mut facts: Vec<Fact> = lists.map(|(_, (fact, _))| fact.clone()).collect();
        for kept in self.writes.values().filter(|kept| !kept.has_expired(now)) {
            facts.push(light_enough(Fact::HiddenWrite(kept.as_of(now)), fleet));
            facts.extend(kept.events.iter().map(|event| Fact::Guard { write: kept.write.id, event }));
        }
        facts.into_iter().map(|fact| Order::Learn { id: 0, fact }).collect()
    }

    pub fn writes(&self, now: Time) -> Vec<HiddenWrite> {
        self.writes.values().filter(|kept| !kept.has_expired(now)).map(|kept| kept.as_of(now)).collect()
    }

    /// Those that no pod may take a retry of unguarded, oldest first, each with when it was sent. It includes any whose time
    /// is up, until they are tidied away.
    pub fn at_stake(&self) -> impl DoubleEndedIterator<Item = (&HiddenWrite, Time)> {
        self.writes.values().filter(|kept| kept.is_at_stake()).map(|kept| (&kept.write, kept.write.sent_at(kept.heard)))
    }

    pub fn last_heard(&self) -> Time {
        self.writes.values().map(|kept| kept.heard).max().unwrap_or_default()
    }

    /// The latest that are at stake, fit to be stored: with no reply, and given up.
    pub fn to_store(&self, most: usize, now: Time) -> Vec<HiddenWrite> {
        let without_reply = |kept: &KeptWrite| {
            let mut write = kept.as_of(now);
            write.lasts.get_or_insert(self.window);
            write.status.drop_reply();
            write.status.give_up();
            write
        };
        self.writes.values().rev().filter(|kept| kept.is_at_stake()).take(most).map(without_reply).collect()
    }

    /// Takes in a write from a handover, or from a pod that recalls it, as it was at `then`. False if that is no news.
    pub fn restore(&mut self, write: HiddenWrite, then: Time) -> bool {
        let gains_its_reply = |kept: &KeptWrite| kept.write.status.reply().is_none() && write.status.reply().is_some();
        let is_news = self.writes.get(&write.id).is_none_or(|kept| kept.from.is_none() && gains_its_reply(kept));
        is_news && self.keep_write(None, write, then)
    }

    /// The ids of the writes that this sidecar keeps back, or has sent late and had no answer to.
    pub fn late_commits_of(&self, sidecar: SidecarId) -> impl Iterator<Item = u64> {
        let is_pending =
            move |kept: &&KeptWrite| kept.from == Some(sidecar) && kept.write.status == WriteStatus::Deferred;
        self.writes.values().filter(is_pending).map(|kept| kept.write.id)
    }

    pub fn has_writes(&self) -> bool {
        self.writes.values().any(|kept| kept.write.holds_calls_back())
    }

    pub fn forget_writes(&mut self) {
        self.writes.clear();
        self.write_bytes = 0;
    }

    /// Forgets the writes whose time is up.
    pub fn tidy(&mut self, now: Time) {
        self.writes.retain(|_, kept| !kept.has_expired(now));
        let lingering = self.writes.values().rev().filter(|kept| kept.is_past_its_window(now));
        for id in Vec::from_iter(lingering.skip(MAX_PAST_THEIR_WINDOWS).map(|kept| kept.write.id)) {
            self.writes.remove(&id);
        }
        self.write_bytes = self.writes.values().map(|kept| kept.write.bytes()).sum();
    }

    /// False for a hidden write for which there is no room.
    fn keep(&mut self, from: SidecarId, server: &str, fact: &Fact, now: Time) -> bool {
        match fact {
            Fact::HiddenWrite(write) => return self.keep_write(Some(from), write.clone(), now),
            Fact::Guard { write, event } => self.keep_event(*write, *event, now),
            // A pod that joins later bans the credential when it first meets it, if the fault is still due.
            Fact::Banned { .. } => {}
            Fact::Listed { source, tools, .. } => {
                let first = tools.first().map(|tool| tool.name.clone()).unwrap_or_default();
                self.keep_list((server.into(), *source, first), fact, tools.iter().map(ListedTool::bytes).sum());
            }
        }
        true
    }

    fn keep_write(&mut self, from: Option<SidecarId>, mut write: HiddenWrite, now: Time) -> bool {
        let earlier = self.remove_write(write.id);
        let (events, is_hidden) = earlier.map(|earlier| (earlier.events, earlier.is_hidden)).unwrap_or_default();
        if self.write_bytes + write.bytes() > MAX_WRITE_BYTES {
            write.status.drop_reply();
        }
        if self.write_bytes + write.bytes() > MAX_WRITE_BYTES {
            self.writes.values_mut().for_each(|kept| kept.write.status.drop_reply());
            self.tidy(now);
        }
        if self.write_bytes + write.bytes() > MAX_WRITE_BYTES {
            return false;
        }
        self.write_bytes += write.bytes();
        let expires = write.lasts.map(|lasts| now + lasts);
        self.writes.insert(write.id, KeptWrite { write, from, is_hidden, heard: now, expires, events });
        true
    }

    fn keep_event(&mut self, id: u64, event: GuardEvent, now: Time) {
        let Some(kept) = self.writes.get_mut(&id) else { return };
        if kept.write.is_ended_by(event) {
            self.remove_write(id);
        } else if event == GuardEvent::GaveUp {
            kept.expires = Some(now + self.window);
        } else {
            kept.events.add(event);
        }
    }

    fn remove_write(&mut self, id: u64) -> Option<KeptWrite> {
        let kept = self.writes.remove(&id)?;
        self.write_bytes -= kept.write.bytes();
        Some(kept)
    }

    fn keep_list(&mut self, key: (String, Digest, String), fact: &Fact, bytes: usize) {
        let bytes = bytes + size_of::<Fact>();
        self.list_bytes -= self.lists.insert(key, (fact.clone(), bytes)).map_or(0, |(_, earlier)| earlier);
        self.list_bytes += bytes;
        while self.list_bytes > MAX_LIST_BYTES {
            self.list_bytes -= self.lists.pop_front().map_or(self.list_bytes, |(_, (_, bytes))| bytes);
        }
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
