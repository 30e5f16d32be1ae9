//! A sweep: which faults to try on an agent's calls, and what the runs come to. There is no I/O here.
//!
//! [`Learned`] is what a run with no fault has shown. A [`Plan`] has a [`Cell`] for each call and each fault of the
//! `catalogue` that suits it. Each run of a cell gives an [`Outcome`], and [`Results`] sums them up.

mod catalogue;
mod cell;
pub mod draft;
mod facts;
mod learned;
mod outcome;
mod plan;
mod results;
#[cfg(test)]
mod tests;

pub use self::{
    catalogue::fault_names,
    cell::{Cell, fault_free},
    learned::{Call, Learned, Lesson},
    outcome::{CommandEnd, Outcome, Ran},
    plan::{Plan, Scope},
    results::{CellResult, Results},
};
