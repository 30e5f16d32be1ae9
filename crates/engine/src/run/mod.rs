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

use self::{bounded_cache::BoundedCache, hold_slots::HoldSlots, stage::Stage, waiting::Waiting};
use crate::{
    action::{CallId, ChannelId, RunId},
    armed::{Arming, has_headers},
    call::{
        StageId,
        admission::Admission,
        errand::Errand,
        phase::{Awaited, Phase},
    },
    context::RunContext,
    guard::Guard,
    limits::Limits,
};

const MAX_CONTENTS: usize = 100_000;

/// The calls whose reply will come by another request, oldest first.
pub type AwaitedReplies = LinkedHashMap<Awaited, CallId>;

pub struct Run {
    pub id: RunId,
    pub context: Arc<RunContext>,
    pub life: Life,
    pub records: Records,
    pub arming: Arming,
    pub stage: Option<Stage>,
    pub guard: Guard,
    /// The calls that wait on a guard, in the order that they began to.
    pub guard_queue: Vec<CallId>,
    pub next_tidy: Time,
    pub admissions: FxHashMap<ChannelId, Admission>,
    pub calls: Waiting<Phase>,
    pub errands: Waiting<Errand>,
    pub hold_slots: HoldSlots,
    pub awaited_replies: AwaitedReplies,
    /// True results, for the faults that serve an earlier one.
    pub earlier_results: BoundedCache<Text>,
    /// How often each uncounted fault has met each content, so that its choices vary from call to call.
    pub times_seen: LruCache<(Digest, Digest), u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Life {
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

pub struct Records {
    /// Calls whose start is on record and whose answer is not.
    pub open: usize,
    pub state: RecordsState,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RecordsState {
    Flowing,
    /// The run ended at this time, and the calls that it let go have a moment to end too.
    Closing(Time),
    Closed,
}

impl Run {
    pub fn new(id: RunId, plan: Plan, limits: &Limits, now: Time) -> Run {
        let context = Arc::new(RunContext::new(plan));
        Run {
            id,
            life: Life::Leased(Lease { stage: None, faults_end: now, expires: now + LEASE, ..Lease::default() }),
            records: Records { open: 0, state: RecordsState::Flowing },
            arming: Arming::new(&context.plan, &context.tools),
            stage: None,
            guard: Guard::new(limits.kept_bytes, context.experiment().retry_window),
            guard_queue: Vec::new(),
            next_tidy: now,
            admissions: FxHashMap::default(),
            calls: Waiting::default(),
            errands: Waiting::default(),
            hold_slots: HoldSlots::new(limits.held_calls),
            awaited_replies: AwaitedReplies::new(),
            earlier_results: BoundedCache::new(limits.kept_bytes),
            times_seen: LruCache::new(MAX_CONTENTS.min(limits.records)),
            context,
        }
    }

    pub fn is_leased(&self) -> bool {
        matches!(self.life, Life::Leased(_))
    }

    pub fn is_barred_from_hiding(&self) -> bool {
        matches!(self.life, Life::Leased(lease) if lease.bars_hiding)
    }

    /// The stage, while its faults are on.
    pub fn faulting(&self) -> Option<&Stage> {
        self.stage.as_ref().filter(|stage| stage.is_on)
    }

    /// Whether the faults that a call was given in this stage are still on.
    pub fn is_still_on(&self, stage: Option<StageId>) -> bool {
        self.faulting().is_some_and(|current| Some(current.id) == stage)
    }

    /// Whether a client is part of the experiment's `traffic`.
    pub fn covers(&self, client: &Client) -> bool {
        self.covers_source(client.address) && has_headers(&self.context.experiment().traffic.headers, &client.headers)
    }

    pub fn covers_source(&self, source: IpAddr) -> bool {
        self.arming.sources.contains(source)
    }

    /// Whether any traffic may yet be changed.
    pub fn may_fault(&self) -> bool {
        self.is_leased() && !self.context.experiment().dry_run && self.arming.faults().next().is_some()
    }

    pub fn has_work(&self) -> bool {
        !(self.admissions.is_empty() && self.calls.is_empty() && self.errands.is_empty())
    }
}
