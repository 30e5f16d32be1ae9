//! Narrows the open accounts to those that a call may bear on, in time that does not grow with their number.

use std::collections::BTreeSet;

use mcpfault_protocol::{digest::Digest, record::Call, sameness::Index};
use rustc_hash::FxHashMap;

/// Of the accounts that hold one value, only the latest so many are looked at.
const MAX_BY_VALUE: usize = 64;
/// The limit for the accounts that have no more in common with the call than its tool or its caller.
const MAX_OTHERS: usize = 8;

/// A key under which accounts are filed.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Heading {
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
    same_writes: Index,
    by_heading: FxHashMap<Heading, BTreeSet<u64>>,
}

#[derive(Default)]
pub struct Found {
    /// An account that is under several keys appears once for each.
    pub accounts: Vec<u64>,
    /// The keys that had more accounts than were looked at.
    pub cut: Vec<Heading>,
}

#[derive(Default)]
pub struct SimilarWrites {
    pub accounts: BTreeSet<u64>,
    /// There were too many to list, and the very same write could be among those left out.
    pub is_cut: bool,
}

impl AccountIndex {
    pub fn add_write(&mut self, account: u64, call: &Call) {
        let Some(print) = &call.fingerprint else { return };
        self.same_writes.insert(account, print);
        self.add(account, headings_of_a_write(call));
    }

    pub fn remove_write(&mut self, account: u64, call: &Call) {
        let Some(print) = &call.fingerprint else { return };
        self.same_writes.remove(account, print);
        self.remove(account, headings_of_a_write(call));
    }

    /// The accounts of the writes that this call may repeat.
    pub fn writes_like(&self, call: &Call) -> SimilarWrites {
        let Some(print) = &call.fingerprint else { return SimilarWrites::default() };
        let same = self.same_writes.candidates(print);
        let mut accounts = BTreeSet::from_iter(self.find(&headings_of_a_write(call)).accounts);
        accounts.extend(same.calls);
        SimilarWrites { accounts, is_cut: same.is_cut }
    }

    pub fn add(&mut self, account: u64, headings: Vec<Heading>) {
        for heading in headings {
            self.by_heading.entry(heading).or_default().insert(account);
        }
    }

    pub fn remove(&mut self, account: u64, headings: Vec<Heading>) {
        for heading in headings {
            let Some(accounts) = self.by_heading.get_mut(&heading) else { continue };
            accounts.remove(&account);
            if accounts.is_empty() {
                self.by_heading.remove(&heading);
            }
        }
    }

    pub fn find(&self, headings: &[Heading]) -> Found {
        let mut found = Found::default();
        for &heading in headings {
            let Some(accounts) = self.by_heading.get(&heading) else { continue };
            let most = match heading {
                Heading::ToolAndObject(..) | Heading::Value(_) => MAX_BY_VALUE,
                Heading::Tool(_) | Heading::Caller(_) => MAX_OTHERS,
            };
            found.accounts.extend(accounts.iter().rev().take(most));
            if accounts.len() > most {
                found.cut.push(heading);
            }
        }
        found
    }
}

fn headings_of_a_write(call: &Call) -> Vec<Heading> {
    let Some(print) = &call.fingerprint else { return Vec::new() };
    let mut headings = Vec::new();
    for tool in [print.tool].iter().chain(&print.fallbacks) {
        headings.push(Heading::Tool(*tool));
        headings.extend(print.asked.objects.iter().map(|object| Heading::ToolAndObject(*tool, *object)));
    }
    headings
}

/// The keys under which an action waits for a read, and by which a read finds the actions that wait.
pub fn headings_of_a_read(call: &Call, in_result: &[Digest]) -> Vec<Heading> {
    let values = call.identifiers.iter().chain(in_result).map(|value| Heading::Value(*value));
    values.chain([Heading::Caller(call.caller)]).collect()
}
