//! Finds the lost writes that a call may repeat: by the same tool, or by one of its fallbacks.

use std::collections::{BTreeSet, HashMap, HashSet};

use mcpfault_crds::experiment::Experiment;
use mcpfault_protocol::{
    digest::Digest,
    record::Call,
    sameness::{self, Index, Sameness, names::ToolName},
};

use crate::finding::Seen;

/// A call is compared with at most this many writes of other tools for each object.
const MAX_FOR_EACH_OBJECT: usize = 64;
/// It is judged against at most this many.
const MAX_FOUND: usize = 8;

pub struct Lookup {
    index: Index,
    /// The tools that have a fallback, or are one.
    interchangeable: HashSet<String>,
    by_key: HashMap<Key, BTreeSet<u64>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Key {
    /// For traces of the first release, which have no fingerprints.
    Request(Digest),
    Object(Digest),
    NoObject {
        caller: Digest,
    },
}

impl Lookup {
    pub fn new(experiment: &Experiment) -> Lookup {
        let mut interchangeable = HashSet::new();
        for tool in &experiment.tools {
            for fallback in tool.fallbacks.iter().flatten() {
                interchangeable.extend([tool.name.clone(), fallback.clone()]);
            }
        }
        Lookup { index: Index::default(), interchangeable, by_key: HashMap::new() }
    }

    pub fn insert(&mut self, write: &Seen) {
        if let Some(print) = &write.call.fingerprint {
            self.index.insert(write.seq, print);
        }
        for key in self.keys(&write.call) {
            self.by_key.entry(key).or_default().insert(write.seq);
        }
    }

    pub fn remove(&mut self, write: &Seen) {
        if let Some(print) = &write.call.fingerprint {
            self.index.remove(write.seq, print);
        }
        for key in self.keys(&write.call) {
            let Some(writes) = self.by_key.get_mut(&key) else { continue };
            writes.remove(&write.seq);
            if writes.is_empty() {
                self.by_key.remove(&key);
            }
        }
    }

    /// The write that this call repeats, or else those that it may. Also whether there were too many to compare it with all.
    pub fn find<'a>(&self, seen: &Seen, write: impl Fn(u64) -> Option<&'a Seen>) -> (Vec<(u64, Sameness)>, bool) {
        let same_tool = seen.call.fingerprint.as_ref().map(|print| self.index.candidates(print)).unwrap_or_default();
        let mut candidates = same_tool.calls;
        let mut is_cut = same_tool.is_cut;
        for writes in self.keys(&seen.call).iter().filter_map(|key| self.by_key.get(key)) {
            is_cut |= writes.len() > MAX_FOR_EACH_OBJECT;
            candidates.extend(writes.iter().rev().take(MAX_FOR_EACH_OBJECT));
        }
        candidates.sort_unstable();
        candidates.dedup();
        let mut possible = Vec::new();
        for earlier in candidates.into_iter().filter_map(write) {
            match same_write(&earlier.call, &seen.call) {
                Sameness::Yes => return (vec![(earlier.seq, Sameness::Yes)], false),
                Sameness::No => {}
                doubt => possible.push((earlier.seq, doubt)),
            }
        }
        let latest = possible.split_off(possible.len().saturating_sub(MAX_FOUND));
        (latest, is_cut)
    }

    fn keys(&self, call: &Call) -> Vec<Key> {
        match &call.fingerprint {
            None => vec![Key::Request(call.request)],
            Some(_) if !self.interchangeable.contains(&call.tool) => Vec::new(),
            Some(print) if print.asked.objects.is_empty() => vec![Key::NoObject { caller: call.caller }],
            Some(print) => print.asked.objects.iter().map(|object| Key::Object(*object)).collect(),
        }
    }
}

fn same_write(earlier: &Call, later: &Call) -> Sameness {
    let Some((first, second)) = earlier.fingerprint.as_ref().zip(later.fingerprint.as_ref()) else {
        return earlier.same_request(later);
    };
    let pair = sameness::compare(first, second);
    if pair.by_fallback && later.writes.is_none() && ToolName::new(&later.tool).plainly_reads() {
        return Sameness::No;
    }
    pair.same_write()
}
