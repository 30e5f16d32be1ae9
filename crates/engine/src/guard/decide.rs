//! What the guard does with a call that may write: forward it, hold it a moment, replay a reply, refuse, or ask.

use std::{sync::Arc, time::Duration};

use mcpfault_protocol::{
    digest::{Digest, HashKey},
    hidden::{GuardEvent, Protection, WriteStatus},
    record::SIMULTANEOUS_WITHIN,
    sameness::{self, CallComparison, Fingerprint, PersonMatch, Repetition},
    time::Time,
};

use super::{Guard, GuardedWrite};

pub struct IncomingCall<'a> {
    pub call: &'a Fingerprint,
    pub arrived: Time,
    /// Its tool's name says that it reads, or it is another tool's status tool.
    pub seems_to_read: bool,
    pub impact: FaultImpact,
}

/// What the faults have in store for a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FaultImpact {
    None,
    /// Whatever answers it, the agent may not get that answer.
    ReplyHidden,
    /// A fault answers it, and the server never gets it.
    Stopped,
}

/// From the least binding to the most. Where several hidden writes bear on a call, the most binding stands.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum GuardDecision {
    Forward,
    /// It may repeat a hidden write, but its caller has been told of that, and has sent it all the same.
    ForwardInDoubt,
    /// It may repeat a hidden write, which is known to have run or not.
    Ask {
        has_run: bool,
    },
    Refuse {
        why: RefusalReason,
        write: u64,
    },
    Replay {
        write: u64,
        reply: Arc<str>,
    },
    /// Ask again when something has changed.
    Wait,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RefusalReason {
    Alike,
    MayHaveRun,
    HasRun,
}

impl RefusalReason {
    /// What the model is told. It holds nothing of the hidden reply.
    pub fn text(self) -> &'static str {
        match self {
            RefusalReason::HasRun => {
                "Not sent: an earlier call for the same thing was carried out. This one was not sent, so that it \
                 does not happen twice. Do not repeat it."
            }
            RefusalReason::Alike => {
                "Not sent: an earlier call much like this one was carried out, though its reply was lost. This one \
                 was not sent, so that it does not happen twice. Check what was done before you try again."
            }
            RefusalReason::MayHaveRun => {
                "Not sent: an earlier call for the same thing reached the server, and may have been carried out. \
                 This one was not sent, so that it does not happen twice. Check what was done."
            }
        }
    }
}

/// What the model is told when the guard cannot tell whether its call is a retry.
pub fn question_text(has_run: bool) -> String {
    let earlier = if has_run { "was carried out" } else { "may have been carried out" };
    format!(
        "Not sent: an earlier call like this one {earlier}, though its reply was lost. If this call is a retry of that one, \
         do not send it again. If it is a separate action, send it again unchanged, and it will go through."
    )
}

impl Guard {
    /// The longest that a call waits for the server to answer an earlier one.
    pub const MAX_WAIT: Duration = Duration::from_secs(10);

    pub fn decide(&mut self, incoming: &IncomingCall, now: Time) -> GuardDecision {
        let mut decision = GuardDecision::Forward;
        let mut events = Vec::new();
        for guarded in self.writes.values().filter(|guarded| !guarded.has_expired(now)) {
            decision = decision.max(guarded.decide(incoming, now, &mut events));
        }
        if incoming.impact == FaultImpact::Stopped {
            // The server will not get the call, so there is nothing to guard against.
            decision = GuardDecision::Forward;
        }
        match &decision {
            GuardDecision::Replay { write, .. } if incoming.impact == FaultImpact::None => {
                events.push((*write, GuardEvent::Replayed))
            }
            GuardDecision::Refuse { write, .. } => events.push((*write, GuardEvent::Refused)),
            _ => {}
        }
        // One question covers every write that the call may repeat. If another decision won, none of them was asked about.
        if !matches!(decision, GuardDecision::Ask { .. }) {
            events.retain(|(_, event)| !matches!(event, GuardEvent::Asked(_)));
        }
        for (write, event) in events {
            self.note(write, event, now);
        }
        decision
    }
}

impl GuardedWrite {
    fn decide(&self, incoming: &IncomingCall, now: Time, events: &mut Vec<(u64, GuardEvent)>) -> GuardDecision {
        let id = self.write.id;
        let is_a_read_of_another_tool = incoming.seems_to_read && self.write.call.target != incoming.call.target;
        if is_a_read_of_another_tool || !self.write.holds_calls_back() || self.came_together_with(incoming) {
            return GuardDecision::Forward;
        }
        let pair = sameness::compare(&self.write.call, incoming.call);
        let may_repeat = self.may_be_repeated_by(&pair, now);
        if may_repeat && self.expires.is_none() {
            events.push((id, GuardEvent::Retried));
        }
        let is_on_its_object = || self.write.call.input.touches_an_object_of(&incoming.call.input);
        let must_follow = self.write.status == WriteStatus::Deferred && (may_repeat || is_on_its_object());
        if must_follow {
            events.push((id, GuardEvent::Hurry));
        }
        let is_under_way = must_follow || (may_repeat && self.write.status == WriteStatus::Running);
        if is_under_way && now - incoming.arrived < Guard::MAX_WAIT {
            GuardDecision::Wait
        } else if !may_repeat {
            GuardDecision::Forward
        } else if self.is_past_its_window(now) {
            self.ask(incoming.call, &pair, events)
        } else {
            self.answer_a_repeat(incoming.call, &pair, events)
        }
    }

    fn may_be_repeated_by(&self, pair: &CallComparison, now: Time) -> bool {
        if self.is_past_its_window(now) && !pair.is_close() {
            return false;
        }
        match pair.repetition() {
            Repetition::Same | Repetition::Alike { .. } => true,
            Repetition::Doubtful => self.write.protection == Protection::Full,
            Repetition::None => false,
        }
    }

    /// Calls that arrive with the very first one, before it has any answer, are the agent's own doing.
    fn came_together_with(&self, incoming: &IncomingCall) -> bool {
        let is_unanswered = self.expires.is_none() && !self.has_had(GuardEvent::Retried);
        is_unanswered && incoming.arrived - self.arrived <= SIMULTANEOUS_WITHIN
    }

    fn answer_a_repeat(
        &self,
        call: &Fingerprint,
        pair: &CallComparison,
        events: &mut Vec<(u64, GuardEvent)>,
    ) -> GuardDecision {
        let write = self.write.id;
        let repetition = pair.repetition();
        let is_first_replay = !self.has_had(GuardEvent::Replayed) || pair.same_idempotency_key;
        let may_replay = repetition == Repetition::Same && pair.may_share_reply && is_first_replay;
        if may_replay && let Some(reply) = self.write.status.reply() {
            return GuardDecision::Replay { write, reply: reply.clone() };
        }
        if !self.write.is_at_stake() {
            // The agent has gone on without that reply, which would be out of date after this call.
            if repetition == Repetition::Same && self.write.status.reply().is_some() {
                events.push((write, GuardEvent::Ended));
            }
            return GuardDecision::Forward;
        }
        if self.seems_to_have_failed() {
            // Once the agent has had the reply, what it makes of it is its own affair.
            return if self.has_had(GuardEvent::Replayed) {
                GuardDecision::Forward
            } else {
                self.ask(call, pair, events)
            };
        }
        if pair.same_idempotency_key {
            return GuardDecision::Forward;
        }
        let knows_it_ran = self.has_had(GuardEvent::Replayed) || self.has_had(GuardEvent::Shown);
        match repetition {
            Repetition::None => GuardDecision::Forward,
            Repetition::Alike { .. } | Repetition::Doubtful if knows_it_ran => GuardDecision::Forward,
            Repetition::Doubtful => self.ask(call, pair, events),
            Repetition::Alike { words_overlap: false } if self.has_had(GuardEvent::Refused) => {
                GuardDecision::ForwardInDoubt
            }
            _ if !self.has_run() => GuardDecision::Refuse { why: RefusalReason::MayHaveRun, write },
            Repetition::Alike { .. } => GuardDecision::Refuse { why: RefusalReason::Alike, write },
            Repetition::Same => GuardDecision::Refuse { why: RefusalReason::HasRun, write },
        }
    }

    /// Refuses a call once, and forwards it if it comes again.
    fn ask(&self, call: &Fingerprint, pair: &CallComparison, events: &mut Vec<(u64, GuardEvent)>) -> GuardDecision {
        let asked = GuardEvent::Asked(question_digest(call, pair.person));
        if pair.same_idempotency_key {
            GuardDecision::Forward
        } else if self.has_had(asked) {
            GuardDecision::ForwardInDoubt
        } else {
            events.push((self.write.id, asked));
            GuardDecision::Ask { has_run: self.has_run() }
        }
    }

    fn has_run(&self) -> bool {
        matches!(self.write.status, WriteStatus::Ran { .. }) || self.has_had(GuardEvent::Shown)
    }

    fn seems_to_have_failed(&self) -> bool {
        matches!(self.write.status, WriteStatus::SeemsFailed { .. }) && !self.has_had(GuardEvent::Shown)
    }
}

/// Names the question that a call is asked, so that the same call is not asked twice. Senders who may be different people
/// get different names, so each is asked once.
fn question_digest(call: &Fingerprint, person: PersonMatch) -> Digest {
    let key = HashKey::from_seed(0);
    let what = key.join(call.target, call.input.substance_digest());
    match person {
        PersonMatch::Unknown => key.join(what, call.sender.credentials.unwrap_or(call.sender.origin)),
        _ => what,
    }
}
