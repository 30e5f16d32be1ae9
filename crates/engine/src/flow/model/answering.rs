//! Takes a model's answer, and applies its request's fault to it. No agent gets half a call until every guard knows of that.

use std::sync::Arc;

use mcpfault_faults::ModelEffect;
use mcpfault_protocol::{
    link::{Claim, Fact, Grant, Notice},
    record::{Outcome, Remark},
    tasks::TaskNews,
};
use mcpfault_wire::{
    client::label,
    model::{AnswerSoFar, Cut, Ending},
};

use super::asking::end_of_stall;
use crate::{
    action::CallId,
    armed::ArmedFault,
    call::model::{ModelCall, ModelPhase},
    flow::{CLAIM_TIMEOUT, Flow, hiding::SHARE_TIMEOUT},
    model::{ModelResponse, ModelStep, Received},
};

impl Flow<'_> {
    pub fn model_responded(&mut self, id: CallId, response: ModelResponse) {
        let awaits_it = |phase: &ModelPhase| matches!(phase, ModelPhase::AwaitingModel);
        let Some(mut call) = self.run.model_calls.take_if(id, |call| awaits_it(&call.phase)) else { return };
        let outcome = match response {
            ModelResponse::Answered { answer, .. } if answer.ending == Some(Ending::Error) => {
                call.output.answer = Some(answer);
                Outcome::RpcError
            }
            ModelResponse::Answered { answer, is_a_stream } => {
                return self.take_model_answer(call, answer, is_a_stream);
            }
            ModelResponse::BrokenOff(answer) => {
                call.output.answer = Some(answer);
                return self.abandon_model_call(call);
            }
            ModelResponse::Refused { status, retry_after } => {
                call.answer.note_status(status, retry_after);
                call.answer.input_required = (300..400).contains(&status);
                Outcome::HttpError
            }
            ModelResponse::Unread(why) => {
                call.output.unread = Some(why);
                call.answer.unread = true;
                Outcome::Ok
            }
        };
        call.answer.true_outcome = Some(outcome);
        self.drop_model_fault(&mut call, Some(Remark::NoTrueReply));
        self.close_model_call(call, outcome);
    }

    fn take_model_answer(&mut self, mut call: Box<ModelCall>, answer: AnswerSoFar, is_a_stream: bool) {
        call.answer.true_outcome = Some(Outcome::Ok);
        call.output.is_a_stream = is_a_stream;
        let cuts = if call.is_held && call.hit.is_none() { self.cuts_for(&mut call, &answer) } else { Vec::new() };
        let may_break = call.hit.is_some() && is_a_stream;
        let break_at = if may_break { answer.where_to_break(call.request.format) } else { None };
        call.output.answer = Some(answer);
        match (call.effect().cloned(), break_at) {
            (Some(ModelEffect::Stalls { max, .. }), _) => {
                call.phase = ModelPhase::Stalled;
                let deadline = end_of_stall(&call, max);
                self.run.model_calls.put(call.id, call, deadline);
            }
            (Some(ModelEffect::Fails { .. }), Some(cut)) => self.tell_peers_of_cut(call, cut),
            (Some(ModelEffect::Fails { failure, .. }), None) => self.fail_model_call(call, failure, None),
            _ if cuts.is_empty() => self.deliver_model_answer(call),
            _ => {
                let claim = self.claim_for_model(&call, &faults_of(&cuts));
                call.phase = ModelPhase::AwaitingGrantToCut(cuts, claim);
                self.run.model_calls.put(call.id, call, self.shared.now + CLAIM_TIMEOUT);
            }
        }
    }

    pub(super) fn granted_to_cut(
        &mut self,
        mut call: Box<ModelCall>,
        cuts: Vec<(Arc<ArmedFault>, Cut)>,
        claim: &Claim,
        grants: Option<Vec<Grant>>,
    ) {
        self.accept_grants(&mut call, faults_of(&cuts), claim, grants);
        let is_due = |armed: &Arc<ArmedFault>| call.hit.as_ref().is_some_and(|hit| Arc::ptr_eq(&hit.armed, armed));
        match cuts.into_iter().find(|(armed, _)| is_due(armed)) {
            Some((_, cut)) => self.tell_peers_of_cut(call, cut),
            None => self.deliver_model_answer(call),
        }
    }

    fn tell_peers_of_cut(&mut self, mut call: Box<ModelCall>, cut: Cut) {
        let news = self.news_of_asks(&call, Some(&cut));
        call.phase = ModelPhase::AwaitingPeers(cut);
        let Some(event) = news else { return self.peers_know_of_cut(call, Ok(())) };
        let fact = Fact::Task(TaskNews { request: call.shared_id, event });
        self.shared.notify(Notice::Share { id: call.id.0, fact });
        self.run.model_calls.put(call.id, call, self.shared.now + SHARE_TIMEOUT);
    }

    /// `shared` is `Ok` if every guard would refuse the half call.
    pub(super) fn peers_know_of_cut(&mut self, mut call: Box<ModelCall>, shared: Result<(), Remark>) {
        let ModelPhase::AwaitingPeers(cut) = std::mem::replace(&mut call.phase, ModelPhase::AwaitingModel) else {
            return;
        };
        if !self.run.is_still_on(Some(call.stage)) {
            self.drop_model_fault(&mut call, None);
        }
        match call.effect().cloned() {
            // Where the guards cannot promise that, the stream breaks before the call.
            Some(ModelEffect::Fails { failure, .. }) => self.fail_model_call(call, failure, shared.ok().map(|()| cut)),
            Some(ModelEffect::CutsOff { is_flagged }) if shared.is_ok() => {
                call.fire();
                call.answer.spoiled = true;
                call.output.received = Received::UpTo(cut.clone());
                self.step_model(&mut call, ModelStep::CutOff { cut, is_flagged });
                self.close_model_call(call, Outcome::Ok);
            }
            _ => {
                self.drop_model_fault(&mut call, Some(Remark::UnguardedTool));
                self.deliver_model_answer(call);
            }
        }
    }

    pub(super) fn end_stall(&mut self, mut call: Box<ModelCall>) {
        call.fire();
        self.deliver_model_answer(call);
    }

    fn deliver_model_answer(&mut self, mut call: Box<ModelCall>) {
        if let Some(event) = self.news_of_asks(&call, None) {
            self.share_task_news(&call, event);
        }
        self.remember_asked_tools(&call);
        call.output.received = Received::Whole;
        self.close_model_call(call, Outcome::Ok);
    }

    /// A request that names its `previous_response_id` does not say which tools its results are of.
    fn remember_asked_tools(&mut self, call: &ModelCall) {
        let Some(answer) = call.output.answer.as_ref().filter(|answer| !answer.ids.is_empty()) else { return };
        if self.run.armed_plan.may_fail_a_model {
            for asked in &answer.calls {
                self.run.asked_tools.insert(label(&asked.id), label(&asked.name));
            }
        }
    }
}

fn faults_of(cuts: &[(Arc<ArmedFault>, Cut)]) -> Vec<Arc<ArmedFault>> {
    cuts.iter().map(|(armed, _)| armed.clone()).collect()
}
