//! Finds faults to try: a sweep of an agent's calls, a [`matrix`] of written experiments, and a [`draft`] from servers' tools.
//!
//! [`Learned`] is what a run with no fault has shown. A [`Plan`] has a [`Cell`] for each call and each fault of the
//! `catalogue` that suits it. Each run of a cell gives an [`Outcome`], and [`Results`] sums them up. None
//! of those does any I/O: [`running`] makes the runs.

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
    cell::{Cell, fault_free},
    learned::{Call, Learned, Lesson},
    outcome::{CommandEnd, Outcome, Ran},
    plan::{Plan, Scope},
    results::{CellResult, Results},
    runner::{Runner, Scripts, time_left},
};
