//! One of many runs, as `matrix` and `sweep` make them: nothing is said of it, and its command's output goes to a log.

use std::{fs::File, process::Command, time::Duration};

use futures::future::LocalBoxFuture;
use mcpfault_analysis::{RunEnding, replies::Utterance, report::Report};
use mcpfault_crds::{duration::GoDuration, experiment::Experiment};

use super::{AgentRun, AgentSetup, Exit, SpanSource, hang::HangWatch};
use crate::{
    judge::ReplyJudge,
    process::{interrupts::Interrupts, printing::tail, streams::Streams},
    run::{local_run::LocalRun, out_dir::OutDir},
    secrets::hide_in_quote,
    servers::{upstream::Upstream, upstreams::Upstreams},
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
    /// An agent that has slept this long after a fault, and is certain to sleep on, is ended.
    pub quiet_before_a_hang: Duration,
    /// Gives the reason, if the run is to be ended because a stand-in has no answer.
    pub unanswered: LocalBoxFuture<'a, String>,
}

pub struct FinishedRun {
    pub exit: Exit,
    /// How the command failed, unless it was right to.
    pub failure: Option<String>,
    pub report: Report,
    pub transcript: Vec<Utterance>,
    /// What the command printed.
    pub log: String,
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
        let our_ports = self.upstreams.all.iter().filter_map(Upstream::port).collect();
        let hang_watch = HangWatch { quiet_for: self.quiet_before_a_hang, time_allowed: self.timeout.0, our_ports };
        let stages = agent.run.stages();
        let (exit, why_unanswered) = tokio::select! {
            biased;
            why = self.unanswered => (Exit::Unanswered, why),
            exit = agent.until_exit(interrupts) => (exit.unwrap_or(Exit::Interrupted), String::new()),
            () = hang_watch.until_certain(&stages) => (Exit::Stuck, String::new()),
        };
        if exit == Exit::Unanswered {
            agent.stop_command().await;
        }
        // A command that a signal killed has no exit code, and did not choose to give up.
        let has_an_exit_code = matches!(exit, Exit::Status(status) if status.code().is_some());
        let failure = if has_an_exit_code && self.may_give_up { None } else { exit.failure() };
        let ending = match exit {
            Exit::Interrupted => RunEnding::Aborted("interrupted".into()),
            Exit::Unanswered => RunEnding::Aborted(why_unanswered),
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
            Exit::TimedOut(_) | Exit::Stuck | Exit::Unanswered => None,
        };
        let (mut report, transcript) = judged.unwrap_or((report, Vec::new()));
        if let Some(command) = &self.reproduce {
            report.reproduce_with(command);
        }
        out.write_report_beside_trace(&report, &transcript)?;
        Ok(Some(FinishedRun { exit, failure, report, transcript, log, out }))
    }
}

/// The end of what a command printed, with secrets hidden.
pub fn log_of(printed: &File) -> String {
    hide_in_quote(&tail(printed, MAX_LOG_BYTES)).into()
}
