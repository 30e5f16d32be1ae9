//! Moves a request to a model from phase to phase. It has the run's stages, counts and records, and nothing of MCP's flow.
//!
//! `choose` gives it its faults, `asking` sends it on or fails it, `answering` applies a fault to the answer, and `ending`
//! records it.

mod answering;
mod asking;
mod choose;
mod ending;

use mcpfault_protocol::{link::Grant, record::Remark};

use super::Flow;
use crate::{
    action::{CallId, ChannelStep},
    call::model::{ModelCall, ModelPhase},
    model::ModelStep,
};

impl Flow<'_> {
    pub(super) fn model_deadline_passed(&mut self, call: Box<ModelCall>) {
        match call.phase {
            ModelPhase::AwaitingGrant(..) | ModelPhase::AwaitingGrantToCut(..) => self.model_granted(call, None),
            ModelPhase::Delayed => self.ask_model(call),
            ModelPhase::Withheld => self.time_out(call),
            ModelPhase::AwaitingPeers(_) => self.peers_know_of_cut(call, Err(Remark::PeersUnsure)),
            ModelPhase::Stalled => self.end_stall(call),
            ModelPhase::AwaitingModel => self.abandon_model_call(call),
        }
    }

    pub(super) fn model_grants_came(&mut self, id: CallId, grants: Option<Vec<Grant>>) {
        let awaits_them =
            |phase: &ModelPhase| matches!(phase, ModelPhase::AwaitingGrant(..) | ModelPhase::AwaitingGrantToCut(..));
        if let Some(call) = self.run.model_calls.take_if(id, |call| awaits_them(&call.phase)) {
            self.model_granted(call, grants);
        }
    }

    pub(super) fn peers_answered_for_model(&mut self, id: CallId, shared: Result<(), Remark>) {
        if let Some(call) = self.run.model_calls.take_if(id, |call| matches!(call.phase, ModelPhase::AwaitingPeers(_)))
        {
            self.peers_know_of_cut(call, shared);
        }
    }

    /// For when the stage's faults end.
    pub(super) fn release_model_calls(&mut self) {
        let is_held = |call: &mut Box<ModelCall>| {
            call.is_held || matches!(call.phase, ModelPhase::Delayed | ModelPhase::Withheld)
        };
        for id in self.run.model_calls.ids_where(is_held) {
            let Some(mut call) = self.run.model_calls.take(id) else { continue };
            if matches!(call.phase, ModelPhase::AwaitingModel) {
                self.drop_model_fault(&mut call, None);
                self.step_model(&mut call, ModelStep::Release);
                self.await_model(call);
            } else {
                self.model_deadline_passed(call);
            }
        }
    }

    fn step_model(&mut self, call: &mut ModelCall, step: ModelStep) {
        call.is_held = false;
        self.shared.step(call.channel(), ChannelStep::Model(Box::new(step)));
    }
}
