//! Sweeps the agents of a cluster, on their live traffic: watches, asks, and then tries one fault on one tool at a time.
//!
//! The `survey` of the watching gives the cells. Those that differ only in their agent make a `trial`, which is one ordinary
//! experiment (`documents`). The operator judges each agent apart, and `judging` makes a cell of that. Only `session`,
//! `trials` and `following` do any I/O.

mod calls;
mod documents;
mod following;
mod judging;
mod options;
mod pacing;
mod progress;
mod recording;
mod session;
mod survey;
mod tasks;
#[cfg(test)]
mod tests;
mod trial;
mod trials;
mod user;

pub use self::{
    options::DeployedOptions,
    pacing::Outlook,
    session::{DeployedEnd, DeployedSweep},
    user::{DeployedUser, PlannedCalls, ShownPlan},
};
