//! A run on this machine: the same proxies and the same conductor as in a cluster, joined by channels, and the agent's
//! process.
//!
//! [`LocalRun`] is the experiment itself. [`agent`] puts an agent's command in it, [`wrap`] a stdio server, and [`talk`]
//! conversations. [`stand_in`] takes the place of its servers, with the answers of a [`recording`].

pub mod agent;
mod chat;
mod files;
mod frontend;
pub mod judge;
mod process;
pub mod recording;
mod run;
pub mod secrets;
mod servers;
pub mod stand_in;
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
        options::{Answerer, CONFIG_MARK, ServerOptions},
        upstream::{Detour, Upstream},
        upstreams::Upstreams,
    },
};
