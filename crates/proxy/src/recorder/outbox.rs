//! A run's records on their way to the operator. The latest stay after they are sent, for an operator that takes over.

use std::collections::VecDeque;

use mcpfault_engine::Limits;
use mcpfault_protocol::{
    link::{Batch, Notice, Plan, RedirectStatus},
    record::{Half, Record},
    time::Time,
};

use super::run::Run;
use crate::uplink::Uplink;

/// Keeps a batch of the largest records within one line of the link.
const MAX_BATCH: usize = 200;
/// A call counts as one more record for each so many of its arguments, both in a batch and while it waits.
const ARGUMENTS_PER_RECORD: usize = 8;

fn weight(record: &Record) -> usize {
    let Half::Call(call) = &record.half else { return 1 };
    1 + call.fingerprint.as_ref().map_or(0, |print| print.asked.arguments.len() / ARGUMENTS_PER_RECORD)
}

/// What a batch would say besides the time.
#[derive(Clone, Copy)]
pub enum Waiting {
    Nothing,
    SomeNews,
    AFullBatch,
}

#[derive(Default)]
pub struct Outbox {
    run: String,
    /// Each with its number, which counts those that were lost too.
    records: VecDeque<(u64, Record)>,
    made: u64,
    sent: u64,
    most: usize,
    most_sent: usize,
    /// As the latest batch gave it.
    status_sent: Option<RedirectStatus>,
}

impl Outbox {
    pub fn new(plan: &Plan, limits: &Limits) -> Outbox {
        let most = limits.records / if plan.experiment.record_payloads { 4 } else { 1 };
        let most_sent = if plan.pod.is_some() { most / 5 } else { 0 };
        Outbox { run: plan.run.clone(), most, most_sent, ..Outbox::default() }
    }

    pub fn is_for(&self, plan: &Plan) -> bool {
        self.run == plan.run
    }

    pub(super) fn waiting(&self, run: &Run) -> Waiting {
        let unsent = self.made - self.sent;
        if unsent >= MAX_BATCH as u64 {
            Waiting::AFullBatch
        } else if unsent > 0 || self.status_sent.as_ref() != Some(&run.redirect_status.lock()) {
            Waiting::SomeNews
        } else {
            Waiting::Nothing
        }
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
        let unsent = self.records.len() - self.first_unsent();
        // It is weighed only if even the heaviest records could be too many.
        if unsent * ARGUMENTS_PER_RECORD > self.most {
            let kept = count_within(self.records.iter().rev(), self.most);
            self.records.drain(..self.records.len() - kept);
        }
    }

    /// `span` is the time that this sidecar has recorded with no break.
    pub fn send(&mut self, run: &Run, uplink: &Uplink, (since, through): (Time, Time), last: bool) {
        while uplink.is_collecting() && (last || uplink.is_clear()) {
            let first = self.first_unsent();
            let end = first + count_within(self.records.range(first..), MAX_BATCH);
            let next = self.records.get(end).map(|(number, record)| (number - 1, record.at));
            let (made, through) = next.unwrap_or((self.made, through));
            let backlog = (self.records.len() - end + run.queue.waiting()) as u64;
            let records = match self.most_sent {
                0 => self.records.drain(first..end).map(|(_, record)| record).collect(),
                _ => self.records.range(first..end).map(|(_, record)| record.clone()).collect(),
            };
            let mut redirect_status = run.redirect_status.lock();
            let (name, last) = (self.run.clone(), last && next.is_none());
            drop(uplink.send(Notice::Batch(Batch {
                run: name,
                records,
                made,
                backlog,
                since,
                through,
                redirect_status: redirect_status.clone(),
                last,
            })));
            redirect_status.unread_sources.clear();
            self.status_sent = Some(redirect_status.clone());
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

/// How many of these records come to no more than this weight.
fn count_within<'a>(records: impl Iterator<Item = &'a (u64, Record)>, most: usize) -> usize {
    let mut total = 0;
    records
        .take_while(|(_, record)| {
            total += weight(record);
            total <= most
        })
        .count()
}
