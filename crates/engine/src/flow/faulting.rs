//! Puts a reply through its call's faults, and sends the server any copies of the call that they ask for.

use std::{sync::Arc, time::Duration};

use mcpfault_crds::matching::Method;
use mcpfault_faults::{ApplyResult, CallContext, FaultRole, Hold, Reply, cursor};
use mcpfault_protocol::{
    digest::Digest,
    record::{Outcome, Remark},
};
use mcpfault_wire::{
    envelope::{Message, Text},
    request::Request,
};

use super::{Flow, schemas::widen_schemas};
use crate::{
    action::CallId,
    armed::ArmedFault,
    call::{
        ActiveCall,
        background::BackgroundRequest,
        faults::FaultHit,
        phase::{AnsweredCall, CallPhase, FaultedCall, ProgressSchedule, StatusLine, TrueReply},
    },
    identity::RequestContent,
    run::waiting::NO_DEADLINE,
    shared::OWN_REQUEST_TIMEOUT,
};

/// How long a reply waits for the server to take the copies of its call.
const COPIES_TIMEOUT: Duration = Duration::from_secs(5);
/// A changed reply that is larger counts against the budget. The cap on held calls bounds the smaller ones.
const SMALL_REPLY_BYTES: usize = 4096;

/// What came of applying one fault.
struct AppliedFault {
    hit: FaultHit,
    fired: ApplyResult,
    hold: Option<Hold>,
}

impl Flow<'_> {
    pub(super) fn apply_faults(&mut self, mut answered: AnsweredCall) {
        let call = &mut answered.sent.call;
        let unfaulted = widen_schemas(call, answered.reply.as_str()).map_or(answered.reply.clone(), Text::from);
        let results_key = self.key_of_results(call);
        let earlier = results_key.and_then(|key| self.run.earlier_results.get(key).cloned());
        let begun = answered.carrier.status_line == StatusLine::GoneOut;
        let mut reply = Reply { begun, ..Reply::new(unfaulted.as_str().into()) };
        let mut applied = self.apply_each(call, earlier.as_ref(), &mut reply);

        cursor::follow(&call.request, &mut reply);
        let message = std::mem::take(&mut reply.message);
        let shown = match self.charge_to_budget(message, &unfaulted, answered.true_reply.as_ref()) {
            Some(shown) => shown,
            None => {
                for fault in &mut applied {
                    fault.fired = Err(Remark::AtCapacity);
                }
                reply = Reply::default();
                with_no_fault(&call.request, unfaulted)
            }
        };
        let was_served_again =
            applied.iter().any(|applied| applied.fired.is_ok() && applied.hit.armed.traits.needs_earlier_result);
        for AppliedFault { hit, fired, hold } in applied {
            match fired {
                Ok(()) => self.note_fired(call, &hit, hold),
                Err(remark) => call.did_not_fire(&hit, Some(remark)),
            }
        }
        if !was_served_again
            && let Some(key) = results_key
            && let Some(true_reply) = &answered.true_reply
        {
            self.keep_result(key, call, true_reply);
        }
        self.give_back_turns(call);

        let (id, request) = (call.id, call.request.clone());
        let progress = reply.progress_every.map(|every| ProgressSchedule { every, next: self.shared.now + every });
        let faulted = FaultedCall { progress, answered, shown, transport: reply.transport, counts_as: reply.counts_as };
        if reply.copies == 0 {
            return self.hold(faulted);
        }
        self.run.calls.put(id, CallPhase::AwaitingCopies(faulted), self.shared.now + COPIES_TIMEOUT);
        self.send_copy(id, request, reply.copies);
    }

    fn apply_each(&mut self, call: &mut ActiveCall, earlier: Option<&Text>, reply: &mut Reply) -> Vec<AppliedFault> {
        let mut applied = Vec::new();
        for hit in std::mem::take(&mut call.faults.hits) {
            // If the tool has yet to run, there is no result to spoil: the fault waits for the re-send.
            let is_too_early = call.answer.input_required && !matches!(hit.role, FaultRole::Intercepts { .. });
            if call.has_fired(&hit) || is_too_early {
                call.did_not_fire(&hit, None);
                continue;
            }
            // Padding takes time to make, and would only be thrown away.
            let fired = if hit.armed.traits.adds_tokens && !self.shared.budget.has_room_to_hold() {
                Err(Remark::AtCapacity)
            } else {
                hit.armed.with_call_context(&self.run.context, &call.request, hit.draw, |context| {
                    hit.fault().apply(&CallContext { earlier: earlier.map(Text::as_str), ..context }, reply)
                })
            };
            applied.push(AppliedFault { hit, fired, hold: reply.hold.take() });
        }
        applied
    }

    /// The reply in memory that is accounted for. None if there is no room, and the server's own can go out instead.
    fn charge_to_budget(&self, message: String, unfaulted: &Text, true_reply: Option<&TrueReply>) -> Option<Text> {
        if message == unfaulted.as_str() {
            Some(unfaulted.clone())
        } else if message.len() <= SMALL_REPLY_BYTES || true_reply.is_none() {
            Some(message.into())
        } else {
            Text::of(self.shared.budget.adopt(message.into_bytes())?).ok()
        }
    }

    fn note_fired(&mut self, call: &mut ActiveCall, hit: &FaultHit, hold: Option<Hold>) {
        call.fire(hit);
        call.answer.spoiled |= hit.role.changes_answer();
        let (run, request) = (&self.run.context, call.request.clone());
        let may_have_an_older_schema =
            || request.method == Method::CallTool && !run.tools.listed_by(run.source(request.client.address));
        if hit.fault().properties().depends_on_listing && may_have_an_older_schema() {
            call.note(hit.armed.name(), Remark::ListedEarlier);
        }
        if let Some(hold) = hold {
            let earlier = call.faults.held_until.unwrap_or(self.shared.now);
            call.faults.held_until = Some(match hold {
                Hold::For(delay) => earlier + delay,
                Hold::UntilAge(age) => earlier.max(request.arrived + age),
                Hold::UntilFaultEnds => NO_DEADLINE,
            });
        }
        self.start_ban(call, hit);
    }

    /// Where true results of this request are kept, if any fault may want an earlier one.
    pub(super) fn key_of_results(&self, call: &ActiveCall) -> Option<Digest> {
        let wants_it = |armed: &Arc<ArmedFault>| armed.traits.needs_earlier_result && armed.matches(&call.request);
        if !self.run.armed_plan.faults().any(wants_it) {
            return None;
        }
        let plan = &self.run.context.plan;
        Some(RequestContent::of(&call.request, plan).with_credentials(plan.key, &call.request.client))
    }

    pub(super) fn keep_result(&mut self, key: Digest, call: &ActiveCall, true_reply: &TrueReply) {
        let succeeded = call.answer.true_outcome == Some(Outcome::Ok) && !call.answer.input_required;
        if succeeded && let Some(result) = Message::new(true_reply.message.as_str()).result {
            // A copy, so that it does not keep the whole message's memory.
            self.run.earlier_results.insert(key, result.to_owned().into(), result.len());
        }
    }

    /// Copies go one after another. The call's reply goes on when none is `left`.
    pub(super) fn send_copy(&mut self, call: CallId, request: Arc<Request>, left: u32) {
        let Some(left) = left.checked_sub(1) else {
            let phase = self.run.calls.take_if(call, |phase| matches!(phase, CallPhase::AwaitingCopies(_)));
            if let Some(CallPhase::AwaitingCopies(faulted)) = phase {
                self.hold(faulted);
            }
            return;
        };
        let id = CallId(self.shared.next_id());
        self.shared.send_call(id, &request.client, request.message.as_str(), OWN_REQUEST_TIMEOUT);
        self.run.background_requests.put(id, BackgroundRequest::Copies { call, request, left }, NO_DEADLINE);
    }
}

fn with_no_fault(request: &Request, message: Text) -> Text {
    if !cursor::continues_cut_page(request) {
        return message;
    }
    let mut reply = Reply::new(message.as_str().into());
    cursor::follow(request, &mut reply);
    reply.message.into()
}
