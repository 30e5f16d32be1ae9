//! Takes the server's reply to a call: notes what is true, and hands it to the call's faults if it has any.

use mcpfault_crds::matching::Method;
use mcpfault_faults::Role;
use mcpfault_protocol::{
    link::{Fact, Page},
    record::{GuardAction, Outcome, Remark},
};
use mcpfault_wire::{
    envelope::{Kind, Message, Text},
    json,
};

use super::{Flow, tasks::TaskNews};
use crate::{
    action::{Began, CallId, Delivery, Entry, Step},
    call::{
        Call, Recording,
        phase::{Answered, Carrier, Phase, Sent, StatusLine, Truth},
    },
    listing,
};

impl Flow<'_> {
    pub fn take_awaiting_server(&mut self, id: CallId) -> Option<Sent> {
        match self.run.calls.take_if(id, |phase| matches!(phase, Phase::AwaitingServer(_)))? {
            Phase::AwaitingServer(sent) => Some(sent),
            _ => None,
        }
    }

    /// Records a reply that goes out unchanged. `message` lies within `body`.
    pub fn observe(&mut self, mut sent: Sent, body: &Text, message: &Message) {
        let truth = match sent.task_news(message) {
            TaskNews::Pending(task) => return self.await_task(sent, task),
            TaskNews::NoTask => self.learn_truth(&mut sent.call, body, message),
            TaskNews::Done { reply, .. } => self.learn_truth(&mut sent.call, &reply, &Message::new(reply.as_str())),
        };
        if let Some(key) = self.key_of_results(&sent.call) {
            self.keep_result(key, &sent.call, &truth);
        }
        let outcome = sent.call.answer.true_outcome.unwrap_or(Outcome::Ok);
        self.close(sent.call, outcome, Some(truth.message.clone()), Some(truth));
    }

    /// Gives a call that the server does not get its reply. False if it is no such call.
    pub fn answer_own(&mut self, id: CallId, status_line: StatusLine) -> bool {
        let phase = self.run.calls.take_if(id, |phase| matches!(phase, Phase::AwaitingTurn(_)));
        let Some(Phase::AwaitingTurn(stopped)) = phase else { return false };
        self.settle(Sent::new(stopped.call), stopped.reply, status_line);
        true
    }

    /// Takes a reply that faults may change or hold. A `Step::Deliver` follows, unless the channel closes first.
    pub fn settle(&mut self, sent: Sent, message: Text, status_line: StatusLine) {
        if let Some(channel) = self.shared.channels.get_mut(&sent.call.route.channel) {
            channel.reply_came(sent.call.id);
        }
        // With HTTP+SSE the status is that of the request, which waits for it.
        let status_line = if sent.call.route.came_on.is_some() { StatusLine::Pending } else { status_line };
        self.give_input(sent, Carrier { original: message.clone(), latest: message, status_line }, 0);
    }

    /// Goes on with a reply once it has no more questions that a fault would answer.
    pub(super) fn take_reply(&mut self, mut sent: Sent, carrier: Carrier) {
        let (reply, task_holder) = match sent.task_news(&Message::new(carrier.latest.as_str())) {
            TaskNews::NoTask => (carrier.latest.clone(), None),
            TaskNews::Done { reply, holder } => (reply, Some(holder)),
            TaskNews::Pending(task) => {
                let delivery = Delivery::Message { changed: carrier.latest != carrier.original, text: carrier.latest };
                self.shared.step(sent.call.route.channel, Step::Deliver(sent.call.id, delivery));
                return self.await_task(sent, task);
            }
        };
        let call = &mut sent.call;
        let is_the_servers =
            call.answer.executed || call.answer.guard == Some(GuardAction::Replayed) || call.is_stand_in();
        let mut truth = None;
        if is_the_servers {
            truth = Some(self.learn_truth(call, &reply, &Message::new(reply.as_str())));
            // A fault that ended while the tool ran is over. One that kept the tool from running must still answer.
            if !self.run.is_still_on(call.stage) {
                call.pass_over_all(None);
            }
            // A held reply keeps its memory, which the guard may need to read a retry.
            if !self.shared.budget.has_room_to_hold() {
                call.pass_over(Role::holds, Some(Remark::AtCapacity));
            }
        }
        self.entrust_to_guard(Answered { sent, carrier, task_holder, reply, truth });
    }

    fn learn_truth(&mut self, call: &mut Call, body: &Text, message: &Message) -> Truth {
        let kind = message.kind();
        call.answer.input_required = kind == Kind::InputRequired;
        call.answer.true_outcome = Some(if let Kind::Final(outcome) = kind { outcome } else { Outcome::Ok });
        if call.recording == Recording::StandIn
            && let Some(stage) = &self.run.stage
        {
            self.record(Entry::began_without_faults(call.id, call.request.clone(), stage.id.index, Began::Resumed));
            call.recording = Recording::Resumed;
        }
        if call.request.method == Method::ListTools
            && let Some(result) = message.result
        {
            self.learn_tools(call, result);
        }
        Truth { message: body.part(message.text), only_text: message.only_text().map(|text| body.part(text)) }
    }

    fn learn_tools(&mut self, call: &Call, result: &str) {
        let source = self.run.context.source(call.request.client.address);
        let tools = listing::tools(result);
        if !self.run.context.tools.learn(source, &tools) {
            return;
        }
        let has_more = json::get(result, "nextCursor").is_some_and(|cursor| cursor != "null");
        let is_last = !has_more && tools.len() < listing::MAX_TOOLS;
        let page = Page { is_first: call.request.arguments.as_str().is_empty(), is_last };
        self.shared.tell(Fact::Listed { source, tools: tools.into(), page });
    }
}
