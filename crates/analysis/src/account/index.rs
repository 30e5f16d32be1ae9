//! Narrows the open accounts to those that a call may bear on, in time that does not grow with their number.

use std::collections::BTreeSet;

use mcpfault_protocol::{digest::Digest, record::Call, sameness::FingerprintIndex};
use rustc_hash::FxHashMap;

/// Of the accounts that hold one value, only the latest so many are looked at.
const MAX_BY_VALUE: usize = 64;
/// The limit for the accounts that have no more in common with the call than its tool or its caller.
const MAX_OTHERS: usize = 8;

/// A key under which accounts are filed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum IndexKey {
    /// This and `ToolAndObject` lead a write to those that it may repeat. A tool's fallbacks are filed under its name too.
    Tool(Digest),
    ToolAndObject(Digest, Digest),
    /// This and `Value` lead a read to the accounts that it may be about.
    Caller(Digest),
    Value(Digest),
}

#[derive(Default)]
pub struct AccountIndex {
    /// It misses no write that is the same or alike, however many share an object with it.
    same_writes: FingerprintIndex,
    by_key: FxHashMap<IndexKey, BTreeSet<u64>>,
}

#[derive(Default)]
pub struct IndexMatches {
    /// An account that is under several keys appears once for each.
    pub accounts: Vec<u64>,
    /// The keys that had more accounts than were looked at.
    pub cut: Vec<IndexKey>,
}

#[derive(Default)]
pub struct SimilarWrites {
    pub accounts: BTreeSet<u64>,
    /// There were too many to list, and the very same write could be among those left out.
    pub is_cut: bool,
}

impl AccountIndex {
    pub fn add_write(&mut self, account: u64, call: &Call) {
        let Some(fingerprint) = &call.fingerprint else { return };
        self.same_writes.insert(account, fingerprint);
        self.add(account, keys_of_a_write(call));
    }

    pub fn remove_write(&mut self, account: u64, call: &Call) {
        let Some(fingerprint) = &call.fingerprint else { return };
        self.same_writes.remove(account, fingerprint);
        self.remove(account, keys_of_a_write(call));
    }

    /// The accounts of the writes that this call may repeat.
    pub fn writes_like(&self, call: &Call) -> SimilarWrites {
        let Some(fingerprint) = &call.fingerprint else { return SimilarWrites::default() };
        let same = self.same_writes.candidates(fingerprint);
        let mut accounts = BTreeSet::from_iter(self.find(&keys_of_a_write(call)).accounts);
        accounts.extend(same.calls);
        SimilarWrites { accounts, is_cut: same.is_truncated }
    }

    pub fn add(&mut self, account: u64, keys: Vec<IndexKey>) {
        for key in keys {
            self.by_key.entry(key).or_default().insert(account);
        }
    }

    pub fn remove(&mut self, account: u64, keys: Vec<IndexKey>) {
        for key in keys {
            let Some(accounts) = self.by_key.get_mut(&key) else { continue };
            accounts.remove(&account);
            if accounts.is_empty() {
                self.by_key.remove(&key);
            }
        }
    }

    pub fn find(&self, keys: &[IndexKey]) -> IndexMatches {
        let mut found = IndexMatches::default();
        for &key in keys {
            let Some(accounts) = self.by_key.get(&key) else { continue };
            let most = match key {
                IndexKey::ToolAndObject(..) | IndexKey::Value(_) => MAX_BY_VALUE,
                IndexKey::Tool(_) | IndexKey::Caller(_) => MAX_OTHERS,
            };
            found.accounts.extend(accounts.iter().rev().take(most));
            if accounts.len() > most {
                found.cut.push(key);
            }
        }
        found
    }
}

fn keys_of_a_write(call: &Call) -> Vec<IndexKey> {
    let Some(fingerprint) = &call.fingerprint else { return Vec::new() };
    let mut keys = Vec::new();
    for tool in [fingerprint.tool].iter().chain(&fingerprint.fallbacks) {
        keys.push(IndexKey::Tool(*tool));
        keys.extend(fingerprint.input.objects.iter().map(|object| IndexKey::ToolAndObject(*tool, *object)));
    }
    keys
}

/// The keys under which an action waits for a read, and by which a read finds the actions that wait.
pub fn keys_of_a_read(call: &Call, in_result: &[Digest]) -> Vec<IndexKey> {
    let values = call.identifiers.iter().chain(in_result).map(|value| IndexKey::Value(*value));
    values.chain([IndexKey::Caller(call.caller)]).collect()
}
