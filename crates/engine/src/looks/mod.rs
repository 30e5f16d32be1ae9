//! Whether a read's result shows a write whose reply a fault hid.
//!
//! The pod that took the write works out its [`signs`], as keyed hashes. Any pod can then look for them in the [`records`] of
//! a result, so no payload leaves the pod that saw it.

pub mod records;
pub mod signs;
#[cfg(test)]
mod tests;

use mcpfault_protocol::{
    hidden::{ReadScope, SignStrength, SignTest, WriteSign},
    sameness::looks::Relevance,
};

use self::records::ResultRecords;

/// The weight of the strongest sign that a result has. `bearing` is asked for only if a sign that needs it is there.
pub fn weigh(signs: &[WriteSign], records: &ResultRecords, bearing: impl Fn() -> Relevance) -> Option<SignStrength> {
    let is_there = |sign: &&WriteSign| match sign.test {
        SignTest::Present => records.has_in_one_record(&sign.values),
        SignTest::Absent => records.lacks(&sign.values),
        SignTest::Changed { read, result } => {
            records.read == read && records.result != result && records.mentions_all(&sign.values)
        }
    };
    let counts = |sign: &&WriteSign| match sign.counts_in {
        ReadScope::Any => true,
        ReadScope::Looks => bearing().is_a_look(),
        ReadScope::OfTheSameKind => bearing() == Relevance::SameKind,
    };
    signs.iter().filter(is_there).filter(counts).map(|sign| sign.strength).max()
}
