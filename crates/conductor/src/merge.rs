//! Puts the records of many sidecars into one order of time.

use std::{
    cmp::{Ordering, Reverse},
    collections::BinaryHeap,
    sync::Arc,
};

use mcpfault_analysis::RecordOrigin;
use mcpfault_protocol::{record::Record, time::Time};

#[derive(Default)]
pub struct Merge {
    waiting: BinaryHeap<Reverse<Entry>>,
    arrivals: u64,
}

pub enum Item {
    Record(Record),
    /// The sidecar has gone, and will report no more.
    Gone,
}

struct Entry {
    /// The time, then the order of arrival, which keeps one sidecar's records in its own order.
    place: (Time, u64),
    origin: Arc<RecordOrigin>,
    item: Item,
}

impl Merge {
    pub fn push(&mut self, at: Time, origin: &Arc<RecordOrigin>, item: Item) {
        self.arrivals += 1;
        self.waiting.push(Reverse(Entry { place: (at, self.arrivals), origin: origin.clone(), item }));
    }

    /// Where each record that is still waiting was made.
    pub fn origins(&self) -> impl Iterator<Item = &RecordOrigin> {
        let records = self.waiting.iter().filter(|Reverse(entry)| matches!(entry.item, Item::Record(_)));
        records.map(|Reverse(entry)| &*entry.origin)
    }

    /// The time of the earliest item.
    pub fn earliest(&self) -> Option<Time> {
        self.waiting.peek().map(|Reverse(entry)| entry.place.0)
    }

    /// The earliest item, if it is from no later than `through`.
    pub fn pop(&mut self, through: Time) -> Option<(Arc<RecordOrigin>, Item)> {
        self.waiting.peek().filter(|Reverse(entry)| entry.place.0 <= through)?;
        self.waiting.pop().map(|Reverse(entry)| (entry.origin, entry.item))
    }
}

impl Ord for Entry {
    fn cmp(&self, other: &Entry) -> Ordering {
        self.place.cmp(&other.place)
    }
}

impl PartialOrd for Entry {
    fn partial_cmp(&self, other: &Entry) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Entry {
    fn eq(&self, other: &Entry) -> bool {
        self.place == other.place
    }
}

impl Eq for Entry {}
