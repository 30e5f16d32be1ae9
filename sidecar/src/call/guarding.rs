//! A call's dealings with the guard: whether the server may get it, and whether a fault may hide its reply.

use std::sync::Arc;

use mcpfault_crds::matching::Method;
use mcpfault_engine::{
    failure,
    guard::{Course, Decision, Guard, Incoming, Refusal},
};
use mcpfault_faults::{Reply, Role};
use mcpfault_protocol::{
    hidden::{Fate, GuardEvent, HiddenWrite, Protection},
    record::{GuardAction, Outcome, Remark},
    sameness::{Fingerprint, names::ToolName},
    time::Time,
};
use mcpfault_wire::{
    envelope::{self, Message, Text},
    json,
};

use super::{Arrival, Call};
use crate::run::Run;

/// A call's part in a hidden write, by that write's id.
#[derive(Clone, Copy)]
pub enum Guarding {
    /// It is the write.
    Write(u64),
    /// It is getting that write's reply, which a fault may hide again.
    Replay(u64),
}

impl Call {
    /// Returns the guard's reply, if the server is not to get the call.
    pub(super) async fn consult_guard(&mut self, arrival: &Arrival<'_>) -> Option<Text> {
        let run = self.run.clone();
        let protection = self.protection();
        if self.request.method != Method::CallTool || (protection.is_none() && !run.is_guarding()) {
            return None;
        }
        self.note_what_it_asks_about();
        if run.tools.writes(&self.request.name) == Some(false) {
            return None;
        }
        for earlier in run.earlier_runs() {
            let call = earlier.read_fingerprint(&self.request);
            let incoming = self.incoming(&earlier, &call, arrival.at);
            let decision = earlier.guard.decide(&incoming, |_, decision, _| decision).await;
            if let Some(reply) = self.follow(decision) {
                return Some(reply);
            }
        }
        let call = run.fingerprint(&self.request);
        let incoming = self.incoming(&run, &call, arrival.at);
        let expect = |guard: &mut Guard, decision: Decision, now: Time| {
            let is_forwarded = matches!(decision, Decision::Forward | Decision::ForwardInDoubt);
            let write =
                protection.filter(|_| is_forwarded).map(|protection| self.as_hidden(protection, arrival.at, now));
            let expected = write.map(|write| expect(guard, write, now));
            (decision, expected)
        };
        let (decision, expected) = run.guard.decide(&incoming, expect).await;
        match expected {
            Some(Some(id)) if self.retry_could_be_read() => self.guarding = Some(Guarding::Write(id)),
            Some(id) => {
                self.guarding = id.map(Guarding::Write);
                self.do_not_hide(Remark::AtCapacity);
            }
            None => {}
        }
        self.follow(decision)
    }

    /// How the guard is to keep this call. None if no fault is going to hide its reply, or that does no harm.
    fn protection(&self) -> Option<Protection> {
        if self.request.method != Method::CallTool || self.course() != Course::ReplyHidden {
            return None;
        }
        let (tools, name) = (&self.run.tools, &self.request.name);
        let is_deferred = self.has_role(Role::defers);
        match tools.writes(name) {
            Some(false) => None,
            _ if !self.run.experiment().guard || tools.is_idempotent(name) => {
                is_deferred.then_some(Protection::OrderOnly)
            }
            None if ToolName::new(name).plainly_reads() => Some(Protection::OneReplay),
            Some(true) | None => Some(Protection::Full),
        }
    }

    fn course(&self) -> Course {
        if self.has_role(|role| !role.runs_tool() && !role.defers()) {
            Course::Stopped
        } else if self.has_role(Role::hides) {
            Course::ReplyHidden
        } else {
            Course::Clear
        }
    }

    fn incoming<'a>(&self, run: &Run, call: &'a Fingerprint, arrived: Time) -> Incoming<'a> {
        let name = &self.request.name;
        let seems_to_read =
            run.tools.writes(name).is_none() && (ToolName::new(name).plainly_reads() || run.is_status_tool(name));
        Incoming { call, arrived, seems_to_read, course: self.course() }
    }

    fn as_hidden(&self, protection: Protection, arrived: Time, now: Time) -> HiddenWrite {
        HiddenWrite {
            id: fastrand::u64(..),
            server: self.run.plan.server.clone(),
            tool: self.request.public_name(),
            call: self.run.fingerprint(&self.request),
            protection,
            fate: if self.has_role(Role::defers) { Fate::Deferred } else { Fate::Running },
            age: now - arrived,
            lasts: None,
        }
    }

    /// A retry that is too large to be read would go past the guard.
    fn retry_could_be_read(&self) -> bool {
        self.request.message.bytes().len() <= self.run.sidecar.request_budget.max_guarded_request()
    }

    fn follow(&mut self, decision: Decision) -> Option<Text> {
        let (action, reply) = match decision {
            Decision::Forward | Decision::Wait => return None,
            Decision::ForwardInDoubt => {
                self.answer.forwarded_in_doubt = true;
                return None;
            }
            Decision::Replay { write, reply } => {
                // There is no write left to commit late.
                self.pass_over(Role::defers, None);
                self.guarding = Some(Guarding::Replay(write));
                (GuardAction::Replayed, json::set(&reply, "id", self.request.id.as_str()))
            }
            Decision::Refuse { why, .. } => {
                // No fault may turn a refusal into a success.
                self.pass_over_faults(None);
                (GuardAction::Refused, self.refusal(why))
            }
        };
        self.answer.guarded = true;
        self.answer.guard = Some(action);
        Some(reply.into())
    }

    fn refusal(&self, why: Refusal) -> String {
        const INTERNAL_ERROR: i32 = -32603;
        let mut reply = Reply::new(envelope::error(self.request.id.as_str(), INTERNAL_ERROR, why.text()));
        // A client that asked for a task expects no result yet.
        if !self.request.wants_task {
            reply.fail_as_tool(&self.request, why.text());
        }
        reply.message
    }

    fn note_what_it_asks_about(&mut self) {
        let (run, name) = (&self.run, &self.request.name);
        if !run.is_status_tool(name) {
            return;
        }
        let has_this_status_tool = |write: &HiddenWrite| {
            let facts = run.experiment().tool(&write.server, &write.tool);
            facts.is_some_and(|facts| facts.status_tools.iter().flatten().any(|status| status == name))
        };
        let call = run.fingerprint(&self.request);
        self.asks_about = run.guard.read(|guard| guard.asked_about(&call, has_this_status_tool));
    }

    /// Gives the guards of all pods the true reply before any fault hides it. If one cannot take it, none may.
    pub(super) async fn entrust_to_guard(&mut self) {
        let Some((Guarding::Write(id), truth)) = self.guarding.zip(self.truth.clone()) else { return };
        if self.answer.input_required {
            return self.end_guarding();
        }
        let fate = self.run.fate_of(&self.request, truth.as_str());
        let is_kept = self.run.guard.change(|guard, now| guard.record_fate(id, fate, now));
        let shared = match self.has_role(Role::hides) {
            true if is_kept => self.run.guard.share(id).await,
            true => Err(Remark::AtCapacity),
            false => return self.run.guard.change(|guard, now| guard.announce(id, now)),
        };
        if let Err(remark) = shared {
            self.pass_over(Role::hides, Some(remark));
            self.run.guard.change(|guard, now| guard.announce(id, now));
        }
    }

    pub(super) fn do_not_hide(&mut self, remark: Remark) {
        self.pass_over(Role::hides, Some(remark));
        self.end_guarding();
    }

    /// For a call whose reply, or lack of one, is the server's own doing.
    pub(super) fn end_guarding(&mut self) {
        if let Some(Guarding::Write(id)) = self.guarding.take() {
            self.run.guard.change(|guard, now| guard.note(id, GuardEvent::Ended, now));
        }
    }

    /// Tells the guard what the agent got.
    pub(super) fn report_to_guard(&mut self, outcome: Outcome, shown: Option<&Text>) {
        let has_true_reply = shown.is_some() && outcome != Outcome::NoReply && !self.answer.spoiled;
        if !self.asks_about.is_empty() && has_true_reply && outcome == Outcome::Ok {
            let fate = shown.map(|shown| self.run.fate_of(&self.request, shown.as_str()));
            if matches!(fate, Some(Fate::Ran { .. })) {
                for write in std::mem::take(&mut self.asks_about) {
                    self.run.guard.change(|guard, now| guard.note(write, GuardEvent::StatusSeen, now));
                }
            }
        }
        let was_sent = self.answer.executed || self.answer.deferred || self.resumed;
        let Some(guarding) = self.guarding.take() else { return };
        self.run.guard.change(|guard, now| match guarding {
            Guarding::Write(id) if !was_sent => guard.note(id, GuardEvent::Ended, now),
            Guarding::Write(id) if has_true_reply => guard.reply_sent(id, now),
            Guarding::Replay(id) if has_true_reply => guard.note(id, GuardEvent::Replayed, now),
            Guarding::Write(id) | Guarding::Replay(id) => guard.client_gave_up(id, now),
        });
    }
}

/// The write's id, if the guard has room for it.
fn expect(guard: &mut Guard, write: HiddenWrite, now: Time) -> Option<u64> {
    let (id, is_running) = (write.id, write.fate == Fate::Running);
    if !guard.expect(write, now) {
        return None;
    }
    // A late commit is shared with a wait for the answer, before its error goes out.
    if is_running {
        guard.announce(id, now);
    }
    Some(id)
}

impl Run {
    /// What a tool's reply says became of its call.
    pub(super) fn fate_of(&self, request: &super::Request, message: &str) -> Fate {
        let reply = Some(Arc::from(message));
        let message = Message::new(message);
        let facts = self.experiment().tool(&self.plan.server, &request.name);
        let only_reads = self.only_reads(&request.name);
        match message.kind() {
            envelope::Kind::Final(Outcome::Ok) => {
                let has_failed = failure::says_it_failed(message.result.unwrap_or_default(), facts, only_reads);
                if has_failed { Fate::Failed { reply } } else { Fate::Ran { reply } }
            }
            envelope::Kind::Final(_) => Fate::Failed { reply },
            envelope::Kind::InputRequired => Fate::Failed { reply: None },
            envelope::Kind::Task(_) => Fate::Unknown,
        }
    }
}
