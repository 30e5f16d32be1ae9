//! Asks the guard whether the server may get a call, and has it track a write whose reply is going to be hidden.

use std::time::Duration;

use mcpfault_crds::matching::Method;
use mcpfault_faults::{FaultRole, Reply};
use mcpfault_protocol::{
    digest::Digest,
    hidden::{HiddenWrite, Protection, WriteStatus},
    link::Notice,
    record::{GuardAction, Remark},
    sameness::{Fingerprint, names::ToolName},
};
use mcpfault_wire::{envelope, json, request::Request};

use super::Flow;
use crate::{
    call::{
        ActiveCall, GuardRole,
        pending::MemberState,
        phase::{CallPhase, StoppedCall},
    },
    context::RunContext,
    guard::{FaultImpact, Guard, GuardDecision, IncomingCall, question_text},
    run::EngineRun,
};

const HALF_A_CALL: &str = "Not sent: this call's arguments were cut off before their end, so nothing was carried out. \
    Make the call again with all of its arguments.";
const PRUNE_EVERY: Duration = Duration::from_millis(250);

impl Flow<'_> {
    /// Whether the guard of this run, or of one before it, holds a write.
    pub fn is_guarding(&self) -> bool {
        !self.run.guard.is_empty() || self.earlier.iter().any(|run| !run.guard.is_empty())
    }

    pub(super) fn ask_guard(&mut self, mut call: Box<ActiveCall>) -> MemberState {
        // Faults that ended while the call waited have done nothing to it yet.
        if !self.run.is_still_on(call.stage) {
            call.drop_all_faults(None);
        }
        let (action, reply) = match self.guards_decision(&mut call) {
            GuardDecision::Forward | GuardDecision::ForwardInDoubt => return self.defer_or_proceed(call),
            GuardDecision::Wait => {
                let (id, deadline) = (call.id, call.request.arrived + Guard::MAX_WAIT);
                self.run.guard_queue.push(id);
                self.run.calls.put(id, CallPhase::AwaitingGuard(call), deadline);
                return MemberState::Waiting(id);
            }
            GuardDecision::Replay { write, reply } => {
                // There is no write left to commit late.
                call.drop_faults(FaultRole::defers, None);
                call.guard_role = Some(GuardRole::Replay(write));
                (GuardAction::Replayed, json::set(&reply, "id", call.request.id.as_str()))
            }
            GuardDecision::Refuse { why, .. } => {
                // No fault may turn a refusal into a success.
                call.drop_all_faults(None);
                (GuardAction::Refused, refusal(&call, why.text()))
            }
            GuardDecision::Ask { has_run } => {
                call.drop_all_faults(None);
                (GuardAction::Asked, refusal(&call, &question_text(has_run)))
            }
        };
        answer_as_guard(call, action, reply)
    }

    /// For a call whose arguments a fault cut off in the model's answer.
    pub(super) fn refuse_half_a_call(mut call: Box<ActiveCall>) -> MemberState {
        call.drop_all_faults(None);
        let reply = refusal(&call, HALF_A_CALL);
        answer_as_guard(call, GuardAction::RefusedPartial, reply)
    }

    pub(super) fn ask_guard_again(&mut self, call: Box<ActiveCall>) {
        let (channel, id) = (call.route.channel, call.id);
        let state = self.ask_guard(call);
        self.rejoin(channel, id, state);
    }

    /// Has every call that waits on a guard ask it again, and sends the late commits that can wait no longer.
    pub fn guards_changed(&mut self) {
        for id in std::mem::take(&mut self.run.guard_queue) {
            let phase = self.run.calls.take_if(id, |phase| matches!(phase, CallPhase::AwaitingGuard(_)));
            if let Some(CallPhase::AwaitingGuard(call)) = phase {
                self.ask_guard_again(call);
            }
        }
        self.commit_hurried_writes();
    }

    /// Tells the other pods what has happened in this one's guard.
    pub fn share_guard_updates(&mut self) {
        for fact in self.run.guard.take_updates() {
            self.shared.guards_changed = true;
            self.shared.share_fact(fact);
        }
    }

    /// Tells a new conductor of every write that this pod knows of. Those of a lease that has lapsed are in an earlier run.
    pub fn recall_writes(&mut self) {
        let is_the_same_run = |earlier: &&EngineRun| earlier.context.plan.run == self.run.context.plan.run;
        for run in self.earlier.iter().filter(is_the_same_run).chain([&*self.run]) {
            for write in run.guard.all(self.shared.now) {
                self.shared.notify(Notice::Recalled(write));
            }
        }
    }

    pub(super) fn prune_guard(&mut self) {
        if !self.run.guard.is_empty() && self.shared.now >= self.run.next_prune {
            self.run.next_prune = self.shared.now + PRUNE_EVERY;
            self.change_guard(|guard, now| guard.prune(now));
        }
    }

    /// If the call may go on and its reply is to be hidden, the guard has it before any other call is decided. So of
    /// two retries that race, the second meets the first.
    fn guards_decision(&mut self, call: &mut ActiveCall) -> GuardDecision {
        let needs_every_pod = self.protection(call).is_some_and(|protection| protection != Protection::Watch);
        if needs_every_pod && self.run.is_barred_from_hiding() {
            call.drop_faults(FaultRole::may_hide_outcome, Some(Remark::PeersUnsure));
        }
        let protection = self.protection(call);
        let concerns_a_guard = call.request.method == Method::CallTool && (protection.is_some() || self.is_guarding());
        if !concerns_a_guard || self.run.context.tools.only_reads(&call.request) {
            return GuardDecision::Forward;
        }
        let now = self.shared.now;
        let mut is_in_doubt = false;
        for earlier in self.earlier.iter_mut().filter(|run| !run.guard.is_empty()) {
            let fingerprint = earlier.context.read_fingerprint(&call.request);
            match earlier.guard.decide(&incoming(&earlier.context, call, &fingerprint), now) {
                GuardDecision::Forward => {}
                GuardDecision::ForwardInDoubt => is_in_doubt = true,
                binding => return binding,
            }
        }
        let fingerprint = self.run.context.fingerprint(&call.request);
        match self.run.guard.decide(&incoming(&self.run.context, call, &fingerprint), now) {
            GuardDecision::Forward => {}
            GuardDecision::ForwardInDoubt => is_in_doubt = true,
            binding => return binding,
        }
        call.answer.forwarded_in_doubt = is_in_doubt;
        if let Some(protection) = protection {
            self.expect_hidden_reply(call, protection);
        }
        GuardDecision::Forward
    }

    /// How the guard is to keep this call. None if it only reads, or no fault is going to hide its reply.
    fn protection(&self, call: &ActiveCall) -> Option<Protection> {
        if call.request.method != Method::CallTool || fault_impact(call) != FaultImpact::ReplyHidden {
            return None;
        }
        match self.protection_against_repeats(&call.request)? {
            Protection::Watch if !call.has_role(FaultRole::loses_answer) => None,
            protection => Some(protection),
        }
    }

    /// None for a call that only reads.
    pub(super) fn protection_against_repeats(&self, request: &Request) -> Option<Protection> {
        let (tools, name) = (&self.run.context.tools, &request.name);
        let may_be_repeated = !self.run.context.experiment().guard || tools.is_idempotent(name);
        match tools.call_writes(request) {
            Some(false) => None,
            _ if may_be_repeated => Some(Protection::Watch),
            None if ToolName::new(name).plainly_reads() => Some(Protection::OneReplay),
            Some(true) | None => Some(Protection::Full),
        }
    }

    /// A call as the guard is to keep it, under a new id.
    pub(super) fn hidden_write(
        &mut self,
        request: &Request,
        protection: Protection,
        status: WriteStatus,
    ) -> HiddenWrite {
        HiddenWrite {
            id: self.shared.rng.u64(..),
            server: self.run.context.plan.server.clone(),
            tool: request.public_name(),
            call: self.run.context.fingerprint(request),
            request: self.run.context.request_digest(request),
            signs: Vec::new(),
            protection,
            status,
            age: self.shared.now - request.arrived,
            lasts: None,
        }
    }

    fn expect_hidden_reply(&mut self, call: &mut ActiveCall, protection: Protection) {
        let now = self.shared.now;
        let is_deferred = call.has_role(FaultRole::defers);
        let status = if is_deferred { WriteStatus::Deferred } else { WriteStatus::Running };
        let write = self.hidden_write(&call.request, protection, status);
        let id = write.id;
        // A retry that is too large to be read would go past the guard.
        let retry_could_be_read = call.request.message.bytes().len() <= self.shared.budget.max_guarded_request();
        let is_needed = write.holds_calls_back();
        let is_kept = retry_could_be_read && self.run.guard.track_own_write(write, now);
        if !is_kept {
            if is_needed {
                let why = if retry_could_be_read { Remark::AtCapacity } else { Remark::TooLargeToGuard };
                call.drop_faults(FaultRole::may_hide_outcome, Some(why));
            }
            return;
        }
        call.guard_role = Some(GuardRole::Write(id));
        call.answer.hidden_write = Some(Digest(id));
        // A late commit is shared with a wait for the answer, before its error goes out.
        if !is_deferred {
            self.run.guard.announce(id, now);
        }
    }
}

fn answer_as_guard(mut call: Box<ActiveCall>, action: GuardAction, reply: String) -> MemberState {
    call.answer.guarded = true;
    call.answer.guard = Some(action);
    MemberState::Stopped(StoppedCall { call, reply: reply.into() })
}

fn fault_impact(call: &ActiveCall) -> FaultImpact {
    if call.has_role(|role| !role.runs_tool() && !role.defers()) {
        FaultImpact::Stopped
    } else if call.has_role(FaultRole::may_hide_outcome) {
        FaultImpact::ReplyHidden
    } else {
        FaultImpact::None
    }
}

fn incoming<'a>(run: &RunContext, call: &ActiveCall, fingerprint: &'a Fingerprint) -> IncomingCall<'a> {
    let name = &call.request.name;
    let seems_to_read = run.tools.call_writes(&call.request).is_none()
        && (ToolName::new(name).plainly_reads() || run.is_status_tool(name));
    IncomingCall { call: fingerprint, arrived: call.request.arrived, seems_to_read, impact: fault_impact(call) }
}

fn refusal(call: &ActiveCall, why: &str) -> String {
    let mut reply = Reply::new(envelope::error(call.request.id.as_str(), envelope::INTERNAL_ERROR, why));
    // A client that asked for a task expects no result yet.
    if !call.request.wants_task {
        reply.fail_as_tool(&call.request, why);
    }
    reply.message
}
