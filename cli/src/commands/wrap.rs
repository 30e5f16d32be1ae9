//! `mcpfault wrap`: runs an experiment inside a stdio server.

use std::{
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::{ExitCode, ExitStatus},
};

use mcpfault_local::wrap;

use crate::{
    flags::{ExperimentFile, RunArguments},
    terminal,
};

#[derive(clap::Args)]
#[command(after_help = "It exits as the server does. The verdict goes to --out, or else to standard error.")]
pub struct Arguments {
    #[command(flatten)]
    file: ExperimentFile,
    #[command(flatten)]
    run: RunArguments,
    /// Write report.json, report.html, junit.xml and trace.jsonl to this directory.
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// The stdio server.
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<ExitCode> {
    anyhow::ensure!(arguments.file.path.as_os_str() != "-", "-f: standard input is the agent's, so give a file");
    let signals = wrap::catch_signals()?;
    let manifest = arguments.run.manifest(&arguments.file)?;
    let status =
        wrap::run(signals, manifest, &arguments.run.options(), arguments.out.as_deref(), &arguments.command).await?;
    Ok(exit_as(status))
}

/// Exits as the server did. If a signal killed it, this process dies of the same signal.
fn exit_as(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else { return ExitCode::from(status.code().unwrap_or(1) as u8) };
    terminal::finish();
    _ = signal_hook::low_level::emulate_default_handler(signal);
    ExitCode::from(128 + signal as u8)
}
