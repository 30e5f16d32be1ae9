//! `mcpfault talk`

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, bail};
use futures::future::OptionFuture;
use mcpfault_analysis::{Ending, trace};
use mcpfault_crds::{experiment::Experiment, file::Manifest, status::Verdict};
use mcpfault_local::{Child, Interrupts, saved::Saved};
use mcpfault_talk::{Talk, script::Script};

use super::run::ProxyArguments;
use crate::{
    Output,
    cluster::{ClusterArguments, ClusterRun},
    experiment_file::ExperimentFile,
    judging::{Judge, JudgeArguments},
    out_dir, reproduce,
    terminal::tell,
};

const AGENT_START: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Arguments {
    /// The conversations.
    #[arg(short = 'f', long = "filename", value_name = "CONVERSATIONS")]
    file: PathBuf,
    /// With --upstream, an experiment file to run here. Without, the name of an experiment in the cluster.
    #[arg(long, value_name = "FILE|NAME")]
    experiment: String,
    /// The agent's endpoint, in place of the file's agent.url.
    #[arg(long, value_name = "URL")]
    agent: Option<String>,
    /// End each stage as soon as its conversations are done.
    #[arg(long)]
    advance: bool,
    /// Write the report, the trace and the transcript to this directory.
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    judge: JudgeArguments,
    #[command(flatten, next_help_heading = "A local run")]
    proxy: ProxyArguments,
    #[command(flatten, next_help_heading = "A run in a cluster")]
    cluster: ClusterArguments,
    /// In a local run: a command that starts the agent. It gets the proxy's URL as for `mcpfault run`.
    #[arg(last = true, requires = "upstream", help_heading = "A local run")]
    command: Vec<String>,
}

/// Where the experiment runs.
enum Venue {
    Local(Box<Manifest>),
    Cluster(Box<ClusterRun>),
}

impl Venue {
    async fn of(arguments: &Arguments) -> anyhow::Result<Venue> {
        let path = PathBuf::from(&arguments.experiment);
        if !arguments.proxy.upstream.is_empty() {
            return Ok(Venue::Local(Box::new(arguments.proxy.manifest(&ExperimentFile { path })?)));
        }
        if path.is_file() {
            bail!("to run {} here, name its servers with --upstream", arguments.experiment);
        }
        Ok(Venue::Cluster(Box::new(ClusterRun::find(&arguments.cluster, &arguments.experiment).await?)))
    }

    fn experiment(&self) -> &Experiment {
        match self {
            Venue::Local(manifest) => &manifest.experiment,
            Venue::Cluster(run) => &run.experiment,
        }
    }
}

pub async fn run(arguments: Arguments, output: Output) -> anyhow::Result<ExitCode> {
    let script = Script::read(&arguments.file)?;
    let judge = Judge::new(&arguments.judge)?;
    let venue = Venue::of(&arguments).await?;
    let experiment = venue.experiment().clone();
    let is_local = matches!(venue, Venue::Local(_));
    let mut talk = Talk::new(&script, &experiment, arguments.agent.as_deref())
        .with_context(|| arguments.file.display().to_string())?;
    if let Some(out) = &arguments.out {
        out_dir::prepare(out)?;
    }
    let outcome = match venue {
        Venue::Local(manifest) => locally(&arguments, *manifest, &mut talk, output).await,
        Venue::Cluster(run) => in_cluster(&arguments, &run, &mut talk).await,
    };
    // Whatever else failed, what was said is kept.
    if let Some(out) = &arguments.out {
        out_dir::write_lines(out, "transcript.jsonl", &talk.transcript)?;
    }
    let Saved { mut report, mut lines, .. } = outcome?;
    lines.sort_by_key(|line| line.seq);
    judge.amend(&mut report, &experiment, &lines, &talk.transcript).await;
    if !talk.mishaps.is_empty() {
        report.cast_doubt(Verdict::Inconclusive, talk.mishaps.into_iter().take(5));
    }
    let apply_again = report.checks.iter().find_map(|check| check.reproduce.clone()).filter(|_| !is_local);
    let again = reproduce::this_command(is_local.then_some(report.seed));
    report.reproduce_with(&apply_again.map_or(again.clone(), |apply| format!("{apply} && {again}")));
    let saved = Saved { report, lines, transcript: talk.transcript };
    if let Some(out) = &arguments.out {
        out_dir::write_lines(out, "trace.jsonl", &saved.lines)?;
        out_dir::write_report(out, &saved)?;
    }
    Ok(output.conclude(&saved.report))
}

async fn in_cluster(arguments: &Arguments, run: &ClusterRun, talk: &mut Talk<'_>) -> anyhow::Result<Saved> {
    talk.play(run, arguments.advance, tell).await?;
    tell("the conversations are done; waiting for the run to end");
    run.outcome().await
}

async fn locally(
    arguments: &Arguments,
    manifest: Manifest,
    talk: &mut Talk<'_>,
    output: Output,
) -> anyhow::Result<Saved> {
    let mut interrupts = Interrupts::new()?;
    let trace = tempfile::tempdir()?;
    let (mut run, environment) = arguments
        .proxy
        .start(manifest, Some(out_dir::start_trace(trace.path())?), arguments.command.is_empty())
        .await?;
    let command = mcpfault_local::command(&arguments.command, &environment);
    let mut child = (!arguments.command.is_empty()).then(|| output.streams().spawn(command)).transpose()?;
    let stages = run.stages();
    let play = async {
        if !arguments.command.is_empty() {
            tell(&format!("waiting for the agent at {}", talk.agent.place()));
        }
        let listening = async {
            while !arguments.command.is_empty() && !talk.agent.is_listening().await {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        tokio::time::timeout(AGENT_START, listening)
            .await
            .context("the command did not come to listen at the agent's URL within a minute")?;
        talk.play(&stages, arguments.advance, tell).await
    };
    let conduct = async {
        run.until_over().await;
        std::future::pending::<()>().await;
    };
    // Once the last conversation is over, nothing can recover any more.
    let ending = tokio::select! {
        played = play => played.map(|()| Ending::CommandExited(None)),
        () = conduct => Ok(Ending::Completed),
        _ = interrupts.next() => Ok(Ending::Aborted("interrupted".into())),
        Some(status) = OptionFuture::from(child.as_mut().map(Child::wait)) => Ok(Ending::CommandExited(Some(format!("the agent left early ({status})")))),
    };
    let report = run.finish(ending.as_ref().map_or(Ending::Completed, Clone::clone)).await;
    if let Some(mut child) = child {
        child.stop().await;
    }
    let lines = trace::json_lines(&std::fs::read_to_string(trace.path().join("trace.jsonl"))?, |_| None)?;
    Ok(Saved { report: ending.and(report)?, lines, transcript: Vec::new() })
}
