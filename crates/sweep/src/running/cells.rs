//! Runs a sweep's cells, side by side, and saves its progress as it goes.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Context;
use mcpfault_crds::duration::GoDuration;
use tokio::time::Instant;

use super::{
    order::RunOrder,
    pool::{PoolEvent, RunPool},
    progress::{CellsProgress, SweepProgress},
    session::Session,
    user::{SweepUpdate, SweepUser},
};
use crate::{
    cell::SweepCell,
    cell_result::CellResult,
    estimate::Estimate,
    harm::Harm,
    learned::LearnedBehaviour,
    outcome::{CommandEnd, RunOutcome},
};

/// Saving takes longer the more cells there are. So it is done about this many times in all, and at least this often.
const SAVES: usize = 16;
const SAVE_AT_LEAST_EVERY: Duration = Duration::from_secs(30);

impl<User: SweepUser> Session<'_, User> {
    /// Runs cells until all are done, or the sweep is interrupted. After an error, the runs under way are stopped.
    pub(super) async fn run_cells(&self, progress: &mut SweepProgress) -> anyhow::Result<()> {
        let cells = progress.cells.as_ref().context("the task has not been learned")?;
        let (learned, timeout, quiet) = (cells.plan.learned.clone(), cells.timeout, cells.quiet_before_a_hang);
        let run_one = async |index: usize, cell: SweepCell| {
            let began = Instant::now();
            (index, self.run_cell(&cell, &learned, timeout, quiet).await, began.elapsed())
        };
        let mut pool = RunPool::new(self.options.jobs, cells.pace.busy);
        let mut under_way = BTreeSet::new();
        let mut outcome = self.save_all(progress);
        let (mut unsaved, mut saved_at) = (0, Instant::now());
        while let Some(cells) = &mut progress.cells {
            if outcome.is_err() {
                self.launcher.interrupted.cancel();
            }
            while pool.has_room()
                && !self.launcher.interrupted.is_cancelled()
                && let Some(index) = cells.plan.next(self.options.repeats, &under_way)
            {
                under_way.insert(index);
                let cell = &cells.plan.cells[index];
                pool.start(&cell.injection.fault.name, run_one(index, cell.clone()));
            }
            let (index, ran, took) = match pool.next().await {
                PoolEvent::Done(done) => done,
                PoolEvent::MayHaveRoom => continue,
                PoolEvent::Empty => break,
            };
            under_way.remove(&index);
            let recorded = ran.and_then(|ran| ran.map_or(Ok(()), |ran| self.record(cells, index, ran, took)));
            outcome = outcome.and(recorded);
            unsaved += 1;
            if unsaved > cells.plan.cells.len() / SAVES || saved_at.elapsed() > SAVE_AT_LEAST_EVERY {
                outcome = outcome.and_then(|()| self.save_all(progress));
                (unsaved, saved_at) = (0, Instant::now());
            }
        }
        outcome
    }

    fn save_all(&self, progress: &mut SweepProgress) -> anyhow::Result<()> {
        self.save(progress)?;
        let results = progress.cells.as_ref().map(|cells| self.results(progress, cells, self.recording.as_deref()));
        results.map_or(Ok(()), |results| self.files.write_results(&results))
    }

    fn record(
        &self,
        cells: &mut CellsProgress,
        index: usize,
        outcome: RunOutcome,
        took: Duration,
    ) -> anyhow::Result<()> {
        cells.plan.record(index, outcome.clone());
        let cell = &cells.plan.cells[index];
        cells.pace.record(&cell.injection.fault.name, took);
        self.files.write_experiment(cell, &cell.smallest_document(&cells.plan.learned))?;
        self.user.run_done(&SweepUpdate {
            cell: &CellResult::of(cell, |_, _| String::new()),
            outcome: &outcome,
            runs_done: cells.plan.runs_done(),
            left: self.estimate(cells),
        });
        Ok(())
    }

    pub(super) fn estimate(&self, cells: &CellsProgress) -> Estimate {
        cells.pace.estimate(&cells.plan, self.options.repeats, self.options.jobs, cells.timeout, self.options.mode)
    }

    /// Makes the cell's next run. None if it was interrupted.
    async fn run_cell(
        &self,
        cell: &SweepCell,
        learned: &LearnedBehaviour,
        timeout: GoDuration,
        quiet_before_a_hang: Duration,
    ) -> anyhow::Result<Option<RunOutcome>> {
        let number = cell.outcomes.len() + 1;
        let (order, rules) = self.order_for(cell, number as u64, learned, timeout, quiet_before_a_hang);
        let judged = async || {
            let run = self.launcher.run(order.clone(), rules).await?;
            anyhow::Ok(
                run.map(|run| (RunOutcome::of(&run.evidence(), &cell.injection.call, learned), run.evidence().end)),
            )
        };
        let Some((mut outcome, end)) = judged().await? else { return Ok(None) };
        // Some clients have a race of their own in their handshake.
        let crashed_before_its_fault =
            outcome.verdict.is_none() && outcome.suits && matches!(end, CommandEnd::Crashed(_));
        if crashed_before_its_fault {
            let Some((again, _)) = judged().await? else { return Ok(None) };
            outcome = RunOutcome { was_run_again: true, ..again };
        }
        let scripts = &self.options.scripts;
        let can_be_verified = scripts.reset.is_some() && scripts.verify.is_some() && !cell.is_an_outage();
        if can_be_verified && matches!(outcome.harm, Some((Harm::RepeatedWrite, _))) {
            let directory = self.files.out.path.join(cell.unguarded_run_path(number));
            let mut order = RunOrder { directory, reproduce: None, ..order.clone() };
            order.document["spec"]["guard"] = false.into();
            let Some(unguarded) = self.launcher.run(order, rules).await? else { return Ok(None) };
            outcome = outcome.with_the_guard_off(&unguarded.evidence(), learned);
        }
        Ok(Some(outcome))
    }
}
