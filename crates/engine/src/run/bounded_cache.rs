//! A store of results with a cap on its size.

use hashlink::LinkedHashMap;
use mcpfault_protocol::digest::Digest;

/// What an entry costs besides its text.
const OVERHEAD: usize = 128;
/// Larger results are not kept.
const MAX_RESULT_BYTES: usize = 1 << 20;

/// Oldest first.
pub struct BoundedCache<T> {
    entries: LinkedHashMap<Digest, (T, usize)>,
    free: usize,
}

impl<T> BoundedCache<T> {
    pub fn new(bytes: usize) -> BoundedCache<T> {
        BoundedCache { entries: LinkedHashMap::new(), free: bytes }
    }

    pub fn get(&mut self, key: Digest) -> Option<&mut T> {
        self.entries.get_mut(&key).map(|(value, _)| value)
    }

    /// Replaces any entry under `key`, and drops the oldest to make room.
    pub fn insert(&mut self, key: Digest, value: T, bytes: usize) {
        self.free += self.entries.remove(&key).map_or(0, |(_, cost)| cost);
        if bytes > MAX_RESULT_BYTES {
            return;
        }
        let cost = bytes + OVERHEAD;
        while self.free < cost {
            let Some((_, (_, freed))) = self.entries.pop_front() else { return };
            self.free += freed;
        }
        self.free -= cost;
        self.entries.insert(key, (value, cost));
    }
}
