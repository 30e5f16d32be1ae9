//! Keeps the guards of all pods up to date on a write whose reply a fault hides: its true reply, and what the agent got.

use std::time::Duration;

use mcpfault_faults::FaultRole;
use mcpfault_protocol::{
    hidden::{GuardEvent, Protection},
    link::{Fact, Notice},
    record::{Outcome, Remark},
};
use mcpfault_wire::envelope::Text;

use super::Flow;
use crate::{
    action::CallId,
    call::{
        ActiveCall, GuardRole,
        phase::{AnsweredCall, CallPhase},
    },
    guard::MAX_REPLY_BYTES,
};

/// The longest that a write which is to be hidden waits for every other pod to know of it.
pub const SHARE_TIMEOUT: Duration = Duration::from_secs(2);

impl Flow<'_> {
    /// Asks every other pod to keep the write, since its retry may go to any of them.
    pub(super) fn share(&mut self, call: CallId, write: u64) -> Result<(), Remark> {
        let write = self.run.guard.describe(write, self.shared.now).ok_or(Remark::AtCapacity)?;
        self.share_guard_updates();
        self.shared.notify(Notice::Share { id: call.0, fact: Fact::HiddenWrite(write) });
        Ok(())
    }

    /// Gives the guards of all pods the true reply before any fault hides it. If one cannot take it, none may.
    pub(super) fn guard_true_reply(&mut self, mut answered: AnsweredCall) {
        let call = &mut answered.sent.call;
        let (Some(GuardRole::Write(write)), Some(true_reply)) = (call.guard_role, &answered.true_reply) else {
            return self.apply_faults(answered);
        };
        if call.answer.input_required {
            self.end_guarding(call);
            return self.apply_faults(answered);
        }
        let fate = self.run.context.fate_of(&call.request, true_reply.message.as_str());
        let signs =
            if call.has_role(FaultRole::may_hide_outcome) { self.signs_of(&call.request, &fate) } else { Vec::new() };
        let is_too_large = true_reply.message.bytes().len() > MAX_REPLY_BYTES;
        let is_kept = self.change_guard(|guard, now| guard.record_status(write, fate, signs, now));
        if !call.has_role(FaultRole::may_hide_outcome) {
            self.change_guard(|guard, now| guard.announce(write, now));
            return self.apply_faults(answered);
        }
        let no_room = if is_too_large { Remark::TooLargeToGuard } else { Remark::AtCapacity };
        let asked = if is_kept { self.share(call.id, write) } else { Err(no_room) };
        match asked {
            Ok(()) => {
                self.run.calls.put(call.id, CallPhase::AwaitingPeersToHide(answered), self.shared.now + SHARE_TIMEOUT)
            }
            Err(remark) => self.peers_have_reply(answered, Err(remark)),
        }
    }

    pub(super) fn peers_have_reply(&mut self, mut answered: AnsweredCall, shared: Result<(), Remark>) {
        let call = &mut answered.sent.call;
        if let Err(remark) = shared
            && let Some(GuardRole::Write(write)) = call.guard_role
        {
            if self.run.guard.protection_of(write) != Some(Protection::Watch) {
                call.drop_faults(FaultRole::may_hide_outcome, Some(remark));
            }
            self.change_guard(|guard, now| guard.announce(write, now));
        }
        self.apply_faults(answered);
    }

    /// Has the guard forget a call's write, because no fault hides its reply after all.
    pub(super) fn end_guarding(&mut self, call: &mut ActiveCall) {
        if let Some(GuardRole::Write(write)) = call.guard_role.take() {
            self.change_guard(|guard, now| guard.note(write, GuardEvent::Ended, now));
        }
    }

    /// Tells the guard what the agent got.
    pub(super) fn report_to_guard(&mut self, call: &mut ActiveCall, outcome: Outcome, shown: Option<&Text>) {
        let has_true_reply = shown.is_some() && outcome != Outcome::NoReply && !call.answer.spoiled;
        if let Some(GuardRole::Write(write)) = call.guard_role
            && let Some(shown) = shown
            && outcome == Outcome::Ok
            && call.answer.spoiled
        {
            self.look_at_edited_reply(call, write, shown);
        }
        let was_sent = call.answer.executed || call.answer.deferred || call.is_stand_in();
        let Some(guard_role) = call.guard_role.take() else { return };
        self.change_guard(|guard, now| match guard_role {
            GuardRole::Write(write) if !was_sent => guard.note(write, GuardEvent::Ended, now),
            GuardRole::Write(write) if has_true_reply => guard.reply_sent(write, now),
            GuardRole::Replay(write) if has_true_reply => guard.note(write, GuardEvent::Replayed, now),
            GuardRole::Write(write) | GuardRole::Replay(write) => guard.client_gave_up(write, now),
        });
    }
}
