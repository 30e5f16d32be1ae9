//! Runs one experiment over any number of sidecars: their notices and the time go in, orders come out. Only [`driver`] does I/O.
//!
//! [`Conductor`] keeps the stage clock, counts for `when` over all pods, passes news between the guards, and feeds the
//! sidecars' records to the analysis in one order of time.

mod clock;
mod conductor;
pub mod driver;
mod fault_counters;
mod merge;

mod shared_facts;
mod sidecar;
mod steering_action;

pub use conductor::{Conductor, Coverage, Handover, JournalEntry, MAX_JOURNAL_ENTRIES};
pub use sidecar::SidecarId;
pub use steering_action::SteeringAction;
