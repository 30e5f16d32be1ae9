//! The conductor's copy of the hidden writes, from which it tells new pods and the next operator.

use std::time::Duration;

use hashlink::LinkedHashMap;
use mcpfault_protocol::{
    hidden::{GuardEvent, GuardEvents, HiddenWrite, MAX_PAST_THEIR_WINDOWS, WriteStatus},
    link::Fact,
    time::Time,
};

use crate::SidecarId;

/// The most that is kept of hidden writes. Replies give way first. When that is not enough, no further reply is hidden.
const MAX_WRITE_BYTES: usize = 32 << 20;

pub struct KeptWrites {
    retry_window: Duration,
    /// By id, oldest first.
    writes: LinkedHashMap<u64, KeptWrite>,
    write_bytes: usize,
}

struct KeptWrite {
    write: HiddenWrite,
    /// None for one that is known only from a handover, or from a pod that did not hide it.
    shared_by: Option<SidecarId>,
    /// A fault has been allowed to hide its reply.
    is_hidden: bool,
    /// When `write.age` was true.
    updated_at: Time,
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
        HiddenWrite { age: self.write.age + (now - self.updated_at), lasts, ..self.write.clone() }
    }
}

impl KeptWrites {
    pub fn new(retry_window: Duration) -> KeptWrites {
        KeptWrites { retry_window, writes: LinkedHashMap::new(), write_bytes: 0 }
    }

    /// Each write that has not expired, followed by what has happened to it.
    pub fn as_facts(&self, now: Time) -> Vec<Fact> {
        let mut facts = Vec::new();
        for kept in self.writes.values().filter(|kept| !kept.has_expired(now)) {
            facts.push(Fact::HiddenWrite(kept.as_of(now)));
            facts.extend(kept.events.iter().map(|event| Fact::Guard { write: kept.write.id, event }));
        }
        facts
    }

    pub fn mark_hidden(&mut self, id: u64) {
        if let Some(kept) = self.writes.get_mut(&id) {
            kept.is_hidden = true;
        }
    }

    pub fn unexpired(&self, now: Time) -> Vec<HiddenWrite> {
        self.writes.values().filter(|kept| !kept.has_expired(now)).map(|kept| kept.as_of(now)).collect()
    }

    /// Those that no pod may take a retry of unguarded, oldest first, each with when it was sent. It includes any whose time
    /// is up, until [`Self::remove_expired`].
    pub fn at_stake(&self) -> impl DoubleEndedIterator<Item = (&HiddenWrite, Time)> {
        self.writes
            .values()
            .filter(|kept| kept.is_at_stake())
            .map(|kept| (&kept.write, kept.write.sent_at(kept.updated_at)))
    }

    /// The open writes of a sidecar that has gone, as the others are to know them now: given up, with an unknown fate.
    pub fn orphans_of(&self, sidecar: SidecarId, now: Time) -> Vec<HiddenWrite> {
        let is_open = |kept: &&KeptWrite| kept.expires.is_none() || kept.write.status == WriteStatus::Deferred;
        let orphan = |kept: &KeptWrite| {
            let mut write = HiddenWrite { lasts: Some(self.retry_window), ..kept.as_of(now) };
            write.status.give_up();
            write
        };
        self.writes.values().filter(|kept| kept.shared_by == Some(sidecar)).filter(is_open).map(orphan).collect()
    }

    /// The ids of the writes that this sidecar keeps back, or has sent late and had no answer to.
    pub fn late_commits_of(&self, sidecar: SidecarId) -> impl Iterator<Item = u64> {
        let is_pending =
            move |kept: &&KeptWrite| kept.shared_by == Some(sidecar) && kept.write.status == WriteStatus::Deferred;
        self.writes.values().filter(is_pending).map(|kept| kept.write.id)
    }

    /// The latest that are at stake, fit to be stored: with no reply, and given up.
    pub fn to_store(&self, limit: usize, now: Time) -> Vec<HiddenWrite> {
        let without_reply = |kept: &KeptWrite| {
            let mut write = kept.as_of(now);
            write.lasts.get_or_insert(self.retry_window);
            write.status.drop_reply();
            write.status.give_up();
            write
        };
        self.writes.values().rev().filter(|kept| kept.is_at_stake()).take(limit).map(without_reply).collect()
    }

    pub fn holds_calls_back(&self) -> bool {
        self.writes.values().any(|kept| kept.write.holds_calls_back())
    }

    pub fn last_updated_at(&self) -> Time {
        self.writes.values().map(|kept| kept.updated_at).max().unwrap_or_default()
    }

    /// Keeps a write from a handover, or from a pod that recalls it. False if it adds nothing, or there is no room.
    pub fn restore(&mut self, write: HiddenWrite, as_of: Time) -> bool {
        if let Some(kept) = self.writes.get(&write.id) {
            let gains_its_reply = kept.write.status.reply().is_none() && write.status.reply().is_some();
            // The pod that hid it knows best.
            if kept.shared_by.is_some() || !gains_its_reply {
                return false;
            }
        }
        self.keep_write(None, write, as_of)
    }

    /// False if there is no room, even without the write's own reply and then without every other.
    pub fn keep_write(&mut self, shared_by: Option<SidecarId>, mut write: HiddenWrite, now: Time) -> bool {
        let earlier = self.remove_write(write.id);
        let (events, is_hidden) = earlier.map(|earlier| (earlier.events, earlier.is_hidden)).unwrap_or_default();
        if !self.has_room_for(&write) {
            write.status.drop_reply();
        }
        if !self.has_room_for(&write) {
            for kept in self.writes.values_mut() {
                kept.write.status.drop_reply();
            }
            self.remove_expired(now);
        }
        if !self.has_room_for(&write) {
            return false;
        }
        self.write_bytes += write.bytes();
        let expires = write.lasts.map(|lasts| now + lasts);
        self.writes.insert(write.id, KeptWrite { write, shared_by, is_hidden, updated_at: now, expires, events });
        true
    }

    pub fn keep_event(&mut self, id: u64, event: GuardEvent, now: Time) {
        let Some(kept) = self.writes.get_mut(&id) else { return };
        if kept.write.is_ended_by(event) {
            self.remove_write(id);
        } else if event == GuardEvent::GaveUp {
            kept.expires = Some(now + self.retry_window);
        } else {
            kept.events.add(event);
        }
    }

    pub fn forget_writes(&mut self) {
        self.writes.clear();
        self.write_bytes = 0;
    }

    /// Forgets the writes whose time is up.
    pub fn remove_expired(&mut self, now: Time) {
        self.writes.retain(|_, kept| !kept.has_expired(now));
        let lingering = self.writes.values().rev().filter(|kept| kept.is_past_its_window(now));
        let oldest: Vec<u64> = lingering.skip(MAX_PAST_THEIR_WINDOWS).map(|kept| kept.write.id).collect();
        for id in oldest {
            self.writes.remove(&id);
        }
        self.write_bytes = self.writes.values().map(|kept| kept.write.bytes()).sum();
    }

    fn has_room_for(&self, write: &HiddenWrite) -> bool {
        self.write_bytes + write.bytes() <= MAX_WRITE_BYTES
    }

    fn remove_write(&mut self, id: u64) -> Option<KeptWrite> {
        let kept = self.writes.remove(&id)?;
        self.write_bytes -= kept.write.bytes();
        Some(kept)
    }
}
