//! `mcpfault warden`: what a local run starts, to clear up after it. Nobody types it.

use std::{path::PathBuf, process::ExitCode};

use mcpfault_local::warden::{self, Mark};

#[derive(clap::Args)]
pub struct Arguments {
    /// What the run's processes are known by.
    mark: Mark,
    /// The run's directory for temporary files.
    temporary: PathBuf,
    /// Start the warden in the background, and exit.
    #[arg(long)]
    detach: bool,
}

pub fn run(Arguments { mark, temporary, detach }: &Arguments) -> ExitCode {
    if *detach {
        return warden::detach(*mark, temporary).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    warden::keep_watch(*mark, temporary);
    ExitCode::SUCCESS
}
