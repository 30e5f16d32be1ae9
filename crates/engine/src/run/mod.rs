//! One plan, for as long as it is leased or has anything in hand: which stage is on, and what waits.

pub mod bounded_cache;
pub mod hold_slots;
pub mod stage;
pub mod waiting;

use std::{net::IpAddr, sync::Arc};

use hashlink::{LinkedHashMap, LruCache};
use mcpfault_protocol::{
    digest::Digest,
    link::{LEASE, Lease, Plan},
    time::Time,
};
use mcpfault_wire::{client::Client, envelope::Text};
use rustc_hash::FxHashMap;

use self::{bounded_cache::BoundedCache, hold_slots::HoldSlots, stage::ActiveStage, waiting::WaitList};
use crate::{
    action::{CallId, ChannelId, RunId},
    armed::{ArmedPlan, has_headers},
    call::{
        StageId,
        background::BackgroundRequest,
        model::ModelCall,
        pending::PendingRequest,
        phase::{AwaitedReply, CallPhase},
    },
    context::RunContext,
    guard::Guard,
    known_tasks::KnownTasks,
    shared::SharedState,
};

const MAX_CONTENTS: usize = 100_000;

/// The calls whose reply will come by another request, oldest first.
pub type AwaitedReplies = LinkedHashMap<AwaitedReply, CallId>;

pub struct EngineRun {
    pub id: RunId,
    pub context: Arc<RunContext>,
    pub lifecycle: RunLifecycle,
    pub records: RecordingProgress,
    pub armed_plan: ArmedPlan,
    pub stage: Option<ActiveStage>,
    pub guard: Guard,
    /// The calls that wait on a guard, in the order that they began to.
    pub guard_queue: Vec<CallId>,
    pub next_prune: Time,
    pub pending_requests: FxHashMap<ChannelId, PendingRequest>,
    pub calls: WaitList<CallPhase>,
    pub background_requests: WaitList<BackgroundRequest>,
    pub model_calls: WaitList<Box<ModelCall>>,
    /// The tool of each call that a model has lately asked for, by the call's id.
    pub asked_tools: LruCache<String, String>,
    pub known_tasks: KnownTasks,
    pub hold_slots: HoldSlots,
    pub awaited_replies: AwaitedReplies,
    /// True results, for the faults that serve an earlier one.
    pub earlier_results: BoundedCache<Text>,
    /// How often each uncounted fault has met each content, so that its choices vary from call to call.
    pub times_seen: LruCache<(Digest, Digest), u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunLifecycle {
    Leased(Lease),
    /// It is over, but new connections must still be brought to the proxy: while a retry may be on its way to a guard,
    /// and until this time.
    Guarding {
        at_least_until: Time,
    },
    /// One of our cursors may yet come back, on a connection that the proxy has.
    Lingering {
        until: Time,
    },
    /// It takes no new call.
    Finished,
}

pub struct RecordingProgress {
    /// Calls whose start is on record and whose answer is not.
    pub open: usize,
    pub state: RecordingState,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RecordingState {
    Open,
    /// The run ended at this time, and the calls that it let go have a moment to end too.
    Closing(Time),
    Closed,
}

impl EngineRun {
    pub fn new(id: RunId, plan: Plan, shared: &SharedState) -> EngineRun {
        let (limits, now) = (&shared.limits, shared.now);
        let context = Arc::new(RunContext::new(plan, shared.copied_arguments.clone()));
        EngineRun {
            id,
            lifecycle: RunLifecycle::Leased(Lease {
                stage: None,
                faults_end: now,
                expires: now + LEASE,
                ..Lease::default()
            }),
            records: RecordingProgress { open: 0, state: RecordingState::Open },
            armed_plan: ArmedPlan::new(&context.plan, &context.tools),
            stage: None,
            guard: Guard::new(limits.kept_bytes, context.experiment().retry_window),
            guard_queue: Vec::new(),
            next_prune: now,
            pending_requests: FxHashMap::default(),
            calls: WaitList::default(),
            background_requests: WaitList::default(),
            model_calls: WaitList::default(),
            asked_tools: LruCache::new(limits.held_calls),
            known_tasks: KnownTasks::new(context.experiment().retry_window),
            hold_slots: HoldSlots::new(limits.held_calls),
            awaited_replies: AwaitedReplies::new(),
            earlier_results: BoundedCache::new(limits.kept_bytes),
            times_seen: LruCache::new(MAX_CONTENTS.min(limits.records)),
            context,
        }
    }

    pub fn is_leased(&self) -> bool {
        matches!(self.lifecycle, RunLifecycle::Leased(_))
    }

    pub fn is_barred_from_hiding(&self) -> bool {
        matches!(self.lifecycle, RunLifecycle::Leased(lease) if lease.bars_hiding)
    }

    /// The stage, while its faults are on.
    pub fn faulting_stage(&self) -> Option<&ActiveStage> {
        self.stage.as_ref().filter(|stage| stage.is_on)
    }

    /// Whether the faults that a call was given in this stage are still on.
    pub fn is_still_on(&self, stage: Option<StageId>) -> bool {
        self.faulting_stage().is_some_and(|current| Some(current.id) == stage)
    }

    /// Whether a client is part of the experiment's `traffic`.
    pub fn covers(&self, client: &Client) -> bool {
        self.covers_source(client.address) && has_headers(&self.context.experiment().traffic.headers, &client.headers)
    }

    pub fn covers_source(&self, source: IpAddr) -> bool {
        self.armed_plan.sources.contains(source)
    }

    /// Whether any traffic may yet be changed.
    pub fn may_fault(&self) -> bool {
        self.is_leased() && !self.context.experiment().dry_run && self.armed_plan.faults().next().is_some()
    }

    pub fn has_work(&self) -> bool {
        let has_calls = !self.calls.is_empty() || !self.model_calls.is_empty();
        has_calls || !self.pending_requests.is_empty() || !self.background_requests.is_empty()
    }

    /// Whether this call or background request waits in it.
    pub fn has(&self, id: CallId) -> bool {
        self.calls.contains(id) || self.model_calls.contains(id) || self.background_requests.contains(id)
    }
}
