//! One local run: its conductor, its proxies, and the files that it writes.

pub mod guard_file;
pub mod local_run;
pub mod options;
pub mod out_dir;
mod proxies;
pub mod recent;
pub mod reproduce;
pub mod span_inbox;
pub mod trace_file;
