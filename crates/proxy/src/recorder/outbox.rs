//! A run's records on their way to the operator. The latest stay after they are sent, for an operator that takes over.

use std::collections::VecDeque;

use mcpfault_engine::ProxyLimits;
use mcpfault_protocol::{
    link::{Batch, Notice, Plan, RedirectStatus},
    record::{CallEvent, Record},
    time::Time,
};

use super::run::ProxyRun;
use crate::uplink::Uplink;

/// Keeps a batch of the largest records within one line of the link.
const MAX_BATCH: usize = 200;
/// A call counts as one more record for each so many of its arguments, both in a batch and while it waits.
const ARGUMENTS_PER_RECORD: usize = 8;
/// A model's reply counts as one argument for each so many bytes.
const TEXT_BYTES_PER_ARGUMENT: usize = 128;

fn weight(record: &Record) -> usize {
    let arguments = match &record.event {
        CallEvent::Call(call) => {
            let results = call.model_prompt.as_ref().map_or(0, |prompt| prompt.results.len());
            results + call.fingerprint.as_ref().map_or(0, |print| print.input.arguments.len())
        }
        CallEvent::Answer(answer) => answer.model_answer.as_ref().map_or(0, |answer| {
            let text_bytes = answer.reply.as_ref().map_or(0, |reply| reply.text.len() + reply.asked.len());
            answer.asks.len() + text_bytes / TEXT_BYTES_PER_ARGUMENT
        }),
    };
    1 + arguments / ARGUMENTS_PER_RECORD
}

/// What a batch would have to report, besides the time.
#[derive(Clone, Copy)]
pub enum Unsent {
    Nothing,
    Something,
    FullBatch,
}

/// The time that a batch covers, in which this sidecar has recorded with no break.
#[derive(Clone, Copy)]
pub struct BatchPeriod {
    pub since: Time,
    pub through: Time,
    /// Whether the run's recording ends with it.
    pub is_last: bool,
}

#[derive(Default)]
pub struct Outbox {
    run: String,
    /// Each has its number, which counts those that were lost too.
    records: VecDeque<(u64, Record)>,
    /// How many records the run has made, including those that were lost.
    made: u64,
    /// How many of those have been sent.
    sent: u64,
    /// The greatest weight of records to keep. Past it the oldest are dropped.
    max_weight: usize,
    /// How many records to keep after they have been sent.
    keep_sent: usize,
    /// The redirect's status as of the latest batch.
    status_sent: Option<RedirectStatus>,
}

impl Outbox {
    pub fn new(plan: &Plan, limits: &ProxyLimits) -> Outbox {
        let max_weight = if plan.experiment.record_payloads { limits.records / 4 } else { limits.records };
        // Only in a pod can another operator take over, and ask for records again.
        let keep_sent = if plan.pod.is_some() { max_weight / 5 } else { 0 };
        Outbox { run: plan.run.clone(), max_weight, keep_sent, ..Outbox::default() }
    }

    pub fn is_for(&self, plan: &Plan) -> bool {
        self.run == plan.run
    }

    pub(super) fn waiting(&self, run: &ProxyRun) -> Unsent {
        let unsent = self.made - self.sent;
        if unsent >= MAX_BATCH as u64 {
            Unsent::FullBatch
        } else if unsent > 0 || self.status_sent.as_ref() != Some(&run.redirect_status.lock()) {
            Unsent::Something
        } else {
            Unsent::Nothing
        }
    }

    /// Makes the next batch begin after this many records.
    pub fn rewind(&mut self, after: u64) {
        self.sent = after.min(self.made);
    }

    /// For a run that is over: nobody will ask for its records again.
    pub fn forget_sent(&mut self) {
        self.keep_sent = 0;
    }

    pub fn add(&mut self, records: Vec<Record>, lost: u64) {
        for record in records {
            self.made += 1;
            self.records.push_back((self.made, record));
        }
        self.made += lost;
        let unsent = self.records.len() - self.first_unsent();
        // The records are weighed only when there are enough of them that they could be too heavy.
        if unsent * ARGUMENTS_PER_RECORD > self.max_weight {
            let kept = count_within(self.records.iter().rev(), self.max_weight);
            self.records.drain(..self.records.len() - kept);
        }
    }

    /// Sends the unsent records in batches, for as long as the listener keeps up. A run's last are sent even if it does
    /// not.
    pub fn send(&mut self, run: &ProxyRun, uplink: &Uplink, period: BatchPeriod) {
        while uplink.is_collecting() && (period.is_last || uplink.is_clear()) {
            let has_more = self.send_batch(run, uplink, period);
            if !has_more {
                break;
            }
        }
        self.records.drain(..self.first_unsent().saturating_sub(self.keep_sent));
        if period.is_last {
            self.records.shrink_to_fit();
        }
    }

    /// Returns whether any records are still unsent.
    fn send_batch(&mut self, run: &ProxyRun, uplink: &Uplink, period: BatchPeriod) -> bool {
        let first = self.first_unsent();
        let end = first + count_within(self.records.range(first..), MAX_BATCH);
        let has_more = end < self.records.len();
        // A batch that leaves records behind covers the time only up to the first of them.
        let (made, through) = match self.records.get(end) {
            Some((number, next)) => (number - 1, next.at),
            None => (self.made, period.through),
        };
        let backlog = (self.records.len() - end + run.queue.waiting()) as u64;
        let records = if self.keep_sent == 0 {
            self.records.drain(first..end).map(|(_, record)| record).collect()
        } else {
            self.records.range(first..end).map(|(_, record)| record.clone()).collect()
        };
        let mut redirect_status = run.redirect_status.lock();
        let batch = Batch {
            run: self.run.clone(),
            records,
            made,
            backlog,
            since: period.since,
            through,
            redirect_status: redirect_status.clone(),
            last: period.is_last && !has_more,
        };
        drop(uplink.send(Notice::Batch(batch)));
        redirect_status.unread_sources.clear();
        self.status_sent = Some(redirect_status.clone());
        self.sent = made;
        has_more
    }

    fn first_unsent(&self) -> usize {
        self.records.partition_point(|(number, _)| *number <= self.sent)
    }
}

/// How many of these records come to no more than this weight.
fn count_within<'a>(records: impl Iterator<Item = &'a (u64, Record)>, max_weight: usize) -> usize {
    let mut total = 0;
    records
        .take_while(|(_, record)| {
            total += weight(record);
            total <= max_weight
        })
        .count()
}
