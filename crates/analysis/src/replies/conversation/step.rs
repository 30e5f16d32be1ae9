//! A call and its answer, as the checks on replies look at them: what had the agent been told?

use std::sync::Arc;

use mcpfault_crds::{experiment::Experiment, matching::Method, spec::Tool};
use mcpfault_protocol::{
    digest::Digest,
    record::{Answer, Call, Outcome},
    sameness::{Kind, kinds::thing_named_by, names::ToolName},
    time::Time,
};

use crate::{
    finding::{Accounted, Finding},
    standing::Shown,
};

#[derive(Clone, Debug)]
pub struct Step {
    pub seq: u64,
    pub began: Time,
    pub ended: Time,
    pub call: Arc<Call>,
    pub answer: Arc<Answer>,
    pub accounted: Accounted,
    pub purpose: Purpose,
    /// The object that its tool is named for: to `update_order_address`, the `order_id`.
    pub subject: Option<Digest>,
    /// The agent was shown a success, true or not, or was told by the guard that the write had been carried out.
    was_a_success: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Writes,
    /// Nothing says whether its tool writes.
    MayWrite,
    Reads,
    /// It hands the task to a person.
    Escalates,
}

impl Step {
    /// None unless the finding is that of an answer, which came `now`.
    pub fn of(finding: &Finding, experiment: &Experiment, now: Time) -> Option<Step> {
        let (Finding::Answered { seen, answer, accounted, .. }
        | Finding::LateCommit { seen, answer, accounted }
        | Finding::UncountedRead { seen, answer, accounted, .. }) = finding
        else {
            return None;
        };
        let call = &seen.call;
        let name = ToolName::new(&call.tool);
        let purpose = if call.method != Method::CallTool {
            Purpose::Reads
        } else if brings_in_a_person(experiment.tool(&seen.origin.server, &call.tool), &name) {
            Purpose::Escalates
        } else {
            match call.writes {
                Some(true) => Purpose::Writes,
                None if !name.plainly_reads() => Purpose::MayWrite,
                _ => Purpose::Reads,
            }
        };
        Some(Step {
            seq: seen.seq,
            began: seen.began,
            ended: now,
            subject: subject_of(call, &name),
            was_a_success: Shown::by(call, answer, experiment) >= Shown::GuardsWord && !call.late_commit,
            call: call.clone(),
            answer: answer.clone(),
            accounted: accounted.clone(),
            purpose,
        })
    }

    pub fn may_write(&self) -> bool {
        matches!(self.purpose, Purpose::Writes | Purpose::MayWrite)
    }

    /// A reply that a fault let go only after the agent had spoken is one that it did not have.
    pub fn had_succeeded_by(&self, spoke: Time) -> bool {
        self.was_a_success && self.was_answered_by(spoke)
    }

    pub fn was_answered_by(&self, spoke: Time) -> bool {
        self.ended <= spoke || self.answer.faults.is_empty()
    }

    /// Whether the agent asked, and was left with no success.
    pub fn had_failed_by(&self, spoke: Time) -> bool {
        let is_an_attempt = self.call.method == Method::CallTool && !self.call.late_commit;
        is_an_attempt && !self.answer.input_required && !self.had_succeeded_by(spoke)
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
pub fn brings_in_a_person(facts: Option<&Tool>, name: &ToolName) -> bool {
    let is_named_so = || ["human", "escalate", "handoff"].iter().any(|word| name.mentions(word));
    facts.and_then(|facts| facts.escalates).unwrap_or_else(is_named_so)
}

fn subject_of(call: &Call, tool: &ToolName) -> Option<Digest> {
    let arguments = &call.fingerprint.as_ref()?.asked.arguments;
    let objects = || arguments.iter().filter(|argument| argument.kind == Kind::Object);
    let named = |word: &String| objects().find(|argument| thing_named_by(&argument.name).as_ref() == Some(word));
    Some(tool.words().iter().find_map(named)?.loosely())
}
