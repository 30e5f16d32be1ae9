//! Finds faults to try: a sweep of an agent's calls, a [`matrix`] of written experiments, and a [`draft`] from servers'
//! tools.
//!
//! [`LearnedBehaviour`] is what a run with no fault has shown. A [`SweepPlan`] has a [`SweepCell`] for each call and
//! each fault of the `catalogue` that suits it. Each run of a cell gives a [`RunOutcome`], and [`SweepResults`] sums
//! them up, with a [`Finding`] for each cause. None of those does any I/O: [`running`] makes the runs on this
//! machine, and [`deployed`] on the live traffic of a cluster.

mod catalogue;
mod cell;
mod cell_result;
mod changes;
pub mod deployed;
pub mod draft;
mod error_line;
mod estimate;
mod evidence;
mod facts;
mod files;
mod findings;
mod harm;
mod learned;
pub mod matrix;
mod outcome;
mod plan;
mod rehearsals;
mod results;
mod runner;
pub mod running;
#[cfg(test)]
mod tests;

pub use self::{
    catalogue::{UNBOUNDED_FAULTS, fault_names},
    cell::{SweepCell, fault_free},
    cell_result::{CellResult, Change},
    changes::{ChangedCells, Changes},
    estimate::{Estimate, Jobs, TimeLeft},
    files::{BASELINE, PROGRESS, Pages, SweepFiles},
    findings::Finding,
    learned::{AgentCall, BaselineObservations, LearnedBehaviour},
    outcome::{CommandEnd, RunEvidence, RunOutcome},
    plan::{Scope, SweepPlan},
    results::{LiveTraffic, Mode, SweepEnd, SweepResults},
    runner::{AgentRunner, RunScripts},
};
