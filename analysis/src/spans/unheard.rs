//! The calls that faults hit, until the spans of their tasks have come. Missing spans must not pass for good replies.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use mcpfault_protocol::{digest::Digest, time::Time};

use crate::finding::Seen;

/// Past it, the oldest is taken to be one whose spans never came.
const MAX_CALLS: usize = 100_000;

struct Hit {
    began: Time,
    agent: String,
    ids: [Option<Digest>; 2],
}

#[derive(Default)]
pub struct Unheard {
    /// By `seq`.
    calls: BTreeMap<u64, Hit>,
    /// By the id of a trace or of a conversation.
    by_id: HashMap<Digest, BTreeSet<u64>>,
    forgotten: u64,
    /// The agents for which an id has tied some task to calls.
    pub tied_agents: BTreeSet<String>,
}

impl Unheard {
    pub fn add(&mut self, seen: &Seen) {
        let ids = [seen.call.trace, seen.call.conversation];
        for id in ids.into_iter().flatten() {
            self.by_id.entry(id).or_default().insert(seen.seq);
        }
        self.calls.insert(seen.seq, Hit { began: seen.began, agent: seen.call.agent.clone(), ids });
        if self.calls.len() > MAX_CALLS
            && let Some(oldest) = self.calls.keys().next().copied()
        {
            self.forgotten += 1;
            self.remove(oldest);
        }
    }

    /// Takes out those that carry this id, or with none any at all, and began between these times.
    pub fn hear_of(&mut self, id: Option<Digest>, from: Time, until: Time) {
        let seqs: Vec<u64> = match id {
            Some(id) => self.by_id.get(&id).into_iter().flatten().copied().collect(),
            None => self.calls.keys().copied().collect(),
        };
        for seq in seqs {
            if self.calls.get(&seq).is_some_and(|hit| (from..=until).contains(&hit.began)) {
                self.remove(seq);
            }
        }
    }

    /// `of_any_agent`: also those of agents that may send their spans elsewhere.
    pub fn count(&self, of_any_agent: bool) -> u64 {
        let counted = self.calls.values().filter(|hit| of_any_agent || self.tied_agents.contains(&hit.agent));
        let forgotten = if of_any_agent || !self.tied_agents.is_empty() { self.forgotten } else { 0 };
        counted.count() as u64 + forgotten
    }

    fn remove(&mut self, seq: u64) {
        let Some(hit) = self.calls.remove(&seq) else { return };
        for id in hit.ids.into_iter().flatten() {
            if self.by_id.get_mut(&id).is_some_and(|calls| calls.remove(&seq) && calls.is_empty()) {
                self.by_id.remove(&id);
            }
        }
    }
}
