//! Runs a sweep on this machine: learns the task's calls, asks, and then runs each cell.

mod agent_files;
mod baseline;
pub mod cell_process;
mod cells;
mod journal;
mod launcher;
mod options;
mod order;
mod pool;
mod progress;
mod session;
mod user;

use std::path::{Path, PathBuf};

use anyhow::Context;
use mcpfault_local::{
    Interrupts, Upstreams,
    recording::{Recording, check_writable},
    stand_in::{Spending, StandIns},
};
use tokio_util::sync::CancellationToken;

use self::{
    agent_files::AgentFiles, baseline::Baseline, launcher::Launcher, progress::SweepProgress, session::Session,
};
pub use self::{
    options::{Declared, SweepOptions},
    user::{SweepUpdate, SweepUser},
};
use crate::{
    cell::{self, fault_free},
    cell_result::CellResult,
    files::{BASELINE, SweepFiles},
    results::{Mode, SweepEnd, SweepResults},
    runner::AgentRunner,
};

const INTERRUPTED: &str = "Nothing was tried, since the sweep was interrupted.";

pub struct Sweep<'a, User> {
    pub options: &'a SweepOptions,
    pub upstreams: &'a Upstreams,
    pub files: SweepFiles,
    /// Only if the options say that runs are made in this process.
    pub runner: Option<AgentRunner<'a>>,
    pub interrupts: Interrupts,
    pub user: User,
}

impl<User: SweepUser> Sweep<'_, User> {
    pub async fn run(self, declared: Declared) -> anyhow::Result<SweepEnd> {
        let recording = self.recording_path()?;
        let (progress, so_far) = match self.unfinished_sweep(&declared, recording.as_deref())? {
            Some(unfinished) => unfinished,
            None => (self.new_progress(&declared)?, Recording::default()),
        };
        let stand_ins = recording.as_ref().map(|path| self.stand_ins(path, so_far, &declared)).transpose()?;
        let Sweep { options, upstreams, files, runner, mut interrupts, user } = self;
        let interrupted = CancellationToken::new();
        let launcher = Launcher {
            upstreams,
            command: &options.command,
            own_runner: runner.map(Into::into),
            stand_ins,
            interrupted: interrupted.clone(),
        };
        let session = Session { options, declared, files, launcher, recording, user };
        let watching = tokio::spawn(async move {
            interrupts.next().await;
            interrupted.cancel();
        });
        let end = session.learn_and_run_cells(progress).await;
        session.launcher.stop().await;
        watching.abort();
        end
    }

    /// Of the recording that the runs are to be answered from.
    fn recording_path(&self) -> anyhow::Result<Option<PathBuf>> {
        match self.options.mode {
            Mode::Live | Mode::Deployed => Ok(None),
            Mode::Replay => Ok(self.options.recording.clone()),
            Mode::Once => {
                self.options.recording.as_deref().map(check_writable).transpose().context("--record")?;
                journal::path_for(&self.files.out.path).map(Some).context("cannot keep a recording")
            }
        }
    }

    fn stand_ins(&self, path: &Path, so_far: Recording, declared: &Declared) -> anyhow::Result<StandIns> {
        let experiment = cell::experiment(fault_free(&declared.tools, None))?;
        if self.options.mode == Mode::Replay {
            return StandIns::replaying(path, self.upstreams, &experiment);
        }
        StandIns::recording_to(path, so_far, self.upstreams, &experiment)
    }

    /// The sweep that the same command left unfinished, with what it had recorded, unless the agent has changed since.
    fn unfinished_sweep(
        &self,
        declared: &Declared,
        recording: Option<&Path>,
    ) -> anyhow::Result<Option<(SweepProgress, Recording)>> {
        let is_the_same = |progress: &SweepProgress| progress.fingerprint == self.options.fingerprint(declared);
        let Some(mut progress) = self.files.progress().filter(is_the_same) else { return Ok(None) };
        if let Some(file) = progress.agent_files.first_changed() {
            self.user.starting_afresh(&format!("{} has changed", file.display()));
            return Ok(None);
        }
        let journal = if self.options.mode == Mode::Once { recording } else { None };
        let so_far = match journal.map(Recording::read) {
            None => Recording::default(),
            Some(Ok(so_far)) => so_far,
            Some(Err(error)) => {
                self.user.starting_afresh(&format!("its recording cannot be read: {error:#}"));
                return Ok(None);
            }
        };
        if !self.options.baseline.as_ref().is_some_and(|path| self.files.are_the_results_at(path)) {
            progress.baseline = self.baseline()?;
        }
        self.user.resuming(progress.cells.as_ref().map_or(0, |cells| cells.plan.runs_done()));
        Ok(Some((progress, so_far)))
    }

    fn baseline(&self) -> anyhow::Result<Option<Vec<CellResult>>> {
        self.options.baseline.as_deref().map(|path| self.files.baseline(path)).transpose()
    }

    fn new_progress(&self, declared: &Declared) -> anyhow::Result<SweepProgress> {
        let options = self.options;
        let mut scope = options.scope.clone();
        scope.cells = options.failed.as_deref().map(SweepResults::failed_in).transpose()?;
        let own_files =
            [Some(&options.out), options.recording.as_ref(), options.baseline.as_ref(), options.failed.as_ref()];
        Ok(SweepProgress {
            fingerprint: options.fingerprint(declared),
            agent_files: AgentFiles::find(
                &options.command,
                &Vec::from_iter(own_files.into_iter().flatten().map(PathBuf::as_path)),
            ),
            scope,
            baseline: self.baseline()?,
            spent: Spending::default(),
            cells: None,
        })
    }
}

impl<User: SweepUser> Session<'_, User> {
    async fn learn_and_run_cells(&self, mut progress: SweepProgress) -> anyhow::Result<SweepEnd> {
        if let Some(cells) = &progress.cells {
            self.declare(&cells.plan.learned)?;
            self.ask(self.user.confirm_cells(&cells.plan.learned, &self.estimate(cells), cells.timeout)).await?;
            return Ok(self.finish(progress).await);
        }
        self.user.learning();
        let scratch = self.files.scratch()?;
        let directory = scratch.path().join(BASELINE);
        match self.learn(&mut progress, &directory).await? {
            Baseline::Interrupted => Ok(SweepEnd {
                results: self.completed(SweepResults::inconclusive(INTERRUPTED.into()), &progress),
                error: None,
            }),
            Baseline::Unusable { why, last_printed } => {
                self.user.agent_printed(&last_printed);
                let results = self.completed(SweepResults::inconclusive(why), &progress);
                // While a write is in doubt, the same command must not make it again.
                let removed = if self.unanswered_write().is_some() { Ok(()) } else { self.files.remove_progress() };
                let written = removed.and_then(|()| self.files.start_over(&directory, &results));
                Ok(SweepEnd { results, error: written.err() })
            }
            Baseline::Learned(cells) => {
                self.ask(self.user.confirm_cells(&cells.plan.learned, &self.estimate(&cells), cells.timeout)).await?;
                self.save(&mut progress)?;
                self.files.start_over(&directory, &self.results(&progress, &cells, self.recording.as_deref()))?;
                drop(scratch);
                for cell in &cells.plan.cells {
                    self.files.write_experiment(cell, &cell.smallest_document(&cells.plan.learned))?;
                }
                progress.cells = Some(*cells);
                Ok(self.finish(progress).await)
            }
        }
    }

    async fn finish(&self, mut progress: SweepProgress) -> SweepEnd {
        let ran = self.run_cells(&mut progress).await;
        let saved = self.save(&mut progress);
        let Some(cells) = &progress.cells else {
            return SweepEnd { results: SweepResults::inconclusive(INTERRUPTED.into()), error: ran.err() };
        };
        let is_complete = cells.plan.runs_due(self.options.repeats).next().is_none();
        let recorded = if is_complete { self.keep_recording() } else { Ok(None) };
        let recording = recorded.as_ref().ok().copied().flatten().or(self.recording.as_ref());
        let results = self.results(&progress, cells, recording.map(PathBuf::as_path));
        let mut outcome = ran.and(saved).and(self.files.write_results(&results)).and(recorded.map(drop));
        // If the recording could not be kept, the same command tries that again, and makes no write twice.
        if is_complete {
            outcome = outcome.and_then(|()| self.files.remove_progress());
        }
        SweepEnd { results, error: outcome.err() }
    }

    /// For `--record`. Gives its path.
    fn keep_recording(&self) -> anyhow::Result<Option<&PathBuf>> {
        let (Mode::Once, Some(path), Some(stand_ins)) =
            (self.options.mode, &self.options.recording, &self.launcher.stand_ins)
        else {
            return Ok(None);
        };
        stand_ins.with_recording(|recording| recording.write(path)).context("--record")?;
        Ok(Some(path))
    }
}
