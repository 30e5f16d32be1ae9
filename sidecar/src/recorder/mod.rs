//! Turns calls into records, on a thread of its own: hashing, token counting and analysis stay off the request's path.

mod describe;
mod outbox;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use mcpfault_analysis::{Analysis, Ending, Origin};
use mcpfault_crds::experiment::Experiment;
use mcpfault_protocol::{
    record::{Answer, Record},
    time::Time,
};
use parking_lot::{Condvar, Mutex};

use self::describe::Describer;
pub use self::outbox::Outbox;
use mcpfault_wire::envelope::Text;

use crate::{
    call::{CallKey, Request},
    run::Run,
};

const FLUSH_EVERY: Duration = Duration::from_millis(100);
/// The queue is taken early at either of these, while what is in it is still in the processor's cache.
const WAKE_AT: (usize, usize) = (256, 512 << 10);
/// With this many bytes waiting, tokens are only sampled.
const BEHIND_AT: usize = 2 << 20;
/// On a shared core, a call waits for this thread until it gives way. It does so this often, but only for so long in
/// each batch, or a busy core would starve it.
const GIVE_WAY: (Duration, Duration) = (Duration::from_micros(50), Duration::from_millis(50));
/// A queue that takes longer than this is sent in parts, so that a busy sidecar is not taken for a silent one.
const LONGEST_SILENCE: Duration = Duration::from_millis(500);
/// The most calls waiting to be described. Past it they are lost, and counted.
const MAX_WAITING: usize = 20_000;
/// How long the calls that were let go have to end, once the run has.
const LAST_CALLS: Duration = Duration::from_millis(300);
/// The same for late commits, which the server gets only then.
const LAST_COMMITS: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Recorder {
    queue: Mutex<Queue>,
    woken: Condvar,
    /// Whether enough has been queued, since the queue was last taken, to take it again.
    is_due: AtomicBool,
    /// Whether much more has.
    is_behind: AtomicBool,
    /// Entries that have been taken from the queue, and are not records yet.
    in_hand: AtomicUsize,
}

#[derive(Default)]
struct Queue {
    entries: Vec<(Time, Entry)>,
    bytes: usize,
    lost: u64,
    closed: bool,
}

/// What a record is of.
#[derive(Clone, Copy, PartialEq)]
pub enum Began {
    Call,
    /// The reply to an earlier call, on a stream that the client resumed.
    Resumed,
    LateCommit,
}

#[derive(Default)]
pub struct Replies {
    /// What the agent got.
    pub shown: Option<Text>,
    /// What the server answered.
    pub truth: Option<Text>,
    /// The text in `truth`, as a JSON string, if it has just one.
    pub only_text: Option<Text>,
}

enum Entry {
    Began {
        id: u64,
        request: Arc<Request>,
        stage: usize,
        held_by: Vec<String>,
        began: Began,
    },
    Answered {
        id: u64,
        answer: Arc<Answer>,
        replies: Replies,
    },
    /// The client gave up on a call that no fault holds.
    Cancelled(CallKey),
}

impl Recorder {
    pub fn start(run: Arc<Run>) {
        let (ending, outbox, since) = (run.clone(), Outbox::for_run(&run), Time::now());
        if let Err(error) =
            std::thread::Builder::new().name("recorder".into()).spawn(move || record(&run, &outbox, since))
        {
            tracing::error!(%error, "cannot record, so there will be no faults");
            ending.end();
        }
    }

    /// The number under which to record the call's answer.
    pub fn began(&self, request: &Arc<Request>, stage: usize, held_by: Vec<String>, began: Began) -> Option<u64> {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        let id = LAST_ID.fetch_add(1, Relaxed);
        self.push(request.message.bytes().len(), Entry::Began { id, request: request.clone(), stage, held_by, began })
            .then_some(id)
    }

    pub fn answered(&self, id: u64, answer: Answer, replies: Replies) {
        let bytes = replies.shown.as_ref().or(replies.truth.as_ref()).map_or(0, |text| text.bytes().len());
        self.push(bytes, Entry::Answered { id, answer: Arc::new(answer), replies });
    }

    pub fn cancelled(&self, call: CallKey) {
        self.push(0, Entry::Cancelled(call));
    }

    pub fn wake(&self) {
        self.woken.notify_one();
    }

    /// How many entries have yet to become records.
    fn waiting(&self) -> usize {
        self.queue.lock().entries.len() + self.in_hand.load(Relaxed)
    }

    /// The time is read under the lock, so entries are in order and none is older than a queue already taken.
    fn push(&self, bytes: usize, entry: Entry) -> bool {
        let mut queue = self.queue.lock();
        // A call that was recorded always gets its answer.
        if queue.closed || (queue.entries.len() >= MAX_WAITING && !matches!(entry, Entry::Answered { .. })) {
            queue.lost += 1;
            return false;
        }
        queue.entries.push((Time::now(), entry));
        queue.bytes += bytes;
        if queue.entries.len() >= WAKE_AT.0 || queue.bytes >= WAKE_AT.1 {
            self.is_due.store(true, Relaxed);
            self.is_behind.store(queue.bytes >= BEHIND_AT, Relaxed);
            self.wake();
        }
        true
    }

    /// Waits a while, then takes the queue. Also returns a time that no later entry is before.
    fn take(&self, wait: Duration, last: bool) -> (Queue, Time) {
        let mut queue = self.queue.lock();
        if queue.entries.len() < WAKE_AT.0 && queue.bytes < WAKE_AT.1 {
            self.woken.wait_for(&mut queue, wait);
        }
        self.is_due.store(false, Relaxed);
        self.is_behind.store(false, Relaxed);
        let entries = Vec::with_capacity(queue.entries.len().min(WAKE_AT.0));
        (std::mem::replace(&mut *queue, Queue { entries, closed: last, ..Queue::default() }), Time::now())
    }

    /// To be called between the steps of a batch.
    fn giving_way(&self, batch: &Queue) -> impl FnMut() + use<'_> {
        let (began, is_light) = (Instant::now(), batch.bytes < WAKE_AT.1);
        let mut last = began;
        move || {
            if is_light && last - began < GIVE_WAY.1 && !self.is_due.load(Relaxed) && last.elapsed() > GIVE_WAY.0 {
                std::thread::yield_now();
                last = Instant::now();
            }
        }
    }
}

fn record(run: &Run, outbox: &Mutex<Outbox>, since: Time) {
    let (mut describer, mut watched) = (Describer::new(run), None);
    let origin = Arc::new(Origin { server: run.plan.server.clone(), pod: String::new() });
    // One pod gives no verdict.
    let unchecked = Experiment { checks: Vec::new(), ..run.experiment().clone() };
    *run.sidecar.view.lock() =
        run.plan.pod.as_ref().map(|_| Analysis::new(Arc::new(unchecked)).following(run.sidecar.limits.records / 4));
    let (mut over_since, mut sent) = (None::<Instant>, since);
    loop {
        let last = over_since.is_some_and(|since| match run.late_commits.is_empty() {
            true => (run.held.is_empty() && describer.is_idle()) || since.elapsed() > LAST_CALLS,
            false => since.elapsed() > LAST_COMMITS,
        });
        let (queue, through) =
            run.recorder.take(if over_since.is_some() { Duration::from_millis(10) } else { FLUSH_EVERY }, last);
        let arming = run.arming.load_full();
        let edited = watched.replace(arming.clone()).is_none_or(|watched| !Arc::ptr_eq(&watched, &arming));
        if edited {
            describer.watch(&arming.experiment);
        }
        describer.tokens.top_up();
        let mut give_way = run.recorder.giving_way(&queue);
        let mut entries = queue.entries.into_iter();
        loop {
            let records = describe_some(run, &mut describer, &mut entries, &mut give_way);
            let next = entries.as_slice().first().map(|(at, _)| *at);
            let is_latest = run.sidecar.run.load().as_ref().is_none_or(|latest| std::ptr::eq(&**latest, run));
            if let Some(view) = run.sidecar.view.lock().as_mut().filter(|_| is_latest) {
                if edited {
                    view.enter_stage(run.stage().map_or(0, |stage| stage.index), through);
                    view.amend(&arming.experiment);
                }
                for record in &records {
                    give_way();
                    view.record(&origin, record.clone());
                }
                view.advance(next.unwrap_or(through));
                if last && next.is_none() {
                    view.end(through, Ending::Completed);
                    view.finish();
                }
            }
            outbox.lock().add(records, if next.is_none() { queue.lost } else { 0 });
            let Some(next) = next else { break };
            outbox.lock().send(run, (since, next), false);
        }
        // A few large replies fill the queue, and are not worth a batch of their own.
        if last || queue.bytes < WAKE_AT.1 || through - sent >= FLUSH_EVERY {
            outbox.lock().send(run, (since, through), last);
            sent = through;
        }
        if last {
            return;
        }
        over_since = over_since.or(run.is_over().then(Instant::now));
    }
}

/// Turns entries into records, until there are none left or it is time to send some.
fn describe_some(
    run: &Run,
    describer: &mut Describer,
    entries: &mut std::vec::IntoIter<(Time, Entry)>,
    give_way: &mut impl FnMut(),
) -> Vec<Record> {
    let began = Instant::now();
    let mut records = Vec::with_capacity(entries.len());
    for (at, entry) in entries.by_ref() {
        give_way();
        if run.recorder.is_behind.load(Relaxed) {
            describer.tokens.hurry();
        }
        records.extend(describer.describe(at, entry));
        if began.elapsed() > LONGEST_SILENCE {
            break;
        }
    }
    run.recorder.in_hand.store(entries.len(), Relaxed);
    records
}
