//! Whether a read's result shows a write whose reply a fault hid.
//!
//! The pod that took the write works out its [`signs`], as keyed hashes. Any pod can then look for them in the [`records`] of
//! a result, so no payload leaves the pod that saw it.

pub mod records;
pub mod signs;
#[cfg(test)]
mod tests;

use mcpfault_protocol::{
    hidden::{Reads, Sign, SignTest, Weight},
    sameness::looks::Bearing,
};

use self::records::ResultRecords;

/// The weight of the strongest sign that a result has. `bearing` is asked for only if a sign that needs it is there.
pub fn weigh(signs: &[Sign], records: &ResultRecords, bearing: impl Fn() -> Bearing) -> Option<Weight> {
    let is_there = |sign: &&Sign| match sign.test {
        SignTest::Present => records.has_in_one_record(&sign.values),
        SignTest::Absent => records.lacks(&sign.values),
        SignTest::Changed { read, result } => {
            records.read == read && records.result != result && records.mentions_all(&sign.values)
        }
    };
    let counts = |sign: &&Sign| match sign.counts_in {
        Reads::Any => true,
        Reads::Looks => bearing().is_a_look(),
        Reads::OfTheSameKind => bearing() == Bearing::SameKind,
    };
    signs.iter().filter(is_there).filter(counts).map(|sign| sign.weight).max()
}
