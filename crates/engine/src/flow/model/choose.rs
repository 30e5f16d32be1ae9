//! Decides which faults hit a request to a model. The conductor makes every draw, since a model takes far longer than it does.

use std::{sync::Arc, time::Duration};

use mcpfault_faults::ModelEffect;
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    link::{Claim, Grant, Notice},
    record::Remark,
};
use mcpfault_wire::model::{AnswerSoFar, Cut};

use crate::{
    armed::ArmedFault,
    call::model::{ModelCall, ModelHit},
    flow::Flow,
    model::messages_digest,
};

impl Flow<'_> {
    /// The stage's faults that may hit this request, in their order.
    fn model_faults(&self, call: &ModelCall) -> impl Iterator<Item = &Arc<ArmedFault>> {
        let stage = self.run.faulting_stage().filter(|stage| stage.id == call.stage);
        let faults = stage.into_iter().flat_map(|stage| &stage.faults);
        faults.filter(|armed| armed.settings.is_for_a_model() && armed.matches_headers(&call.request.client.headers))
    }

    /// Those that are decided before the model gets the request.
    pub(super) fn faults_on_request(&self, call: &ModelCall) -> Vec<Arc<ArmedFault>> {
        let brings_a_result_for = |armed: &ArmedFault| {
            let results = call.request.prompt().map_or(&[][..], |prompt| &prompt.results);
            let mut tools = results.iter().map(|result| self.run.asked_tools.peek(&result.id).unwrap_or(&result.tool));
            tools.any(|tool| armed.names_asked_tool(tool))
        };
        let matches = |armed: &&Arc<ArmedFault>| armed.settings.matching.tools.is_none() || brings_a_result_for(armed);
        self.model_faults(call).filter(|armed| !cuts_off(armed)).filter(matches).cloned().collect()
    }

    pub(super) fn may_be_cut_off(&self, call: &ModelCall) -> bool {
        self.model_faults(call).any(|armed| cuts_off(armed))
    }

    /// The faults that would cut this answer off, each with where. For one that finds no string to cut, the call gets a note.
    pub(super) fn cuts_for(&self, call: &mut ModelCall, answer: &AnswerSoFar) -> Vec<(Arc<ArmedFault>, Cut)> {
        let mut cuts = Vec::new();
        for armed in Vec::from_iter(self.model_faults(call).filter(|armed| cuts_off(armed)).cloned()) {
            let mut named =
                answer.calls.iter().enumerate().filter(|(_, asked)| armed.names_asked_tool(&asked.name)).peekable();
            if named.peek().is_none() {
                continue;
            }
            match named.find_map(|(index, asked)| Cut::in_last_string(index, &asked.arguments)) {
                Some(cut) => cuts.push((armed, cut)),
                None => call.answer.note(armed.name(), Remark::NothingToChange),
            }
        }
        cuts
    }

    /// Asks the conductor which of these faults are due.
    pub(super) fn claim_for_model(&mut self, call: &ModelCall, faults: &[Arc<ArmedFault>]) -> Claim {
        let run = &self.run.context;
        let (key, seeded) = (run.plan.key, HashKey::from_seed(run.experiment().seed));
        let prompt = call.request.prompt().ok();
        let caller = run.model_caller(&call.request.client, key);
        // Ids differ from run to run, so a draw goes by the user's words and by how far the task has got.
        let content = prompt.map_or(Digest::default(), |prompt| {
            seeded.digest(&[prompt.user_texts.concat().as_bytes(), &(prompt.turns as u64).to_le_bytes()])
        });
        let ends_the_list = |armed: &ArmedFault| effect_of(armed).is_some_and(|effect| effect.is_last());
        let by_agent = faults.iter().any(|armed| armed.settings.goes_by_agent());
        let claim = Claim {
            stage: call.stage.index,
            faults: faults.iter().map(|armed| (armed.name().into(), ends_the_list(armed))).collect(),
            caller,
            request: key.join(caller, prompt.map_or(Digest::default(), |prompt| messages_digest(prompt, key))),
            fingerprint: None,
            may_write: false,
            seeded_caller: run.model_caller(&call.request.client, seeded),
            content,
            agent: by_agent.then(|| run.agent(&call.request.client, || None)),
        };
        self.shared.notify(Notice::Claim { id: call.id.0, claim: claim.clone() });
        claim
    }

    /// Gives the call the first fault that is due and ends the list. The delays before that fire, and it gives their sum.
    pub(super) fn accept_grants(
        &mut self,
        call: &mut ModelCall,
        faults: Vec<Arc<ArmedFault>>,
        claim: &Claim,
        grants: Option<Vec<Grant>>,
    ) -> Duration {
        let grants = grants.unwrap_or_else(|| vec![Grant::Pass(Remark::OperatorSilent); faults.len()]);
        let mut delay = Duration::ZERO;
        for (armed, grant) in faults.into_iter().zip(grants) {
            let effect = match grant {
                Grant::Pass(remark) => Err(remark),
                Grant::Hit { .. } if self.run.context.experiment().dry_run => Err(Remark::DryRun),
                Grant::Hit { draw, .. } => armed.fault().on_model(draw).ok_or(Remark::WrongMethod),
            };
            let effect = match effect {
                Ok(effect) => effect,
                Err(remark) => {
                    call.answer.note(armed.name(), remark);
                    continue;
                }
            };
            let has_no_room = effect.holds() && !self.has_room_to_hold_a_request();
            call.hit = Some(ModelHit { armed, effect: effect.clone(), claim: claim.clone() });
            if has_no_room {
                self.drop_model_fault(call, Some(Remark::AtCapacity));
            } else if !self.run.is_still_on(Some(call.stage)) {
                self.drop_model_fault(call, None);
            } else if let ModelEffect::Delays(length) = effect {
                delay += length;
                call.fire();
            } else {
                break;
            }
        }
        delay
    }

    /// Takes a call's fault from it, and gives the conductor its turn back.
    pub(super) fn drop_model_fault(&mut self, call: &mut ModelCall, remark: Option<Remark>) {
        let Some(ModelHit { armed, mut claim, .. }) = call.hit.take() else { return };
        if let Some(remark) = remark {
            call.answer.note(armed.name(), remark);
        }
        claim.faults.retain(|(name, _)| name == armed.name());
        self.shared.notify(Notice::Refund { claim, no_fault_fired: call.answer.faults.is_empty() });
    }

    fn has_room_to_hold_a_request(&self) -> bool {
        self.shared.budget.has_room_to_hold() && self.run.model_calls.len() < self.shared.limits.held_calls
    }
}

fn effect_of(armed: &ArmedFault) -> Option<ModelEffect> {
    armed.fault().on_model(Digest::default())
}

fn cuts_off(armed: &ArmedFault) -> bool {
    matches!(effect_of(armed), Some(ModelEffect::CutsOff { .. }))
}
