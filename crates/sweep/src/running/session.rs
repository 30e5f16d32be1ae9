//! What the parts of one process's work on a sweep share, and how that work is saved and summed up.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use mcpfault_crds::duration::GoDuration;
use mcpfault_local::{
    recording::Recording,
    stand_in::{RunRules, Spending},
};

use super::{
    launcher::Launcher,
    options::{Declared, SweepOptions},
    order::RunOrder,
    progress::{CellsProgress, SweepProgress},
};
use crate::{
    cell::SweepCell,
    files::SweepFiles,
    learned::LearnedBehaviour,
    results::{Mode, SweepResults},
};

pub struct Session<'a, User> {
    pub options: &'a SweepOptions,
    pub declared: Declared,
    pub files: SweepFiles,
    pub launcher: Launcher<'a>,
    /// The recording that its runs are answered from. None in a live sweep.
    pub recording: Option<PathBuf>,
    pub user: User,
}

impl<User> Session<'_, User> {
    /// Waits for the user's answer, unless the sweep is interrupted.
    pub async fn ask(&self, question: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
        self.launcher.interrupted.run_until_cancelled(question).await.context("interrupted")?
    }

    /// For the cell's run with this seed.
    pub fn order_for(
        &self,
        cell: &SweepCell,
        seed: u64,
        learned: &LearnedBehaviour,
        timeout: GoDuration,
        quiet_before_a_hang: Duration,
    ) -> (RunOrder, RunRules) {
        let order = RunOrder {
            document: cell.whole_document(learned),
            seed,
            is_the_task: false,
            is_an_outage: cell.is_an_outage(),
            directory: self.files.out.path.join(cell.run_path(seed as usize)),
            timeout,
            quiet_before_a_hang,
            reproduce: Some(self.options.reproduce(cell, seed as usize, timeout, self.recording.as_deref())),
        };
        let model_requests_before_fault = cell.model_requests_before_fault();
        (order, RunRules { seed, is_the_task: false, may_write: false, model_requests_before_fault })
    }

    /// The tool of a real write whose outcome is not known.
    pub fn unanswered_write(&self) -> Option<String> {
        self.launcher.stand_ins.as_ref()?.with_recording(Recording::unanswered_write)
    }

    /// By this process and the earlier ones.
    pub fn spent(&self, progress: &SweepProgress) -> Spending {
        self.launcher.stand_ins.as_ref().map_or(progress.spent, |stand_ins| stand_ins.spending().plus(progress.spent))
    }

    /// The recording goes first, so that it has all that the saved runs were given.
    pub fn save(&self, progress: &mut SweepProgress) -> anyhow::Result<()> {
        if let Some(stand_ins) = &self.launcher.stand_ins {
            stand_ins.save()?;
        }
        if progress.cells.is_none() {
            progress.agent_files.forget_data();
        }
        let earlier = progress.spent;
        progress.spent = self.spent(progress);
        let written = self.files.write_progress(progress);
        progress.spent = earlier;
        written
    }

    /// `recording` is the one that its commands to reproduce a failure are to name.
    pub fn results(&self, progress: &SweepProgress, cells: &CellsProgress, recording: Option<&Path>) -> SweepResults {
        let CellsProgress { plan, timeout, .. } = cells;
        let reproduce = |cell: &_, number| self.options.reproduce(cell, number, *timeout, recording);
        let mut results = SweepResults::of(plan, self.options.repeats, reproduce);
        if plan.learned.first_model_request.is_some() && self.options.mode != Mode::Live {
            results.model_tokens = Some(self.spent(progress).model_tokens);
        } else if let Some(of_the_task) = plan.learned.model_tokens {
            let outcomes = plan.cells.iter().flat_map(|cell| &cell.outcomes);
            results.model_tokens = Some(of_the_task + outcomes.filter_map(|outcome| outcome.model_tokens).sum::<u64>());
        }
        let mut outcomes = plan.cells.iter().flat_map(|cell| &cell.outcomes);
        if outcomes.any(|outcome| outcome.is_unanswered && outcome.harm.is_none()) {
            let remedy = if self.options.mode == Mode::Replay { "Record again" } else { "Sweep with --reset" };
            results.notes.push(format!("{remedy} to judge the cells that the recording could not answer."));
        }
        if plan.learned.first_model_request.is_none() {
            let variables =
                self.launcher.upstreams.all.iter().filter_map(|upstream| upstream.maker).map(|maker| maker.variable);
            results.notes.extend(variables.map(|variable| {
                format!("Warning: no request to a model came, so it got no fault. The agent's client must take its base URL from {variable}.")
            }));
        }
        self.completed(results, progress)
    }

    /// Adds what is known of any sweep, even one that could try nothing.
    pub fn completed(&self, mut results: SweepResults, progress: &SweepProgress) -> SweepResults {
        results.mode = self.options.mode;
        results.real_writes = match &self.launcher.stand_ins {
            Some(_) if self.options.mode == Mode::Replay => Some(0),
            Some(stand_ins) => Some(stand_ins.writes()),
            None => None,
        };
        results.notes.extend(self.launcher.upstreams.unseen.iter().map(|warning| format!("Warning: {warning}.")));
        if let Some(baseline) = &progress.baseline {
            results.compare_with(baseline);
        }
        results
    }
}
