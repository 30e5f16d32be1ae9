//! `mcpfault talk`

use std::{path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, bail};
use futures::future::OptionFuture;
use mcpfault_analysis::{Analysis, Ending, conversation::Transcript, report::CauseKind, saved::SavedRun};
use mcpfault_cluster::client::ClusterRun;
use mcpfault_crds::{experiment::Experiment, file::Manifest};
use mcpfault_local::talk::{Stages, Talk, script::Script};
use mcpfault_local::{Child, Interrupts};

use crate::{
    Output,
    experiment_file::ExperimentFile,
    flags::ClusterArguments,
    judging::{Judge, JudgeArguments, without_secrets},
    local_run::{RunArguments, ServerArguments, SpanArguments},
    out_dir::OutDir,
    reproduce,
    terminal::tell,
};

const AGENT_START: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(mut_arg("otlp", |otlp| otlp.requires("servers")))]
pub struct Arguments {
    /// The conversations.
    #[arg(short = 'f', long = "filename", value_name = "CONVERSATIONS")]
    file: PathBuf,
    /// With --upstream or --config, an experiment file to run here. Without, the name of an experiment in the cluster.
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
    servers: ServerArguments,
    #[command(flatten, next_help_heading = "A local run")]
    run: RunArguments,
    #[command(flatten, next_help_heading = "A local run")]
    spans: SpanArguments,
    #[command(flatten, next_help_heading = "A run in a cluster")]
    cluster: ClusterArguments,
    /// In a local run: a command that starts the agent. It is led to the proxies as for `mcpfault run`.
    #[arg(last = true, requires = "servers", help_heading = "A local run")]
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
        if arguments.servers.are_given() {
            return Ok(Venue::Local(Box::new(arguments.run.manifest(&ExperimentFile { path })?)));
        }
        if path.is_file() {
            bail!("to run {} here, name its servers with --upstream or --config", arguments.experiment);
        }
        Ok(Venue::Cluster(Box::new(arguments.cluster.find_run(&arguments.experiment).await?)))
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
    let out = arguments.out.as_deref().map(OutDir::claim).transpose()?;
    let outcome = match venue {
        Venue::Local(manifest) => locally(&arguments, *manifest, &mut talk, &judge, output).await,
        Venue::Cluster(run) => in_cluster(&arguments, &run, &mut talk, &judge).await,
    };
    let transcript = without_secrets(talk.transcript);
    // Whatever else failed, what was said is kept. If nothing was, the last run's files are.
    let has_started = outcome.is_ok() || !transcript.is_empty();
    let kept = out.as_ref().filter(|_| has_started).map_or(Ok(()), |out| {
        out.clear()?;
        out.write_lines("transcript.jsonl", &transcript)
    });
    let SavedRun { mut report, mut lines, .. } = outcome?;
    lines.sort_by_key(|line| line.seq);
    for mishap in talk.mishaps.into_iter().take(5) {
        report.add_cause(CauseKind::Conversation, mishap);
    }
    let apply_again = report.checks.iter().find_map(|check| check.reproduce.clone()).filter(|_| !is_local);
    let again = reproduce::this_command(is_local.then_some(report.seed));
    report.reproduce_with(&apply_again.map_or(again.clone(), |apply| format!("{apply} && {again}")));
    let saved = SavedRun { report, lines, transcript };
    let written = out.map_or(Ok(()), |out| {
        out.write_lines("trace.jsonl", &saved.lines)?;
        out.write_report(&saved)
    });
    let status = output.conclude(&saved.report);
    kept.and(written).map(|()| status)
}

async fn in_cluster(
    arguments: &Arguments,
    run: &ClusterRun,
    talk: &mut Talk<'_>,
    judge: &Judge,
) -> anyhow::Result<SavedRun> {
    talk.play(&ClusterStages(run), arguments.advance, tell).await?;
    tell("the conversations are done; waiting for the run to end");
    let mut saved = run.outcome(tell).await?;
    saved.lines.sort_by_key(|line| line.seq);
    let mut analysis = Analysis::replay_beside(run.experiment.clone(), &saved.lines, Some(Vec::new()));
    saved.report.warnings.extend(judge.hear(&transcript_of(talk), &mut analysis).await);
    saved.report.add_replies_of(&analysis);
    Ok(saved)
}

struct ClusterStages<'a>(&'a ClusterRun);

impl Stages for ClusterStages<'_> {
    async fn reach(&self, stage: usize) -> anyhow::Result<bool> {
        self.0.reach_stage(stage, tell).await
    }

    async fn leave(&self, stage: &str) -> anyhow::Result<()> {
        self.0.leave_stage(stage).await
    }
}

fn transcript_of(talk: &Talk) -> Transcript {
    Transcript { utterances: talk.transcript.clone(), is_of_the_run: true, ..Transcript::default() }
}

async fn locally(
    arguments: &Arguments,
    manifest: Manifest,
    talk: &mut Talk<'_>,
    judge: &Judge,
    output: Output,
) -> anyhow::Result<SavedRun> {
    let mut interrupts = Interrupts::new()?;
    let by_hand = arguments.command.is_empty();
    arguments.servers.check_command(&arguments.command)?;
    let upstreams = arguments.servers.open_and_warn(Some(&manifest), by_hand).await?;
    let scratch = OutDir::temporary()?;
    let spans = arguments.spans.open(None)?;
    let mut run = arguments.run.start(manifest.experiment, &upstreams.all).await?;
    run.write_trace_to(scratch.start_trace()?);
    run.with_analysis(|analysis| {
        judge.prepare(analysis);
        analysis.expect_a_transcript();
    });
    spans.deliver_to(&mut run, false);
    spans.announce(by_hand);
    ServerArguments::direct_to(&upstreams, by_hand);
    let mut command = upstreams.command(&arguments.command);
    spans.lead_here(&mut command);
    let mut child = (!by_hand).then(|| output.streams().spawn(command)).transpose()?;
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
    spans.finish(&mut run, ending.as_ref().map_or(Ending::Completed, Clone::clone), &mut interrupts).await;
    if let Some(mut child) = child {
        child.stop().await;
    }
    run.close_trace()?;
    ending?;
    run.with_analysis(|analysis| analysis.hear_transcript(&transcript_of(talk), Some(run.key())));
    let mut report = judge.report_on(&run).await;
    report.warnings.extend_from_slice(&upstreams.unseen);
    Ok(SavedRun { report, lines: scratch.read_trace()?, transcript: Vec::new() })
}
