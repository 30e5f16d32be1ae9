//! One MCP request, and the phases that it goes through. These are only types: `flow` moves a call from one to the next.

pub mod background;
pub mod faults;
pub mod model;
pub mod pending;
pub mod phase;

use std::sync::Arc;

use mcpfault_faults::{FaultRole, cursor};
use mcpfault_protocol::record::{Answer, Remark};
use mcpfault_wire::request::Request;

use self::faults::{CallFaults, FaultHit};
use crate::action::{CallId, ChannelId};

/// What a call has in every phase.
pub struct ActiveCall {
    pub id: CallId,
    pub request: Arc<Request>,
    /// None if it came while no stage was on.
    pub stage: Option<StageId>,
    pub route: ReplyRoute,
    pub faults: CallFaults,
    pub guard_role: Option<GuardRole>,
    /// A fault cut its arguments off in the model's answer.
    pub is_cut_off: bool,
    /// What is known so far of how it went.
    pub answer: Answer,
    pub recording: Recording,
}

/// A stage, from one start of its faults to their end. A pause or an edit starts them anew.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StageId {
    pub index: usize,
    pub start: u64,
}

#[derive(Clone, Copy)]
pub struct ReplyRoute {
    /// Where its reply goes.
    pub channel: ChannelId,
    /// The channel that it came in on, if that is another, as it is with HTTP+SSE.
    pub came_on: Option<ChannelId>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Recording {
    /// It does not count, or its answer is on record already.
    Off,
    /// Its start is on record, and its answer is not.
    Open,
    /// It stands in for a call that is on record as unanswered. It is recorded only if the reply comes after all.
    StandIn,
    /// A stand-in whose reply has come.
    Resumed,
}

/// A call's role in a hidden write, by that write's id.
#[derive(Clone, Copy)]
pub enum GuardRole {
    /// The call is the hidden write itself.
    Write(u64),
    /// The call is a retry that gets that write's reply, which a fault may hide again.
    Replay(u64),
}

impl ActiveCall {
    pub fn new(id: CallId, request: Arc<Request>, stage: Option<StageId>, channel: ChannelId) -> Box<ActiveCall> {
        Box::new(ActiveCall {
            id,
            request,
            stage,
            route: ReplyRoute { channel, came_on: None },
            faults: CallFaults::default(),
            guard_role: None,
            is_cut_off: false,
            answer: Answer::default(),
            recording: Recording::Off,
        })
    }

    /// Whether the reply can go out as it arrives, because nothing will change or hold it.
    pub fn is_plain(&self) -> bool {
        let has_no_fault = self.faults.hits.is_empty() && self.faults.held_until.is_none();
        has_no_fault && self.faults.widening.is_empty() && !cursor::continues_cut_page(&self.request)
    }

    pub fn has_role(&self, test: impl Fn(FaultRole) -> bool) -> bool {
        self.faults.hits.iter().any(|hit| test(hit.role))
    }

    pub fn is_stand_in(&self) -> bool {
        matches!(self.recording, Recording::StandIn | Recording::Resumed)
    }

    pub fn note(&mut self, fault: &str, remark: Remark) {
        self.answer.note(fault, remark);
    }

    /// A fault that answers the server's questions fires when one comes, which is before the reply.
    pub fn has_fired(&self, hit: &FaultHit) -> bool {
        self.answer.faults.iter().any(|fired| fired == hit.armed.name())
    }

    pub fn fire(&mut self, hit: &FaultHit) {
        if !self.has_fired(hit) {
            self.answer.faults.push(hit.armed.name().into());
        }
    }

    pub fn did_not_fire(&mut self, hit: &FaultHit, remark: Option<Remark>) {
        if self.has_fired(hit) {
            return;
        }
        if let Some(remark) = remark {
            self.note(hit.armed.name(), remark);
        }
        if hit.was_granted
            && let Some(turns) = &mut self.faults.turns
        {
            turns.unused.push(hit.armed.name().into());
        }
    }

    /// Removes the faults whose role passes the test, and notes that they did not fire.
    pub fn drop_faults(&mut self, role: impl Fn(FaultRole) -> bool, remark: Option<Remark>) {
        let passed: Vec<FaultHit> = self.faults.hits.extract_if(.., |hit| role(hit.role)).collect();
        for hit in passed {
            self.did_not_fire(&hit, remark);
        }
    }

    pub fn drop_all_faults(&mut self, remark: Option<Remark>) {
        self.drop_faults(|_| true, remark);
    }
}
