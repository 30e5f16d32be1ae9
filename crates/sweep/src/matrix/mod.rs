//! A matrix: experiments that a person has written, against several agents, over several seeds.

mod cell;
mod table;

use std::{fs, path::Path};

use anyhow::{bail, ensure};
use mcpfault_analysis::report::{FORMAT_VERSION, Report};
use mcpfault_crds::{duration::GoDuration, status::Verdict};
use mcpfault_local::{
    CONFIG_MARK, ServerOptions,
    agent::unattended::{FinishedRun, LOG},
    reproduce,
};
use serde::Serialize;
use tokio::time::Instant;

pub use self::{
    cell::{AgentCommand, Condition, FAULT_FREE, MatrixCell, conditions},
    table::{MatrixRow, Mean},
};
use crate::runner::{AgentRunner, PlannedRun, in_a_shell, time_left};

pub struct Matrix<'a> {
    pub conditions: Vec<Condition>,
    pub agents: &'a [AgentCommand],
    pub servers: ServerOptions,
    /// It uses the seeds from 1 to this.
    pub seeds: u64,
    pub timeout: GoDuration,
    /// `--otlp`, as it would be typed again.
    pub span_flags: Vec<String>,
    pub out: &'a Path,
}

/// A run that has just ended, and how far the matrix has got.
pub struct MatrixUpdate<'a> {
    pub cell: &'a MatrixCell<'a>,
    /// How the agent's command failed, if it did.
    pub failure: Option<&'a str>,
    pub report: &'a Report,
    pub runs_done: usize,
    pub runs_in_all: usize,
    pub time_left: GoDuration,
}

/// `matrix.json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MatrixResults {
    format_version: u32,
    pub complete: bool,
    pub verdict: Verdict,
    pub rows: Vec<MatrixRow>,
}

impl Matrix<'_> {
    pub fn check_agents(&self) -> anyhow::Result<()> {
        for agent in self.agents {
            let namesakes = self.agents.iter().filter(|other| other.name == agent.name).count();
            ensure!(namesakes == 1, "two agents are named {}", agent.name);
        }
        let commands: Vec<_> = self.agents.iter().map(|agent| agent.command.clone()).collect();
        self.servers.check_use_of_config(&commands)
    }

    /// Makes the runs that are not done already, until it is interrupted.
    pub async fn run(
        &self,
        runner: &mut AgentRunner<'_>,
        on_run_done: impl Fn(&MatrixUpdate),
    ) -> anyhow::Result<MatrixResults> {
        let shared_settings = self.shared_settings();
        let runs_in_all = self.pairs().count() * self.seeds as usize;
        // Seed by seed, so that a matrix that is cut short is still even.
        let mut due = Vec::new();
        for seed in 1..=self.seeds {
            let cells = self.pairs().map(|(agent, condition)| MatrixCell {
                agent,
                condition,
                seed,
                shared_settings: &shared_settings,
            });
            due.extend(cells.filter(|cell| cell.result(self.out).is_none()));
        }
        let done_before = runs_in_all - due.len();
        if done_before > 0 {
            runner.frontend.tell(&format!("{done_before} of {runs_in_all} runs are done already"));
        }
        let began = Instant::now();
        let mut done = 0;
        for cell in &due {
            let Some(finished) = self.run_cell(cell, runner, done == 0).await? else { break };
            done += 1;
            on_run_done(&MatrixUpdate {
                cell,
                failure: finished.failure.as_deref(),
                report: &finished.report,
                runs_done: done_before + done,
                runs_in_all,
                time_left: time_left(began.elapsed(), done, due.len() - done),
            });
        }
        Ok(self.results(&shared_settings, done == due.len()))
    }

    fn pairs(&self) -> impl Iterator<Item = (&AgentCommand, &Condition)> {
        self.agents.iter().flat_map(|agent| self.conditions.iter().map(move |condition| (agent, condition)))
    }

    /// What every run's result depends on. It is hashed into each `done.json`, so it must keep its spelling.
    fn shared_settings(&self) -> String {
        format!("{:?} {}{}{}", self.servers.urls, self.timeout, self.span_flags.concat(), self.servers.config_text())
    }

    /// None if it was interrupted.
    async fn run_cell(
        &self,
        cell: &MatrixCell<'_>,
        runner: &mut AgentRunner<'_>,
        is_first: bool,
    ) -> anyhow::Result<Option<FinishedRun>> {
        let directory = cell.directory(self.out);
        let manifest = cell.manifest();
        let upstreams = self.servers.open(Some(&manifest), false).await?;
        if is_first {
            for warning in upstreams.all_warnings() {
                runner.frontend.warn(warning);
            }
        }
        // A server that is down is an error, and not a result. But a config may list some that the agent does not use.
        let named = &upstreams.all[..self.servers.urls.len()];
        if let Some(trouble) = self.servers.unreachable(named).await.pop() {
            bail!(trouble);
        }
        drop(fs::remove_file(directory.join("done.json")));
        let config = reproduce::quoted(&upstreams.config().unwrap_or_default());
        let planned = PlannedRun {
            experiment: manifest.experiment,
            upstreams: &upstreams,
            command: &in_a_shell(&cell.agent.command.replace(CONFIG_MARK, &config)),
            directory: &directory,
            timeout: self.timeout,
            is_an_outage: false,
            reproduce: None,
            quiet_before_a_hang: self.timeout.0,
            unanswered: Box::pin(std::future::pending()),
        };
        let Some(verified) = runner.run(planned).await? else { return Ok(None) };
        let finished = verified.finished;
        let name = &cell.agent.name;
        let log = directory.join(LOG);
        ensure!(!finished.exit.could_not_run(), "the command of {name} cannot be run: see {}", log.display());
        let is_the_first_with_no_fault = cell.condition.name == FAULT_FREE && cell.seed == 1;
        // Only a warning, since a weak model may do just this.
        if let Some(failure) = &finished.failure
            && is_the_first_with_no_fault
            && finished.report.overall.totals.calls == 0
        {
            runner.frontend.warn(&format!(
                "with no fault on, {name} failed ({failure}) and called no tool: see {}. Once it is mended, delete {}",
                log.display(),
                self.out.join("runs").join(name).display()
            ));
        }
        cell.mark_done(self.out, finished.failure.is_none())?;
        Ok(Some(finished))
    }

    fn results(&self, shared_settings: &str, complete: bool) -> MatrixResults {
        let mut rows = Vec::new();
        for (agent, condition) in self.pairs() {
            let cells = (1..=self.seeds).map(|seed| MatrixCell { agent, condition, seed, shared_settings });
            let runs: Vec<_> = cells.filter_map(|cell| cell.result(self.out)).collect();
            rows.push(MatrixRow::of(&agent.name, &condition.name, &runs));
        }
        table::compare_model_tokens(&mut rows);
        let verdict = table::verdict(&rows, complete);
        MatrixResults { format_version: FORMAT_VERSION, complete, verdict, rows }
    }
}
