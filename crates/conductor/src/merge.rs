//! Puts the records of many sidecars into one order of time.

use std::{
    cmp::{Ordering, Reverse},
    collections::BinaryHeap,
    sync::Arc,
};

use mcpfault_analysis::RecordOrigin;
use mcpfault_protocol::{record::Record, time::Time};

#[derive(Default)]
pub struct RecordMerger {
    waiting: BinaryHeap<Reverse<QueuedItem>>,
    arrivals: u64,
}

pub enum MergeItem {
    Record(Record),
    /// The sidecar has gone, and will report no more.
    SidecarGone,
}

struct QueuedItem {
    /// The time, then the order of arrival, which keeps one sidecar's records in its own order.
    sort_key: (Time, u64),
    origin: Arc<RecordOrigin>,
    item: MergeItem,
}

impl RecordMerger {
    pub fn push(&mut self, at: Time, origin: &Arc<RecordOrigin>, item: MergeItem) {
        self.arrivals += 1;
        self.waiting.push(Reverse(QueuedItem { sort_key: (at, self.arrivals), origin: origin.clone(), item }));
    }

    /// Where each record that is still waiting was made.
    pub fn origins(&self) -> impl Iterator<Item = &RecordOrigin> {
        let records = self.waiting.iter().filter(|Reverse(queued)| matches!(queued.item, MergeItem::Record(_)));
        records.map(|Reverse(queued)| &*queued.origin)
    }

    /// The time of the earliest item.
    pub fn earliest(&self) -> Option<Time> {
        self.waiting.peek().map(|Reverse(queued)| queued.sort_key.0)
    }

    /// The earliest item, if it is from no later than `through`.
    pub fn pop(&mut self, through: Time) -> Option<(Arc<RecordOrigin>, MergeItem)> {
        if self.earliest()? > through {
            return None;
        }
        let Reverse(queued) = self.waiting.pop()?;
        Some((queued.origin, queued.item))
    }
}

impl Ord for QueuedItem {
    fn cmp(&self, other: &QueuedItem) -> Ordering {
        self.sort_key.cmp(&other.sort_key)
    }
}

impl PartialOrd for QueuedItem {
    fn partial_cmp(&self, other: &QueuedItem) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for QueuedItem {
    fn eq(&self, other: &QueuedItem) -> bool {
        self.sort_key == other.sort_key
    }
}

impl Eq for QueuedItem {}
