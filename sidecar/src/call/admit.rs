//! Decides which faults hit a call, and whether the server gets it.

use std::sync::Arc;

use http::request::Parts;
use mcpfault_crds::matching::Method;
use mcpfault_engine::fingerprint;
use mcpfault_faults::{Role, Scene};
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    link::{Claim, Grant},
    record::Remark,
    time::Time,
};
use mcpfault_wire::envelope::{self, Text};

use super::{Call, Hit, Request, Resend, identity::Identity};
use crate::{
    recorder::Began,
    run::{Armed, Run, Stage, has_headers},
};

/// The HTTP request that a call came in.
pub struct Arrival<'a> {
    pub parts: &'a Parts,
    pub legacy: bool,
    /// One time for all the calls of a batch.
    pub at: Time,
    /// Makes the means to send the server messages of our own, as this client.
    pub resend: &'a (dyn Fn() -> Resend + Sync),
}

impl Call {
    pub async fn admit(run: &Arc<Run>, request: Request, arrival: &Arrival<'_>) -> Box<Call> {
        let mut call = Call::new(run.clone(), run.stage(), Arc::new(request));
        let headers = &arrival.parts.headers;
        if call.request.method == Method::ListTools && !run.is_over() {
            call.loosening = run
                .arming
                .load()
                .loosening()
                .filter(|fault| has_headers(&fault.settings.matching.headers, headers))
                .cloned()
                .collect();
        }
        if let Some(stage) = call.stage.clone().filter(|stage| run.is_faulting(stage)) {
            call.choose_faults(&stage, arrival).await;
        }
        call
    }

    async fn choose_faults(&mut self, stage: &Stage, arrival: &Arrival<'_>) {
        let expired =
            self.request.client.session.as_ref().and_then(|session| stage.expired.lock().get(session).cloned());
        if let Some(armed) = expired {
            let role = Role::Breaks { runs: false, by_status: true };
            return self.hits.push(Hit {
                effect: armed.settings.effect.clone(),
                armed,
                role,
                draw: Digest(0),
                granted: false,
            });
        }
        let mut candidates = Vec::new();
        for armed in &stage.faults {
            if armed.matches(&self.request, &arrival.parts.headers) {
                match self.in_scene(armed, Digest(0), None, |scene| armed.fault().role(scene)) {
                    Ok(role) => candidates.push((armed, role)),
                    Err(remark) => self.note(armed, remark),
                }
            }
        }
        if candidates.is_empty() {
            return;
        }
        let key = HashKey::from_seed(self.run.experiment().seed);
        let content = Identity::of(&self.request, &self.run.plan).content(key);
        let grants = if candidates.iter().any(|(armed, _)| armed.counted) {
            let claim = self.claim_for(stage, &candidates, content);
            self.claim = Some(claim.clone());
            let grants = self.run.sidecar.uplink.claim(claim).await;
            grants.unwrap_or_else(|| vec![Grant::Pass(Remark::OperatorSilent); candidates.len()])
        } else {
            let draw = |armed: &Armed| {
                key.digest(&[armed.name().as_bytes(), &content.0.to_le_bytes(), &armed.turn(content).to_le_bytes()])
            };
            candidates.iter().map(|(armed, _)| Grant::Hit { draw: draw(armed), failure: None }).collect()
        };
        for ((armed, role), grant) in candidates.into_iter().zip(grants) {
            if self.accept(armed, role, grant) && role.ends_list() {
                break;
            }
        }
    }

    fn claim_for(&self, stage: &Stage, candidates: &[(&Arc<Armed>, Role)], content: Digest) -> Claim {
        let (run, request) = (&self.run, &self.request);
        let caller = run.caller(request, run.plan.key);
        let by_request = candidates.iter().any(|(armed, _)| armed.counts_by_request());
        let print = by_request.then(|| run.fingerprint(request));
        Claim {
            stage: stage.index,
            faults: candidates.iter().map(|(armed, role)| (armed.name().into(), role.ends_list())).collect(),
            caller,
            request: print.as_ref().map(|print| fingerprint::request(print, caller, run.plan.key)).unwrap_or_default(),
            fingerprint: print,
            may_write: request.method == Method::CallTool && !run.only_reads(&request.name),
            person: run.caller(request, HashKey::from_seed(run.experiment().seed)),
            content,
        }
    }

    /// True if the fault's turn has come, even if only in a dry run.
    fn accept(&mut self, armed: &Arc<Armed>, role: Role, grant: Grant) -> bool {
        let (draw, failure) = match grant {
            Grant::Hit { draw, failure } if !self.run.experiment().dry_run => (draw, failure),
            Grant::Hit { .. } => {
                self.note(armed, Remark::DryRun);
                return true;
            }
            Grant::Pass(remark) => {
                self.note(armed, remark);
                return false;
            }
        };
        let effect =
            failure.and_then(|failure| armed.fault().playing(failure)).unwrap_or_else(|| armed.settings.effect.clone());
        let role = self.in_scene(armed, draw, None, |scene| mcpfault_faults::of(&effect).role(scene)).unwrap_or(role);
        let hit = Hit { armed: armed.clone(), effect, role, draw, granted: self.claim.is_some() };
        if role.holds() && self.place.is_none() {
            if self.run.sidecar.budget.has_room_to_hold() {
                self.place = self.run.held.place(self.request.client.key(self.request.id.as_str()));
            }
            if self.place.is_none() {
                self.did_not_fire(&hit, Some(Remark::AtCapacity));
                return false;
            }
        }
        self.hits.push(hit);
        true
    }

    /// A fault that fails the whole HTTP request fails every call in a batch.
    pub fn share_breakage(batch: &mut [Box<Call>]) {
        let breaking =
            batch.iter().flat_map(|call| &call.hits).find(|hit| matches!(hit.role, Role::Breaks { .. })).cloned();
        let Some(breaking) = breaking else { return };
        for call in
            batch.iter_mut().filter(|call| !call.hits.iter().any(|hit| Arc::ptr_eq(&hit.armed, &breaking.armed)))
        {
            call.pass_over_faults(None);
            call.hits.push(Hit { granted: false, ..breaking.clone() });
        }
    }

    /// Records the call's start. Returns a reply to put through its faults if the server is not to get the call.
    pub async fn begin(&mut self, arrival: &Arrival<'_>) -> Option<Text> {
        let (run, headers) = (self.run.clone(), &arrival.parts.headers);
        let arming = run.arming.load_full();
        let matched = || arming.faults().filter(|armed| armed.matches(&self.request, headers));
        let counted = self.request.method == Method::CallTool || !self.hits.is_empty() || matched().next().is_some();
        let mut stale = arming.faults().filter(|armed| armed.traits.needs_earlier_result);
        if stale.any(|armed| armed.matches(&self.request, headers)) {
            let identity = Identity::of(&self.request, &run.plan);
            self.stale_key = Some(identity.with_credentials(run.plan.key, arrival.parts, arrival.legacy));
        }
        if !self.hits.is_empty() {
            self.resend = Some(Arc::new((arrival.resend)()));
        }
        if let Some(stage) = self.stage.as_ref().filter(|_| counted) {
            let held_by = self.hits.iter().filter(|hit| hit.role.holds()).map(|hit| hit.armed.name().into()).collect();
            self.recording = run.recorder.began(&self.request, stage.index, held_by, Began::Call);
        }
        if let Some(reply) = self.consult_guard(arrival).await {
            return Some(reply);
        }
        self.defer(arrival).await;
        if self.has_role(|role| !role.runs_tool()) {
            return Some(
                envelope::error(self.request.id.as_str(), -32603, "The request timed out, and was not carried out")
                    .into(),
            );
        }
        None
    }

    pub(super) fn in_scene<T>(
        &self,
        armed: &Armed,
        draw: Digest,
        earlier: Option<&str>,
        act: impl FnOnce(&Scene) -> T,
    ) -> T {
        let listed = self.run.tools.get(&self.request.name).filter(|_| self.request.method == Method::CallTool);
        let tools_known = self.run.tools.any_known();
        act(&Scene {
            request: &self.request,
            selection: &armed.selection,
            listed: listed.as_deref(),
            tools_known,
            earlier,
            draw,
            seed: self.run.experiment().seed,
        })
    }
}
