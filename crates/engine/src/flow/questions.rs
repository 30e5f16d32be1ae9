//! The server's questions to a person, for a fault that answers them or holds them back.

use mcpfault_faults::{FaultRole, Interception};
use mcpfault_wire::{
    envelope::{self, Message, ReplyKind, Text},
    json,
};

use super::Flow;
use crate::{
    action::{CallId, ChannelId, ChannelStep, Delivery, OwnMessage, OwnOutcome},
    call::{
        ActiveCall,
        background::{BackgroundRequest, Question},
        faults::FaultHit,
        phase::{CallPhase, CarrierMessage, QuestionedCall, SentCall},
    },
    run::waiting::NO_DEADLINE,
    shared::OWN_REQUEST_TIMEOUT,
};

const MAX_ROUNDS: usize = 8;

fn interceptor(call: &ActiveCall) -> Option<FaultHit> {
    call.faults.hits.iter().find(|hit| matches!(hit.role, FaultRole::Intercepts { .. })).cloned()
}

impl Flow<'_> {
    /// Until 2025-11-25: takes over a question that the server put on the call's stream, if a fault says to. A
    /// `ChannelStep::Deliver` with the id that this returns then says what the client gets of it.
    pub fn intercept(&mut self, call: CallId, channel: ChannelId, body: &Text, question: &Message) -> Option<CallId> {
        let stage = self.run.faulting_stage()?.id;
        let call = self.run.calls.get_mut(call)?.call();
        if call.stage != Some(stage) {
            return None;
        }
        let hit = interceptor(call)?;
        let rpc_id = question.id?;
        let interception = hit.fault().intercept(question)?;
        call.fire(&hit);
        let id = CallId(self.shared.next_id());
        let question = Question { channel, text: body.part(question.text) };
        let background = match interception {
            Interception::Withhold => BackgroundRequest::WithheldQuestion(question),
            Interception::Answer(result) => {
                let response = OwnMessage::Response(envelope::result(rpc_id, &result));
                self.shared.send(id, &call.request.client, response, OWN_REQUEST_TIMEOUT);
                BackgroundRequest::AnsweredQuestion(question)
            }
        };
        self.shared.channels.get_mut(&channel)?.attach(id, None);
        self.run.background_requests.put(id, background, NO_DEADLINE);
        Some(id)
    }

    pub(super) fn answer_was_sent(&mut self, id: CallId, question: Question, outcome: OwnOutcome) {
        match outcome {
            OwnOutcome::Accepted => self.end_question(id, question.channel, Delivery::Nothing),
            _ => self.pass_question_on(id, question),
        }
    }

    pub(super) fn pass_question_on(&mut self, id: CallId, question: Question) {
        self.end_question(id, question.channel, Delivery::Message { text: question.text, changed: false });
    }

    fn end_question(&mut self, id: CallId, channel: ChannelId, delivery: Delivery) {
        self.shared.step(channel, ChannelStep::Deliver(id, delivery));
        if let Some(channel) = self.shared.channels.get_mut(&channel) {
            channel.detach(id);
        }
    }

    /// From 2026-07-28: sends the request again with answers, for as long as the server asks only a person.
    pub(super) fn answer_questions(&mut self, sent: SentCall, carrier: CarrierMessage, rounds: usize) {
        let call = &sent.call;
        if rounds >= MAX_ROUNDS || !self.run.is_still_on(call.stage) {
            return self.take_final_reply(sent, carrier);
        }
        let Some(request) = interceptor(call).and_then(|hit| with_input(call, &hit, &carrier.latest)) else {
            return self.take_final_reply(sent, carrier);
        };
        self.shared.send_call(call.id, &call.request.client, &request, OWN_REQUEST_TIMEOUT);
        self.run.calls.put(
            call.id,
            CallPhase::AwaitingInput(QuestionedCall { sent, carrier, rounds: rounds + 1 }),
            NO_DEADLINE,
        );
    }

    pub(super) fn answers_were_sent(
        &mut self,
        QuestionedCall { mut sent, mut carrier, rounds }: QuestionedCall,
        outcome: OwnOutcome,
    ) {
        let (OwnOutcome::Reply(reply), Some(hit)) = (outcome, interceptor(&sent.call)) else {
            return self.take_final_reply(sent, carrier);
        };
        sent.call.fire(&hit);
        carrier.latest = json::set(reply.as_str(), "id", sent.call.request.id.as_str()).into();
        self.answer_questions(sent, carrier, rounds);
    }
}

/// The call's request with the fault's answers to this reply, if that asks for input.
fn with_input(call: &ActiveCall, hit: &FaultHit, reply: &Text) -> Option<String> {
    let reply = Message::new(reply.as_str());
    if reply.kind() != ReplyKind::InputRequired {
        return None;
    }
    let result = reply.result?;
    let responses = hit.fault().input_responses(result)?;
    json::update(call.request.message.as_str(), "params", |params| {
        let params = json::set(params, "inputResponses", &responses);
        Some(match json::get(result, "requestState") {
            Some(state) => json::set(&params, "requestState", state),
            None => json::remove(&params, "requestState"),
        })
    })
}
