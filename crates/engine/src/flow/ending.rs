//! The ways that a call ends. However it does, it is recorded once, and gives back all that it held.

use std::{sync::Arc, time::Duration};

use mcpfault_faults::FaultRole;
use mcpfault_protocol::record::{Answer, Outcome, Remark};
use mcpfault_wire::{
    client::Client,
    envelope::{self, Text},
};

use super::Flow;
use crate::{
    action::{CallId, RecorderEvent, ReplyTexts},
    call::{
        ActiveCall, Recording,
        phase::{CallPhase, SentCall, TrueReply},
    },
    channel::Resumption,
};

/// Why the server's reply to a call will not be seen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NoReply {
    /// The server gave a status that brings no JSON-RPC reply.
    Refused {
        status: u16,
        retry_after: Option<Duration>,
    },
    /// The reply is relayed without being read.
    Unread,
    /// The server ended its response on purpose.
    Ended,
    BrokenOff,
}

impl Flow<'_> {
    pub fn end_without_reply(&mut self, mut sent: SentCall, why: NoReply) {
        let resumption = self.shared.resumption_of(sent.call.route.channel);
        if why == NoReply::Ended && resumption == Resumption::Possible {
            return self.await_resumption(sent);
        }
        let call = &mut sent.call;
        let is_redirected = matches!(why, NoReply::Refused { status: 300..400, .. });
        let remark = if is_redirected { None } else { Some(Remark::NoTrueReply) };
        call.drop_all_faults(remark);
        self.end_guarding(call);
        match why {
            NoReply::Refused { status, retry_after } => {
                call.answer.note_status(status, retry_after);
                call.answer.true_outcome = Some(Outcome::HttpError);
                // Records have one field for every answer after which the client is to send its request again.
                call.answer.input_required = is_redirected;
                self.close(sent.call, Outcome::HttpError, None, None);
            }
            NoReply::Unread => {
                call.answer.unread = true;
                self.close(sent.call, Outcome::Ok, None, None);
            }
            NoReply::Ended | NoReply::BrokenOff => self.end_unanswered(sent, None, resumption),
        }
    }

    /// Ends a call or a question whose client has left.
    pub fn abandon_by_id(&mut self, id: CallId, resumption: Resumption) {
        if let Some(phase) = self.run.calls.take(id) {
            self.abandon(phase, resumption);
        } else if let Some(call) = self.run.model_calls.take(id) {
            self.abandon_model_call(call);
        } else {
            self.run.background_requests.take(id);
        }
    }

    /// Ends a call if a fault holds its reply.
    pub fn abandon_if_held(&mut self, id: CallId) {
        if let Some(phase) = self.run.calls.take_if(id, |phase| matches!(phase, CallPhase::Holding(_))) {
            self.abandon(phase, Resumption::Impossible);
        }
    }

    /// Ends a call in any phase, because nobody waits for its reply any more.
    pub(super) fn abandon(&mut self, phase: CallPhase, resumption: Resumption) {
        if let CallPhase::Parked(awaited, _) = &phase {
            self.run.awaited_replies.remove(awaited);
        }
        let (sent, true_reply) = phase.into_parts();
        self.end_unanswered(sent, true_reply, resumption);
    }

    /// Ends a call whose reply never went out.
    pub(super) fn end_unanswered(&mut self, sent: SentCall, true_reply: Option<TrueReply>, resumption: Resumption) {
        if resumption == Resumption::Possible && sent.call.answer.executed {
            self.leave_stand_in(&sent);
        }
        // A task's result may have been fetched from another pod.
        if sent.task.is_some() && true_reply.is_none() {
            return self.end_without_reply(sent, NoReply::Unread);
        }
        let mut call = sent.call;
        for hit in std::mem::take(&mut call.faults.hits) {
            match hit.role {
                FaultRole::Delays | FaultRole::Withholds { .. } => call.fire(&hit),
                _ => call.did_not_fire(&hit, Some(Remark::NoTrueReply)),
            }
        }
        self.close(call, Outcome::NoReply, None, true_reply);
    }

    /// The client has given up on its call with this JSON-RPC id.
    pub(super) fn cancel(&mut self, client: &Client, rpc_id: &str) {
        if let Some(held) = self.run.hold_slots.cancel(&client.key(rpc_id)) {
            return self.release(held);
        }
        let is_the_call = |phase: &mut CallPhase| {
            let ActiveCall { request, recording, .. } = phase.call();
            let has_the_id = request.client.shares_ids_with(client) && envelope::same_id(request.id.as_str(), rpc_id);
            has_the_id && *recording == Recording::Open
        };
        let Some(&id) = self.run.calls.ids_where(is_the_call).first() else { return };
        // The server may never answer now. If it does, the reply is relayed but counts for nothing.
        if let Some(phase) = self.run.calls.get_mut(id) {
            phase.call().recording = Recording::Off;
        }
        let answer = Answer { executed: true, outcome: Outcome::NoReply, ..Answer::default() };
        self.record(RecorderEvent::Answered { id, answer: Arc::new(answer), replies: ReplyTexts::default() });
    }

    /// Records what the agent got.
    pub(super) fn close(
        &mut self,
        mut call: Box<ActiveCall>,
        outcome: Outcome,
        shown: Option<Text>,
        true_reply: Option<TrueReply>,
    ) {
        self.shared.detach(&mut call);
        self.run.hold_slots.release(call.id);
        self.give_back_turns(&mut call);
        self.report_to_guard(&mut call, outcome, shown.as_ref());
        if !call.answer.faults.is_empty() {
            call.answer.read_from = self.tools_that_supplied(&call.request);
        }
        if let Some(shown) = &shown {
            self.look_for_hidden_writes(&mut call, outcome, shown);
            if outcome == Outcome::Ok {
                self.remember_values(&call, shown);
                self.remember_write(&call, shown);
            }
        }
        if matches!(call.recording, Recording::Open | Recording::Resumed) {
            let replies = match true_reply {
                Some(TrueReply { message, only_text }) => ReplyTexts { shown, true_reply: Some(message), only_text },
                None => ReplyTexts { shown, true_reply: None, only_text: None },
            };
            self.record(RecorderEvent::Answered {
                id: call.id,
                answer: Arc::new(Answer { outcome, ..call.answer }),
                replies,
            });
        }
    }

    /// Keeps a result for two questions about a later write: which of its values the agent was given, and which signs of
    /// it were there before it ran.
    fn remember_values(&self, call: &ActiveCall, shown: &Text) {
        let run = &self.run.context;
        let request = &call.request;
        // What a pod learns of arguments in a run with no faults serves its later runs.
        let is_of_use = run.plan.pod.is_some() || self.run.armed_plan.faults().next().is_some();
        if !request.is_list() && is_of_use {
            run.recent_results.add(&request.name, request.arguments.as_str(), shown.as_str(), self.shared.now);
        }
    }
}
