//! Holds a reply for as long as its faults say, and then delivers it.

use mcpfault_faults::TransportFailure;
use mcpfault_protocol::record::Outcome;
use mcpfault_wire::{
    envelope::{self, Message, ReplyKind, Text},
    json,
};

use super::{Flow, tasks::into_task};
use crate::{
    action::{CallId, ChannelStep, Delivery},
    call::{
        ActiveCall,
        phase::{AnsweredCall, CallPhase, FaultedCall},
    },
};

impl Flow<'_> {
    /// Delivers the reply, unless a fault that is still on holds it and the client still waits.
    pub(super) fn hold(&mut self, mut faulted: FaultedCall) {
        let (call, now) = (&faulted.answered.sent.call, self.shared.now);
        let may_be_held = self.run.is_still_on(call.stage) && !self.run.hold_slots.is_cancelled(call.id);
        let mut deadline = match call.faults.held_until {
            Some(until) if may_be_held && until > now => until,
            _ => return self.deliver(faulted),
        };
        if let Some(progress) = &mut faulted.progress {
            if progress.next <= now {
                progress.next = now + progress.every;
                self.notify_progress(call);
            }
            deadline = deadline.min(progress.next);
        }
        self.run.calls.put(call.id, CallPhase::Holding(faulted), deadline);
    }

    fn notify_progress(&mut self, call: &ActiveCall) {
        let Some(channel) = self.shared.channels.get_mut(&call.route.channel) else { return };
        let Some(token) = call.request.progress_token() else { return };
        let notice = channel.next_progress(token);
        self.shared.step(call.route.channel, ChannelStep::Notify(notice));
    }

    /// Delivers a reply that is held, before its time.
    pub(super) fn release(&mut self, id: CallId) {
        if let Some(CallPhase::Holding(faulted)) =
            self.run.calls.take_if(id, |phase| matches!(phase, CallPhase::Holding(_)))
        {
            self.deliver(faulted);
        }
    }

    fn deliver(&mut self, FaultedCall { answered, shown, transport, counts_as, .. }: FaultedCall) {
        let AnsweredCall { mut sent, carrier, task_holder, reply, true_reply } = answered;
        let (id, route) = (sent.call.id, sent.call.route);
        let text = match task_holder {
            Some(_) if shown == reply => carrier.latest,
            Some(holder) => into_task(carrier.latest.as_str(), holder, shown.as_str()).into(),
            None => shown.clone(),
        };
        match transport {
            None => {
                let changed = text != carrier.original;
                self.shared.step(route.channel, ChannelStep::Deliver(id, Delivery::Message { text, changed }));
                if self.run.hold_slots.is_cancelled(id) {
                    self.close(sent.call, Outcome::NoReply, None, true_reply);
                } else {
                    let outcome = counts_as.unwrap_or_else(|| outcome_of(&shown, &sent.reply_id));
                    self.close(sent.call, outcome, Some(shown), true_reply);
                }
            }
            Some(TransportFailure::Cut) => {
                // A reply of our own making is not even begun.
                let cut_message = if true_reply.is_some() { Some(text) } else { None };
                self.shared.step(route.channel, ChannelStep::Deliver(id, Delivery::Cut(cut_message)));
                let resumption = self.shared.resumption_of(route.channel);
                self.end_unanswered(sent, true_reply, resumption);
            }
            Some(TransportFailure::Status(rejection)) => {
                let delivery = match route.came_on {
                    Some(request) => {
                        self.shared.step(request, ChannelStep::Reject(rejection));
                        Delivery::Nothing
                    }
                    None => Delivery::Reject(rejection),
                };
                self.shared.step(route.channel, ChannelStep::Deliver(id, delivery));
                sent.call.answer.note_status(rejection.code, rejection.retry_after);
                self.close(sent.call, Outcome::HttpError, None, true_reply);
            }
        }
    }
}

/// To a client, a reply that it cannot parse or match is no reply.
fn outcome_of(shown: &Text, reply_id: &Text) -> Outcome {
    let Ok(message) = json::check(shown.as_str()).map(Message::new) else { return Outcome::NoReply };
    if message.id.is_some_and(|id| !envelope::same_id(id, reply_id.as_str())) {
        return Outcome::NoReply;
    }
    match message.kind() {
        ReplyKind::Final(outcome) => outcome,
        ReplyKind::InputRequired | ReplyKind::Task(_) => Outcome::Ok,
    }
}
