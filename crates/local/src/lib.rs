//! A run on this machine: the same proxies and the same conductor as in a cluster, joined by channels, and the agent's
//! process.
//!
//! [`LocalRun`] is the experiment itself. [`agent`] puts an agent's command in it, [`wrap`] a stdio server, and [`talk`]
//! conversations.

pub mod agent;
mod chat;
mod files;
mod frontend;
pub mod judge;
mod process;
mod run;
pub mod secrets;
mod servers;
pub mod talk;
pub mod wrap;

pub use self::{
    chat::model,
    files::{saved, writing::in_directory},
    frontend::Frontend,
    process::{
        interrupts::Interrupts,
        printing::{print_again, tail},
        streams::{Streams, command},
        warden,
    },
    run::{
        local_run::{LocalRun, LocalStages},
        options::RunOptions,
        out_dir::OutDir,
        recent::RecentCalls,
        reproduce,
        span_inbox::SpanInbox,
    },
    servers::{
        config, handoff, listing, names,
        options::{CONFIG_MARK, ServerOptions},
        upstream::Upstream,
        upstreams::Upstreams,
    },
};
