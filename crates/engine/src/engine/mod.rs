//! The engine's clock and its runs, and the orders that start and end them.

mod traffic;

use std::{net::IpAddr, sync::Arc};

use mcpfault_protocol::{
    link::{Notice, Order, Plan},
    record::Remark,
    time::Time,
};
use mcpfault_wire::buffer::MemoryBudget;

pub use self::traffic::{EditScope, MessageDisposition};
use crate::{
    action::{CallId, EngineAction, OwnOutcome, RunId},
    flow::{Flow, WindDown},
    limits::ProxyLimits,
    run::{EngineRun, RecordingState, RunLifecycle, waiting::NO_DEADLINE},
    shared::SharedState,
    sources::Sources,
};

/// To drive it: call `advance`, then the method for what has happened, and then `next_action` until there is none.
pub struct Engine {
    /// Oldest first. Only the last takes new calls.
    runs: Vec<EngineRun>,
    shared: SharedState,
}

impl Engine {
    /// `budget` is the memory for replies. `seed` makes the ids of hidden writes, so no two pods may have the same.
    pub fn new(limits: ProxyLimits, budget: Arc<MemoryBudget>, seed: u64) -> Engine {
        Engine { runs: Vec::new(), shared: SharedState::new(limits, budget, seed) }
    }

    /// Sets the clock, and does what is due by then.
    pub fn advance(&mut self, now: Time) {
        self.shared.now = self.shared.now.max(now);
        self.each_run(|flow| flow.run_due_work());
    }

    pub fn next_action(&mut self) -> Option<EngineAction> {
        if self.shared.actions.is_empty() {
            self.catch_up();
        }
        self.shared.actions.pop_front()
    }

    /// When `advance` must be called, if nothing happens before.
    pub fn next_deadline(&mut self) -> Option<Time> {
        let mut deadline = NO_DEADLINE;
        self.each_run(|flow| deadline = deadline.min(flow.next_deadline()));
        if deadline == NO_DEADLINE { None } else { Some(deadline) }
    }

    pub fn obey(&mut self, order: Order) {
        match order {
            Order::Plan(plan) => self.follow_plan(*plan),
            Order::Lease(lease) => {
                if let Some(mut flow) = self.leased() {
                    flow.renew(lease);
                }
            }
            Order::Collect { wants_hidden_writes, .. } => {
                if let Some(mut flow) = self.leased() {
                    flow.change_guard(|guard, now| guard.announce_all(now));
                    if wants_hidden_writes {
                        flow.recall_writes();
                    }
                }
            }
            Order::Release => self.each_run(|flow| flow.end()),
            Order::Retire => {
                self.obey(Order::Release);
                self.obey(Order::EmptyGuard);
            }
            Order::EmptyGuard => self.each_run(|flow| flow.empty_guard()),
            Order::Ping(ping) => self.shared.notify(Notice::Pong { ping, now: self.shared.now }),
            Order::Grant { id, grants } => {
                if let Some(mut flow) = self.flow_of(CallId(id)) {
                    flow.grants_came(CallId(id), Some(grants));
                }
            }
            Order::ShareAnswered { id, no_room } => {
                if let Some(mut flow) = self.flow_of(CallId(id)) {
                    let shared = if no_room { Err(Remark::PeersUnsure) } else { Ok(()) };
                    flow.peers_answered(CallId(id), shared);
                }
            }
            Order::Learn { id, fact } => {
                // The guard outlives its run, and goes on learning.
                let is_kept = match self.current() {
                    Some(mut flow) => flow.learn(fact),
                    None => false,
                };
                self.shared.notify(Notice::Learned { id, no_room: !is_kept });
            }
        }
    }

    /// A notice could not be sent, so a call that waits for its answer need not.
    pub fn notice_lost(&mut self, notice: &Notice) {
        let (Notice::Claim { id, .. } | Notice::Share { id, .. }) = *notice else { return };
        if let Some(mut flow) = self.flow_of(CallId(id)) {
            match notice {
                Notice::Claim { .. } => flow.grants_came(CallId(id), None),
                _ => flow.peers_answered(CallId(id), Err(Remark::PeersUnsure)),
            }
        }
    }

    pub fn conductor_lost(&mut self) {
        if let Some(mut flow) = self.current() {
            flow.lose_conductor();
        }
    }

    pub fn own_request_ended(&mut self, id: CallId, outcome: OwnOutcome) {
        if let Some(mut flow) = self.flow_of(id) {
            flow.own_request_ended(id, outcome);
        }
    }

    /// The proxy is about to stop. Writes that are kept back go to the server now.
    pub fn drain(&mut self) {
        self.shared.is_draining = true;
        self.each_run(|flow| flow.commit_all());
    }

    /// Whether requests are to be read at all.
    pub fn is_reading(&self) -> bool {
        self.current_run().is_some()
    }

    /// Whether any guard holds a write.
    pub fn is_guarding(&self) -> bool {
        self.runs.iter().any(|run| run.guard.holds_calls_back())
    }

    /// Whether a run has begun whose faults may give the guard a write.
    pub fn may_hide_a_write(&self) -> bool {
        self.runs.last().is_some_and(|run| run.stage.is_some() && run.armed_plan.may_hide_a_write)
    }

    /// The run that holds a lease.
    pub fn leased_run(&self) -> Option<RunId> {
        self.runs.last().filter(|run| run.is_leased()).map(|run| run.id)
    }

    /// Whether the latest run's `traffic.from` takes in this address.
    pub fn covers_source(&self, address: IpAddr) -> bool {
        self.runs.last().is_some_and(|run| run.covers_source(address))
    }

    /// All the addresses that the latest run takes in. None once that run is forgotten.
    pub fn sources(&self) -> Option<Sources> {
        self.runs.last().map(|run| run.armed_plan.sources.clone())
    }

    fn follow_plan(&mut self, plan: Plan) {
        if let Some(mut flow) = self.leased().filter(|flow| flow.run.context.plan.run == plan.run) {
            return flow.amend(&plan);
        }
        self.each_run(|flow| flow.end());
        self.each_run(|flow| flow.wind_down(WindDown::Replaced));
        let id = RunId(self.shared.next_id());
        self.runs.push(EngineRun::new(id, plan, &self.shared));
        if let Some(mut flow) = self.current() {
            flow.start();
        }
    }

    /// Does what follows from the events so far: a change in a guard may let calls go on, and may end a run.
    fn catch_up(&mut self) {
        loop {
            self.each_run(|flow| flow.share_guard_updates());
            if !std::mem::take(&mut self.shared.guards_changed) {
                break;
            }
            self.each_run(|flow| flow.guards_changed());
        }
        if self.runs.iter().all(EngineRun::is_leased) {
            return;
        }
        self.each_run(|flow| flow.wind_down(WindDown::WhenDue));
        let is_done =
            |run: &EngineRun| run.lifecycle == RunLifecycle::Finished && run.records.state == RecordingState::Closed;
        self.runs.retain(|run| !is_done(run) || run.has_work() || !run.guard.is_empty());
    }

    fn current_run(&self) -> Option<&EngineRun> {
        self.runs.last().filter(|run| run.lifecycle != RunLifecycle::Finished)
    }

    fn current(&mut self) -> Option<Flow<'_>> {
        self.current_run()?;
        self.flow_at(self.runs.len() - 1)
    }

    fn leased(&mut self) -> Option<Flow<'_>> {
        self.current().filter(|flow| flow.run.is_leased())
    }

    /// The run in which this call or background request waits.
    fn flow_of(&mut self, id: CallId) -> Option<Flow<'_>> {
        let index = match &self.runs[..] {
            [_] => 0,
            runs => runs.iter().rposition(|run| run.has(id))?,
        };
        self.flow_at(index)
    }

    fn flow_at(&mut self, index: usize) -> Option<Flow<'_>> {
        let (run, earlier) = self.runs.get_mut(..=index)?.split_last_mut()?;
        Some(Flow { run, earlier, shared: &mut self.shared })
    }

    fn each_run(&mut self, mut act: impl FnMut(&mut Flow)) {
        for index in 0..self.runs.len() {
            if let Some(mut flow) = self.flow_at(index) {
                act(&mut flow);
            }
        }
    }
}
