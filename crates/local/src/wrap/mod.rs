//! A run around one stdio server, which a host such as an IDE has started us in place of.

mod reporter;

use std::{fs::File, io, path::Path, process::ExitStatus, time::Duration};

use mcpfault_analysis::Ending;
use mcpfault_crds::file::Manifest;
use mcpfault_proxy::stdio::Ender;
use rustix::process::Signal;
use tokio::time::sleep;

use self::reporter::Reporter;
use crate::{
    process::{
        interrupts::Interrupts,
        streams::{self, Streams},
    },
    run::{guard_file::GuardFile, options::RunOptions, out_dir::OutDir},
    servers::{handoff, names, upstream::Upstream},
};

/// These go on to the server, and leave the run alone.
const FORWARDED_ONLY: [Signal; 3] = [Signal::QUIT, Signal::USR1, Signal::USR2];
const SAVE_PROGRESS_EVERY: Duration = Duration::from_millis(100);

/// To be called first, so that no signal which is meant for the server ends us.
pub fn catch_signals() -> io::Result<Interrupts> {
    Interrupts::and(&FORWARDED_ONLY)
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
    let out = out_path.map(|path| OutDir::claim_or_one_inside(path, frontend)).transpose()?;
    if let Some(out) = &out
        && Some(out.path.as_path()) != out_path
    {
        frontend.tell(&format!("mcpfault: another run is using --out, so this one writes to {}", out.path.display()));
    }
    let metrics = options.listen_for_scrapes().await.unwrap_or_else(|error| {
        frontend.tell(&format!("mcpfault: this run serves no metrics: {error:#}"));
        None
    });
    let name = manifest.spec.targets.first().and_then(|target| target.name.clone());
    let upstream = Upstream::wrapped(name.unwrap_or_else(|| names::default_name(0)));
    let guard_file = GuardFile::of_this_command();
    let earlier = guard_file.as_ref().ok().map(GuardFile::read);
    if let (Ok(file), Some(earlier)) = (&guard_file, &earlier)
        && !earlier.is_empty()
    {
        frontend.tell(&format!(
            "mcpfault: a write that a fault hid from the last start is still guarded, so a repeat of it is refused. \
            That ends within 2 minutes, or when you remove {}",
            file.directory().display()
        ));
    }
    let mut run = options.start_with(manifest.experiment, &[upstream], metrics, earlier).await?;

    let (pipes, input, output) = handoff::pipes()?;
    let mut server = Streams::Pipes(input, output).spawn(streams::command(command, &[]))?;
    let mut reporter = Reporter::new(&mut run, out, guard_file, frontend);
    close_our_stdio()?;
    let mut relay = run.serve_pipes(pipes)?;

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
                // The host may follow this signal with one that cannot be caught.
                (!FORWARDED_ONLY.contains(&signal)).then_some(Ending::CommandExited(None))
            }
            exited = server.wait(), if status.is_none() => {
                status = Some(exited);
                // Something that it started may be keeping its output open.
                server.stop().await;
                None
            }
            ended = &mut relay, if ender.is_none() => {
                ender = Some(ended?);
                Some(if ender == Some(Ender::Agent) { Ending::CommandExited(None) } else { Ending::Completed })
            }
            () = run.until_over(), if is_running => Some(Ending::Completed),
            () = sleep(SAVE_PROGRESS_EVERY), if is_running => {
                reporter.save_progress(&mut run);
                None
            }
        };
        if let Some(ending) = ending.filter(|_| is_running) {
            is_running = false;
            reporter.conclude(&mut run, ending).await;
        }
    }
    if is_running {
        reporter.conclude(&mut run, Ending::CommandExited(None)).await;
    }
    Ok(server.wait().await)
}

/// The relay has copies. With ours closed, the agent sees it when the relay closes those.
fn close_our_stdio() -> io::Result<()> {
    let dev_null = File::options().read(true).write(true).open("/dev/null")?;
    rustix::stdio::dup2_stdin(&dev_null)?;
    Ok(rustix::stdio::dup2_stdout(&dev_null)?)
}
