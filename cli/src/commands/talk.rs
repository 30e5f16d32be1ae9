//! `mcpfault talk`: plays conversations to an agent during a run.

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, bail};
use mcpfault_analysis::{
    Analysis,
    report::{CauseKind, Report},
    saved::SavedRun,
};
use mcpfault_cluster::client::ClusterRun;
use mcpfault_crds::{experiment::Experiment, file::Manifest};
use mcpfault_local::{
    judge::{ReplyJudge, without_secrets},
    reproduce,
    talk::{Stages, Talk, local::LocalTalk, script::ConversationsFile},
};

use crate::{
    flags::{self, ClusterArguments, ExperimentFile, JudgeArguments, RunArguments, ServerArguments, SpanArguments},
    output::OutputFormat,
    terminal::tell,
};

/// How many of the conversations' problems the report gives as reasons.
const MAX_MISHAPS: usize = 5;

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

/// The experiment that the conversations are played in.
enum TalkExperiment {
    Local(Box<Manifest>),
    Cluster(Box<ClusterRun>),
}

impl TalkExperiment {
    async fn find(arguments: &Arguments) -> anyhow::Result<TalkExperiment> {
        let path = PathBuf::from(&arguments.experiment);
        if arguments.servers.are_given() {
            return Ok(TalkExperiment::Local(Box::new(arguments.run.manifest(&ExperimentFile { path })?)));
        }
        if path.is_file() {
            bail!("to run {} here, name its servers with --upstream or --config", arguments.experiment);
        }
        Ok(TalkExperiment::Cluster(Box::new(arguments.cluster.find_run(&arguments.experiment).await?)))
    }

    fn experiment(&self) -> &Experiment {
        match self {
            TalkExperiment::Local(manifest) => &manifest.experiment,
            TalkExperiment::Cluster(run) => &run.experiment,
        }
    }
}

pub async fn run(arguments: Arguments, output: OutputFormat) -> anyhow::Result<ExitCode> {
    let script = ConversationsFile::read(&arguments.file)?;
    let judge = arguments.judge.judge()?;
    let target = TalkExperiment::find(&arguments).await?;
    let experiment = target.experiment().clone();
    let is_local = matches!(target, TalkExperiment::Local(_));
    let mut talk = Talk::new(&script, &experiment, arguments.agent.as_deref())
        .with_context(|| arguments.file.display().to_string())?;
    let out = flags::claim_out(arguments.out.as_deref())?;
    let outcome = match target {
        TalkExperiment::Local(manifest) => play_locally(&arguments, *manifest, &mut talk, &judge, output).await,
        TalkExperiment::Cluster(run) => play_in_cluster(&arguments, &run, &mut talk, &judge).await,
    };
    let transcript = without_secrets(talk.transcript);
    // The transcript is written even if the run failed. If it failed before anything was said, the last run's files stay.
    let has_started = outcome.is_ok() || !transcript.is_empty();
    let transcript_written = match &out {
        Some(out) if has_started => out.clear().and_then(|()| out.write_lines("transcript.jsonl", &transcript)),
        _ => Ok(()),
    };
    let SavedRun { mut report, mut lines, .. } = outcome?;
    lines.sort_by_key(|line| line.seq);
    for mishap in talk.mishaps.into_iter().take(MAX_MISHAPS) {
        report.add_cause(CauseKind::Conversation, mishap);
    }
    let command = if is_local { reproduce::this_command(Some(report.seed)) } else { reproduce_in_cluster(&report) };
    report.reproduce_with(&command);
    let saved = SavedRun { report, lines, transcript };
    let written = out.map_or(Ok(()), |out| {
        out.write_lines("trace.jsonl", &saved.lines)?;
        out.write_report(&saved)
    });
    let status = output.show_report(&saved.report);
    transcript_written?;
    written?;
    Ok(status)
}

/// The operator's command that starts the experiment again, and then this one.
fn reproduce_in_cluster(report: &Report) -> String {
    let talk_again = reproduce::this_command(None);
    match report.checks.iter().find_map(|check| check.reproduce.as_ref()) {
        Some(start_again) => format!("{start_again} && {talk_again}"),
        None => talk_again,
    }
}

async fn play_locally(
    arguments: &Arguments,
    manifest: Manifest,
    talk: &mut Talk<'_>,
    judge: &ReplyJudge,
    output: OutputFormat,
) -> anyhow::Result<SavedRun> {
    let local = LocalTalk {
        manifest,
        servers: arguments.servers.options(),
        run: arguments.run.options(),
        spans: arguments.spans.open(None)?,
        command: &arguments.command,
        streams: output.streams(),
        advance: arguments.advance,
        judge,
    };
    local.play(talk).await
}

async fn play_in_cluster(
    arguments: &Arguments,
    run: &ClusterRun,
    talk: &mut Talk<'_>,
    judge: &ReplyJudge,
) -> anyhow::Result<SavedRun> {
    talk.play(&ClusterStages(run), arguments.advance, tell).await?;
    tell("the conversations are done; waiting for the run to end");
    let mut saved = run.wait_for_end(tell).await?;
    saved.lines.sort_by_key(|line| line.seq);
    let mut analysis = Analysis::replay_for_transcript(run.experiment.clone(), &saved.lines, Some(Vec::new()));
    saved.report.warnings.extend(judge.judge_transcript(&talk.transcript_of_the_run(), &mut analysis).await);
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
