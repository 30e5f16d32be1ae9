//! Carries out the engine's actions.

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::Waker,
};

use mcpfault_engine::{ChannelId, ChannelStep, Engine, EngineAction, OwnOutcome, OwnRequest, RunContext, RunId};
use mcpfault_protocol::{link::Order, time::Time};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tokio::time::timeout;

use super::Proxy;
use crate::{
    own_request,
    recorder::{Outbox, ProxyRun, Recorder},
};

/// A client that is this many steps behind gets no more notifications of ours.
const MAX_NOTIFICATIONS: usize = 64;

/// All that is behind the proxy's one lock.
pub struct HubState {
    pub engine: Engine,
    pub mailboxes: FxHashMap<ChannelId, Mailbox>,
    /// The runs that are still recorded, or are not gone. Oldest first.
    runs: Vec<TrackedRun>,
    /// When the `keep_time` task will next wake.
    deadline: Time,
}

/// The steps that a channel's transport has yet to take.
#[derive(Default)]
pub struct Mailbox {
    pub steps: VecDeque<ChannelStep>,
    pub waker: Option<Waker>,
}

struct TrackedRun {
    id: RunId,
    run: Arc<ProxyRun>,
    is_recorded: bool,
}

impl HubState {
    pub fn new(engine: Engine) -> HubState {
        HubState { engine, mailboxes: FxHashMap::default(), runs: Vec::new(), deadline: Time::MAX }
    }

    pub fn latest_run(&self) -> Option<&Arc<ProxyRun>> {
        self.runs.last().map(|tracked| &tracked.run)
    }

    fn post(&mut self, channel: ChannelId, step: ChannelStep) {
        let mailbox = self.mailboxes.entry(channel).or_default();
        if matches!(step, ChannelStep::Notify(_)) && mailbox.steps.len() >= MAX_NOTIFICATIONS {
            return;
        }
        mailbox.steps.push_back(step);
        if let Some(waker) = mailbox.waker.take() {
            waker.wake();
        }
    }

    fn change_run(&mut self, id: RunId, change: impl FnOnce(&mut TrackedRun)) {
        if let Some(tracked) = self.runs.iter_mut().find(|tracked| tracked.id == id) {
            change(tracked);
        }
        self.runs.retain(|tracked| tracked.is_recorded || !tracked.run.gone.is_cancelled());
    }
}

impl Drop for HubState {
    fn drop(&mut self) {
        for tracked in &self.runs {
            tracked.run.queue.close();
        }
    }
}

impl Proxy {
    pub(super) fn tell_locked<T>(self: &Arc<Self>, state: &mut HubState, event: impl FnOnce(&mut Engine) -> T) -> T {
        state.engine.advance(Time::now());
        let outcome = event(&mut state.engine);
        self.carry_out_all(state);
        outcome
    }

    /// Does what is due, and returns when to do so next.
    pub(super) fn tick(self: &Arc<Self>) -> Time {
        let mut state = self.state.lock();
        // The `keep_time` task is the caller, so it need not be woken for the new deadline.
        state.deadline = Time::default();
        self.tell_locked(&mut state, |_| {});
        state.deadline = state.engine.next_deadline().unwrap_or(Time::MAX);
        state.deadline
    }

    fn carry_out_all(self: &Arc<Self>, state: &mut HubState) {
        while let Some(action) = state.engine.next_action() {
            self.carry_out(state, action);
        }
        self.is_reading.store(state.engine.is_reading(), Relaxed);
        if let Some(deadline) = state.engine.next_deadline().filter(|deadline| *deadline < state.deadline) {
            state.deadline = deadline;
            self.deadline_moved.notify_one();
        }
    }

    fn carry_out(self: &Arc<Self>, state: &mut HubState, action: EngineAction) {
        match action {
            EngineAction::Step(channel, step) => state.post(channel, step),
            EngineAction::Send(request) => self.send_own(request),
            EngineAction::Notify(notice) => {
                if let Some(unsent) = self.uplink.send(notice) {
                    state.engine.notice_lost(&unsent);
                }
            }
            EngineAction::RunStarted(id, context) => self.start_recording(state, id, context),
            EngineAction::Record(id, at, entry) => {
                if let Some(tracked) = state.runs.iter().find(|tracked| tracked.id == id) {
                    tracked.run.queue.push(at, entry);
                }
            }
            EngineAction::RecordingDone(id) => state.change_run(id, |tracked| {
                tracing::info!(experiment = tracked.run.plan().experiment.name, "let go");
                tracked.run.queue.close();
                tracked.is_recorded = false;
            }),
            EngineAction::RunGone(id) => state.change_run(id, |tracked| tracked.run.gone.cancel()),
        }
    }

    /// The request counts among the connections, so that the proxy does not exit before it is done.
    fn send_own(self: &Arc<Self>, OwnRequest { id, client, message, timeout: limit, waits_for_server }: OwnRequest) {
        let proxy = self.clone();
        let sending = async move {
            let redial_until = if waits_for_server { Some(&proxy.server_is_leaving) } else { None };
            let sent = timeout(limit, own_request::send(&client, message, &proxy.budget, redial_until)).await;
            proxy.tell(|engine| engine.own_request_ended(id, sent.unwrap_or(OwnOutcome::Silence)));
        };
        self.connections.spawn_on(self.requests.track_future(sending), &self.runtime);
    }

    fn start_recording(&self, state: &mut HubState, id: RunId, context: Arc<RunContext>) {
        let run = Arc::new(ProxyRun::new(context));
        tracing::info!(experiment = run.plan().experiment.name, "following a plan");
        let mut outbox = self.outbox.lock();
        // A run whose lease lapsed, and that is now taken up again, keeps the outbox that it had.
        if !outbox.lock().is_for(run.plan()) {
            *outbox = Arc::new(Mutex::new(Outbox::new(run.plan(), &self.limits)));
        }
        let recorder = Recorder {
            run: run.clone(),
            outbox: outbox.clone(),
            uplink: self.uplink.clone(),
            observer: (self.on_run)(&run),
            vocabulary: self.limits.vocabulary,
            since: Time::now(),
        };
        state.runs.push(TrackedRun { id, run, is_recorded: true });
        if let Err(error) = recorder.start() {
            tracing::error!(%error, "cannot record, so there will be no faults");
            state.engine.obey(Order::Release);
        }
    }
}
