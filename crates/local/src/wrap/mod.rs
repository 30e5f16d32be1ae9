//! A run around one stdio server, which a host such as an IDE has started us in place of.

mod reporter;

use std::{io, path::Path, process::ExitStatus, time::Duration};

use mcpfault_analysis::RunEnding;
use mcpfault_crds::file::Manifest;
use mcpfault_proxy::stdio::EndedBy;
use rustix::process::Signal;
use tokio::{task::JoinHandle, time::sleep};

use self::reporter::Reporter;
use crate::{
    frontend::Frontend,
    process::{
        child::Child,
        interrupts::Interrupts,
        streams::{self, Streams},
    },
    run::{
        guard_file::{GuardFile, GuardedWrites},
        local_run::LocalRun,
        options::RunOptions,
        out_dir::OutDir,
    },
    servers::{handoff, names, upstream::Upstream},
};

/// These go on to the server, and leave the run alone.
const FORWARDED_ONLY: [Signal; 3] = [Signal::QUIT, Signal::USR1, Signal::USR2];
const SAVE_PROGRESS_EVERY: Duration = Duration::from_millis(100);

/// To be called first, so that no signal which is meant for the server ends us.
pub fn catch_signals() -> io::Result<Interrupts> {
    Interrupts::with_extra_signals(&FORWARDED_ONLY)
}

/// Gives the server's exit status.
pub async fn run(
    mut signals: Interrupts,
    manifest: Manifest,
    options: &RunOptions,
    out_path: Option<&Path>,
    command: &[String],
) -> anyhow::Result<ExitStatus> {
    let frontend = options.frontend;
    // Each window of an IDE starts the same command.
    let out = out_path.map(|path| claim_out(path, frontend)).transpose()?;
    let metrics = options.listen_for_scrapes().await.unwrap_or_else(|error| {
        frontend.tell(&format!("mcpfault: this run serves no metrics: {error:#}"));
        None
    });
    let name = manifest.spec.targets.first().and_then(|target| target.name.clone());
    let upstream = Upstream::wrapped(name.unwrap_or_else(|| names::default_name(0)));
    let guard_file = GuardFile::of_this_command();
    let earlier = guard_file.as_ref().ok().map(|file| read_earlier_writes(file, frontend));
    let mut run = options.start_with(manifest.experiment, &[upstream], metrics, earlier).await?;

    let (pipes, input, output) = handoff::pipes()?;
    let server = Streams::Pipes(input, output).spawn(streams::command(command, &[]))?;
    let reporter = Reporter::new(&mut run, out, guard_file, frontend);
    handoff::close_our_stdio()?;
    let relay = run.serve_pipes(pipes)?;
    supervise(&mut signals, server, relay, &mut run, reporter).await
}

fn claim_out(path: &Path, frontend: &'static dyn Frontend) -> anyhow::Result<OutDir> {
    let out = OutDir::claim_or_one_inside(path, frontend)?;
    if out.path != path {
        frontend.tell(&format!("mcpfault: another run is using --out, so this one writes to {}", out.path.display()));
    }
    Ok(out)
}

fn read_earlier_writes(file: &GuardFile, frontend: &dyn Frontend) -> GuardedWrites {
    let earlier = file.read();
    if !earlier.is_empty() {
        frontend.tell(&format!(
            "mcpfault: a write that a fault hid from the last start is still guarded, so a repeat of it is refused. \
            That ends within 2 minutes, or when you remove {}",
            file.directory().display()
        ));
    }
    earlier
}

/// Forwards signals until both the server and the relay have ended. The run may be over long before that.
async fn supervise(
    signals: &mut Interrupts,
    mut server: Child,
    mut relay: JoinHandle<EndedBy>,
    run: &mut LocalRun,
    mut reporter: Reporter,
) -> anyhow::Result<ExitStatus> {
    let mut is_running = true;
    let mut status = None;
    let mut ender = None;
    while status.is_none() || ender.is_none() {
        let ending = tokio::select! {
            biased;
            signal = signals.next() => {
                server.signal(signal);
                if status.is_some() {
                    break;
                }
                // Any other signal ends the run now, since the host may follow it with one that cannot be caught.
                if FORWARDED_ONLY.contains(&signal) { None } else { Some(RunEnding::CommandExited(None)) }
            }
            exited = server.wait(), if status.is_none() => {
                status = Some(exited);
                // Something that it started may be keeping its output open.
                server.stop().await;
                None
            }
            ended = &mut relay, if ender.is_none() => {
                ender = Some(ended?);
                Some(if ender == Some(EndedBy::Agent) { RunEnding::CommandExited(None) } else { RunEnding::Completed })
            }
            () = run.until_over(), if is_running => Some(RunEnding::Completed),
            () = sleep(SAVE_PROGRESS_EVERY), if is_running => {
                reporter.save_progress(run);
                None
            }
        };
        if is_running && let Some(ending) = ending {
            is_running = false;
            reporter.conclude(run, ending).await;
        }
    }
    if is_running {
        reporter.conclude(run, RunEnding::CommandExited(None)).await;
    }
    Ok(server.wait().await)
}
