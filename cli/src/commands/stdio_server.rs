//! `mcpfault stdio-server`: what the copy of a config has an agent start. Nobody types it.

use std::{path::PathBuf, process::ExitCode};

use mcpfault_local::{handoff, stand_in};

use crate::terminal::{self, tell};

/// As a shell gives for a command that it cannot find.
const NOT_STARTED: u8 = 127;

#[derive(clap::Args)]
pub struct Arguments {
    /// The socket at which the run is reached.
    socket: PathBuf,
    /// Do not start the real server: a stand-in answers for it.
    #[arg(long)]
    stand_in: bool,
    /// The real server.
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

pub fn run(Arguments { socket, stand_in, command }: &Arguments) -> ExitCode {
    if *stand_in {
        let Err(error) = stand_in::stdio::relay(socket, command) else { return ExitCode::SUCCESS };
        tell(&format!("mcpfault: cannot reach the stand-in for {}: {error}", command[0]));
        terminal::finish();
        return ExitCode::FAILURE;
    }
    let warn = |error| {
        tell(&format!("mcpfault: cannot reach the run, so {} gets no faults and no guard: {error}", command[0]));
    };
    let error = handoff::become_server(socket, command, warn);
    tell(&format!("mcpfault: cannot start the server {}: {error}", command[0]));
    terminal::finish();
    ExitCode::from(NOT_STARTED)
}
