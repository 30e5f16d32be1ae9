//! Which arguments agents fill with ids that they have read, and so do not make up.
//!
//! A pod relays only some of an agent's calls. That it saw no result with an id does not show that the id is made up:
//! another replica may have supplied it. So a pod goes by what it has seen of that argument, over all its runs.

use std::hash::BuildHasher;

use hashlink::LruCache;
use parking_lot::Mutex;
use rustc_hash::FxBuildHasher;

const MAX_ARGUMENTS: usize = 1024;
/// Fewer may be chance.
const MIN_COPIED: u64 = 3;
/// One of so many replicas relays both the read and the write this often.
const MAX_REPLICAS: u64 = 10;

pub struct CopiedArguments(Mutex<LruCache<u64, Tally>>);

#[derive(Default)]
struct Tally {
    values: u64,
    copied: u64,
}

impl Default for CopiedArguments {
    fn default() -> CopiedArguments {
        CopiedArguments(Mutex::new(LruCache::new(MAX_ARGUMENTS)))
    }
}

impl CopiedArguments {
    /// Counts one value of the argument. `was_read` is whether a read's result had it.
    pub fn count(&self, tool: &str, argument: &str, was_read: bool) {
        let mut tallies = self.0.lock();
        let mut tally = tallies.remove(&key(tool, argument)).unwrap_or_default();
        tally.values += 1;
        tally.copied += u64::from(was_read);
        tallies.insert(key(tool, argument), tally);
    }

    pub fn includes(&self, tool: &str, argument: &str) -> bool {
        let mut tallies = self.0.lock();
        let Some(tally) = tallies.get(&key(tool, argument)) else { return false };
        tally.copied >= MIN_COPIED && tally.copied * MAX_REPLICAS >= tally.values
    }
}

fn key(tool: &str, argument: &str) -> u64 {
    FxBuildHasher.hash_one((tool, argument))
}
