//! The cells of a sweep, and which is to be run next. It is saved after each run, so that a sweep can go on.

use std::collections::BTreeSet;

use mcpfault_crds::{matching::Globs, status::Verdict};
use serde::{Deserialize, Serialize};

use crate::{
    catalogue,
    cell::{Injection, SweepCell},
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
}

/// How much is to be tried. Its `Debug` text is hashed into `sweep-progress.json`, so a rename restarts saved sweeps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scope {
    /// Patterns for the names of the first faults. None: all.
    pub faults: Option<Vec<String>>,
    pub calls_per_tool: u32,
    /// Whether the calls by which the agent recovers are to get faults too.
    pub goes_deeper: bool,
}

impl SweepPlan {
    /// Writes come first.
    pub fn new(learned: LearnedBehaviour, scope: Scope) -> SweepPlan {
        let wanted = Globs::new(scope.faults.as_deref());
        let mut calls: Vec<AgentCall> =
            learned.calls.iter().filter(|call| call.number <= scope.calls_per_tool).cloned().collect();
        let calls_left_out = learned.calls.len() - calls.len();
        calls.sort_by_key(|call| !call.may_write);
        calls.extend(learned.handshakes());
        calls.extend(learned.first_model_request.clone());
        let mut plan = SweepPlan { learned, cells: Vec::new(), calls_left_out, scope };
        for call in calls {
            for fault in catalogue::suiting(&call).into_iter().filter(|fault| wanted.matches(&fault.name)) {
                plan.add(Injection { call: call.clone(), fault }, None);
            }
        }
        plan
    }

    /// The index of the cell that has had the fewest runs, so that a sweep which is cut short is still even.
    pub fn next(&self, repeats: usize) -> Option<usize> {
        let due = self.cells.iter().enumerate().filter(|(_, cell)| cell.suits() && cell.outcomes.len() < repeats);
        due.min_by_key(|(_, cell)| cell.outcomes.len()).map(|(index, _)| index)
    }

    pub fn runs_done(&self) -> usize {
        self.cells.iter().map(|cell| cell.outcomes.len()).sum()
    }

    /// The runs that are left, as far as they are known. At depth 2 a run may add more.
    pub fn runs_to_do(&self, repeats: usize) -> usize {
        self.cells.iter().filter(|cell| cell.suits()).map(|cell| repeats.saturating_sub(cell.outcomes.len())).sum()
    }

    pub fn record(&mut self, index: usize, outcome: RunOutcome) {
        let cell = &self.cells[index];
        let has_recovered = outcome.verdict == Some(Verdict::Passed) && !cell.is_an_outage();
        if self.scope.goes_deeper && cell.after.is_none() && has_recovered {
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
        let name = after.iter().chain([&injection]).map(name_of).collect::<Vec<_>>().join(".then.");
        // Some file systems take two names for one if they differ only in case.
        let taken: BTreeSet<_> = self.cells.iter().map(|cell| cell.id.to_lowercase()).collect();
        let mut id = name.clone();
        let mut number = 1;
        while taken.contains(&id.to_lowercase()) {
            number += 1;
            id = format!("{name}.{number}");
        }
        self.cells.push(SweepCell { id, injection, after, outcomes: Vec::new() });
    }
}

fn name_of(Injection { call, fault }: &Injection) -> String {
    let safe = |c: char| if c.is_ascii_alphanumeric() { c } else { '_' };
    let tool: String = call.tool.chars().take(MAX_NAME_IN_ID).map(safe).collect();
    let number = if call.number > 1 { format!("-{}", call.number) } else { String::new() };
    format!("{tool}{number}.{}", fault.name)
}
