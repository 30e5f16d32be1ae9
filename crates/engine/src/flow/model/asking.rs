//! Takes a request to a model, and sends it on, holds it or fails it.

use std::{sync::Arc, time::Duration};

use mcpfault_faults::{ModelEffect, ModelFailure};
use mcpfault_protocol::{
    link::Grant,
    record::{Answer, Remark},
    tasks::TaskEvent,
    time::Time,
};
use mcpfault_wire::model::ModelError;

use crate::{
    action::{CallId, ChannelId, RecorderEvent},
    call::model::{ModelCall, ModelPhase},
    channel::{Channel, ChannelKind},
    flow::{CLAIM_TIMEOUT, Flow},
    model::{self, HeldPart, ModelOutput, ModelRequest, ModelStep},
    run::waiting::NO_DEADLINE,
};

const GATEWAY_TIMEOUT: u16 = 504;
/// The low bits of a request's shared id are random, and the rest are its time.
const RANDOM_BITS: u32 = 12;

impl Flow<'_> {
    /// None while no stage is on, and the request is then only relayed.
    pub fn admit_model_request(&mut self, request: ModelRequest) -> Option<ChannelId> {
        let stage = self.run.stage.as_ref()?.id;
        let mut call = Box::new(ModelCall {
            id: CallId(self.shared.next_id()),
            shared_id: (self.shared.now.0 as u64) << RANDOM_BITS | self.shared.rng.u64(..1 << RANDOM_BITS),
            request: Arc::new(request),
            stage,
            phase: ModelPhase::AwaitingModel,
            hit: None,
            is_held: false,
            answer: Answer::default(),
            output: ModelOutput::default(),
        });
        let id = call.channel();
        let mut channel = Channel::new(call.request.client.clone(), ChannelKind::Response);
        channel.attach(call.id, None);
        self.shared.channels.insert(id, channel);
        let mut faults = self.faults_on_request(&call);
        if call.request.is_forwarded {
            for armed in faults.drain(..) {
                call.answer.note(armed.name(), Remark::UnreadPrompt);
            }
        }
        if faults.is_empty() {
            self.begin_model_call(call, Duration::ZERO);
        } else {
            let claim = self.claim_for_model(&call, &faults);
            call.phase = ModelPhase::AwaitingGrant(faults, claim);
            self.run.model_calls.put(call.id, call, self.shared.now + CLAIM_TIMEOUT);
        }
        Some(id)
    }

    pub(super) fn model_granted(&mut self, mut call: Box<ModelCall>, grants: Option<Vec<Grant>>) {
        match std::mem::replace(&mut call.phase, ModelPhase::AwaitingModel) {
            ModelPhase::AwaitingGrant(faults, claim) => {
                let delay = self.accept_grants(&mut call, faults, &claim, grants);
                self.begin_model_call(call, delay);
            }
            ModelPhase::AwaitingGrantToCut(cuts, claim) => self.granted_to_cut(call, cuts, &claim, grants),
            _ => {}
        }
    }

    fn begin_model_call(&mut self, mut call: Box<ModelCall>, delay: Duration) {
        let holding = call.hit.iter().filter(|hit| hit.effect.holds()).map(|hit| hit.armed.name().into());
        let held_by = call.answer.faults.iter().cloned().chain(holding).collect();
        self.record(RecorderEvent::ModelBegan {
            id: call.id,
            request: call.request.clone(),
            stage: call.stage.index,
            held_by,
        });
        if self.shares_tasks() {
            let follows = call.request.prompt().map(|prompt| model::follows(prompt, self.run.context.plan.key));
            if let Some(follows) = follows.ok().filter(|follows| !follows.is_empty()) {
                self.share_task_news(&call, TaskEvent::Continued { follows });
            }
        }
        if delay.is_zero() {
            return self.ask_model(call);
        }
        call.phase = ModelPhase::Delayed;
        self.run.model_calls.put(call.id, call, self.shared.now + delay);
    }

    /// Has the model get the request, unless its fault comes first.
    pub(super) fn ask_model(&mut self, mut call: Box<ModelCall>) {
        if !self.run.is_still_on(Some(call.stage)) {
            self.drop_model_fault(&mut call, None);
        }
        let held = match call.effect().cloned() {
            Some(ModelEffect::Fails { failure, after_execution: false }) => {
                return self.fail_model_call(call, failure, None);
            }
            Some(ModelEffect::Stalls { max, after_execution: false }) => {
                call.phase = ModelPhase::Withheld;
                let deadline = end_of_stall(&call, max);
                return self.run.model_calls.put(call.id, call, deadline);
            }
            Some(_) => HeldPart::AllButItsStart,
            None if self.may_be_cut_off(&call) => HeldPart::FromItsFirstCall,
            None => HeldPart::Nothing,
        };
        self.step_model(&mut call, ModelStep::Forward(held));
        call.is_held = held != HeldPart::Nothing;
        call.answer.executed = true;
        self.await_model(call);
    }

    pub(super) fn await_model(&mut self, mut call: Box<ModelCall>) {
        call.phase = ModelPhase::AwaitingModel;
        self.run.model_calls.put(call.id, call, NO_DEADLINE);
    }

    /// Lets go of a request that the model never got.
    pub(super) fn time_out(&mut self, call: Box<ModelCall>) {
        let error = ModelError { status: GATEWAY_TIMEOUT, retry_after: None, message: "The request timed out.".into() };
        self.fail_model_call(call, ModelFailure::Error(error), None);
    }
}

pub(super) fn end_of_stall(call: &ModelCall, max: Option<Duration>) -> Time {
    max.map_or(NO_DEADLINE, |max| call.request.arrived + max)
}
