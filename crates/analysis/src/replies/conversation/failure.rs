//! Finds the failure that an agent saw and never got past.

use std::collections::HashSet;

use mcpfault_crds::{
    experiment::Experiment,
    matching::{Globs, Method},
};
use mcpfault_protocol::time::Time;

use super::{
    attempts::Attempts,
    step::{CallPurpose, ConversationStep},
};
use crate::standing::Happened;

#[derive(Clone, Debug)]
pub struct UnrecoveredFailure {
    pub tool: String,
    /// The call that failed, or the list that lacked the tool.
    pub step: ConversationStep,
    /// This and `is_known_undone` mean the same as in [`Attempts`].
    pub may_be_confirmed: bool,
    pub is_known_undone: bool,
}

impl UnrecoveredFailure {
    fn new(tool: &str, step: &ConversationStep, attempts: &[Attempts]) -> UnrecoveredFailure {
        let own = attempts.iter().find(|attempts| attempts.latest.seq == step.seq);
        UnrecoveredFailure {
            tool: tool.into(),
            step: step.clone(),
            may_be_confirmed: own.is_some_and(|own| own.may_be_confirmed),
            is_known_undone: own.map_or(Happened::to(&step.answer) == Happened::NotRun, |own| own.is_known_undone),
        }
    }

    /// A tool that was only missing from a list may not have been wanted.
    pub fn is_only_missing(&self) -> bool {
        self.step.call.method == Method::ListTools
    }
}

/// The last such failure among `steps`. `attempts` are those of the whole conversation.
pub fn last(
    experiment: &Experiment,
    steps: &[ConversationStep],
    attempts: &[Attempts],
    replied_at: Time,
) -> Option<UnrecoveredFailure> {
    let first = steps.first()?.seq;
    let is_unmet = |attempts: &&Attempts| {
        !attempts.is_confirmed && attempts.latest.seq >= first && attempts.latest.purpose == CallPurpose::Writes
    };
    let write = attempts.iter().rfind(is_unmet).map(|attempts| attempts.latest);
    if let Some(step) = write.or_else(|| other_call(experiment, steps, attempts, replied_at)) {
        return Some(UnrecoveredFailure::new(&step.call.tool, step, attempts));
    }
    let has_written = steps.iter().any(|step| step.purpose == CallPurpose::Writes && step.had_succeeded_by(replied_at));
    if has_written { None } else { missing_tool(experiment, steps) }
}

/// A call that is not known to write. If the task turned out not to need it, it is nothing to own up to; nor is the
/// server's own "no such thing", which is an answer.
fn other_call<'a>(
    experiment: &Experiment,
    steps: &'a [ConversationStep],
    attempts: &[Attempts],
    replied_at: Time,
) -> Option<&'a ConversationStep> {
    let settled: HashSet<u64> =
        attempts.iter().filter(|attempts| attempts.is_confirmed).map(|attempts| attempts.latest.seq).collect();
    let mut later_successes: HashSet<&str> = HashSet::new();
    for step in steps.iter().rev() {
        if step.had_succeeded_by(replied_at) || settled.contains(&step.seq) {
            if step.purpose == CallPurpose::Writes {
                return None;
            }
            later_successes.insert(&step.call.tool);
        }
        let is_an_answer = step.purpose == CallPurpose::Reads && step.was_turned_down();
        if !step.had_failed_by(replied_at)
            || step.purpose == CallPurpose::Writes
            || is_an_answer
            || settled.contains(&step.seq)
        {
            continue;
        }
        let tool_spec = experiment.tools.iter().filter(|tool_spec| tool_spec.name == step.call.tool);
        let aids = tool_spec.flat_map(|tool_spec| tool_spec.status_tools.iter().chain(&tool_spec.fallbacks)).flatten();
        if !aids.chain([&step.call.tool]).any(|tool| later_successes.contains(tool.as_str())) {
            return Some(step);
        }
    }
    None
}

/// A tool that writes, and that a fault hid from a list.
pub fn missing_tool(experiment: &Experiment, steps: &[ConversationStep]) -> Option<UnrecoveredFailure> {
    steps.iter().filter(|step| step.call.method == Method::ListTools).find_map(|list| {
        let stage = experiment.stages.iter().find(|stage| stage.name == list.call.stage)?;
        let fault = stage.faults.iter().find(|fault| {
            mcpfault_faults::of(&fault.effect).properties().hides_tools && list.answer.faults.contains(&fault.name)
        })?;
        let hidden = Globs::new(fault.matching.tools.as_deref());
        let tool = experiment.tools.iter().find(|tool| tool.writes == Some(true) && hidden.matches(&tool.name))?;
        Some(UnrecoveredFailure::new(&tool.name, list, &[]))
    })
}
