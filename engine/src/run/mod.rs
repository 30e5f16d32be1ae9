//! What a run has learned and holds.

pub mod bounded_cache;
pub mod recent;
pub mod tools;
