//! Moves the calls of one run from phase to phase.
//!
//! In a call's order: `admit` reads it, `choose` gives it its faults, `guarding` asks the guard, and `forward` sends it on.
//! Then `replies` takes the server's answer, `hiding` shares that with the other pods, `faulting` changes it, `deliver`
//! holds and delivers it, and `ending` records the call.
//!
//! Requests to a model have a flow of their own, in `model`. `asked_calls` is what the guard learns from that.
//!
//! Each function takes a call by value, and either hands it to the next or leaves it waiting in the run.

mod admit;
mod asked_calls;
mod bans;
mod choose;
mod deliver;
mod ending;
mod faulting;
mod forward;
mod guarding;
mod hiding;
mod late_commit;
mod looking;
mod model;
mod questions;
mod replies;
mod schemas;
mod stages;
mod tasks;

use mcpfault_protocol::{link::Grant, record::Remark, time::Time};

pub use self::{admit::Submission, choose::CLAIM_TIMEOUT, ending::NoReply, stages::WindDown};
use crate::{
    action::{CallId, EngineAction, OwnOutcome, RecorderEvent},
    call::{background::BackgroundRequest, phase::CallPhase},
    channel::Resumption,
    guard::Guard,
    run::{EngineRun, RecordingState},
    shared::SharedState,
};

/// One run, borrowed together with all else that moving its calls needs.
pub struct Flow<'a> {
    pub run: &'a mut EngineRun,
    /// The runs before it, whose guards may still hold a write.
    pub earlier: &'a mut [EngineRun],
    pub shared: &'a mut SharedState,
}

impl Flow<'_> {
    /// Does what is due by now.
    pub fn run_due_work(&mut self) {
        self.enforce_lease();
        self.prune_guard();
        while let Some((_, phase)) = self.run.calls.take_due(self.shared.now) {
            self.deadline_passed(phase);
        }
        while let Some((_, call)) = self.run.model_calls.take_due(self.shared.now) {
            self.model_deadline_passed(call);
        }
        while let Some((id, background)) = self.run.background_requests.take_due(self.shared.now) {
            if let BackgroundRequest::DeferredWrite(late) = background {
                self.commit(id, late);
            }
        }
    }

    fn deadline_passed(&mut self, phase: CallPhase) {
        match phase {
            CallPhase::AwaitingGrant(matched) => self.granted(matched, None),
            CallPhase::AwaitingGuard(call) => self.ask_guard_again(call),
            CallPhase::AwaitingPeersToDefer(deferring) => {
                self.peers_know_of_deferral(deferring, Err(Remark::PeersUnsure))
            }
            CallPhase::AwaitingPeersToHide(answered) => self.peers_have_reply(answered, Err(Remark::PeersUnsure)),
            CallPhase::AwaitingCopies(faulted) => self.hold(faulted),
            CallPhase::Holding(faulted) => self.hold(faulted),
            CallPhase::Parked(..)
            | CallPhase::AwaitingTransport(_)
            | CallPhase::AwaitingServer(_)
            | CallPhase::AwaitingInput(_) => self.abandon(phase, Resumption::Impossible),
        }
    }

    /// The conductor's answer to a claim. None if there will be none.
    pub fn grants_came(&mut self, id: CallId, grants: Option<Vec<Grant>>) {
        let phase = self.run.calls.take_if(id, |phase| matches!(phase, CallPhase::AwaitingGrant(_)));
        match phase {
            Some(CallPhase::AwaitingGrant(matched)) => self.granted(matched, grants),
            _ => self.model_grants_came(id, grants),
        }
    }

    /// The other pods' answer to a write that was shared with them. `shared` is `Ok` if all of them have it.
    pub fn peers_answered(&mut self, id: CallId, shared: Result<(), Remark>) {
        let awaits_peers =
            |phase: &CallPhase| matches!(phase, CallPhase::AwaitingPeersToDefer(_) | CallPhase::AwaitingPeersToHide(_));
        match self.run.calls.take_if(id, awaits_peers) {
            Some(CallPhase::AwaitingPeersToDefer(deferring)) => self.peers_know_of_deferral(deferring, shared),
            Some(CallPhase::AwaitingPeersToHide(answered)) => self.peers_have_reply(answered, shared),
            _ => self.peers_answered_for_model(id, shared),
        }
    }

    pub fn own_request_ended(&mut self, id: CallId, outcome: OwnOutcome) {
        let phase = self.run.calls.take_if(id, |phase| matches!(phase, CallPhase::AwaitingInput(_)));
        if let Some(CallPhase::AwaitingInput(questioned)) = phase {
            return self.answers_were_sent(questioned, outcome);
        }
        let was_sent = |background: &BackgroundRequest| {
            matches!(
                background,
                BackgroundRequest::LateCommit(_)
                    | BackgroundRequest::Copies { .. }
                    | BackgroundRequest::AnsweredQuestion(_)
            )
        };
        match self.run.background_requests.take_if(id, was_sent) {
            Some(BackgroundRequest::LateCommit(late)) => self.committed(id, late, outcome),
            Some(BackgroundRequest::Copies { call, request, left }) => self.send_copy(call, request, left),
            Some(BackgroundRequest::AnsweredQuestion(question)) => self.answer_was_sent(id, question, outcome),
            _ => {}
        }
    }

    /// Changes the guard, and has the calls that wait on it ask again.
    pub fn change_guard<T>(&mut self, change: impl FnOnce(&mut Guard, Time) -> T) -> T {
        self.shared.guards_changed = true;
        change(&mut self.run.guard, self.shared.now)
    }

    fn record(&mut self, event: RecorderEvent) {
        match event {
            RecorderEvent::Began { .. } | RecorderEvent::ModelBegan { .. } => self.run.records.open += 1,
            RecorderEvent::Answered { .. } | RecorderEvent::ModelAnswered { .. } => self.run.records.open -= 1,
            RecorderEvent::Amended { .. } => {}
        }
        if self.run.records.state != RecordingState::Closed {
            self.shared.actions.push_back(EngineAction::Record(self.run.id, self.shared.now, event));
        }
    }
}
