//! Records and the time go in; the stage, retries, recovery, tokens, checks and metrics come out. There is no I/O here.
//!
//! [`Conductor`] runs an experiment over any number of sidecars. It puts their records in order and feeds them to an
//! [`Analysis`], which a sidecar also uses alone for its own pod's view.

mod aids;
mod analysis;
pub mod archive;
mod blind;
pub mod checkpoint;
mod checks;
mod clock;
mod conductor;
pub mod conversation;
mod facts;
mod figures;
mod finding;
mod merge;
pub mod metrics;
mod mix;
mod names;
mod progress;
mod reactions;
mod readings;
mod related;
mod replay;
pub mod report;
mod requests;
mod run;
mod tally;
pub mod trace;
mod turns;
mod writes;

pub use analysis::Analysis;
pub use blind::{BlindSpot, Blindness};
pub use conductor::{Conductor, Handover, SidecarId};
pub use finding::Origin;
pub use readings::Readings;
pub use run::{Ending, Interruption};
