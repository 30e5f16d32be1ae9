//! Takes the server's reply to a call: notes what is true, and hands it to the call's faults if it has any.

use mcpfault_crds::matching::Method;
use mcpfault_faults::FaultRole;
use mcpfault_protocol::{
    link::{Fact, Page},
    record::{GuardAction, Outcome, Remark},
};
use mcpfault_wire::{
    envelope::{Message, ReplyKind, Text},
    json,
};

use super::{Flow, tasks::TaskStatus};
use crate::{
    action::{CallCategory, CallId, ChannelStep, Delivery, RecorderEvent},
    call::{
        ActiveCall, Recording,
        phase::{AnsweredCall, CallPhase, CarrierMessage, SentCall, StatusLine, TrueReply},
    },
    listing,
};

impl Flow<'_> {
    pub fn take_awaiting_server(&mut self, id: CallId) -> Option<SentCall> {
        match self.run.calls.take_if(id, |phase| matches!(phase, CallPhase::AwaitingServer(_)))? {
            CallPhase::AwaitingServer(sent) => Some(sent),
            _ => None,
        }
    }

    /// Records a reply that goes out unchanged. `message` lies within `body`.
    pub fn record_plain_reply(&mut self, mut sent: SentCall, body: &Text, message: &Message) {
        let true_reply = match sent.task_status(message) {
            TaskStatus::Pending(task) => return self.await_task(sent, task),
            TaskStatus::NoTask => self.note_true_reply(&mut sent.call, body, message),
            TaskStatus::Done { reply, .. } => {
                self.note_true_reply(&mut sent.call, &reply, &Message::new(reply.as_str()))
            }
        };
        if let Some(key) = self.key_of_results(&sent.call) {
            self.keep_result(key, &sent.call, &true_reply);
        }
        let outcome = sent.call.answer.true_outcome.unwrap_or(Outcome::Ok);
        self.close(sent.call, outcome, Some(true_reply.message.clone()), Some(true_reply));
    }

    /// Gives a call that the server does not get its reply. False if it is no such call.
    pub fn answer_stopped_call(&mut self, id: CallId, status_line: StatusLine) -> bool {
        let phase = self.run.calls.take_if(id, |phase| matches!(phase, CallPhase::AwaitingTransport(_)));
        let Some(CallPhase::AwaitingTransport(stopped)) = phase else { return false };
        self.take_reply_for_faults(SentCall::new(stopped.call), stopped.reply, status_line);
        true
    }

    /// Takes a reply that faults may change or hold. A `ChannelStep::Deliver` follows, unless the channel closes first.
    pub fn take_reply_for_faults(&mut self, sent: SentCall, message: Text, status_line: StatusLine) {
        if let Some(channel) = self.shared.channels.get_mut(&sent.call.route.channel) {
            channel.reply_came(sent.call.id);
        }
        // With HTTP+SSE the status is that of the request, which waits for it.
        let status_line = if sent.call.route.came_on.is_some() { StatusLine::Pending } else { status_line };
        self.answer_questions(sent, CarrierMessage { original: message.clone(), latest: message, status_line }, 0);
    }

    /// Goes on with a reply once it has no more questions that a fault would answer.
    pub(super) fn take_final_reply(&mut self, mut sent: SentCall, carrier: CarrierMessage) {
        let (reply, task_holder) = match sent.task_status(&Message::new(carrier.latest.as_str())) {
            TaskStatus::NoTask => (carrier.latest.clone(), None),
            TaskStatus::Done { reply, holder } => (reply, Some(holder)),
            TaskStatus::Pending(task) => {
                let delivery = Delivery::Message { changed: carrier.latest != carrier.original, text: carrier.latest };
                self.shared.step(sent.call.route.channel, ChannelStep::Deliver(sent.call.id, delivery));
                return self.await_task(sent, task);
            }
        };
        let call = &mut sent.call;
        let is_the_servers =
            call.answer.executed || call.answer.guard == Some(GuardAction::Replayed) || call.is_stand_in();
        let mut true_reply = None;
        if is_the_servers {
            true_reply = Some(self.note_true_reply(call, &reply, &Message::new(reply.as_str())));
            // A fault that ended while the tool ran is over. One that kept the tool from running must still answer.
            if !self.run.is_still_on(call.stage) {
                call.drop_all_faults(None);
            }
            // A held reply keeps its memory, which the guard may need to read a retry.
            if !self.shared.budget.has_room_to_hold() {
                call.drop_faults(FaultRole::holds, Some(Remark::AtCapacity));
            }
        }
        self.guard_true_reply(AnsweredCall { sent, carrier, task_holder, reply, true_reply });
    }

    fn note_true_reply(&mut self, call: &mut ActiveCall, body: &Text, message: &Message) -> TrueReply {
        let kind = message.kind();
        call.answer.input_required = kind == ReplyKind::InputRequired;
        call.answer.true_outcome = Some(if let ReplyKind::Final(outcome) = kind { outcome } else { Outcome::Ok });
        if call.recording == Recording::StandIn
            && let Some(stage) = &self.run.stage
        {
            self.record(RecorderEvent::began_without_faults(
                call.id,
                call.request.clone(),
                stage.id.index,
                CallCategory::Resumed,
            ));
            call.recording = Recording::Resumed;
        }
        if call.request.method == Method::ListTools
            && let Some(result) = message.result
        {
            self.learn_tools(call, result);
        }
        TrueReply { message: body.part(message.text), only_text: message.only_text().map(|text| body.part(text)) }
    }

    fn learn_tools(&mut self, call: &ActiveCall, result: &str) {
        let source = self.run.context.source(call.request.client.address);
        let tools = listing::tools(result);
        if !self.run.context.tools.learn(source, &tools) {
            return;
        }
        let has_more = json::get(result, "nextCursor").is_some_and(|cursor| cursor != "null");
        let is_last = !has_more && tools.len() < listing::MAX_TOOLS;
        let page = Page { is_first: call.request.arguments.as_str().is_empty(), is_last };
        self.shared.share_fact(Fact::Listed {
            source,
            client_name: call.request.client_name(),
            tools: tools.into(),
            page,
        });
    }
}
