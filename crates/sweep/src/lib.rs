//! Finds faults to try: a sweep of an agent's calls, a [`matrix`] of written experiments, and a [`draft`] from servers'
//! tools.
//!
//! [`LearnedBehaviour`] is what a run with no fault has shown. A [`SweepPlan`] has a [`SweepCell`] for each call and
//! each fault of the `catalogue` that suits it. Each run of a cell gives a [`RunOutcome`], and [`SweepResults`] sums
//! them up. None of those does any I/O: [`running`] makes the runs.

mod catalogue;
mod cell;
pub mod draft;
mod facts;
mod learned;
pub mod matrix;
mod outcome;
mod plan;
mod results;
mod runner;
pub mod running;
#[cfg(test)]
mod tests;

pub use self::{
    catalogue::fault_names,
    cell::{SweepCell, fault_free},
    learned::{AgentCall, BaselineObservations, LearnedBehaviour},
    outcome::{CommandEnd, RunEvidence, RunOutcome},
    plan::{Scope, SweepPlan},
    results::{CellResult, SweepResults},
    runner::{AgentRunner, RunScripts, time_left},
};
