//! A run on this machine: the same proxies and the same conductor as in a cluster, joined by channels, and the agent's process.

mod child;
pub mod config;
mod descendants;
mod env_file;
pub mod guard_file;
pub mod handoff;
mod interrupts;
pub mod matrix;
pub mod names;
pub mod oauth;
mod printing;
mod proxies;
mod recent;
mod run;
pub mod saved;
pub mod secrets;
mod span_inbox;
mod streams;
pub mod talk;
mod trace_file;
mod upstream;
mod upstreams;
pub mod warden;

pub use child::{Child, Group};
pub use interrupts::Interrupts;
pub use mcpfault_proxy::stdio::Ender;
pub use printing::print_again;
pub use recent::Recent;
pub use run::{LocalRun, LocalStages};
pub use span_inbox::SpanInbox;
pub use streams::{Streams, command};
pub use trace_file::{TraceFile, in_directory, json_lines, partial_file, replace_file};
pub use upstream::Upstream;
pub use upstreams::{CONFIG_MARK, Upstreams, Wanted};
