//! Memory for the messages being read. All of it comes from one budget, because a sidecar shares its pod's limit.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use bytes::Bytes;

pub struct MemoryBudget {
    free: Arc<AtomicUsize>,
    total: usize,
    /// How many bytes this handle must leave free, for another handle on the same memory.
    reserve: usize,
    max_message: usize,
}

impl MemoryBudget {
    pub fn new(total: usize, max_message: usize) -> Arc<MemoryBudget> {
        Arc::new(MemoryBudget { free: Arc::new(total.into()), total, reserve: 0, max_message })
    }

    /// A handle on the same memory that leaves the last quarter alone. Replies take theirs through it, so that they can
    /// never keep the guard from reading a retry.
    pub fn for_replies(&self) -> Arc<MemoryBudget> {
        Arc::new(MemoryBudget { free: self.free.clone(), reserve: self.total / 4, ..*self })
    }

    /// A fault holds a call, and so its memory, only while half of the budget is free.
    pub fn has_room_to_hold(&self) -> bool {
        self.free.load(Relaxed) >= self.total / 2
    }

    /// The largest request whose retry, even if it has grown, is sure to find room.
    pub fn max_guarded_request(&self) -> usize {
        self.max_message.min(self.total / 4) / 4
    }

    pub fn max_message(&self) -> usize {
        self.max_message
    }

    pub fn buffer(self: &Arc<Self>) -> Buffer {
        Buffer { data: Vec::new(), reserved: 0, budget: self.clone() }
    }

    /// A buffer for a body of this declared length. The sender may never send it, so at most 256 KiB is set aside.
    pub fn buffer_for(self: &Arc<Self>, length: u64) -> Buffer {
        let mut buffer = self.buffer();
        buffer.reserve(length.min(256 << 10) as usize);
        buffer
    }

    /// Counts these bytes against the budget for as long as any part of them lives. None if there is no room.
    pub fn adopt(self: &Arc<Self>, mut bytes: Vec<u8>) -> Option<Bytes> {
        bytes.shrink_to_fit();
        let mut buffer = self.buffer();
        let length = bytes.len();
        buffer.data = bytes;
        if buffer.reserve(length) { Some(buffer.take()) } else { None }
    }

    /// A copy that counts against the budget for as long as any part of it lives.
    pub fn copy(self: &Arc<Self>, bytes: &[u8]) -> Option<Bytes> {
        let mut buffer = self.buffer();
        if buffer.push(bytes) { Some(buffer.take()) } else { None }
    }
}

/// Gives its memory back to the budget when it, or the last of the bytes taken from it, is dropped.
pub struct Buffer {
    data: Vec<u8>,
    reserved: usize,
    budget: Arc<MemoryBudget>,
}

impl Buffer {
    /// False, with nothing added, if the message would be too large or the budget is spent.
    #[must_use]
    pub fn push(&mut self, bytes: &[u8]) -> bool {
        let needed = self.data.len() + bytes.len();
        if needed > self.reserved {
            if needed > self.budget.max_message {
                return false;
            }
            let doubled = needed.max(self.reserved * 2).min(self.budget.max_message);
            let has_room = self.reserve(doubled) || self.reserve(needed);
            if !has_room {
                return false;
            }
        }
        self.data.extend_from_slice(bytes);
        true
    }

    /// Makes room for `total` bytes in all. False if the message would be too large or the budget is spent.
    pub fn reserve(&mut self, total: usize) -> bool {
        if total > self.budget.max_message {
            return false;
        }
        let more = total.saturating_sub(self.reserved);
        let take = |free: usize| free.checked_sub(more).filter(|left| *left >= self.budget.reserve);
        if self.budget.free.fetch_update(Relaxed, Relaxed, take).is_err() {
            return false;
        }
        self.reserved += more;
        self.data.reserve_exact(self.reserved - self.data.len());
        true
    }

    pub fn take(&mut self) -> Bytes {
        if self.data.is_empty() {
            return Bytes::new();
        }
        let empty = self.budget.buffer();
        Bytes::from_owner(std::mem::replace(self, empty))
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

impl io::Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.push(bytes) { Ok(bytes.len()) } else { Err(io::ErrorKind::OutOfMemory.into()) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.budget.free.fetch_add(self.reserved, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replies_leave_room_for_requests() {
        let requests = MemoryBudget::new(16, 12);
        let replies = requests.for_replies();
        let held = replies.copy(&[0; 12]);
        assert!(held.is_some() && replies.copy(&[0]).is_none() && !replies.has_room_to_hold());
        assert!(requests.copy(&[0; 4]).is_some());
    }

    #[test]
    fn memory_returns_when_the_last_slice_is_dropped() {
        let budget = MemoryBudget::new(10, 8);
        assert!(budget.copy(&[0; 9]).is_none());
        let slice = budget.copy(&[0; 8]).unwrap().slice(..1);
        assert!(budget.copy(&[0; 3]).is_none());
        drop(slice);
        assert!(budget.copy(&[0; 8]).is_some());
    }
}
