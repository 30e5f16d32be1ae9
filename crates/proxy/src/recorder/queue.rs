//! The engine's entries on their way to the recorder's thread.

use std::{
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use mcpfault_engine::{CallId, RecorderEvent};
use mcpfault_protocol::time::Time;
use parking_lot::{Condvar, Mutex};
use rustc_hash::FxHashSet;

/// The queue is taken early at either of these, while what is in it is still in the processor's cache.
const DUE_AT_ENTRIES: usize = 256;
const DUE_AT_BYTES: usize = 512 << 10;
/// With this many bytes waiting, tokens are only sampled.
const BEHIND_AT_BYTES: usize = 2 << 20;
/// The most entries that may wait. Past it calls are lost, and counted.
const MAX_WAITING: usize = 20_000;

#[derive(Default)]
pub struct RecorderQueue {
    state: Mutex<QueueState>,
    woken: Condvar,
    is_due: AtomicBool,
    is_behind: AtomicBool,
    /// Entries that have been taken, and are not records yet.
    pub in_progress: AtomicUsize,
}

#[derive(Default)]
struct QueueState {
    next: QueuedEntries,
    /// Calls whose start was lost, and whose answer has yet to come.
    lost_calls: FxHashSet<CallId>,
    taken_at: Time,
}

/// What the recorder takes from the queue at one time.
#[derive(Default)]
pub struct QueuedEntries {
    pub entries: Vec<(Time, RecorderEvent)>,
    pub bytes: usize,
    pub lost: u64,
    /// No later entry is from before this time.
    pub through: Time,
    /// Whether a batch is wanted now, even one with nothing in it.
    pub is_wanted: bool,
    pub is_last: bool,
}

impl QueuedEntries {
    /// Whether a few large messages are what filled the queue.
    pub fn is_heavy(&self) -> bool {
        self.bytes >= DUE_AT_BYTES
    }

    fn is_due(&self) -> bool {
        self.entries.len() >= DUE_AT_ENTRIES || self.is_heavy() || self.is_wanted || self.is_last
    }
}

impl RecorderQueue {
    pub fn push(&self, at: Time, entry: RecorderEvent) {
        let mut state = self.state.lock();
        // A call that was recorded always gets its answer.
        match &entry {
            RecorderEvent::Began { id, .. } | RecorderEvent::ModelBegan { id, .. }
                if state.next.entries.len() >= MAX_WAITING =>
            {
                state.lost_calls.insert(*id);
                state.next.lost += 1;
                return;
            }
            RecorderEvent::Answered { id, .. } | RecorderEvent::ModelAnswered { id, .. }
                if state.lost_calls.remove(id) =>
            {
                return;
            }
            _ => {}
        }
        // The engine read the clock a moment ago, and the queue may have been taken since.
        let at = at.max(state.taken_at);
        state.next.bytes += entry.bytes();
        state.next.entries.push((at, entry));
        if state.next.is_due() {
            self.is_due.store(true, Relaxed);
            self.is_behind.store(state.next.bytes >= BEHIND_AT_BYTES, Relaxed);
            self.woken.notify_one();
        }
    }

    pub fn ask_for_batch(&self) {
        self.state.lock().next.is_wanted = true;
        self.woken.notify_one();
    }

    pub fn close(&self) {
        self.state.lock().next.is_last = true;
        self.woken.notify_one();
    }

    /// Waits until the queue is due, but no longer than this.
    pub fn take(&self, wait: Duration) -> QueuedEntries {
        let mut state = self.state.lock();
        if !state.next.is_due() {
            self.woken.wait_for(&mut state, wait);
        }
        self.is_due.store(false, Relaxed);
        self.is_behind.store(false, Relaxed);
        state.taken_at = Time::now();
        let entries = Vec::with_capacity(state.next.entries.len().min(DUE_AT_ENTRIES));
        let taken = std::mem::replace(&mut state.next, QueuedEntries { entries, ..QueuedEntries::default() });
        QueuedEntries { through: state.taken_at, ..taken }
    }

    /// Whether enough has been queued, since the queue was last taken, to take it again.
    pub fn is_due(&self) -> bool {
        self.is_due.load(Relaxed)
    }

    /// Whether so much has been queued that the recorder must hurry.
    pub fn is_behind(&self) -> bool {
        self.is_behind.load(Relaxed)
    }

    /// How many entries have yet to become records.
    pub fn waiting(&self) -> usize {
        self.state.lock().next.entries.len() + self.in_progress.load(Relaxed)
    }
}
