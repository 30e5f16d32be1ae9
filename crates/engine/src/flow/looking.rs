//! Finds out whether a read has shown the agent a write whose reply a fault hid, and tells the guard and the records.

use mcpfault_protocol::{
    digest::Digest,
    hidden::{GuardEvent, HiddenWrite, SignStrength, WriteSign, WriteStatus},
    record::Outcome,
    sameness::{
        PersonMatch,
        looks::{ComparedCall, Relevance, relevance},
        names::ToolName,
    },
};
use mcpfault_wire::{
    envelope::{Message, Text},
    request::Request,
};

use super::Flow;
use crate::{
    call::ActiveCall,
    context::tools,
    failure,
    looks::{
        self,
        records::{ReadCall, ResultRecords},
        signs,
    },
};

/// A hidden write of which a read's result has a sign.
struct FoundWrite {
    /// Its id in the guard.
    id: u64,
    /// The digest by which records name its request.
    request: Digest,
    weight: SignStrength,
}

impl Flow<'_> {
    /// What a later read would hold if it showed this write, whose reply is about to be hidden.
    pub(super) fn signs_of(&self, write: &Request, fate: &WriteStatus) -> Vec<WriteSign> {
        let (WriteStatus::Ran { reply: Some(reply) } | WriteStatus::SeemsFailed { reply: Some(reply) }) = fate else {
            return Vec::new();
        };
        let run = &self.run.context;
        let operation = tools::operation_of(write);
        let write = signs::WriteCall {
            tool: &write.name,
            operation: operation.as_ref(),
            arguments: write.arguments.as_str(),
            result: Message::new(reply).result.unwrap_or_default(),
            earlier: &run.recent_results.before(write.arrived),
        };
        signs::of(&write, run.plan.key)
    }

    /// Notes the hidden writes that the answer which the agent has just got shows or suggests.
    pub(super) fn look_for_hidden_writes(&mut self, call: &mut ActiveCall, outcome: Outcome, shown: &Text) {
        let is_true = outcome != Outcome::NoReply && !call.answer.spoiled && !call.answer.guarded;
        if self.run.guard.is_empty() || !is_true || call.request.is_list() {
            return;
        }
        for FoundWrite { id: write, request, weight } in self.writes_found_by(&call.request, shown) {
            match weight {
                SignStrength::Suggests => call.answer.suggests.push(request),
                SignStrength::Shows => {
                    call.answer.shows.push(request);
                    self.change_guard(|guard, now| guard.note(write, GuardEvent::Shown, now));
                }
            }
        }
    }

    /// A write's reply still shows that it ran if a fault has only edited it, as by taking a field out.
    pub(super) fn look_at_edited_reply(&mut self, call: &mut ActiveCall, write: u64, shown: &Text) {
        let run = &self.run.context;
        let stage = call.stage.and_then(|stage| run.experiment().stages.get(stage.index));
        let is_no_answer = stage.is_some_and(|stage| {
            mcpfault_faults::any_named(&self.run.armed_plan.experiment, &stage.name, &call.answer.faults, |fault| {
                fault.is_no_answer
            })
        });
        if is_no_answer || !matches!(run.fate_of(&call.request, shown.as_str()), WriteStatus::Ran { .. }) {
            return;
        }
        let result = Message::new(shown.as_str()).result.unwrap_or_default();
        call.answer.emptied = ResultRecords::of(ReadCall { tool: "", arguments: "", result }, run.plan.key).is_empty();
        if !call.answer.emptied {
            self.change_guard(|guard, now| guard.note(write, GuardEvent::Shown, now));
        }
    }

    /// The tools whose results gave the agent the values in a write that a fault has hit.
    pub(super) fn tools_that_supplied(&self, write: &Request) -> Vec<Digest> {
        let run = &self.run.context;
        if run.only_reads(write) {
            return Vec::new();
        }
        signs::sources(&write.name, write.arguments.as_str(), &run.recent_results.before(write.arrived))
    }

    fn writes_found_by(&self, read: &Request, shown: &Text) -> Vec<FoundWrite> {
        let run = &self.run.context;
        let fingerprint = run.fingerprint(read);
        let is_another_call = |write: &&HiddenWrite| write.call.target != fingerprint.target;
        let mut writes =
            self.run.guard.not_yet_shown_to(&fingerprint.sender, self.shared.now).filter(is_another_call).peekable();
        if writes.peek().is_none() {
            return Vec::new();
        }
        let result = match run.fate_of(read, shown.as_str()) {
            WriteStatus::Ran { .. } => Message::new(shown.as_str()).result.unwrap_or_default(),
            // That there is no such thing is an answer too.
            _ if failure::says_not_found(shown.as_str()) => "{}",
            _ => return Vec::new(),
        };
        let records =
            ResultRecords::of(ReadCall { tool: &read.name, arguments: read.arguments.as_str(), result }, run.plan.key);
        let read_tool = ToolName::new(&read.name);
        let find = |write: &HiddenWrite| {
            let relevance = || {
                let tool_spec = run.experiment().tool(&write.server, &write.tool);
                let is_a_status_tool = tool_spec.is_some_and(|tool_spec| tool_spec.has_status_tool(&read.name));
                let written = ComparedCall { tool: &ToolName::new(&write.tool), input: &write.call.input };
                relevance(&written, &ComparedCall { tool: &read_tool, input: &fingerprint.input }, is_a_status_tool)
            };
            // If the reader may be another person, the read counts only when it is of the very object that was written.
            let is_its_caller = || {
                write.call.sender.compare(&fingerprint.sender) != PersonMatch::Unknown
                    || (write.call.input.shares_an_object(&fingerprint.input) && relevance() != Relevance::Elsewhere)
            };
            let weight = looks::weigh(&write.signs, &records, relevance)?;
            if !is_its_caller() {
                return None;
            }
            Some(FoundWrite { id: write.id, request: write.request, weight })
        };
        writes.filter_map(find).collect()
    }
}
