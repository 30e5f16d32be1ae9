//! Runs a sweep on this machine: learns the calls, asks, and then runs each cell, saving its progress as it goes.

mod baseline;
mod files;
mod options;

use anyhow::bail;
use mcpfault_crds::duration::GoDuration;
use mcpfault_local::{Upstreams, agent::Exit};
use tokio::time::Instant;

use self::baseline::Baseline;
pub use self::{
    files::{BASELINE, PROGRESS, Pages, SweepFiles, SweepProgress},
    options::{Declared, SweepOptions},
};
use crate::{
    outcome::{CommandEnd, RunEvidence, RunOutcome},
    plan::SweepPlan,
    results::{CellResult, SweepResults},
    runner::{AgentRunner, PlannedRun, VerifiedRun, time_left},
};

const INTERRUPTED: &str = "Nothing was tried, since the sweep was interrupted.";

/// The person who runs a sweep: what they are told, and what they are asked.
#[expect(async_fn_in_trait, reason = "a sweep is never sent to another thread")]
pub trait SweepUser {
    fn learning(&self);
    /// It goes on with an earlier sweep, which had made this many runs.
    fn resuming(&self, runs_done: usize);
    /// The last lines of an agent that fails even with no fault.
    fn agent_printed(&self, lines: &str);
    /// Shows what is about to be done. An error stops the sweep before any fault is tried.
    async fn confirm(&self, progress: &SweepProgress, runs_to_do: usize) -> anyhow::Result<()>;
    fn run_done(&self, update: &SweepUpdate);
}

/// A run that has just ended, and how far the sweep has got.
pub struct SweepUpdate<'a> {
    pub cell: &'a CellResult,
    pub outcome: &'a RunOutcome,
    pub runs_done: usize,
    pub runs_to_do: usize,
    pub time_left: GoDuration,
}

pub struct Sweep<'a, User> {
    pub options: &'a SweepOptions,
    pub upstreams: &'a Upstreams,
    pub files: SweepFiles,
    pub runner: AgentRunner<'a>,
    pub user: User,
}

/// Results stand even if something went wrong after the first of them.
pub struct SweepEnd {
    pub results: SweepResults,
    pub error: Option<anyhow::Error>,
}

impl<User: SweepUser> Sweep<'_, User> {
    pub async fn run(mut self, declared: Declared) -> anyhow::Result<SweepEnd> {
        let end = self.start_and_run_cells(declared).await;
        self.runner.stop().await;
        end
    }

    async fn start_and_run_cells(&mut self, declared: Declared) -> anyhow::Result<SweepEnd> {
        let fingerprint = self.options.fingerprint(&declared);
        if let Some(progress) = self.files.progress(fingerprint) {
            self.user.resuming(progress.plan.runs_done());
            self.confirm(&progress).await?;
            return Ok(self.finish(progress).await);
        }
        self.user.learning();
        let scratch = self.files.scratch()?;
        let directory = scratch.path().join(BASELINE);
        match baseline::learn(&mut self.runner, self.options, self.upstreams, declared, &directory).await? {
            Baseline::Interrupted => {
                Ok(SweepEnd { results: SweepResults::inconclusive(INTERRUPTED.into()), error: None })
            }
            Baseline::Unusable { why, last_printed } => {
                self.user.agent_printed(&last_printed);
                let results = SweepResults::inconclusive(why);
                let error = self.files.start_over(&directory, &results).err();
                Ok(SweepEnd { results, error })
            }
            Baseline::Learned { learned, took, timeout } => {
                let plan = SweepPlan::new(*learned, self.options.scope.clone());
                let progress = SweepProgress { fingerprint, timeout, usual_time: took, plan };
                self.confirm(&progress).await?;
                self.files.start_over(&directory, &self.results(&progress))?;
                drop(scratch);
                Ok(self.finish(progress).await)
            }
        }
    }

    async fn confirm(&mut self, progress: &SweepProgress) -> anyhow::Result<()> {
        let runs_to_do = progress.plan.runs_to_do(self.options.repeats);
        tokio::select! {
            biased;
            answer = self.user.confirm(progress, runs_to_do) => answer,
            _ = self.runner.interrupts.next() => bail!("interrupted"),
        }
    }

    async fn finish(&mut self, mut progress: SweepProgress) -> SweepEnd {
        let run = self.run_cells(&mut progress).await;
        let results = self.results(&progress);
        let written = self.files.write_results(&results);
        SweepEnd { results, error: run.and(written).err() }
    }

    /// Runs cells until all are done, or the sweep is interrupted.
    async fn run_cells(&mut self, progress: &mut SweepProgress) -> anyhow::Result<()> {
        let repeats = self.options.repeats;
        let began = Instant::now();
        let done_before = progress.plan.runs_done();
        let mut cells_written = 0;
        loop {
            for cell in &progress.plan.cells[cells_written..] {
                self.files.write_experiment(cell, &progress.plan.learned)?;
            }
            cells_written = progress.plan.cells.len();
            self.files.write_progress(progress)?;
            self.files.write_results(&self.results(progress))?;
            let Some(index) = progress.plan.next(repeats) else { return Ok(()) };
            let Some(outcome) = self.run_cell(progress, index).await? else { return Ok(()) };
            let plan = &mut progress.plan;
            plan.record(index, outcome.clone());
            self.files.write_experiment(&plan.cells[index], &plan.learned)?;
            let runs_done = plan.runs_done();
            let runs_to_do = plan.runs_to_do(repeats);
            self.user.run_done(&SweepUpdate {
                cell: &CellResult::of(&plan.cells[index], false, |_| String::new()),
                outcome: &outcome,
                runs_done,
                runs_to_do,
                time_left: time_left(began.elapsed(), runs_done - done_before, runs_to_do),
            });
        }
    }

    async fn run_cell(&mut self, progress: &SweepProgress, index: usize) -> anyhow::Result<Option<RunOutcome>> {
        let SweepProgress { plan, timeout, .. } = progress;
        let cell = &plan.cells[index];
        let number = cell.outcomes.len() + 1;
        let planned = PlannedRun {
            experiment: cell.experiment(&plan.learned)?,
            upstreams: self.upstreams,
            command: &self.options.command,
            directory: &self.files.out.path.join(cell.run_path(number)),
            timeout: *timeout,
            number: number as u64,
            is_an_outage: cell.is_an_outage(),
            reproduce: Some(self.options.reproduce(cell, *timeout)),
        };
        let Some(VerifiedRun { finished, verify_failure, .. }) = self.runner.run(planned).await? else {
            return Ok(None);
        };
        let end = match (finished.exit, finished.failure) {
            (Exit::TimedOut(limit), _) => CommandEnd::Hung(limit),
            (_, Some(status)) => CommandEnd::Crashed(status),
            (_, None) => CommandEnd::Succeeded,
        };
        let run = RunEvidence {
            report: &finished.report,
            lines: &finished.out.read_trace()?,
            end,
            verify_failed: verify_failure.is_some(),
        };
        Ok(Some(RunOutcome::of(&run, &cell.injection.call, &plan.learned)))
    }

    fn results(&self, progress: &SweepProgress) -> SweepResults {
        let reproduce = |cell: &_| self.options.reproduce(cell, progress.timeout);
        let mut results = SweepResults::of(&progress.plan, self.options.repeats, reproduce);
        results.notes.extend(self.upstreams.unseen.iter().map(|warning| format!("Warning: {warning}.")));
        if progress.plan.learned.first_model_request.is_none() {
            let variables = self.upstreams.all.iter().filter_map(|upstream| upstream.maker).map(|maker| maker.variable);
            results.notes.extend(variables.map(|variable| {
                format!("Warning: no request to a model came, so it got no fault. The agent's client must take its base URL from {variable}.")
            }));
        }
        results
    }
}
