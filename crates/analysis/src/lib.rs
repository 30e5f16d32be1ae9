//! Records and the time go in; retries, recovery, tokens, checks, metrics and the report come out. There is no I/O here.
//!
//! The conductor feeds an [`Analysis`] with the records of all pods. A sidecar also keeps one for its own pod's view.

mod account;
mod analysis;
pub mod archive;
mod blind_spots;
mod bypasses;
mod check_report;
pub mod checkpoint;
mod checks;

mod exposures;
mod figures;
mod finding;
mod hit_requests;

mod mentions;
pub mod metrics;

mod names;
mod plural;
mod progress;
mod query_readings;
mod reactions;

mod replay;
pub mod replies;
mod reply_inputs;
pub mod report;
mod requests;
mod run;
pub mod saved;
mod scope;

mod standing;
mod tally;
mod tasks;
pub mod timeline;
pub mod trace;

pub use analysis::Analysis;
pub use blind_spots::{BlindSpot, Blindness};
pub use bypasses::Bypasses;
pub use exposures::Exposures;
pub use finding::RecordOrigin;
pub use mentions::escape_mentions;
pub use plural::{and_list, count};
pub use query_readings::QueryReadings;
pub use run::{AbortCause, Interruption, RunEnding};
pub use scope::CheckScope;
