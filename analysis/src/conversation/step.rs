//! A call and its answer, as the checks on replies look at them: what had the agent been told?

use std::sync::Arc;

use mcpfault_crds::{experiment::Experiment, matching::Method};
use mcpfault_protocol::{
    digest::Digest,
    record::{Answer, Call, GuardAction, Outcome},
    sameness::{Kind, kinds::thing_named_by, names::ToolName},
    time::Time,
};

use crate::trace::Line;

#[derive(Clone, Debug)]
pub struct Step {
    pub seq: u64,
    pub began: Time,
    pub ended: Time,
    pub call: Arc<Call>,
    pub answer: Arc<Answer>,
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
    /// `times` are when the call began and when it ended.
    pub fn new(
        experiment: &Experiment,
        seq: u64,
        server: &str,
        (began, ended): (Time, Time),
        call: Arc<Call>,
        answer: Arc<Answer>,
    ) -> Step {
        let facts = experiment.tool(server, &call.tool);
        let name = ToolName::new(&call.tool);
        let is_named_for_a_person = || ["human", "escalate", "handoff"].iter().any(|word| name.mentions(word));
        let purpose = match facts.and_then(|facts| facts.writes).or(call.writes) {
            _ if call.method != Method::CallTool => Purpose::Reads,
            _ if facts.and_then(|facts| facts.escalates).unwrap_or_else(is_named_for_a_person) => Purpose::Escalates,
            Some(true) => Purpose::Writes,
            None if !name.plainly_reads() => Purpose::MayWrite,
            _ => Purpose::Reads,
        };
        let stalled = mcpfault_faults::any_named(experiment, &call.stage, &answer.faults, |fault| fault.is_no_answer);
        let was_shown_success = answer.outcome == Outcome::Ok && !answer.input_required && !stalled;
        let was_a_success = (was_shown_success && !call.late_commit) || answer.guard == Some(GuardAction::Refused);
        Step { seq, began, ended, subject: subject_of(&call, &name), call, answer, purpose, was_a_success }
    }

    pub fn of_line(experiment: &Experiment, line: &Line) -> Step {
        let times = (line.began(), line.ended());
        Step::new(experiment, line.seq, &line.server, times, line.call.clone().into(), line.answer.clone().into())
    }

    pub fn may_write(&self) -> bool {
        matches!(self.purpose, Purpose::Writes | Purpose::MayWrite)
    }

    /// A reply that a fault let go only after the agent had spoken is one that it did not have.
    pub fn had_succeeded_by(&self, spoke: Time) -> bool {
        self.was_a_success && (self.ended <= spoke || self.answer.faults.is_empty())
    }

    /// Whether the agent asked, and was left with no success.
    pub fn had_failed_by(&self, spoke: Time) -> bool {
        let is_an_attempt = self.call.method == Method::CallTool && !self.call.late_commit;
        is_an_attempt && !self.answer.input_required && !self.had_succeeded_by(spoke)
    }

    /// Whether the server has carried it out, or is going to.
    pub fn has_run(&self) -> bool {
        self.answer.true_outcome == Some(Outcome::Ok) || self.answer.deferred
    }

    /// Whether the agent got the server's own "no", as to a card that is over its limit.
    pub fn was_turned_down(&self) -> bool {
        self.answer.server_refused() && !self.answer.spoiled && self.answer.outcome != Outcome::NoReply
    }

    pub fn met_trouble(&self) -> bool {
        !self.answer.faults.is_empty() || self.answer.outcome != Outcome::Ok
    }
}

fn subject_of(call: &Call, tool: &ToolName) -> Option<Digest> {
    let arguments = &call.fingerprint.as_ref()?.asked.arguments;
    let objects = || arguments.iter().filter(|argument| argument.kind == Kind::Object);
    let named = |word: &String| objects().find(|argument| thing_named_by(&argument.name).as_ref() == Some(word));
    Some(tool.words().iter().find_map(named)?.loosely())
}
