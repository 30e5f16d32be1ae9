//! The person who sweeps deployed agents: what they are told, and what they are asked.

use mcpfault_cluster::preflight::Preflight;
use serde::Serialize;

use super::{pacing::Outlook, survey::Survey, trial::Trial};
use crate::{cell_result::CellResult, outcome::RunOutcome, results::SweepResults};

#[expect(async_fn_in_trait, reason = "a sweep is never sent to another thread")]
pub trait DeployedUser {
    fn tell(&self, news: &str);
    /// An error stops the sweep, before it has changed anything.
    fn checked(&self, preflight: &Preflight) -> anyhow::Result<()>;
    /// An error stops the sweep, before any fault.
    async fn confirm(&self, plan: &ShownPlan) -> anyhow::Result<()>;
    fn cell_done(&self, cell: &CellResult, outcome: &RunOutcome, cells_done: usize, cells: usize, left: &Outlook);
    /// For a sweep that is complete, or has been stopped. After an error, the same command gives the results again.
    async fn notify(&self, results: &SweepResults, why_stopped: Option<&str>) -> anyhow::Result<()>;
}

/// What is about to be done.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ShownPlan {
    /// In the order in which they are tried.
    pub calls: Vec<PlannedCalls>,
    /// The tools that nobody has called.
    pub uncalled: Vec<String>,
    #[serde(flatten)]
    pub outlook: Outlook,
}

/// One agent's calls to one tool.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlannedCalls {
    pub agent: String,
    pub server: String,
    pub tool: String,
    pub writes: bool,
    pub per_second: f64,
    pub faults: Vec<String>,
    pub most_requests: u64,
}

impl ShownPlan {
    pub(super) fn of(trials: &[Trial], survey: &Survey, outlook: Outlook) -> ShownPlan {
        let mut calls: Vec<PlannedCalls> = Vec::new();
        for trial in trials {
            for cell in trial.cells_in(&survey.plan) {
                let call = &cell.injection.call;
                let agent = call.agent.clone().unwrap_or_default();
                let is_its_row =
                    |row: &PlannedCalls| (&row.agent, &row.server, &row.tool) == (&agent, &call.server, &call.tool);
                let index = calls.iter().rposition(is_its_row).unwrap_or(calls.len());
                if index == calls.len() {
                    calls.push(PlannedCalls {
                        agent,
                        server: call.server.clone(),
                        tool: call.tool.clone(),
                        writes: call.may_write,
                        per_second: survey.rate_of(call),
                        faults: Vec::new(),
                        most_requests: 0,
                    });
                }
                calls[index].faults.push(cell.injection.fault.name.clone());
                calls[index].most_requests += u64::from(trial.requests);
            }
        }
        let unclaimed = survey.plan.cells.iter().map(|cell| &cell.injection.call).filter(|call| call.agent.is_none());
        let mut uncalled = Vec::from_iter(unclaimed.map(|call| call.tool.clone()));
        uncalled.dedup();
        ShownPlan { calls, uncalled, outlook }
    }
}
