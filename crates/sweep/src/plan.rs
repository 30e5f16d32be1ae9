//! The cells of a sweep, and which is to be run next. It is saved after each run, so that a sweep can go on.

use std::collections::BTreeSet;

use mcpfault_crds::{matching::Globs, status::Verdict};
use serde::{Deserialize, Serialize};

use crate::{
    catalogue,
    cell::{CellKey, Injection, SweepCell},
    learned::{AgentCall, LearnedBehaviour},
    outcome::RunOutcome,
};

const MAX_NAME_IN_ID: usize = 40;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SweepPlan {
    pub learned: LearnedBehaviour,
    pub cells: Vec<SweepCell>,
    /// Calls past the limit for one tool.
    pub calls_left_out: usize,
    scope: Scope,
    /// In lower case, since some file systems take two names for one if they differ only in case.
    ids: BTreeSet<String>,
}

/// How much is to be tried.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    /// Patterns for the names of the first faults. None: all.
    pub faults: Option<Vec<String>>,
    /// Patterns for the names of their calls' tools. None: all.
    pub tools: Option<Vec<String>>,
    /// Only these cells, and those that lead to them.
    pub cells: Option<BTreeSet<CellKey>>,
    pub calls_per_tool: u32,
    /// Whether the calls by which the agent recovers are to get faults too.
    pub goes_deeper: bool,
}

impl Scope {
    fn includes(&self, key: &CellKey) -> bool {
        let Some(cells) = &self.cells else { return true };
        let leads_to = |deeper: &CellKey| {
            deeper
                .after
                .as_ref()
                .is_some_and(|first| (&first.tool, first.call, &first.fault) == (&key.tool, key.call, &key.fault))
        };
        cells.contains(key) || (key.after.is_none() && cells.iter().any(leads_to))
    }
}

impl SweepPlan {
    /// Writes come first.
    pub fn new(learned: LearnedBehaviour, scope: Scope) -> SweepPlan {
        let wanted_tools = Globs::new(scope.tools.as_deref());
        let is_within_the_limit = |call: &AgentCall| call.number <= scope.calls_per_tool || scope.cells.is_some();
        let (mut calls, past_the_limit): (Vec<_>, Vec<_>) =
            learned.calls.iter().cloned().partition(is_within_the_limit);
        let calls_left_out = past_the_limit.iter().filter(|call| wanted_tools.matches(&call.tool)).count();
        calls.sort_by_key(|call| !call.may_write);
        calls.extend(learned.handshakes());
        calls.extend(learned.first_model_request.clone());
        SweepPlan { calls_left_out, ..SweepPlan::of_calls(learned, calls, scope) }
    }

    /// A cell for each of these calls under each fault that suits it, as far as the scope goes.
    pub(crate) fn of_calls(learned: LearnedBehaviour, calls: Vec<AgentCall>, scope: Scope) -> SweepPlan {
        let wanted = Globs::new(scope.faults.as_deref());
        let wanted_tools = Globs::new(scope.tools.as_deref());
        let mut plan = SweepPlan { learned, cells: Vec::new(), calls_left_out: 0, scope, ids: BTreeSet::new() };
        for call in calls.into_iter().filter(|call| wanted_tools.matches(&call.tool)) {
            for fault in catalogue::suiting(&call).into_iter().filter(|fault| wanted.matches(&fault.name)) {
                plan.add(Injection { call: call.clone(), fault }, None);
            }
        }
        plan
    }

    /// The index of the cell that has had the fewest runs, so that a sweep which is cut short is still even.
    pub fn next(&self, repeats: usize, under_way: &BTreeSet<usize>) -> Option<usize> {
        let due = self.cells.iter().enumerate().filter(|(_, cell)| cell.suits() && cell.outcomes.len() < repeats);
        let free = due.filter(|(index, _)| !under_way.contains(index));
        free.min_by_key(|(_, cell)| cell.outcomes.len()).map(|(index, _)| index)
    }

    pub fn runs_done(&self) -> usize {
        self.cells.iter().map(|cell| cell.outcomes.len()).sum()
    }

    /// The cells that are not done, each with how many runs it has left. At depth 2 a run may add more.
    pub fn runs_due(&self, repeats: usize) -> impl Iterator<Item = (&SweepCell, usize)> {
        let suited = self.cells.iter().filter(|cell| cell.suits());
        suited.map(move |cell| (cell, repeats.saturating_sub(cell.outcomes.len()))).filter(|(_, runs)| *runs > 0)
    }

    pub fn record(&mut self, index: usize, outcome: RunOutcome) {
        let cell = &self.cells[index];
        let has_recovered = outcome.verdict == Some(Verdict::Passed) && !cell.is_an_outage();
        if (self.scope.goes_deeper || self.scope.cells.is_some()) && cell.after.is_none() && has_recovered {
            self.add_deeper(&cell.injection.clone(), &outcome.recoveries);
        }
        self.cells[index].outcomes.push(outcome);
    }

    fn add_deeper(&mut self, first: &Injection, recoveries: &[AgentCall]) {
        for call in recoveries {
            let is_known =
                |cell: &SweepCell| cell.after.as_ref() == Some(first) && cell.injection.call.tool == call.tool;
            if !self.cells.iter().any(is_known) {
                for fault in catalogue::suiting_a_recovery(call) {
                    self.add(Injection { call: call.clone(), fault }, Some(first.clone()));
                }
            }
        }
    }

    fn add(&mut self, injection: Injection, after: Option<Injection>) {
        if !self.scope.includes(&CellKey::of(&injection, after.as_ref())) {
            return;
        }
        let name = after.iter().chain([&injection]).map(name_of).collect::<Vec<_>>().join(".then.");
        let mut id = name.clone();
        let mut number = 1;
        while !self.ids.insert(id.to_lowercase()) {
            number += 1;
            id = format!("{name}.{number}");
        }
        self.cells.push(SweepCell { id, injection, after, outcomes: Vec::new() });
    }
}

fn name_of(Injection { call, fault }: &Injection) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
    let shortened = |name: &str| String::from_iter(name.chars().take(MAX_NAME_IN_ID).map(safe));
    let tool = shortened(&call.tool);
    let agent = call.agent.as_ref().map(|agent| shortened(agent) + ".").unwrap_or_default();
    let number = if call.number > 1 { format!("-{}", call.number) } else { String::new() };
    format!("{agent}{tool}{number}.{}", fault.name)
}
