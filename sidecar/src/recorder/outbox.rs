//! A run's records on their way to the operator. The latest stay after they are sent, for an operator that takes over.

use std::{collections::VecDeque, sync::Arc};

use mcpfault_crds::{
    link::{Batch, Notice},
    record::Record,
    time::Time,
};
use parking_lot::Mutex;

use crate::run::Run;

/// Keeps a batch of the largest records within one line of the link.
const MAX_BATCH: usize = 200;

#[derive(Default)]
pub struct Outbox {
    run: String,
    /// Each with its number, which counts those that were lost too.
    records: VecDeque<(u64, Record)>,
    made: u64,
    sent: u64,
    most: usize,
    most_sent: usize,
}

impl Outbox {
    /// A run whose lease lapsed, and that is now taken up again, keeps the one that it had.
    pub fn for_run(run: &Run) -> Arc<Mutex<Outbox>> {
        let (mut latest, limits) = (run.sidecar.outbox.lock(), run.sidecar.limits);
        if latest.lock().run != run.plan.run {
            let most = limits.records / if run.experiment().record_payloads { 4 } else { 1 };
            let most_sent = if run.plan.pod.is_some() { most / 5 } else { 0 };
            *latest = Arc::new(Mutex::new(Outbox { run: run.plan.run.clone(), most, most_sent, ..Outbox::default() }));
        }
        latest.clone()
    }

    /// Sends next the record after this many.
    pub fn rewind(&mut self, after: u64) {
        self.sent = after.min(self.made);
    }

    /// For a run that is over: nobody will ask for its records again.
    pub fn forget_sent(&mut self) {
        self.most_sent = 0;
    }

    pub fn add(&mut self, records: Vec<Record>, lost: u64) {
        for record in records {
            self.made += 1;
            self.records.push_back((self.made, record));
        }
        self.made += lost;
        self.records.drain(..self.records.len().saturating_sub(self.most));
    }

    /// `span` is the time that this sidecar has recorded with no break.
    pub fn send(&mut self, run: &Run, (since, through): (Time, Time), last: bool) {
        let uplink = &run.sidecar.uplink;
        while uplink.is_collecting() && (last || uplink.is_clear()) {
            let first = self.first_unsent();
            let end = self.records.len().min(first + MAX_BATCH);
            let next = self.records.get(end).map(|(number, record)| (number - 1, record.at));
            let (made, through) = next.unwrap_or((self.made, through));
            let backlog = (self.records.len() - end + run.recorder.waiting()) as u64;
            let records = match self.most_sent {
                0 => self.records.drain(first..end).map(|(_, record)| record).collect(),
                _ => self.records.range(first..end).map(|(_, record)| record.clone()).collect(),
            };
            let mut sight = run.sight.lock();
            let (name, last) = (self.run.clone(), last && next.is_none());
            drop(uplink.send(Notice::Batch(Batch {
                run: name,
                records,
                made,
                backlog,
                since,
                through,
                sight: sight.clone(),
                last,
            })));
            sight.unread_sources.clear();
            self.sent = made;
            if next.is_none() {
                break;
            }
        }
        self.records.drain(..self.first_unsent().saturating_sub(self.most_sent));
        if last {
            self.records.shrink_to_fit();
        }
    }

    fn first_unsent(&self) -> usize {
        self.records.partition_point(|(number, _)| *number <= self.sent)
    }
}
