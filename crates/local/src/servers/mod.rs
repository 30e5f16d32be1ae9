//! The upstream MCP servers: how the user names them, and how an agent's calls to them are routed through the proxies.

pub mod config;
pub mod handoff;
pub mod listing;
pub mod model_api;
pub mod names;
mod oauth;
mod opening;
pub mod options;
pub mod upstream;
pub mod upstreams;
