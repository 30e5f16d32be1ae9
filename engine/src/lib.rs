//! The life of a call: match, faults, guard, record.

pub mod describe;
pub mod failure;
pub mod fingerprint;
pub mod guard;
pub mod listing;
pub mod run;
