//! The guard: remembers the writes whose replies faults hid, so that no retry runs one again.
//!
//! It has no socket and no clock. Calls, replies and the time go in. Decisions come out, with updates for other pods' guards.

mod decide;
#[cfg(test)]
mod tests;

use std::time::Duration;

use hashlink::LinkedHashMap;
use mcpfault_protocol::{
    hidden::{
        GuardEvent, GuardEvents, HiddenWrite, MAX_AFTER_RUN, MAX_PAST_THEIR_WINDOWS, Protection, WriteSign, WriteStatus,
    },
    link::Fact,
    sameness::{PersonMatch, Sender},
    time::Time,
};

pub use self::decide::{FaultImpact, GuardDecision, IncomingCall, question_text};

/// A larger reply is not kept, and so not hidden.
pub const MAX_REPLY_BYTES: usize = 1 << 20;

pub struct Guard {
    /// By id, oldest first.
    writes: LinkedHashMap<u64, GuardedWrite>,
    window: Duration,
    max_bytes: usize,
    bytes: usize,
    /// Set once the run is over. No write outlasts it.
    closes: Option<Time>,
    updates: Vec<Fact>,
}

struct GuardedWrite {
    write: HiddenWrite,
    hidden_by: HiddenBy,
    arrived: Time,
    /// None while the agent is still waiting for an answer.
    expires: Option<Time>,
    events: GuardEvents,
}

/// Which pod took the call.
#[derive(Clone, Copy, PartialEq)]
enum HiddenBy {
    ThisPod,
    AnotherPod,
}

impl GuardedWrite {
    fn is_own(&self) -> bool {
        self.hidden_by == HiddenBy::ThisPod
    }

    fn has_had(&self, event: GuardEvent) -> bool {
        self.events.has(event)
    }

    fn is_past_its_window(&self, now: Time) -> bool {
        self.write.is_past_its_window(self.expires, now)
    }

    fn has_expired(&self, now: Time) -> bool {
        self.write.has_expired(self.expires, &self.events, now)
    }
}

impl Guard {
    pub fn new(max_bytes: usize, window: Duration) -> Guard {
        Guard { writes: LinkedHashMap::new(), window, max_bytes, bytes: 0, closes: None, updates: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    /// Whether any of its writes could keep a call from the server.
    pub fn holds_calls_back(&self) -> bool {
        self.writes.values().any(|guarded| guarded.write.holds_calls_back())
    }

    /// What the other pods are to be told.
    pub fn take_updates(&mut self) -> Vec<Fact> {
        std::mem::take(&mut self.updates)
    }

    /// Takes note of a call of this pod's whose reply is going to be hidden. False if there is no room, and then the
    /// reply must not be.
    pub fn track_own_write(&mut self, write: HiddenWrite, now: Time) -> bool {
        self.insert(write, HiddenBy::ThisPod, now)
    }

    /// Says what became of such a call. False if there is no room for its reply, which is then left out.
    pub fn record_status(&mut self, id: u64, mut fate: WriteStatus, signs: Vec<WriteSign>, now: Time) -> bool {
        if self.writes.get(&id).is_some_and(|guarded| guarded.write.protection == Protection::Watch) {
            fate.drop_reply();
        }
        let reply_bytes = fate.reply().map_or(0, |reply| reply.len());
        let fits = self.has_room_for_reply(reply_bytes, now);
        let Some(guarded) = self.writes.get_mut(&id) else { return false };
        if !fits {
            fate.drop_reply();
        }
        let was_deferred = guarded.write.status == WriteStatus::Deferred;
        self.bytes -= guarded.write.bytes();
        guarded.write.status = fate;
        guarded.write.signs = signs;
        self.bytes += guarded.write.bytes();
        if was_deferred && guarded.expires.is_some() {
            guarded.expires = Some(now + self.window);
        }
        fits
    }

    /// A hidden write as the other pods are to know it.
    pub fn describe(&self, id: u64, now: Time) -> Option<HiddenWrite> {
        let guarded = self.writes.get(&id)?;
        let lasts = guarded.expires.map(|expires| expires - now);
        Some(HiddenWrite { age: now - guarded.arrived, lasts, ..guarded.write.clone() })
    }

    /// Tells the other pods of a write, with no wait for their answer.
    pub fn announce(&mut self, id: u64, now: Time) {
        self.updates.extend(self.describe(id, now).map(Fact::HiddenWrite));
    }

    /// Tells them of all of this pod's again, for an operator that is new.
    pub fn announce_all(&mut self, now: Time) {
        let own: Vec<u64> =
            self.writes.values().filter(|guarded| guarded.is_own()).map(|guarded| guarded.write.id).collect();
        for id in own {
            self.announce(id, now);
        }
    }

    /// Every write that may still be retried, whichever pod hid it.
    pub fn all(&self, now: Time) -> Vec<HiddenWrite> {
        let current = self.writes.values().filter(|guarded| !guarded.has_expired(now));
        current.filter_map(|guarded| self.describe(guarded.write.id, now)).collect()
    }

    /// Takes in a write that another pod hid. False if there is no room even without its reply.
    pub fn learn(&mut self, mut write: HiddenWrite, now: Time) -> bool {
        if self.writes.get(&write.id).is_some_and(GuardedWrite::is_own) {
            return true;
        }
        let earlier = self.remove(write.id);
        // A conductor that has taken over knows a write only as it was stored, with no reply.
        if let Some(earlier) = &earlier
            && earlier.write.status.reply().is_some()
            && write.status.reply().is_none()
        {
            write.status = earlier.write.status.clone();
        }
        if !self.has_room_for_reply(write.status.reply().map_or(0, |reply| reply.len()), now) {
            write.status.drop_reply();
        }
        let id = write.id;
        let is_kept = self.insert(write, HiddenBy::AnotherPod, now);
        if let Some(guarded) = self.writes.get_mut(&id)
            && let Some(earlier) = earlier
        {
            guarded.events = earlier.events;
        }
        is_kept
    }

    /// The true reply has gone out after all. That proves nothing if the agent has retried meanwhile, since some clients
    /// give up on a call without closing it.
    pub fn reply_sent(&mut self, id: u64, now: Time) {
        let was_retried = self.writes.get(&id).is_some_and(|guarded| guarded.has_had(GuardEvent::Retried));
        if was_retried {
            self.client_gave_up(id, now);
        } else {
            self.note(id, GuardEvent::Ended, now);
        }
    }

    /// The call is over, and the agent does not have its true reply.
    pub fn client_gave_up(&mut self, id: u64, now: Time) {
        self.note(id, GuardEvent::GaveUp, now);
        if self.writes.get(&id).is_some_and(|guarded| guarded.is_own() && guarded.write.status == WriteStatus::Running)
        {
            self.record_status(id, WriteStatus::Unknown, Vec::new(), now);
            self.announce(id, now);
        }
    }

    /// Applies an event that happened on this pod, and tells the other pods if it changed anything.
    pub fn note(&mut self, id: u64, event: GuardEvent, now: Time) {
        if self.apply(id, event, now) {
            self.updates.push(Fact::Guard { write: id, event });
        }
    }

    /// Applies an event from any pod. True if it changed anything.
    pub fn apply(&mut self, id: u64, event: GuardEvent, now: Time) -> bool {
        let Some(guarded) = self.writes.get_mut(&id) else { return false };
        if guarded.write.is_ended_by(event) {
            self.remove(id);
            true
        } else if event == GuardEvent::GaveUp {
            guarded.expires = Some(now + self.window);
            true
        } else {
            guarded.events.add(event)
        }
    }

    /// The writes that a read by this sender could be the first to show.
    pub fn not_yet_shown_to(&self, sender: &Sender, now: Time) -> impl Iterator<Item = &HiddenWrite> {
        let is_open = move |guarded: &&GuardedWrite| {
            !guarded.write.signs.is_empty() && !guarded.has_had(GuardEvent::Shown) && !guarded.has_expired(now)
        };
        let writes = self.writes.values().filter(is_open).map(|guarded| &guarded.write);
        writes.filter(|write| write.call.sender.compare(sender) != PersonMatch::Other)
    }

    pub fn protection_of(&self, id: u64) -> Option<Protection> {
        self.writes.get(&id).map(|guarded| guarded.write.protection)
    }

    /// Whether a late commit is to be sent now. That is also so if the guard has been emptied.
    pub fn is_hurried(&self, id: u64) -> bool {
        self.writes.get(&id).is_none_or(|guarded| guarded.has_had(GuardEvent::Hurry))
    }

    /// No more updates may come from other pods, so their open calls are taken as given up, with an unknown fate.
    pub fn lose_peers(&mut self, now: Time) {
        for guarded in self.writes.values_mut().filter(|guarded| !guarded.is_own()) {
            guarded.expires.get_or_insert(now + self.window);
            guarded.write.status.give_up();
        }
    }

    pub fn run_ended(&mut self, now: Time) {
        self.closes.get_or_insert(now + self.window.min(MAX_AFTER_RUN));
    }

    pub fn clear(&mut self) {
        self.writes.clear();
        self.bytes = 0;
    }

    /// Forgets the writes whose time is up.
    pub fn prune(&mut self, now: Time) {
        if self.closes.is_some_and(|closes| now > closes) {
            return self.clear();
        }
        let is_over = self.closes.is_some();
        let bytes = &mut self.bytes;
        self.writes.retain(|_, guarded| {
            let has_expired = guarded.has_expired(now) || (is_over && !guarded.write.holds_calls_back());
            *bytes -= guarded.write.bytes();
            if guarded.is_past_its_window(now) {
                // A reply this old would be out of date if it were replayed.
                guarded.write.status.drop_reply();
            }
            if !has_expired {
                *bytes += guarded.write.bytes();
            }
            !has_expired
        });
        let lingering = self.writes.values().rev().filter(|guarded| guarded.is_past_its_window(now));
        for id in Vec::from_iter(lingering.skip(MAX_PAST_THEIR_WINDOWS).map(|guarded| guarded.write.id)) {
            self.remove(id);
        }
    }

    /// Replies leave a quarter of the room, so that a pod can take another's write even when it cannot take its reply.
    fn has_room_for_reply(&mut self, bytes: usize, now: Time) -> bool {
        bytes == 0 || (bytes <= MAX_REPLY_BYTES && self.has_room(bytes + self.max_bytes / 4, now))
    }

    fn has_room(&mut self, bytes: usize, now: Time) -> bool {
        if self.bytes + bytes > self.max_bytes {
            self.prune(now);
        }
        self.bytes + bytes <= self.max_bytes
    }

    fn insert(&mut self, write: HiddenWrite, hidden_by: HiddenBy, now: Time) -> bool {
        if !self.has_room(write.bytes(), now) {
            return false;
        }
        self.bytes += write.bytes();
        let arrived = now.shifted(-i64::try_from(write.age.as_micros()).unwrap_or(i64::MAX));
        let expires = write.lasts.map(|lasts| now + lasts);
        self.writes
            .insert(write.id, GuardedWrite { write, hidden_by, arrived, expires, events: GuardEvents::default() });
        true
    }

    fn remove(&mut self, id: u64) -> Option<GuardedWrite> {
        let guarded = self.writes.remove(&id)?;
        self.bytes -= guarded.write.bytes();
        Some(guarded)
    }
}
