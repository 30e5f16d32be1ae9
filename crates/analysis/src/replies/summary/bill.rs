//! The model's tokens, by stage and agent.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TokenUsage {
    pub input: u64,
    pub output: u64,
}

impl TokenUsage {
    pub fn total(self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

/// By stage.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TokenBill(pub BTreeMap<String, StageBill>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StageBill {
    /// Of the model calls that began in it.
    pub by_agent: BTreeMap<String, TokenUsage>,
    /// The tasks that count as its own, and all their tokens, whenever those were spent.
    pub tasks: u64,
    pub task_tokens: u64,
}

impl TokenBill {
    /// For a source that gives only a task's sum, which counts as input.
    pub fn of_a_task(stage: &str, agent: &str, tokens: u64) -> TokenBill {
        let by_agent = BTreeMap::from([(agent.into(), TokenUsage { input: tokens, output: 0 })]);
        TokenBill(BTreeMap::from([(stage.into(), StageBill { by_agent, tasks: 1, task_tokens: tokens })]))
    }

    pub fn stage(&mut self, stage: &str) -> &mut StageBill {
        self.0.entry(stage.into()).or_default()
    }

    pub fn add(&mut self, other: &TokenBill) {
        self.combine(other, u64::saturating_add);
    }

    pub fn take_back(&mut self, other: &TokenBill) {
        self.combine(other, u64::saturating_sub);
    }

    fn combine(&mut self, other: &TokenBill, with: fn(u64, u64) -> u64) {
        for (stage, theirs) in &other.0 {
            let own = self.stage(stage);
            own.tasks = with(own.tasks, theirs.tasks);
            own.task_tokens = with(own.task_tokens, theirs.task_tokens);
            for (agent, usage) in &theirs.by_agent {
                let own = own.by_agent.entry(agent.clone()).or_default();
                *own = TokenUsage { input: with(own.input, usage.input), output: with(own.output, usage.output) };
            }
        }
    }

    /// Each stage, agent and its tokens.
    pub fn cells(&self) -> impl Iterator<Item = (&str, &str, TokenUsage)> {
        self.0
            .iter()
            .flat_map(|(stage, bill)| bill.by_agent.iter().map(move |(agent, usage)| (&**stage, &**agent, *usage)))
    }

    /// Of the stages and agents that `is_counted` takes. None if nothing told of any.
    pub fn total(&self, is_counted: impl Fn(&str, &str) -> bool) -> Option<u64> {
        let counted = self.cells().filter(|(stage, agent, _)| is_counted(stage, agent));
        counted.map(|(.., usage)| usage.total()).reduce(u64::saturating_add)
    }
}
