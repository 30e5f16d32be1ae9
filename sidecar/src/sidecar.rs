//! One proxy in front of one server: what outlives any run, and the orders that start and end runs.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use arc_swap::ArcSwapOption;
use mcpfault_analysis::Analysis;
use mcpfault_protocol::{
    link::{Notice, Order, TurnedAway, Unread},
    time::Time,
};
use mcpfault_wire::buffer::Budget;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use crate::{
    exchange::{ClientNames, Streams},
    recorder::Outbox,
    run::Run,
    uplink::{Response, Uplink},
};

const MIB: usize = 1 << 20;

/// What a sidecar may hold. Past a limit, traffic is relayed unread or a fault does not fire.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub message_bytes: usize,
    /// All messages being read, held or waiting to be recorded.
    pub buffer_bytes: usize,
    /// Results kept for the guard, and as much again for `stale`.
    pub kept_bytes: usize,
    pub held_calls: usize,
    /// Records that wait for the operator. A fifth as many are kept after they are sent.
    pub records: usize,
    /// Whether to load the token vocabulary. Without it, tokens are estimated from bytes.
    pub vocabulary: bool,
}

impl Limits {
    pub const USUAL: Limits = Limits {
        message_bytes: 16 * MIB,
        buffer_bytes: 64 * MIB,
        kept_bytes: 16 * MIB,
        held_calls: 10_000,
        records: 20_000,
        vocabulary: true,
    };
    /// For a pod with little memory to share.
    pub const SMALL: Limits = Limits {
        message_bytes: MIB,
        buffer_bytes: 4 * MIB,
        kept_bytes: MIB,
        held_calls: 200,
        records: 5000,
        vocabulary: false,
    };
}

pub struct Sidecar {
    pub(crate) limits: Limits,
    /// For replies. It is the same memory as `request_budget`, less a part that only requests may use.
    pub(crate) budget: Arc<Budget>,
    pub(crate) request_budget: Arc<Budget>,
    pub(crate) run: ArcSwapOption<Run>,
    pub(crate) uplink: Uplink,
    pub(crate) outbox: Mutex<Arc<Mutex<Outbox>>>,
    pub(crate) streams: Streams,
    pub(crate) clients: ClientNames,
    pub(crate) unread: Mutex<BTreeMap<Unread, u64>>,
    /// This pod's own analysis of its latest run.
    pub(crate) view: Mutex<Option<Analysis>>,
    pub(crate) connections: TaskTracker,
    /// Signalled when a connection could not be taken or passed on, so that new ones go direct.
    pub(crate) trouble: Notify,
    pub(crate) retiring: CancellationToken,
    pub(crate) draining: CancellationToken,
}

impl Sidecar {
    pub fn new(limits: Limits) -> Arc<Sidecar> {
        let request_budget = Budget::new(limits.buffer_bytes, limits.message_bytes);
        Arc::new(Sidecar {
            limits,
            budget: request_budget.for_replies(),
            request_budget,
            run: ArcSwapOption::empty(),
            uplink: Uplink::default(),
            outbox: Mutex::default(),
            streams: Streams::default(),
            clients: ClientNames::default(),
            unread: Mutex::default(),
            view: Mutex::default(),
            connections: TaskTracker::new(),
            trouble: Notify::new(),
            retiring: CancellationToken::new(),
            draining: CancellationToken::new(),
        })
    }

    /// Directs this sidecar's notices to a new listener, and away from any earlier one.
    pub fn connect(&self) -> mpsc::Receiver<Notice> {
        // No batch is half sent meanwhile.
        let outbox = self.outbox.lock().clone();
        let _sending = outbox.lock();
        self.uplink.connect()
    }

    /// Must be called within a Tokio runtime.
    pub fn obey(self: &Arc<Self>, order: Order) {
        let run = self.run.load_full().filter(|run| !run.is_over());
        match (order, run) {
            (Order::Plan(plan), Some(run)) if run.plan.run == plan.run => run.amend(&plan),
            (Order::Plan(plan), earlier) => {
                earlier.inspect(|run| run.end());
                self.run.store(Some(Run::start(self.clone(), *plan)));
            }
            (Order::Lease(lease), Some(run)) => run.renew(lease),
            (Order::Collect { after }, run) => {
                self.outbox.lock().lock().rewind(after);
                self.uplink.collect();
                if let Some(run) = run {
                    run.recorder.wake();
                    run.guard.change(|guard, now| guard.announce_all(now));
                }
            }
            (Order::Release, Some(run)) => {
                self.outbox.lock().lock().forget_sent();
                // A run that ends before its records were asked for still has its last word.
                self.uplink.collect();
                run.end();
            }
            (Order::Lease(_) | Order::Release, None) => {}
            (Order::Retire, run) => {
                run.inspect(|run| run.end());
                self.empty_guard();
                self.retiring.cancel();
            }
            (Order::Ping(ping), _) => drop(self.uplink.send(Notice::Pong { ping, now: Time::now() })),
            (Order::EmptyGuard, _) => self.empty_guard(),
            (Order::Grant { id, grants }, _) => self.uplink.answered(id, Response::Grants(grants)),
            (Order::Spread { id, no_room }, _) => self.uplink.answered(id, Response::Spread { no_room }),
            (Order::Learn { id, fact }, _) => {
                // The guard outlives its run, and goes on learning.
                let is_kept = self.run.load().as_ref().is_some_and(|run| run.learn(fact));
                drop(self.uplink.send(Notice::Learned { id, no_room: !is_kept }));
            }
        }
    }

    fn empty_guard(&self) {
        if let Some(run) = self.run.load_full() {
            run.empty_guard();
        }
    }

    /// Closes each connection once its calls have had their replies, and returns when all are closed.
    pub async fn drain(&self) {
        self.draining.cancel();
        self.connections.close();
        self.connections.wait().await;
    }

    /// Counts a connection that never got as far as a call, and has new ones go direct.
    pub(crate) fn turn_away(&self, error: &std::io::Error, source: Option<IpAddr>) {
        let is_out_of_files = matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE));
        let why = match source {
            _ if is_out_of_files => Some(TurnedAway::OutOfFiles),
            Some(_) => Some(TurnedAway::ServerDown),
            // The client left before it was accepted.
            None => None,
        };
        if let Some((run, why)) = self.run.load().as_ref().filter(|run| !run.is_over()).zip(why) {
            run.note_turned_away(why, source);
        }
        self.trouble.notify_one();
    }

    /// Counts traffic that is relayed without being read.
    pub(crate) fn note_unread(&self, why: Unread, source: IpAddr) {
        *self.unread.lock().entry(why).or_default() += 1;
        if let Some(run) = self.run.load().as_ref().filter(|run| !run.is_over()) {
            run.note_unread(why, source);
        }
    }
}
