//! An airline's MCP servers, and two scripted agents that use them: one careless, one careful.
//!
//! Each agent is a fixed policy that reacts only to what comes back on the wire. The stand-in model only bills for it.

pub mod agent;
pub mod airline;
pub mod model;
pub mod server;
pub mod store;
