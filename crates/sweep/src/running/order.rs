//! One run as a sweep orders it, and how it ended. Both can go between processes.

use std::{path::PathBuf, time::Duration};

use futures::future::LocalBoxFuture;
use mcpfault_analysis::report::Report;
use mcpfault_crds::duration::GoDuration;
use mcpfault_local::{Upstreams, agent::Exit};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    cell, error_line,
    outcome::CommandEnd,
    runner::{AgentRunner, PlannedRun, VerifiedRun},
};

const LINES_SHOWN: usize = 5;

#[derive(Clone, Serialize, Deserialize)]
pub struct RunOrder {
    /// The experiment.
    pub document: Value,
    /// The agent gets it as `MCPFAULT_SEED`.
    pub seed: u64,
    /// It has no fault, and the sweep is to learn from its trace.
    pub is_the_task: bool,
    pub is_an_outage: bool,
    pub directory: PathBuf,
    pub timeout: GoDuration,
    pub quiet_before_a_hang: Duration,
    pub reproduce: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct RunEnd {
    pub end: CommandEnd,
    /// How the command failed, by its status.
    pub failure: Option<String>,
    pub could_not_run: bool,
    pub last_printed: String,
    pub verify_failure: Option<String>,
    pub took: Duration,
    pub report: Report,
}

impl RunOrder {
    /// Makes the run in this process. None if it was interrupted.
    pub async fn carry_out(
        self,
        runner: &mut AgentRunner<'_>,
        upstreams: &Upstreams,
        command: &[String],
        unanswered: LocalBoxFuture<'_, String>,
    ) -> anyhow::Result<Option<RunEnd>> {
        let mut experiment = cell::experiment(self.document)?;
        experiment.seed = self.seed;
        experiment.names_values = self.is_the_task;
        let planned = PlannedRun {
            experiment,
            upstreams,
            command,
            directory: &self.directory,
            timeout: self.timeout,
            is_an_outage: self.is_an_outage,
            reproduce: self.reproduce,
            quiet_before_a_hang: self.quiet_before_a_hang,
            unanswered,
        };
        let Some(VerifiedRun { finished, took, verify_failure }) = runner.run(planned).await? else { return Ok(None) };
        let end = match (finished.exit, &finished.failure) {
            (Exit::TimedOut(limit), _) => CommandEnd::Hung(limit),
            (Exit::Stuck, _) => CommandEnd::Stuck,
            // What a process that a signal killed had last printed is not why it died.
            (Exit::Status(status), Some(how)) if status.code().is_none() => CommandEnd::Crashed(how.clone()),
            (_, Some(how)) => CommandEnd::Crashed(error_line::last_in(&finished.log).unwrap_or(how.clone())),
            (_, None) => CommandEnd::Succeeded,
        };
        Ok(Some(RunEnd {
            end,
            failure: finished.failure,
            could_not_run: finished.exit.could_not_run(),
            last_printed: last_lines(&finished.log),
            verify_failure,
            took,
            report: finished.report,
        }))
    }
}

/// The last lines of a log. They follow the first earlier line of our own, such as that a server could not be started,
/// which a traceback would bury.
fn last_lines(text: &str) -> String {
    let lines: Vec<_> = text.lines().collect();
    let (earlier, last) = lines.split_at(lines.len().saturating_sub(LINES_SHOWN));
    let ours = earlier.iter().find(|line| line.starts_with("mcpfault: "));
    Vec::from_iter(ours.into_iter().chain(last).copied()).join("\n")
}
