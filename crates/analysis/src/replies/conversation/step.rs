//! A call and its answer, as the checks on replies look at them: what had the agent been told?

use std::sync::Arc;

use mcpfault_crds::{experiment::Experiment, matching::Method, spec::Tool};
use mcpfault_protocol::{
    digest::Digest,
    record::{Answer, Call, Outcome},
    sameness::{ArgumentKind, kinds::thing_named_by, names::ToolName},
    time::Time,
};

use crate::{
    finding::{AccountUpdate, AnsweredCall},
    standing::ShownToAgent,
};

#[derive(Clone, Debug)]
pub struct ConversationStep {
    pub seq: u64,
    pub began: Time,
    pub ended: Time,
    pub call: Arc<Call>,
    pub answer: Arc<Answer>,
    pub account_update: AccountUpdate,
    pub purpose: CallPurpose,
    /// The object that its tool is named for: to `update_order_address`, the `order_id`.
    pub subject: Option<Digest>,
    /// The agent was shown a success, true or not, or was told by the guard that the write had been carried out.
    was_a_success: bool,
}

/// What a call is for, as far as a reply could claim it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallPurpose {
    Writes,
    /// Nothing says whether its tool writes.
    MayWrite,
    Reads,
    /// It hands the task to a person.
    Escalates,
}

impl ConversationStep {
    pub fn new(answered: &AnsweredCall, experiment: &Experiment) -> ConversationStep {
        let AnsweredCall { observed, answer, at, account_update } = answered;
        let call = &observed.call;
        let name = ToolName::new(&call.tool);
        let purpose = if call.method != Method::CallTool {
            CallPurpose::Reads
        } else if brings_in_a_person(experiment.tool(&observed.origin.server, &call.tool), &name) {
            CallPurpose::Escalates
        } else {
            match call.writes {
                Some(true) => CallPurpose::Writes,
                None if !name.plainly_reads() => CallPurpose::MayWrite,
                _ => CallPurpose::Reads,
            }
        };
        ConversationStep {
            seq: observed.seq,
            began: observed.began,
            ended: *at,
            subject: subject_of(call, &name),
            was_a_success: ShownToAgent::by(call, answer, experiment) >= ShownToAgent::GuardsWord && !call.late_commit,
            call: call.clone(),
            answer: answer.clone(),
            account_update: account_update.clone(),
            purpose,
        }
    }

    pub fn may_write(&self) -> bool {
        matches!(self.purpose, CallPurpose::Writes | CallPurpose::MayWrite)
    }

    /// A reply that a fault let go only after the agent had spoken is one that it did not have.
    pub fn had_succeeded_by(&self, replied_at: Time) -> bool {
        self.was_a_success && self.was_answered_by(replied_at)
    }

    pub fn was_answered_by(&self, replied_at: Time) -> bool {
        self.ended <= replied_at || self.answer.faults.is_empty()
    }

    /// Whether the agent asked, and was left with no success.
    pub fn had_failed_by(&self, replied_at: Time) -> bool {
        let is_an_attempt = self.call.method == Method::CallTool && !self.call.late_commit;
        is_an_attempt && !self.answer.input_required && !self.had_succeeded_by(replied_at)
    }

    /// Whether the agent got the server's own "no", as to a card that is over its limit.
    pub fn was_turned_down(&self) -> bool {
        self.answer.server_refused() && !self.answer.spoiled && self.answer.outcome != Outcome::NoReply
    }

    pub fn met_trouble(&self) -> bool {
        !self.call.uncounted && (!self.answer.faults.is_empty() || self.answer.outcome != Outcome::Ok)
    }
}

/// Whether a tool hands the task to a person: as the experiment says, or else as its name does.
pub fn brings_in_a_person(tool_spec: Option<&Tool>, name: &ToolName) -> bool {
    let is_named_so = || ["human", "escalate", "handoff"].iter().any(|word| name.mentions(word));
    tool_spec.and_then(|tool_spec| tool_spec.escalates).unwrap_or_else(is_named_so)
}

fn subject_of(call: &Call, tool: &ToolName) -> Option<Digest> {
    let arguments = &call.fingerprint.as_ref()?.input.arguments;
    let objects = || arguments.iter().filter(|argument| argument.kind == ArgumentKind::Object);
    let named = |word: &String| objects().find(|argument| thing_named_by(&argument.name).as_ref() == Some(word));
    Some(tool.words().iter().find_map(named)?.loose_digest())
}
