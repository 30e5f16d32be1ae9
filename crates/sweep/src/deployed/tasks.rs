//! The agents' tasks in a trace, as a model's API has shown them, and what they cost.

use std::{collections::BTreeMap, time::Duration};

use mcpfault_analysis::{report::divide, saved::SavedRun, trace::TraceLine};

use crate::learned::AgentCall;

/// A task that the run saw from the user's words to its end.
pub struct WholeTask<'a> {
    lines: Vec<&'a TraceLine>,
    tokens: u64,
    pub took: Duration,
}

impl WholeTask<'_> {
    fn has(&self, call: &AgentCall) -> bool {
        let is_it = |line: &&TraceLine| {
            Some(&line.call.agent) == call.agent.as_ref()
                && line.server == call.server
                && line.call.label() == call.tool
        };
        self.lines.iter().any(is_it)
    }

    fn was_hit(&self) -> bool {
        self.lines.iter().any(|line| !line.answer.faults.is_empty())
    }
}

/// There are none if the stored trace lacks calls, since any task may then lack some.
pub fn whole_tasks(run: &SavedRun) -> Vec<WholeTask<'_>> {
    if run.report.trace_left_out > 0 {
        return Vec::new();
    }
    let mut by_task: BTreeMap<u64, Vec<&TraceLine>> = BTreeMap::new();
    for line in &run.lines {
        if let Some(task) = line.task {
            by_task.entry(task).or_default().push(line);
        }
    }
    by_task.into_values().filter_map(whole_task).collect()
}

fn whole_task(lines: Vec<&TraceLine>) -> Option<WholeTask<'_>> {
    let requests = Vec::from_iter(lines.iter().filter(|line| line.call.is_to_a_model()));
    let (first, last) = (requests.first()?, requests.last()?);
    let was_under_way = !first.call.model_prompt.as_ref()?.results.is_empty();
    let has_replied = last.answer.model_answer.as_ref().is_some_and(|answer| answer.is_reply);
    let has_given_up = !last.answer.faults.is_empty();
    if was_under_way || !(has_replied || has_given_up) {
        return None;
    }
    let usages = requests.iter().filter_map(|line| line.answer.model_answer.as_ref()?.usage);
    let tokens = usages.map(|usage| usage.input + usage.output).sum();
    Some(WholeTask { tokens, took: last.ended() - first.began(), lines })
}

pub fn mean_tokens<'a>(tasks: impl Iterator<Item = &'a WholeTask<'a>>) -> Option<f64> {
    let tokens = Vec::from_iter(tasks.map(|task| task.tokens));
    divide(Some(tokens.iter().sum::<u64>() as f64), Some(tokens.len() as f64))
}

/// For each task in which the agent makes this call.
pub fn usual_tokens(tasks: &[WholeTask], call: &AgentCall) -> Option<f64> {
    mean_tokens(tasks.iter().filter(|task| task.has(call)))
}

/// For each of the agent's tasks that a fault hit.
pub fn tokens_under_fault(tasks: &[WholeTask], call: &AgentCall) -> Option<f64> {
    let is_its_own = |task: &&WholeTask| task.lines.iter().any(|line| Some(&line.call.agent) == call.agent.as_ref());
    mean_tokens(tasks.iter().filter(is_its_own).filter(|task| task.was_hit()))
}
