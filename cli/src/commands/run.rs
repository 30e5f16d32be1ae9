//! `mcpfault run`: runs an experiment on this machine.

use std::{
    fs::File,
    io::{self, Seek},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use futures::future::OptionFuture;
use mcpfault_analysis::RunEnding;
use mcpfault_crds::{duration::GoDuration, status::Status};
use mcpfault_local::{
    Answerer, Interrupts, LocalRun, Streams, Upstreams,
    agent::{AgentRun, AgentSetup, Exit},
    reproduce,
    secrets::{hide_in_quote, without_keys},
    stand_in::{RunRules, StandInRun, StandIns},
};
use mcpfault_protocol::time::Time;
use tokio::time::interval;

use crate::{
    flags::{self, ExperimentFile, ReplyArguments, RunArguments, ServerArguments},
    frontend::CommandLine,
    output::OutputFormat,
    view::{self, KeyCommand, ProgressLines, RunSnapshot, Screen},
};

/// How long calls in flight may take once the run is over.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(mut_group("servers", |servers| servers.required(true)))]
pub struct Arguments {
    #[command(flatten)]
    file: ExperimentFile,
    #[command(flatten)]
    servers: ServerArguments,
    #[command(flatten)]
    run: RunArguments,
    /// Write report.json, report.html, junit.xml and trace.jsonl to this directory.
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Answer from this recording of a sweep's, and start or dial no server and no model. A request that is not in it ends the
    /// run, which is then Inconclusive.
    #[arg(long, value_name = "FILE")]
    replay: Option<PathBuf>,
    /// A command that takes longer is stopped, and the run is Failed.
    #[arg(long, value_name = "DURATION", requires = "command", value_parser = flags::time_limit)]
    timeout: Option<GoDuration>,
    #[command(flatten)]
    reply: ReplyArguments,
    /// Give lines of progress in place of the live view, and leave the terminal to the command.
    #[arg(long)]
    plain: bool,
    /// What the report is to give as the command that repeats the run. It is for the pytest fixture.
    #[arg(long, hide = true)]
    reproduce: Option<String>,
    /// The agent. The run ends when it does, and fails if it fails.
    #[arg(last = true)]
    command: Vec<String>,
}

pub async fn run(arguments: Arguments, output: OutputFormat) -> anyhow::Result<ExitCode> {
    let mut interrupts = Interrupts::new()?;
    let manifest = arguments.run.manifest(&arguments.file)?;
    let judge = arguments.reply.judge()?;
    let spans = arguments.reply.spans(&judge)?;
    let has_no_command = arguments.command.is_empty();
    let mut servers = arguments.servers.options();
    if arguments.replay.is_some() {
        servers.answerer = Answerer::ReplayingStandIns;
    }
    servers.check_command(&arguments.command)?;
    let out = flags::claim_out(arguments.out.as_deref())?;
    let mut upstreams = servers.open_and_warn(Some(&manifest), has_no_command).await?;
    let mut stand_in = None;
    if let Some(path) = &arguments.replay {
        let rules = RunRules {
            seed: manifest.experiment.seed,
            is_the_task: false,
            may_write: false,
            model_requests_before_fault: 0,
        };
        let run = StandIns::replaying(path, &upstreams, &manifest.experiment)?.start_run(rules).await?;
        upstreams.take_detours(&run.detours)?;
        stand_in = Some(run);
    }
    let run = arguments.run.options().start(manifest.experiment, &upstreams.all).await?;

    let is_live = !arguments.plain && output == OutputFormat::Text && view::is_supported();
    // The live view takes the terminal, so the command's output is kept in a file until the end.
    let captured_output = if is_live { Some(tempfile::tempfile()?) } else { None };
    let setup = AgentSetup {
        command: if has_no_command { None } else { Some(upstreams.command(&arguments.command)) },
        streams: match &captured_output {
            Some(file) => Streams::ToFile(file.try_clone()?),
            None => output.streams(),
        },
        timeout: arguments.timeout,
        exits: true,
        upstreams: &upstreams,
        spans: &spans,
        stdout_judge: arguments.reply.stdout_judge(&judge),
    };
    let mut agent = AgentRun::start(run, setup)?;
    // The last run's files are replaced only now that this run has surely started.
    if let Some(out) = &out {
        agent.run.write_trace_to(out.start_trace()?);
    }
    if has_no_command {
        spans.announce(&CommandLine);
    }
    servers.announce(&upstreams, has_no_command);

    let view = RunView { upstreams: &upstreams, captured_output: captured_output.as_ref(), has_no_command };
    let ending = tokio::select! {
        biased;
        Some(stop) = OptionFuture::from(stand_in.as_ref().map(StandInRun::until_stopped)) => RunEnding::Aborted(stop.why),
        ending = view.show_until_the_end(&mut agent, &mut interrupts) => ending?,
    };
    let is_unanswered = stand_in.as_ref().is_some_and(|run| run.stop().is_some());
    if is_unanswered {
        agent.stop_command().await;
    }
    let (report, _) = agent.finish(ending, &mut interrupts).await;
    let closed = agent.run.close_trace();
    let (mut report, transcript) = agent.judge_stdout().await.unwrap_or((report, Vec::new()));
    report.reproduce_with(&match &arguments.reproduce {
        Some(given) => reproduce::script(given),
        None => reproduce::this_command(Some(report.seed)),
    });
    // The report is shown even if it cannot be written.
    let written = match &out {
        Some(out) if closed.is_ok() => out.write_report_beside_trace(&report, &transcript),
        _ => closed,
    };
    drop(upstreams);
    tokio::select! {
        () = agent.wind_down(if is_unanswered { Duration::ZERO } else { DRAIN_TIMEOUT }) => {}
        _ = interrupts.next() => {}
    }
    for file in captured_output.iter().chain(agent.stdout()) {
        print_again(file, output);
    }
    let status = output.show_report(&report);
    written?;
    Ok(status)
}

/// Prints what the command printed. It stays off standard output when that carries JSON.
fn print_again(mut file: &File, output: OutputFormat) {
    _ = file.rewind();
    if output == OutputFormat::Text {
        mcpfault_local::print_again(file, io::stdout());
    } else {
        mcpfault_local::print_again(file, io::stderr());
    }
}

/// What is shown of a run while it goes on, and the keys that steer it.
struct RunView<'a> {
    upstreams: &'a Upstreams,
    /// What the command prints, while the live view has the terminal.
    captured_output: Option<&'a File>,

    has_no_command: bool,
}

impl RunView<'_> {
    async fn show_until_the_end(
        &self,
        agent: &mut AgentRun<'_>,
        interrupts: &mut Interrupts,
    ) -> anyhow::Result<RunEnding> {
        let mut ticks = interval(view::REDRAW_INTERVAL);
        let mut progress = ProgressLines::default();
        let mut screen = None;
        if self.captured_output.is_some() {
            screen = Some(Screen::open()?);
            agent.run.keep_recent();
        }
        // With no command, an interrupt is how a person says that they have finished.
        let interrupted =
            if self.has_no_command { RunEnding::Completed } else { RunEnding::Aborted("interrupted".into()) };
        loop {
            // Each branch gets its turn, since a busy run could otherwise keep the view from being drawn.
            tokio::select! {
                exit = agent.until_exit(interrupts) => return Ok(match exit {
                    None => RunEnding::Completed,
                    Some(Exit::Interrupted) => interrupted,
                    Some(exit) => RunEnding::CommandExited(exit.failure()),
                }),
                Some(key) = OptionFuture::from(screen.as_mut().map(Screen::key)) => match key {
                    KeyCommand::Quit => return Ok(interrupted),
                    KeyCommand::Steer(action) => agent.run.steer(action),
                },
                _ = ticks.tick() => match &mut screen {
                    Some(screen) => screen.draw(snapshot(&agent.run, self.notes())),
                    None => progress.update(&status(&agent.run)),
                },
            }
        }
    }

    /// For the live view: the command's last lines or, until it has any, where the proxies are.
    fn notes(&self) -> Vec<String> {
        let tail = self.captured_output.map(|file| mcpfault_local::tail(file, 1024)).unwrap_or_default();
        let mut lines: Vec<_> = hide_in_quote(&tail).lines().rev().take(2).map(|line| format!("│ {line}")).collect();
        lines.reverse();
        if !lines.is_empty() {
            return lines;
        }
        self.upstreams.variables().into_iter().map(|(name, value)| format!("{name}={}", without_keys(&value))).collect()
    }
}

fn status(run: &LocalRun) -> Status {
    let mut status = Status::default();
    run.report().update(&mut status, Time::now());
    status
}

fn snapshot(run: &LocalRun, notes: Vec<String>) -> RunSnapshot {
    RunSnapshot { experiment: run.experiment(), status: status(run), recent: run.recent(), notes }
}
