//! The MCP-aware proxy. It relays bytes, reads envelopes, and applies the faults of a leased plan.
//!
//! A connection enters at [`net`], each of its requests goes through `exchange`, and each MCP request there becomes a
//! `call` that `faults` may change and the `recorder` reports. A [`Sidecar`] holds the `run` that says which.

mod call;
mod exchange;
pub mod metrics;
pub mod net;
#[cfg(target_os = "linux")]
pub mod pod;
mod recorder;
mod run;
mod sidecar;
mod uplink;

pub use sidecar::{Limits, Sidecar};

type BoxError = Box<dyn std::error::Error + Send + Sync>;
