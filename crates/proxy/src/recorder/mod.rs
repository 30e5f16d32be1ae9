//! Turns a run's entries into records, on a thread of its own, so that no call waits for hashing or token counts.

mod outbox;
mod queue;
mod run;

use std::{
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use mcpfault_crds::experiment::Experiment;
use mcpfault_engine::{Describer, RecorderEvent};
use mcpfault_protocol::{link::IDLE_BATCH_EVERY, record::Record, time::Time};
use parking_lot::Mutex;

pub use self::{
    outbox::Outbox,
    run::{BypassReport, ProxyRun},
};
use self::{
    outbox::{BatchPeriod, Unsent},
    queue::{QueuedEntries, RecorderQueue},
};
use crate::uplink::Uplink;

const FLUSH_EVERY: Duration = Duration::from_millis(100);
/// On a shared core a call waits for this thread, so the thread yields this often.
const YIELD_EVERY: Duration = Duration::from_micros(50);
/// It yields for only this long in each batch, or a busy core would starve it.
const YIELD_FOR: Duration = Duration::from_millis(50);
/// A queue that takes longer than this is sent in parts, so that a busy sidecar is not taken for a silent one.
const LONGEST_SILENCE: Duration = Duration::from_millis(500);

/// Sees a run's records as they are made, on the recorder's thread.
pub trait RecordObserver: Send {
    fn record(&mut self, record: &Record);

    /// The run's faults were edited during this stage.
    fn amend(&mut self, experiment: &Experiment, stage: usize, at: Time);

    /// No later record is from before this time.
    fn advance(&mut self, through: Time);

    fn end(&mut self, at: Time);
}

pub struct Recorder {
    pub run: Arc<ProxyRun>,
    pub outbox: Arc<Mutex<Outbox>>,
    pub uplink: Arc<Uplink>,
    pub observer: Option<Box<dyn RecordObserver>>,
    /// Whether to load the token vocabulary.
    pub vocabulary: bool,
    /// When it began to record.
    pub since: Time,
}

impl Recorder {
    pub fn start(self) -> io::Result<()> {
        std::thread::Builder::new().name("recorder".into()).spawn(move || self.record()).map(drop)
    }

    fn record(mut self) {
        let context = self.run.context.clone();
        let mut describer = Describer::new(&context, self.vocabulary);
        // A conductor in this process costs nothing to keep up to date.
        let idle_every = if context.plan.pod.is_some() { IDLE_BATCH_EVERY } else { Duration::ZERO };
        let mut sent_at = self.since;
        loop {
            let mut taken = self.run.queue.take(FLUSH_EVERY);
            self.describe_all(&mut describer, &mut taken);
            let quiet_for = taken.through - sent_at;
            let mut outbox = self.outbox.lock();
            let waiting = outbox.waiting(&self.run);
            if is_time_to_send(&taken, waiting, quiet_for, idle_every) {
                let period = BatchPeriod { since: self.since, through: taken.through, is_last: taken.is_last };
                outbox.send(&self.run, &self.uplink, period);
                sent_at = taken.through;
            }
            drop(outbox);
            if taken.is_last {
                if let Some(observer) = &mut self.observer {
                    observer.end(taken.through);
                }
                return;
            }
        }
    }

    fn describe_all(&mut self, describer: &mut Describer, taken: &mut QueuedEntries) {
        describer.tokens.top_up(taken.through);
        let queue = &self.run.queue;
        let mut yielder = CoreYielder::new(if taken.is_heavy() { Duration::ZERO } else { YIELD_FOR });
        let mut part_began = Instant::now();
        let mut records = Vec::with_capacity(taken.entries.len());
        let mut entries = std::mem::take(&mut taken.entries).into_iter();
        while let Some((at, entry)) = entries.next() {
            let now = yielder.yield_if_due(queue);
            if now - part_began > LONGEST_SILENCE {
                queue.in_progress.store(entries.len() + 1, Relaxed);
                let mut outbox = self.outbox.lock();
                outbox.add(std::mem::take(&mut records), 0);
                outbox.send(&self.run, &self.uplink, BatchPeriod { since: self.since, through: at, is_last: false });
                part_began = Instant::now();
            }
            if queue.is_behind() {
                describer.tokens.give_up_budget();
            }
            if let (Some(observer), RecorderEvent::Amended { experiment, stage }) = (&mut self.observer, &entry) {
                observer.amend(experiment, *stage, at);
            }
            let Some(record) = describer.describe(at, entry) else { continue };
            if let Some(observer) = &mut self.observer {
                observer.record(&record);
            }
            records.push(record);
        }
        queue.in_progress.store(0, Relaxed);
        if let Some(observer) = &mut self.observer {
            observer.advance(taken.through);
        }
        self.outbox.lock().add(records, taken.lost);
    }
}

fn is_time_to_send(taken: &QueuedEntries, waiting: Unsent, quiet_for: Duration, idle_every: Duration) -> bool {
    if taken.is_last || taken.is_wanted {
        return true;
    }
    // A few large replies fill the queue, and are not worth a batch of their own.
    let is_too_soon = taken.is_heavy() && quiet_for < FLUSH_EVERY;
    match waiting {
        // The link takes only so many batches at a time, so full ones must not pile up.
        Unsent::FullBatch => true,
        Unsent::Something => !is_too_soon,
        Unsent::Nothing => !is_too_soon && quiet_for >= idle_every,
    }
}

/// Lets calls have the core in the middle of a batch.
struct CoreYielder {
    /// After this time it yields no more.
    until: Instant,
    last_yield: Instant,
}

impl CoreYielder {
    fn new(yield_for: Duration) -> CoreYielder {
        let now = Instant::now();
        CoreYielder { until: now + yield_for, last_yield: now }
    }

    /// Returns the time from before it yielded, which saves the caller a reading of the clock.
    fn yield_if_due(&mut self, queue: &RecorderQueue) -> Instant {
        let now = Instant::now();
        if now < self.until && now - self.last_yield > YIELD_EVERY && !queue.is_due() {
            std::thread::yield_now();
            self.last_yield = Instant::now();
        }
        now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_goes_when_it_is_full_or_due() {
        let small = QueuedEntries::default();
        let large = QueuedEntries { bytes: 1 << 20, ..QueuedEntries::default() };
        let wanted = QueuedEntries { is_wanted: true, ..QueuedEntries::default() };
        for (case, taken, waiting, quiet_millis, is_sent) in [
            ("small replies", &small, Unsent::Something, 1, true),
            ("a few large replies", &large, Unsent::Something, 1, false),
            ("a few large replies, later", &large, Unsent::Something, 100, true),
            ("many large replies", &large, Unsent::FullBatch, 1, true),
            ("idle", &small, Unsent::Nothing, 100, false),
            ("idle for long", &small, Unsent::Nothing, 3000, true),
            ("pinged", &wanted, Unsent::Nothing, 1, true),
        ] {
            let quiet_for = Duration::from_millis(quiet_millis);
            assert_eq!(is_time_to_send(taken, waiting, quiet_for, IDLE_BATCH_EVERY), is_sent, "{case}");
        }
    }
}
