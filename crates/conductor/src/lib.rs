//! Runs one experiment over any number of sidecars: their notices and the time go in, orders come out. Only [`driver`] does I/O.
//!
//! [`Conductor`] keeps the stage clock, counts calls for each fault's `when` over all pods, shares hidden writes between
//! the pods' guards, and feeds the sidecars' records to the analysis in order of time.

mod clock;
mod conductor;
pub mod driver;
mod fault_counters;
mod merge;

mod shared_facts;
mod sidecar;
mod steering_action;

pub use conductor::{Conductor, GuardCoverage, Handover, JournalEntry, MAX_JOURNAL_ENTRIES};
pub use sidecar::SidecarId;
pub use steering_action::SteeringAction;
