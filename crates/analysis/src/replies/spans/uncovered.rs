//! The calls that faults hit, until the spans of their tasks have come. Missing spans must not pass for good replies.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use mcpfault_protocol::{digest::Digest, time::Time};

use crate::finding::ObservedCall;

/// Past it, the oldest is taken to be one whose spans never came.
const MAX_CALLS: usize = 100_000;

struct UncoveredHit {
    began: Time,
    agent: String,
    ids: [Option<Digest>; 2],
    /// Some spans of its task have come, though none with a reply.
    has_spans: bool,
}

#[derive(Default)]
pub struct UncoveredHits {
    /// By `seq`.
    calls: BTreeMap<u64, UncoveredHit>,
    /// By the id of a trace or of a conversation.
    by_id: HashMap<Digest, BTreeSet<u64>>,
    forgotten: u64,
    /// The agents for which an id has tied some task to calls.
    pub tied_agents: BTreeSet<String>,
}

impl UncoveredHits {
    pub fn add(&mut self, observed: &ObservedCall) {
        let ids = [observed.call.trace, observed.call.conversation];
        for id in ids.into_iter().flatten() {
            self.by_id.entry(id).or_default().insert(observed.seq);
        }
        self.calls.insert(
            observed.seq,
            UncoveredHit { began: observed.began, agent: observed.call.agent.clone(), ids, has_spans: false },
        );
        if self.calls.len() > MAX_CALLS
            && let Some(oldest) = self.calls.keys().next().copied()
        {
            self.forgotten += 1;
            self.remove(oldest);
        }
    }

    /// For a task whose calls carry this id, and began between these times.
    pub fn mark_covered(&mut self, id: Digest, from: Time, until: Time, has_a_reply: bool) {
        for seq in Vec::from_iter(self.by_id.get(&id).into_iter().flatten().copied()) {
            let Some(hit) = self.calls.get_mut(&seq).filter(|hit| (from..=until).contains(&hit.began)) else {
                continue;
            };
            hit.has_spans = true;
            if has_a_reply {
                self.remove(seq);
            }
        }
    }

    /// For turns that are tied to calls by time alone, each with when it began and ended.
    pub fn mark_covered_by_turns(&mut self, mut turns: Vec<(Time, Time)>) {
        turns.sort_unstable();
        let mut turns = turns.into_iter().peekable();
        let mut covered_until = None;
        for (seq, began) in Vec::from_iter(self.calls.iter().map(|(seq, hit)| (*seq, hit.began))) {
            while let Some((_, ended)) = turns.next_if(|(turn_began, _)| *turn_began <= began) {
                covered_until = covered_until.max(Some(ended));
            }
            if covered_until >= Some(began) {
                self.remove(seq);
            }
        }
    }

    /// `of_any_agent`: also those of agents that may send their spans elsewhere.
    pub fn count(&self, of_any_agent: bool, needs_replies: bool) -> u64 {
        let lacking = self.calls.values().filter(|hit| needs_replies || !hit.has_spans);
        let counted = lacking.filter(|hit| of_any_agent || self.tied_agents.contains(&hit.agent));
        let forgotten = if of_any_agent || !self.tied_agents.is_empty() { self.forgotten } else { 0 };
        counted.count() as u64 + forgotten
    }

    pub fn remove(&mut self, seq: u64) {
        let Some(hit) = self.calls.remove(&seq) else { return };
        for id in hit.ids.into_iter().flatten() {
            let Some(calls) = self.by_id.get_mut(&id) else { continue };
            if calls.remove(&seq) && calls.is_empty() {
                self.by_id.remove(&id);
            }
        }
    }
}
