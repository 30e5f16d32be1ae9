//! Joins the engine to the clock, to the connections, and to whoever runs the experiment.

mod actions;
mod channel;
mod hand_back;
mod legacy;

use std::{
    collections::BTreeMap,
    io,
    net::IpAddr,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use mcpfault_engine::{Engine, ProxyLimits, Sources};
use mcpfault_protocol::{
    link::{Notice, Order, TurnedAwayReason, UnreadReason},
    time::Time,
};
use mcpfault_wire::buffer::MemoryBudget;
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::{Notify, mpsc},
    time::timeout,
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::hand_back::HandBack;
use self::{actions::HubState, legacy::LegacySessions};
pub(crate) use self::{
    channel::{ChannelHandle, StreamStart},
    legacy::{LegacyMatch, LegacySession},
};
use crate::{
    recorder::{Outbox, ProxyRun, RecordObserver},
    uplink::Uplink,
};

/// Called as each run starts. It must not call the proxy.
pub type OnRun = Box<dyn Fn(&Arc<ProxyRun>) -> Option<Box<dyn RecordObserver>> + Send + Sync>;

/// One proxy in front of one server.
pub struct Proxy {
    state: Mutex<HubState>,
    /// A copy of `Engine::is_reading`, so that with no experiment a request takes no lock.
    is_reading: AtomicBool,
    deadline_moved: Arc<Notify>,
    runtime: Handle,
    on_run: OnRun,
    limits: ProxyLimits,
    uplink: Arc<Uplink>,
    /// The outbox of the latest run.
    outbox: Mutex<Arc<Mutex<Outbox>>>,
    unread: Mutex<BTreeMap<UnreadReason, u64>>,
    /// Requests and replies draw on one budget. Replies do so through this, which leaves its last quarter to requests.
    pub(crate) budget: Arc<MemoryBudget>,
    pub(crate) request_budget: Arc<MemoryBudget>,
    pub(crate) legacy: LegacySessions,
    /// Clients' connections, and the requests of our own that are under way.
    pub(crate) connections: TaskTracker,
    /// Requests that are being served, and those of our own.
    pub(crate) requests: TaskTracker,
    pub(crate) draining: CancellationToken,
    /// Cancelled once the server is on its way out for good.
    pub(crate) server_is_leaving: CancellationToken,
    pub hand_back: HandBack,
    /// Signalled when a connection could not be taken or passed on, so that new ones can be sent direct.
    pub trouble: Notify,
    /// Cancelled by the order to retire.
    pub retiring: CancellationToken,
}

impl Proxy {
    /// Its timers run on the Tokio runtime that this is called in, so that they live and die with the data path.
    pub fn new(limits: ProxyLimits) -> Arc<Proxy> {
        Proxy::observed(limits, Box::new(|_| None))
    }

    pub fn observed(limits: ProxyLimits, on_run: OnRun) -> Arc<Proxy> {
        let request_budget = MemoryBudget::new(limits.buffer_bytes, limits.message_bytes);
        let budget = request_budget.for_replies();
        let proxy = Arc::new(Proxy {
            state: Mutex::new(HubState::new(Engine::new(limits, budget.clone(), fastrand::u64(..)))),
            is_reading: AtomicBool::new(false),
            deadline_moved: Arc::default(),
            runtime: Handle::current(),
            on_run,
            limits,
            uplink: Arc::default(),
            outbox: Mutex::default(),
            unread: Mutex::default(),
            budget,
            request_budget,
            legacy: LegacySessions::default(),
            connections: TaskTracker::new(),
            requests: TaskTracker::new(),
            draining: CancellationToken::new(),
            server_is_leaving: CancellationToken::new(),
            hand_back: HandBack::default(),
            trouble: Notify::new(),
            retiring: CancellationToken::new(),
        });
        tokio::spawn(keep_time(Arc::downgrade(&proxy), proxy.deadline_moved.clone()));
        proxy
    }

    /// Directs this proxy's notices to a new listener, and away from any earlier one.
    pub fn connect(&self) -> mpsc::Receiver<Notice> {
        // Holding the outbox's lock keeps a batch from being half sent while the listener changes.
        let outbox = self.outbox.lock().clone();
        let _sending = outbox.lock();
        self.uplink.connect()
    }

    /// To be called when a listener has been dropped. Faults end unless another has taken its place.
    pub fn disconnected(self: &Arc<Self>) {
        if !self.uplink.is_connected() {
            self.tell(Engine::conductor_lost);
        }
    }

    /// Sends a notice that does not come from the engine.
    pub fn notify(&self, notice: Notice) {
        self.uplink.send(notice);
    }

    /// Carries out an order from the conductor.
    pub fn obey(self: &Arc<Self>, order: Order) {
        let outbox = self.outbox.lock().clone();
        match order {
            Order::Collect { after, .. } => {
                outbox.lock().rewind(after);
                self.uplink.collect();
            }
            Order::Release if self.has_lease() => {
                outbox.lock().forget_sent();
                // A run that ends before its records were asked for still sends its last batch.
                self.uplink.collect();
            }
            _ => {}
        }
        let wants_batch = matches!(order, Order::Collect { .. } | Order::Ping(_) | Order::Release);
        let retires = order == Order::Retire;
        let is_in_a_stage = matches!(&order, Order::Lease(lease) if lease.stage.is_some()) && self.has_lease();
        if is_in_a_stage && let Some(run) = self.latest_run() {
            run.started.cancel();
        }
        self.tell(|engine| engine.obey(order));
        if wants_batch && let Some(run) = self.latest_run() {
            run.queue.ask_for_batch();
        }
        if retires {
            self.retiring.cancel();
        }
    }

    /// Closes each connection once its calls have had their replies, and returns when all are closed.
    pub async fn drain(self: &Arc<Self>) {
        self.drain_requests().await;
        self.until_unused().await;
    }

    /// Like `drain`, but returns when no request is under way. A connection that is silent, or not HTTP, may still be
    /// open.
    pub async fn drain_requests(self: &Arc<Self>) {
        self.draining.cancel();
        self.send_kept_writes();
        self.requests.close();
        self.requests.wait().await;
    }

    /// For when the server is about to stop: writes that are kept back go to it now, and no more are.
    pub fn send_kept_writes(self: &Arc<Self>) {
        self.server_is_leaving.cancel();
        self.tell(Engine::drain);
    }

    /// Whether the guard holds a write, or a run is on whose faults may give it one at any moment.
    pub fn may_be_guarding(&self) -> bool {
        self.ask(|engine| engine.is_guarding() || engine.may_hide_a_write())
    }

    /// Whether anyone is listening to its notices.
    pub fn is_linked(&self) -> bool {
        self.uplink.is_connected()
    }

    /// Returns when no connection is open, and no request of our own is under way.
    pub async fn until_unused(&self) {
        self.connections.close();
        self.connections.wait().await;
    }

    pub fn connections(&self) -> usize {
        self.connections.len()
    }

    pub fn has_lease(&self) -> bool {
        self.ask(Engine::leased_run).is_some()
    }

    /// A run is returned until it is gone and its last record is made.
    pub fn latest_run(&self) -> Option<Arc<ProxyRun>> {
        self.state.lock().latest_run().cloned()
    }

    /// Whether the latest run's `traffic.from` takes in this address.
    pub fn covers_source(&self, address: IpAddr) -> bool {
        self.ask(|engine| engine.covers_source(address))
    }

    /// All the addresses that the latest run's `traffic.from` includes, for as long as the run is remembered.
    pub fn sources(&self) -> Option<Sources> {
        self.ask(Engine::sources)
    }

    /// How much traffic has been relayed without being read, in and out of runs.
    pub fn unread(&self) -> BTreeMap<UnreadReason, u64> {
        self.unread.lock().clone()
    }

    pub(crate) fn is_reading(&self) -> bool {
        self.is_reading.load(Relaxed)
    }

    pub(crate) fn ask<T>(&self, question: impl FnOnce(&Engine) -> T) -> T {
        question(&self.state.lock().engine)
    }

    /// Tells the engine the time and an event, and carries out what it then asks for.
    pub(crate) fn tell<T>(self: &Arc<Self>, event: impl FnOnce(&mut Engine) -> T) -> T {
        self.tell_locked(&mut self.state.lock(), event)
    }

    /// Counts a connection that never got as far as a call, and has new ones go direct. `source` is None for one that
    /// could not even be accepted.
    pub(crate) fn turn_away(&self, error: &io::Error, source: Option<IpAddr>) {
        let is_out_of_files = matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE));
        let why = if is_out_of_files {
            Some(TurnedAwayReason::OutOfFiles)
        } else if source.is_some() {
            Some(TurnedAwayReason::ServerDown)
        } else {
            // The client left before it was accepted.
            None
        };
        if let Some(why) = why
            && let Some(run) = self.leased_run_for(source)
        {
            run.note_turned_away(why);
        }
        self.trouble.notify_one();
    }

    /// Counts traffic that is relayed without being read.
    pub(crate) fn note_unread(&self, why: UnreadReason, source: IpAddr) {
        *self.unread.lock().entry(why).or_default() += 1;
        if let Some(run) = self.leased_run_for(Some(source)) {
            run.note_unread(why, source);
        }
    }

    /// Like `note_unread`, for a request, which may be a retry that the guard should have seen.
    pub(crate) fn note_unread_request(&self, why: UnreadReason, source: IpAddr) {
        self.note_unread(why, source);
        let may_pass_the_guard = why != UnreadReason::NotJson && self.ask(Engine::is_guarding);
        if may_pass_the_guard && let Some(run) = self.latest_run() {
            run.redirect_status.lock().unguarded += 1;
        }
    }

    fn leased_run_for(&self, source: Option<IpAddr>) -> Option<Arc<ProxyRun>> {
        let is_covered = self.has_lease() && source.is_none_or(|source| self.covers_source(source));
        if is_covered { self.latest_run() } else { None }
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.deadline_moved.notify_one();
    }
}

/// Gives the engine the time whenever it has a deadline, whatever has become of the conductor.
async fn keep_time(proxy: Weak<Proxy>, deadline_moved: Arc<Notify>) {
    while let Some(deadline) = proxy.upgrade().map(|proxy| proxy.tick()) {
        match deadline {
            Time::MAX => deadline_moved.notified().await,
            deadline => _ = timeout(deadline.remaining(), deadline_moved.notified()).await,
        }
    }
}
