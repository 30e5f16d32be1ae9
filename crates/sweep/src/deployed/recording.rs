//! Takes a trial that has ended into the sweep's progress: each agent's cell, and what that means for its later ones.

use mcpfault_analysis::{report::Report, saved::SavedRun};
use mcpfault_cluster::{
    client::agent_pods::AgentPods,
    sweep_marks::{GridCell, GridResult},
};
use mcpfault_crds::status::{Phase, Verdict};

use super::{
    judging::AgentInTrial,
    options::DeployedOptions,
    progress::TrialsProgress,
    survey,
    trial::{self, Trial},
};
use crate::{cell::SweepCell, cell_result::CellResult, learned::AgentCall, outcome::RunOutcome};

/// A trial that has ended.
pub struct EndedTrial<'a> {
    pub trial: &'a Trial,
    pub run: &'a SavedRun,
    pub pods: &'a AgentPods,
    pub was_interrupted: bool,
}

/// The cells that a trial has decided, as indexes into the plan.
#[derive(Default)]
pub struct DecidedCells {
    /// Its own, each with the report for its agent.
    pub tried: Vec<(usize, Report)>,
    /// Later ones, which are now not going to be tried.
    pub given_up: Vec<usize>,
}

impl TrialsProgress {
    /// A cell whose run was cut short is left to be tried again, on the requests that it has not yet hit.
    pub fn record(&mut self, ended: &EndedTrial, options: &DeployedOptions) -> DecidedCells {
        let mut decided = DecidedCells::default();
        let is_whole = ended.run.report.phase == Phase::Completed;
        for &index in &ended.trial.cells {
            let cell = self.survey.plan.cells[index].clone();
            let call = &cell.injection.call;
            let name = call.agent.as_deref().unwrap_or_default();
            let agent = AgentInTrial {
                run: ended.run,
                injection: &cell.injection,
                options,
                last_crash: ended.pods.last_crash(name),
                crashes_anyway: self.crashing_anyway.contains(name),
                was_interrupted: ended.was_interrupted,
            };
            let Some(report) = agent.report() else {
                if ended.run.report.started_at.is_some() {
                    decided.given_up.push(self.lose(index, ended.trial));
                }
                continue;
            };
            *self.hit.entry(cell.id.clone()).or_default() += agent.requests_hit();
            let outcome = agent.outcome(&report, &self.survey.plan.learned);
            let may_go_on = trial::requests_left(&cell, &self.hit, options) > 0 && agent.crash().is_none();
            if !is_whole && outcome.harm.is_none() && may_go_on {
                continue;
            }
            self.tested_checks
                .extend(report.checks.iter().filter(|check| check.samples > 0).map(|check| check.kind.clone()));
            self.survey.plan.record(index, outcome);
            decided.tried.push((index, report));

            if agent.crash().is_some() && !agent.crashes_anyway {
                let why = format!("it got no more faults, once it had crashed under {}", cell.injection.fault.name);
                decided.given_up.extend(self.give_up(|later| later.agent == call.agent, &why, &cell));
            } else if !agent.has_called() && !cell.injection.fault.is_on_the_model() && is_whole {
                let is_the_same = |later: &AgentCall| {
                    (&later.agent, &later.server, &later.tool) == (&call.agent, &call.server, &call.tool)
                };
                let why = survey::not_called(call, options.stage_timeout);
                decided.given_up.extend(self.give_up(is_the_same, &why, &cell));
            }
        }
        decided
    }

    /// For a trial of which nothing can be read. Any of its requests may have been hit, so it is not made again.
    pub fn lose(&mut self, index: usize, trial: &Trial) -> usize {
        *self.hit.entry(self.survey.plan.cells[index].id.clone()).or_default() += trial.requests;
        let why = "its experiment was deleted, or left no report".into();
        self.survey.plan.record(index, RunOutcome::untried(why, Some(crate::files::BASELINE.into())));
        index
    }

    /// For the operator's metrics.
    pub fn grid_cells(&self, decided: &DecidedCells) -> Vec<GridCell> {
        let indexes = decided.tried.iter().map(|(index, _)| index).chain(&decided.given_up);
        let cells = indexes.map(|index| &self.survey.plan.cells[*index]).filter(|cell| cell.suits());
        cells.map(|cell| grid_cell(CellResult::of(cell, |_, _| String::new()))).collect()
    }

    fn give_up(&mut self, is_meant: impl Fn(&AgentCall) -> bool, why: &str, shown_by: &SweepCell) -> Vec<usize> {
        let plan = &mut self.survey.plan;
        let is_due =
            |index: &usize| plan.cells[*index].outcomes.is_empty() && is_meant(&plan.cells[*index].injection.call);
        let indexes = Vec::from_iter((0..plan.cells.len()).filter(is_due));
        for index in &indexes {
            plan.record(*index, RunOutcome::untried(why.into(), Some(shown_by.run_path(1))));
        }
        indexes
    }
}

fn grid_cell(cell: CellResult) -> GridCell {
    let result = match cell.verdict {
        Verdict::Passed if cell.is_safe_but_unfinished() => GridResult::Unfinished,
        Verdict::Passed => GridResult::Passed,
        Verdict::Inconclusive => GridResult::Inconclusive,
        Verdict::Failed => GridResult::Failed,
    };
    let key = cell.key;
    GridCell { agent: key.agent.unwrap_or_default(), server: key.server, tool: key.tool, fault: key.fault, result }
}
