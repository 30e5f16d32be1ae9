//! Makes one run of a sweep or a matrix: `--reset`, the agent, and `--verify`.

use std::{path::Path, time::Duration};

use anyhow::{Context, bail, ensure};
use futures::future::LocalBoxFuture;
use mcpfault_analysis::report::CauseKind;
use mcpfault_crds::{duration::GoDuration, experiment::Experiment};
use mcpfault_local::{
    Frontend, Interrupts, OutDir, Streams, Upstreams,
    agent::{
        Exit, SpanSource, TimedCommand,
        unattended::{FinishedRun, UnattendedRun, log_of},
    },
    judge::ReplyJudge,
};
use tokio::time::Instant;

/// For `--reset` and `--verify`.
const SCRIPT_TIMEOUT: GoDuration = GoDuration(Duration::from_secs(600));

/// Shell commands around each run.
#[derive(Clone, Debug, Default)]
pub struct RunScripts {
    /// Puts the servers' data back, before the run.
    pub reset: Option<String>,
    /// If it fails after the run, so does the run.
    pub verify: Option<String>,
}

pub struct AgentRunner<'a> {
    pub(crate) scripts: RunScripts,
    /// To judge what the agent prints, as its reply.
    stdout_judge: Option<&'a ReplyJudge>,
    spans: SpanSource<'a>,
    pub(crate) interrupts: Interrupts,
    pub(crate) frontend: &'static dyn Frontend,
    /// Each `--reset` so far. What they leave running, such as a restarted server, lives until [`AgentRunner::stop`].
    resets: Vec<TimedCommand>,
}

/// One run that is to be made.
pub struct PlannedRun<'a> {
    pub experiment: Experiment,
    pub upstreams: &'a Upstreams,
    /// The agent, word by word.
    pub command: &'a [String],
    pub directory: &'a Path,
    pub timeout: GoDuration,
    /// The task cannot get done, so it is right to give up, and there is nothing to verify.
    pub is_an_outage: bool,
    pub reproduce: Option<String>,
    /// See [`UnattendedRun`] for these two.
    pub quiet_before_a_hang: Duration,
    pub unanswered: LocalBoxFuture<'a, String>,
}

pub struct VerifiedRun {
    pub finished: FinishedRun,
    pub took: Duration,
    /// How `--verify` failed, if it did.
    pub verify_failure: Option<String>,
}

impl<'a> AgentRunner<'a> {
    pub fn new(
        scripts: RunScripts,
        stdout_judge: Option<&'a ReplyJudge>,
        spans: SpanSource<'a>,
        interrupts: Interrupts,
        frontend: &'static dyn Frontend,
    ) -> AgentRunner<'a> {
        AgentRunner { scripts, stdout_judge, spans, interrupts, frontend, resets: Vec::new() }
    }

    /// None if it was interrupted.
    pub(crate) async fn run(&mut self, planned: PlannedRun<'_>) -> anyhow::Result<Option<VerifiedRun>> {
        if let Some(reset) = &self.scripts.reset {
            let ScriptEnd { exit, printed, processes } =
                run_script(reset, &mut self.interrupts).await.context("--reset")?;
            self.resets.push(processes);
            if exit == Exit::Interrupted {
                return Ok(None);
            }
            if let Some(how) = exit.failure() {
                bail!("--reset failed ({how}): {}", printed.trim());
            }
        }
        let run = UnattendedRun {
            experiment: planned.experiment,
            upstreams: planned.upstreams,
            command: planned.upstreams.command(planned.command),
            timeout: planned.timeout,
            may_give_up: planned.is_an_outage,
            judge: self.stdout_judge,
            spans: &self.spans,
            reproduce: planned.reproduce,
            quiet_before_a_hang: planned.quiet_before_a_hang,
            unanswered: planned.unanswered,
        };
        let began = Instant::now();
        let out = OutDir::claim(planned.directory, self.frontend)?;
        let Some(finished) = run.run(out, &mut self.interrupts).await? else { return Ok(None) };
        let mut done = VerifiedRun { finished, took: began.elapsed(), verify_failure: None };
        if let Some(verify) = &self.scripts.verify
            && !planned.is_an_outage
        {
            let ScriptEnd { exit, printed, mut processes } =
                run_script(verify, &mut self.interrupts).await.context("--verify")?;
            processes.stop().await;
            if exit == Exit::Interrupted {
                return Ok(None);
            }
            ensure!(!exit.could_not_run(), "--verify cannot be run: {}", printed.trim());
            done.verify_failure = exit.failure();
            done.finished.out.write("verify.log", &printed)?;
        }
        if let Some(how) = &done.verify_failure {
            let FinishedRun { report, transcript, out, .. } = &mut done.finished;
            report.add_cause(CauseKind::VerifyFailed, format!("--verify failed: {how}"));
            out.write_report_beside_trace(report, transcript)?;
        }
        Ok(Some(done))
    }

    /// Ends whatever `--reset` has left running.
    pub(crate) async fn stop(&mut self) {
        // Stopping the first reset stops every process that has started since, including those of later resets.
        if let Some(first) = self.resets.first_mut() {
            first.stop().await;
        }
    }
}

struct ScriptEnd {
    exit: Exit,
    printed: String,
    /// Whatever the script has started is still running, until this is stopped or dropped.
    processes: TimedCommand,
}

async fn run_script(script: &str, interrupts: &mut Interrupts) -> anyhow::Result<ScriptEnd> {
    let printed = tempfile::tempfile()?;
    let command = mcpfault_local::command(&in_a_shell(script), &[]);
    let child = Streams::ToFile(printed.try_clone()?).spawn(command)?;
    let mut processes = TimedCommand::new(Some(child), Some(SCRIPT_TIMEOUT));
    let exit = processes.until_exit(interrupts).await;
    Ok(ScriptEnd { exit, printed: log_of(&printed), processes })
}

pub(crate) fn in_a_shell(script: &str) -> [String; 3] {
    ["sh".into(), "-c".into(), script.into()]
}

/// Estimates how long the rest of a series of runs will take, at the pace so far.
pub(crate) fn time_left(elapsed: Duration, done: usize, to_do: usize) -> GoDuration {
    GoDuration(Duration::from_secs(elapsed.mul_f64(to_do as f64 / done.max(1) as f64).as_secs()))
}
