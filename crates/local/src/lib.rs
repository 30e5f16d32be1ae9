//! A run on this machine: the same proxies and the same conductor as in a cluster, joined by channels, and the agent's process.
//!
//! [`LocalRun`] is the experiment itself. [`agent`] puts an agent's command in it, [`wrap`] a stdio server, and [`talk`]
//! conversations.

pub mod agent;
mod child;
pub mod config;
mod descendants;
mod env_file;
mod frontend;
mod guard_file;
pub mod handoff;
mod interrupts;
pub mod judge;
pub mod listing;
pub mod model;
pub mod names;
mod oauth;
mod out_dir;
mod post;
mod printing;
mod proxies;
mod recent;
pub mod reproduce;
mod run;
mod run_options;
pub mod saved;
pub mod secrets;
mod servers;
mod span_inbox;
mod streams;
pub mod talk;
mod trace_file;
mod upstream;
mod upstreams;
pub mod warden;
pub mod wrap;

pub use self::{
    frontend::Frontend,
    interrupts::Interrupts,
    out_dir::OutDir,
    printing::{print_again, tail},
    recent::Recent,
    run::{LocalRun, LocalStages},
    run_options::RunOptions,
    servers::ServerOptions,
    span_inbox::SpanInbox,
    streams::{Streams, command},
    trace_file::{in_directory, json_lines},
    upstream::Upstream,
    upstreams::{CONFIG_MARK, Upstreams},
};
