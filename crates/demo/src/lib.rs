//! An airline's MCP servers, and two scripted agents that use them: one careless, one careful.
//!
//! No model is involved. Each agent is a fixed policy that reacts only to what comes back on the wire.

pub mod agent;
pub mod airline;
pub mod server;
pub mod store;
