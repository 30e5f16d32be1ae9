//! Finds, among many calls, the few that a new one could be the same as. It only narrows: [`super::compare`] decides.

use std::collections::{BTreeSet, HashMap};

use super::Fingerprint;
use crate::digest::Digest;

/// The most calls that a new one is compared with.
const MAX_CANDIDATES: usize = 256;
/// The most sets of argument names that are told apart for one tool.
const MAX_GROUPS: usize = 32;

/// Calls, each under an id that grows with time.
#[derive(Default)]
pub struct FingerprintIndex {
    by_target: HashMap<Digest, Vec<KeyGroup>>,
}

/// The calls to one tool that have the same names among their keys.
struct KeyGroup {
    names: Vec<Digest>,
    all: BTreeSet<u64>,
    by_key: HashMap<(Digest, Digest), BTreeSet<u64>>,
}

#[derive(Default)]
pub struct Candidates {
    /// The latest first.
    pub calls: Vec<u64>,
    /// There were too many, so a match may be among those left out.
    pub is_truncated: bool,
}

impl FingerprintIndex {
    pub fn insert(&mut self, id: u64, call: &Fingerprint) {
        let groups = self.by_target.entry(call.target).or_default();
        let mut keys = call.keys();
        let names_of = |keys: &[(Digest, Digest)]| keys.iter().map(|(name, _)| *name).collect::<Vec<_>>();
        if groups.len() >= MAX_GROUPS && groups.iter().all(|group| group.names != names_of(&keys)) {
            // With no keys it is a candidate for every call, which is slower and still right.
            keys.clear();
        }
        let names = names_of(&keys);
        let index = match groups.iter().position(|group| group.names == names) {
            Some(index) => index,
            None => {
                groups.push(KeyGroup { names, all: BTreeSet::new(), by_key: HashMap::new() });
                groups.len() - 1
            }
        };
        let group = &mut groups[index];
        group.all.insert(id);
        for key in keys {
            group.by_key.entry(key).or_default().insert(id);
        }
    }

    /// `call` is the one that was inserted under `id`.
    pub fn remove(&mut self, id: u64, call: &Fingerprint) {
        let Some(groups) = self.by_target.get_mut(&call.target) else { return };
        let Some(group) = groups.iter_mut().find(|group| group.all.contains(&id)) else { return };
        group.all.remove(&id);
        for key in call.keys() {
            let Some(calls) = group.by_key.get_mut(&key) else { continue };
            calls.remove(&id);
            if calls.is_empty() {
                group.by_key.remove(&key);
            }
        }
        groups.retain(|group| !group.all.is_empty());
        if groups.is_empty() {
            self.by_target.remove(&call.target);
        }
    }

    /// The calls to the same tool that nothing in their keys rules out.
    pub fn candidates(&self, call: &Fingerprint) -> Candidates {
        let mut candidates = Candidates::default();
        let Some(groups) = self.by_target.get(&call.target) else { return candidates };
        let keys = call.keys();
        for group in groups {
            let shared = keys.iter().filter(|(name, _)| group.names.contains(name));
            // If no call of the group has one of the shared keys, each has another value there, and is ruled out.
            let Some(lists) = shared.map(|key| group.by_key.get(key)).collect::<Option<Vec<_>>>() else { continue };
            let shortest = lists.into_iter().min_by_key(|calls| calls.len()).unwrap_or(&group.all);
            candidates.is_truncated |= shortest.len() > MAX_CANDIDATES;
            candidates.calls.extend(shortest.iter().rev().take(MAX_CANDIDATES));
        }
        candidates.calls.sort_unstable_by(|first, second| second.cmp(first));
        candidates
    }
}
