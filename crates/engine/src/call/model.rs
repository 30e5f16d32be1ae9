//! A request to a model, and the phases that it goes through.

use std::sync::Arc;

use mcpfault_faults::ModelEffect;
use mcpfault_protocol::{link::Claim, record::Answer};
use mcpfault_wire::model::Cut;

use super::StageId;
use crate::{
    action::{CallId, ChannelId},
    armed::ArmedFault,
    model::{ModelOutput, ModelRequest},
};

pub struct ModelCall {
    /// Its channel has the same number.
    pub id: CallId,
    /// What the guards of other pods know it by. A later request has a higher one.
    pub shared_id: u64,
    pub request: Arc<ModelRequest>,
    pub stage: StageId,
    pub phase: ModelPhase,
    /// The fault that is to decide what the agent gets, until it has.
    pub hit: Option<ModelHit>,
    /// Its transport holds a part of the answer, or will, until it is told what to do with that.
    pub is_held: bool,
    pub answer: Answer,
    pub output: ModelOutput,
}

pub enum ModelPhase {
    /// For the conductor to say which of these faults are due.
    AwaitingGrant(Vec<Arc<ArmedFault>>, Claim),
    Delayed,
    /// The model does not get it, and the agent gets nothing for a time.
    Withheld,
    AwaitingModel,
    /// The same as `AwaitingGrant`, for the faults that would cut its answer off, each at its own place.
    AwaitingGrantToCut(Vec<(Arc<ArmedFault>, Cut)>, Claim),
    /// For every guard to know of the half call that the agent is about to get.
    AwaitingPeers(Cut),
    /// The rest of its answer is kept back for a time.
    Stalled,
}

pub struct ModelHit {
    pub armed: Arc<ArmedFault>,
    pub effect: ModelEffect,
    /// By which its turn can be given back.
    pub claim: Claim,
}

impl ModelCall {
    pub fn channel(&self) -> ChannelId {
        ChannelId(self.id.0)
    }

    pub fn effect(&self) -> Option<&ModelEffect> {
        self.hit.as_ref().map(|hit| &hit.effect)
    }

    /// Notes that its fault has acted.
    pub fn fire(&mut self) {
        self.answer.faults.extend(self.hit.take().map(|hit| hit.armed.name().into()));
    }
}
