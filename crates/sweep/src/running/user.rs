//! The person who runs a sweep: what they are told, and what they are asked.

use mcpfault_crds::duration::GoDuration;

use crate::{cell_result::CellResult, estimate::Estimate, learned::LearnedBehaviour, outcome::RunOutcome};

#[expect(async_fn_in_trait, reason = "a sweep is never sent to another thread")]
pub trait SweepUser {
    fn learning(&self);
    /// Faults are about to be rehearsed before the task's write of this number, from 1.
    fn rehearsing(&self, tool: &str, number: usize);
    /// It goes on with an earlier sweep, which had made this many runs.
    fn resuming(&self, runs_done: usize);
    /// There is an unfinished sweep, which cannot be gone on with.
    fn starting_afresh(&self, why: &str);
    /// The last lines of an agent that fails even with no fault.
    fn agent_printed(&self, lines: &str);
    /// In a sweep that writes once, the agent is about to write. `so_far` ends with that call. An error stops the sweep.
    async fn confirm_writes(&self, tool: &str, so_far: &LearnedBehaviour) -> anyhow::Result<()>;
    /// Shows what is about to be done. An error stops the sweep before any cell is run.
    async fn confirm_cells(
        &self,
        learned: &LearnedBehaviour,
        estimate: &Estimate,
        timeout: GoDuration,
    ) -> anyhow::Result<()>;
    fn run_done(&self, update: &SweepUpdate);
}

/// A run that has just ended, and how far the sweep has got.
pub struct SweepUpdate<'a> {
    pub cell: &'a CellResult,
    pub outcome: &'a RunOutcome,
    pub runs_done: usize,
    pub left: Estimate,
}
