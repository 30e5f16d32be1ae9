//! The live view of a run, and the lines of progress that stand in for it where there is no terminal.

mod layout;
mod progress;
mod screen;

use std::{
    io::{self, IsTerminal},
    time::Duration,
};

use mcpfault_crds::{experiment::Experiment, status::Status};
use mcpfault_local::RecentCalls;

pub use self::{
    progress::ProgressLines,
    screen::{KeyCommand, Screen},
};

pub const REDRAW_INTERVAL: Duration = Duration::from_millis(250);

/// Everything that one frame of the live view shows.
pub struct RunSnapshot {
    /// Each fault is on or off as the run's toggles have it.
    pub experiment: Experiment,
    pub status: Status,
    pub recent: RecentCalls,
    /// Further lines, which are shown above the keys.
    pub notes: Vec<String>,
}

/// Whether there is a terminal that the live view can use.
pub fn is_supported() -> bool {
    io::stdout().is_terminal()
        && io::stdin().is_terminal()
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}
