//! How far a sweep on this machine has got, as it is saved.

use std::time::Duration;

use mcpfault_crds::duration::GoDuration;
use mcpfault_local::stand_in::Spending;
use mcpfault_protocol::digest::Digest;
use serde::{Deserialize, Serialize};

use super::agent_files::AgentFiles;
use crate::{
    cell_result::CellResult,
    estimate::Pace,
    plan::{Scope, SweepPlan},
};

#[derive(Serialize, Deserialize)]
pub struct SweepProgress {
    pub fingerprint: Digest,
    pub agent_files: AgentFiles,
    /// These two come from `--failed` and `--baseline`, whose files the sweep itself may since have replaced.
    pub scope: Scope,
    pub baseline: Option<Vec<CellResult>>,
    /// By the processes that made its earlier runs.
    pub spent: Spending,
    /// None until the task has been learned.
    pub cells: Option<CellsProgress>,
}

#[derive(Serialize, Deserialize)]
pub struct CellsProgress {
    pub timeout: GoDuration,
    pub quiet_before_a_hang: Duration,
    pub pace: Pace,
    pub plan: SweepPlan,
}
