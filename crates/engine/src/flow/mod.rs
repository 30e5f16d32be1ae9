//! Moves the calls of one run from phase to phase.
//!
//! In a call's order: `admit` reads it, `choose` gives it its faults, `guarding` asks the guard, and `forward` sends it on.
//! Then `replies` takes the server's answer, `hiding` shares that with the other pods, `faulting` changes it, `deliver`
//! holds and delivers it, and `ending` records the call.
//!
//! Each function takes a call by value, and either hands it to the next or leaves it waiting in the run.

mod admit;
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
mod questions;
mod replies;
mod schemas;
mod stages;
mod tasks;

use mcpfault_protocol::{link::Grant, record::Remark, time::Time};

pub use self::{admit::Submission, choose::CLAIM_TIMEOUT, ending::NoReply, stages::WindDown};
use crate::{
    action::{Action, CallId, Entry, OwnOutcome},
    call::{errand::Errand, phase::Phase},
    channel::Resumption,
    guard::Guard,
    run::{RecordsState, Run},
    shared::Shared,
};

/// JSON-RPC's code for the errors that the engine makes itself.
const INTERNAL_ERROR: i32 = -32603;

/// One run, borrowed together with all else that moving its calls needs.
pub struct Flow<'a> {
    pub run: &'a mut Run,
    /// The runs before it, whose guards may still hold a write.
    pub earlier: &'a mut [Run],
    pub shared: &'a mut Shared,
}

impl Flow<'_> {
    /// Does what is due by now.
    pub fn keep_time(&mut self) {
        self.keep_to_lease();
        self.tidy_guard();
        while let Some((_, phase)) = self.run.calls.take_due(self.shared.now) {
            self.deadline_passed(phase);
        }
        while let Some((id, errand)) = self.run.errands.take_due(self.shared.now) {
            if let Errand::DeferredWrite(late) = errand {
                self.commit(id, late);
            }
        }
    }

    fn deadline_passed(&mut self, phase: Phase) {
        match phase {
            Phase::AwaitingGrant(matched) => self.granted(matched, None),
            Phase::AwaitingGuard(call) => self.ask_guard_again(call),
            Phase::AwaitingPeersToDefer(deferring) => self.peers_know_of_deferral(deferring, Err(Remark::PeersUnsure)),
            Phase::AwaitingPeersToHide(answered) => self.peers_have_reply(answered, Err(Remark::PeersUnsure)),
            Phase::AwaitingCopies(faulted) => self.hold(faulted),
            Phase::Holding(faulted) => self.hold(faulted),
            Phase::Parked(..) | Phase::AwaitingTurn(_) | Phase::AwaitingServer(_) | Phase::AwaitingInput(_) => {
                self.abandon(phase, Resumption::Impossible)
            }
        }
    }

    /// The conductor's answer to a claim. None if there will be none.
    pub fn grants_came(&mut self, id: CallId, grants: Option<Vec<Grant>>) {
        let phase = self.run.calls.take_if(id, |phase| matches!(phase, Phase::AwaitingGrant(_)));
        if let Some(Phase::AwaitingGrant(matched)) = phase {
            self.granted(matched, grants);
        }
    }

    /// The other pods' answer to a write that was shared with them. `shared` is `Ok` if all of them have it.
    pub fn peers_answered(&mut self, id: CallId, shared: Result<(), Remark>) {
        let awaits_peers =
            |phase: &Phase| matches!(phase, Phase::AwaitingPeersToDefer(_) | Phase::AwaitingPeersToHide(_));
        match self.run.calls.take_if(id, awaits_peers) {
            Some(Phase::AwaitingPeersToDefer(deferring)) => self.peers_know_of_deferral(deferring, shared),
            Some(Phase::AwaitingPeersToHide(answered)) => self.peers_have_reply(answered, shared),
            _ => {}
        }
    }

    pub fn own_request_ended(&mut self, id: CallId, outcome: OwnOutcome) {
        let phase = self.run.calls.take_if(id, |phase| matches!(phase, Phase::AwaitingInput(_)));
        if let Some(Phase::AwaitingInput(questioned)) = phase {
            return self.input_was_taken(questioned, outcome);
        }
        let was_sent =
            |errand: &Errand| matches!(errand, Errand::LateCommit(_) | Errand::Copies { .. } | Errand::Answering(_));
        match self.run.errands.take_if(id, was_sent) {
            Some(Errand::LateCommit(late)) => self.committed(id, late, outcome),
            Some(Errand::Copies { call, request, left }) => self.send_copy(call, request, left),
            Some(Errand::Answering(question)) => self.answer_was_sent(id, question, outcome),
            _ => {}
        }
    }

    /// Changes the guard, and has the calls that wait on it ask again.
    pub fn change_guard<T>(&mut self, change: impl FnOnce(&mut Guard, Time) -> T) -> T {
        self.shared.guards_changed = true;
        change(&mut self.run.guard, self.shared.now)
    }

    fn record(&mut self, entry: Entry) {
        match entry {
            Entry::Began { .. } => self.run.records.open += 1,
            Entry::Answered { .. } => self.run.records.open -= 1,
            Entry::Amended { .. } => {}
        }
        if self.run.records.state != RecordsState::Closed {
            self.shared.actions.push_back(Action::Record(self.run.id, self.shared.now, entry));
        }
    }
}
