//! One of many runs, as `matrix` and `sweep` make them: nothing is said of it, and its command's output goes to a log.

use std::{fs::File, process::Command, time::Duration};

use mcpfault_analysis::{RunEnding, replies::Utterance, report::Report};
use mcpfault_crds::{duration::GoDuration, experiment::Experiment};

use super::{AgentRun, AgentSetup, Exit, SpanSource};
use crate::{
    judge::ReplyJudge,
    process::{interrupts::Interrupts, printing::tail, streams::Streams},
    run::{local_run::LocalRun, out_dir::OutDir},
    secrets::hide_in_quote,
    servers::upstreams::Upstreams,
};

pub const LOG: &str = "output.log";
/// Of a longer output, the end is kept.
const MAX_LOG_BYTES: u64 = 16 << 20;

pub struct UnattendedRun<'a> {
    /// Its stages must not run out.
    pub experiment: Experiment,
    pub upstreams: &'a Upstreams,
    pub command: Command,
    pub timeout: GoDuration,
    /// Whether it is right for the command to exit with an error.
    pub may_give_up: bool,
    /// To judge what the command prints, as its reply.
    pub judge: Option<&'a ReplyJudge>,
    pub spans: &'a SpanSource<'a>,
    /// The command that repeats this run, for the report.
    pub reproduce: Option<String>,
}

pub struct FinishedRun {
    pub exit: Exit,
    /// How the command failed, unless it was right to.
    pub failure: Option<String>,
    pub report: Report,
    pub transcript: Vec<Utterance>,
    pub out: OutDir,
}

impl UnattendedRun<'_> {
    /// Leaves its report, trace and log in `out`. None if it was interrupted.
    pub async fn run(self, out: OutDir, interrupts: &mut Interrupts) -> anyhow::Result<Option<FinishedRun>> {
        let run = LocalRun::start(self.experiment, &self.upstreams.all, None).await?;
        let printed = tempfile::tempfile()?;
        let setup = AgentSetup {
            command: Some(self.command),
            streams: Streams::ToFile(printed.try_clone()?),
            timeout: Some(self.timeout),
            exits: true,
            upstreams: self.upstreams,
            spans: self.spans,
            stdout_judge: self.judge,
        };
        let mut agent = AgentRun::start(run, setup)?;
        agent.run.write_trace_to(out.start_trace()?);
        let exit = agent.until_exit(interrupts).await.unwrap_or(Exit::Interrupted);
        // A command that a signal killed has no exit code, and did not choose to give up.
        let has_an_exit_code = matches!(exit, Exit::Status(status) if status.code().is_some());
        let failure = if has_an_exit_code && self.may_give_up { None } else { exit.failure() };
        let ending = match exit {
            Exit::Interrupted => RunEnding::Aborted("interrupted".into()),
            _ => RunEnding::CommandExited(failure.clone()),
        };
        let (report, was_interrupted) = agent.finish(ending, interrupts).await;
        let exit = if was_interrupted { Exit::Interrupted } else { exit };
        let closed = agent.run.close_trace();
        agent.wind_down(Duration::ZERO).await;
        closed?;
        let mut log = log_of(&printed);
        if let Some(stdout) = agent.stdout() {
            log += &log_of(stdout);
        }
        out.write(LOG, &log)?;
        let judged = match exit {
            Exit::Interrupted => return Ok(None),
            Exit::Status(_) => agent.judge_stdout().await,
            Exit::TimedOut(_) => None,
        };
        let (mut report, transcript) = judged.unwrap_or((report, Vec::new()));
        if let Some(command) = &self.reproduce {
            report.reproduce_with(command);
        }
        out.write_report_beside_trace(&report, &transcript)?;
        Ok(Some(FinishedRun { exit, failure, report, transcript, out }))
    }
}

/// The end of what a command printed, with secrets hidden.
pub fn log_of(printed: &File) -> String {
    hide_in_quote(&tail(printed, MAX_LOG_BYTES)).into()
}
