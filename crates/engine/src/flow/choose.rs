//! Decides which faults hit a call.

use std::{sync::Arc, time::Duration};

use mcpfault_crds::matching::Method;
use mcpfault_faults::FaultRole;
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    link::{Claim, Grant, Notice},
    record::Remark,
};

use super::Flow;
use crate::{
    armed::ArmedFault,
    call::{
        ActiveCall,
        faults::{Candidate, ClaimedTurns, FaultHit},
        pending::MemberState,
        phase::{CallPhase, MatchedCall},
    },
    fingerprint,
    identity::RequestContent,
};

/// The longest that a call waits for the conductor. After that it goes on with no fault.
pub const CLAIM_TIMEOUT: Duration = Duration::from_millis(500);

impl Flow<'_> {
    pub(super) fn choose_faults(&mut self, mut call: Box<ActiveCall>) -> MemberState {
        if call.request.method == Method::ListTools && self.run.is_leased() {
            let concerns_it = |armed: &&Arc<ArmedFault>| armed.matches_headers(&call.request.client.headers);
            call.faults.widening = self.run.armed_plan.widening().filter(concerns_it).cloned().collect();
        }
        let Some(stage) = self.run.faulting_stage() else { return MemberState::FaultsChosen(call) };
        if let Some((armed, _)) = stage.ban_on(&call.request.client) {
            let role = FaultRole::Breaks { runs: false, by_status: true };
            call.faults.hits.push(FaultHit {
                armed: armed.clone(),
                drawn: None,
                role,
                draw: Digest(0),
                was_granted: false,
            });
            return MemberState::FaultsChosen(call);
        }
        let candidates = self.candidates(&stage.faults, &mut call);
        if candidates.is_empty() {
            return MemberState::FaultsChosen(call);
        }
        let stage = stage.id.index;
        let key = HashKey::from_seed(self.run.context.experiment().seed);
        let content = RequestContent::of(&call.request, &self.run.context.plan).content(key);
        let matched = MatchedCall { call, candidates };
        if matched.candidates.iter().any(|candidate| candidate.armed.is_counted) {
            return self.claim(matched, stage, content);
        }
        let grants =
            matched.candidates.iter().map(|candidate| self.draw_locally(&candidate.armed, content, key)).collect();
        MemberState::FaultsChosen(self.accept_all(matched, grants))
    }

    /// The faults that match the call and can act on it. For those that cannot, the call gets a note of why.
    fn candidates(&self, faults: &[Arc<ArmedFault>], call: &mut ActiveCall) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        for armed in faults {
            if armed.matches(&call.request) {
                match self.role_of(armed, call) {
                    Ok(role) => candidates.push(Candidate { armed: armed.clone(), role }),
                    Err(remark) => call.note(armed.name(), remark),
                }
            } else if call.request.client.is_stdio && armed.matches_but_for_headers(&call.request) {
                call.note(armed.name(), Remark::NeedsHttp);
            }
        }
        candidates
    }

    /// The part that a fault which matches the call would play in it, or why it has none.
    fn role_of(&self, armed: &ArmedFault, call: &ActiveCall) -> Result<FaultRole, Remark> {
        if call.request.method == Method::Initialize && !armed.traits.works_on_handshake {
            return Err(Remark::WrongMethod);
        }
        if call.request.client.is_stdio && armed.traits.needs_http {
            return Err(Remark::NeedsHttp);
        }
        if self.is_renewed(call, armed) {
            return Err(Remark::AlreadyRenewed);
        }
        armed.with_call_context(&self.run.context, &call.request, Digest(0), |context| armed.fault().role(&context))
    }

    /// Makes the draw without the conductor, for a fault that hits every call which it matches.
    fn draw_locally(&mut self, armed: &ArmedFault, content: Digest, key: HashKey) -> Grant {
        let stage = self.run.stage.as_ref().map_or(0, |stage| stage.id.index);
        let fault = key.digest(&[&stage.to_le_bytes(), armed.name().as_bytes()]);
        let turn = self.run.times_seen.get(&(fault, content)).map_or(0, |turn| turn + 1);
        self.run.times_seen.insert((fault, content), turn);
        let draw = key.digest(&[armed.name().as_bytes(), &content.0.to_le_bytes(), &turn.to_le_bytes()]);
        Grant::Hit { draw, failure: None }
    }

    /// Asks the conductor, whose counts hold over all pods.
    fn claim(&mut self, mut matched: MatchedCall, stage: usize, content: Digest) -> MemberState {
        let (run, request) = (&self.run.context, &matched.call.request);
        let caller = run.caller(request, run.plan.key);
        let by_request = matched.candidates.iter().any(|candidate| candidate.armed.counts_by_request());
        let fingerprint = by_request.then(|| run.fingerprint(request));
        let by_agent = matched.candidates.iter().any(|candidate| candidate.armed.settings.goes_by_agent());
        let claim = Claim {
            stage,
            faults: matched
                .candidates
                .iter()
                .map(|Candidate { armed, role }| (armed.name().into(), role.is_last()))
                .collect(),
            caller,
            request: fingerprint
                .as_ref()
                .map(|fingerprint| fingerprint::request(fingerprint, caller, run.plan.key))
                .unwrap_or_default(),
            fingerprint,
            may_write: request.method == Method::CallTool && !run.only_reads(request),
            seeded_caller: run.caller(request, HashKey::from_seed(run.experiment().seed)),
            content,
            agent: by_agent.then(|| run.agent(&request.client, || request.client_name())),
        };
        let id = matched.call.id;
        matched.call.faults.turns = Some(Box::new(ClaimedTurns { claim: claim.clone(), unused: Vec::new() }));
        self.shared.notify(Notice::Claim { id: id.0, claim });
        self.run.calls.put(id, CallPhase::AwaitingGrant(matched), self.shared.now + CLAIM_TIMEOUT);
        MemberState::Waiting(id)
    }

    pub(super) fn granted(&mut self, matched: MatchedCall, grants: Option<Vec<Grant>>) {
        let grants = grants.unwrap_or_else(|| vec![Grant::Pass(Remark::OperatorSilent); matched.candidates.len()]);
        let call = self.accept_all(matched, grants);
        self.rejoin(call.route.channel, call.id, MemberState::FaultsChosen(call));
    }

    fn accept_all(&mut self, MatchedCall { mut call, candidates }: MatchedCall, grants: Vec<Grant>) -> Box<ActiveCall> {
        for (Candidate { armed, role }, grant) in candidates.into_iter().zip(grants) {
            let has_its_turn = self.accept(&mut call, armed, role, grant);
            if has_its_turn && role.is_last() {
                break;
            }
        }
        call
    }

    /// True if the fault's turn has come, even if only in a dry run.
    fn accept(&mut self, call: &mut ActiveCall, armed: Arc<ArmedFault>, role: FaultRole, grant: Grant) -> bool {
        let (draw, failure) = match grant {
            Grant::Hit { draw, failure } => (draw, failure),
            Grant::Pass(remark) => {
                call.note(armed.name(), remark);
                return false;
            }
        };
        if self.run.context.experiment().dry_run {
            call.note(armed.name(), Remark::DryRun);
            return true;
        }
        let drawn = failure.and_then(|failure| armed.fault().effect_for(failure)).map(Arc::new);
        let mut hit = FaultHit { armed, drawn, role, draw, was_granted: call.faults.turns.is_some() };
        if hit.drawn.is_some() {
            let own_role = hit
                .armed
                .with_call_context(&self.run.context, &call.request, draw, |context| hit.fault().role(&context));
            hit.role = own_role.unwrap_or(role);
        }
        if hit.role.holds() && !self.find_hold_slot(call) {
            call.did_not_fire(&hit, Some(Remark::AtCapacity));
            return false;
        }
        call.faults.hits.push(hit);
        true
    }

    fn find_hold_slot(&mut self, call: &ActiveCall) -> bool {
        if self.run.hold_slots.has(call.id) {
            return true;
        }
        let key = call.request.client.key(call.request.id.as_str());
        self.shared.budget.has_room_to_hold() && self.run.hold_slots.take(call.id, key)
    }

    /// Gives the conductor back the turns of faults that found nothing to do.
    pub(super) fn give_back_turns(&mut self, call: &mut ActiveCall) {
        let Some(turns) = call.faults.turns.take() else { return };
        let ClaimedTurns { mut claim, unused } = *turns;
        if unused.is_empty() {
            return;
        }
        claim.faults.retain(|(name, _)| unused.contains(name));
        self.shared.notify(Notice::Refund { claim, no_fault_fired: call.answer.faults.is_empty() });
    }
}
