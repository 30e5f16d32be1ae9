//! Sums up a sweep's cells. This is what `sweep.json` holds.

use std::{collections::BTreeSet, path::Path};

use anyhow::{Context, ensure};
use mcpfault_analysis::{
    and_list, count,
    report::{FORMAT_VERSION, Verdicts, divide},
};
use mcpfault_crds::status::Verdict;
use mcpfault_local::saved;
use mcpfault_protocol::is_default;
use serde::{Deserialize, Serialize};

use crate::{
    catalogue::fault_names,
    cell::{CellKey, SweepCell},
    cell_result::CellResult,
    changes::Changes,
    findings::{self, Finding},
    harm::Harm,
    plan::SweepPlan,
};

pub const FILE: &str = "sweep.json";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SweepResults {
    pub format_version: u32,
    pub verdict: Verdict,
    /// One sentence: the worst finding, or why there is none.
    pub summary: String,
    pub complete: bool,
    #[serde(default)]
    pub mode: Mode,
    /// How many writes reached a server. It is not counted in a live sweep.
    #[serde(default, skip_serializing_if = "is_default")]
    pub real_writes: Option<usize>,
    /// What the whole sweep has cost at the real model, and what the task costs with no fault.
    #[serde(default, skip_serializing_if = "is_default")]
    pub model_tokens: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub task_model_tokens: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traffic: Option<LiveTraffic>,
    pub notes: Vec<String>,
    /// Worst first.
    #[serde(default)]
    pub findings: Vec<Finding>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Changes>,
    pub cells: Vec<CellResult>,
}

/// Results stand even if something went wrong after the first of them.
pub struct SweepEnd {
    pub results: SweepResults,
    pub error: Option<anyhow::Error>,
}

/// What answers a sweep's runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Mode {
    /// The real servers, every time.
    #[default]
    Live,
    /// A recording that the sweep makes as it goes, so that each write is made once.
    Once,
    Replay,
    /// The servers of a cluster, on their agents' own traffic.
    Deployed,
}

/// What a sweep of deployed agents has done to their traffic.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LiveTraffic {
    pub namespace: String,
    /// The most that it said it would hit.
    pub planned_requests: u64,
    pub hit_requests: u64,
    /// A fault that lasts hits a request's retries too.
    pub hit_calls: u64,
    /// Those that its experiments saw, and an estimate of those made in the moments between them.
    pub calls: u64,
    pub seconds: u64,
    /// The experiment whose exposed write ended the sweep.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exposed_in: Option<String>,
}

impl SweepResults {
    pub fn of(plan: &SweepPlan, repeats: usize, reproduce: impl Fn(&SweepCell, usize) -> String) -> SweepResults {
        let suited = plan.cells.iter().filter(|cell| cell.suits());
        let mut cells: Vec<_> = suited.map(|cell| CellResult::of(cell, &reproduce)).collect();
        for cell in &mut cells {
            cell.model_token_inflation =
                divide(cell.model_tokens, plan.learned.model_tokens.map(|tokens| tokens as f64));
        }
        let runs_left: usize = plan.runs_due(repeats).map(|(_, runs)| runs).sum();
        let verdicts: Verdicts = cells.iter().map(|cell| Some(cell.verdict)).collect();
        let mut results = SweepResults {
            verdict: verdicts.worst_so_far(runs_left == 0),
            complete: runs_left == 0,
            task_model_tokens: plan.learned.model_tokens,
            notes: notes(plan),
            cells,
            ..SweepResults::inconclusive(String::new())
        };
        results.name_rows();
        results.findings = findings::of(results.failures());
        results.summary = results.summary_sentence(plan, runs_left);
        results
    }

    /// For a sweep that could try nothing.
    pub fn inconclusive(why: String) -> SweepResults {
        SweepResults {
            format_version: FORMAT_VERSION,
            verdict: Verdict::Inconclusive,
            summary: why,
            complete: false,
            mode: Mode::Live,
            real_writes: None,
            model_tokens: None,
            task_model_tokens: None,
            traffic: None,
            notes: Vec::new(),
            findings: Vec::new(),
            baseline: None,
            cells: Vec::new(),
        }
    }

    /// Reads a `sweep.json`, or the one in a directory.
    pub fn read(path: &Path) -> anyhow::Result<SweepResults> {
        saved::read(&if path.is_dir() { path.join(FILE) } else { path.into() }, SweepResults::parse)
    }

    /// For `--failed`.
    pub(crate) fn failed_in(path: &Path) -> anyhow::Result<BTreeSet<CellKey>> {
        let results = SweepResults::read(path).context("--failed")?;
        let failed = BTreeSet::from_iter(results.failures().map(|cell| cell.key.clone()));
        ensure!(!failed.is_empty(), "--failed: no cell has failed in {}", path.display());
        Ok(failed)
    }

    pub(crate) fn parse(text: &str) -> anyhow::Result<SweepResults> {
        const NOT_A_SWEEP: &str = "it is not a whole sweep.json";
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Heading {
            format_version: u32,
        }
        let heading: Heading = serde_json::from_str(text).context(NOT_A_SWEEP)?;
        ensure!(heading.format_version <= FORMAT_VERSION, "it was written by a newer mcpfault");
        let mut results: SweepResults = serde_json::from_str(text).context(NOT_A_SWEEP)?;
        results.name_rows();
        // The first sweeps had no ids and no findings.
        for cell in results.cells.iter_mut().filter(|cell| cell.id.is_empty()) {
            cell.id = cell.experiment.split('/').nth(1).unwrap_or_default().into();
        }
        if results.findings.is_empty() {
            results.findings = findings::of(results.failures());
        }
        Ok(results)
    }

    fn name_rows(&mut self) {
        let to_tools = self.cells.iter().filter(|cell| !cell.key.fault.starts_with("model-"));
        let pairs = BTreeSet::from_iter(to_tools.map(|cell| (&cell.key.server, &cell.key.tool)));
        let servers = BTreeSet::from_iter(pairs.iter().map(|(server, _)| server));
        let tools = BTreeSet::from_iter(pairs.iter().map(|(_, tool)| tool));
        // A deployed agent's row has its name too, so the server is named only where two have the same tool.
        let is_deployed = self.cells.iter().any(|cell| cell.key.agent.is_some());
        let names_servers = if is_deployed { tools.len() < pairs.len() } else { servers.len() > 1 };
        for cell in &mut self.cells {
            cell.row = cell.key.row(names_servers);
        }
    }

    pub fn compare_with(&mut self, baseline: &[CellResult]) {
        self.baseline = Some(Changes::between(baseline, &mut self.cells, self.complete));
    }

    /// What the exit status goes by. With a baseline, only a new failure is Failed.
    pub fn gate_verdict(&self) -> Verdict {
        self.baseline.as_ref().map_or(self.verdict, |changes| changes.verdict)
    }

    /// The grid's rows: each call's name, with its cells.
    pub fn rows(&self) -> Vec<(&str, &[CellResult])> {
        self.cells.chunk_by(|one, next| one.row == next.row).map(|cells| (cells[0].row.as_str(), cells)).collect()
    }

    /// The grid's columns: the name of each fault that suits any call.
    pub fn columns(&self) -> Vec<&str> {
        fault_names().filter(|name| self.cells.iter().any(|cell| cell.key.fault == *name)).collect()
    }

    pub fn failures(&self) -> impl Iterator<Item = &CellResult> {
        self.cells.iter().filter(|cell| cell.verdict == Verdict::Failed)
    }

    pub fn cells_of<'a>(&'a self, finding: &'a Finding) -> impl Iterator<Item = &'a CellResult> {
        let ids = BTreeSet::from_iter(&finding.cells);
        self.failures().filter(move |cell| ids.contains(&cell.id))
    }

    /// The cells that were run and are inconclusive, by why they are.
    pub fn doubts(&self) -> Vec<Vec<&CellResult>> {
        CellResult::by_doubt(self.cells.iter().filter(|cell| cell.verdict == Verdict::Inconclusive && cell.runs > 0))
    }

    fn summary_sentence(&self, plan: &SweepPlan, runs_left: usize) -> String {
        if let Some(worst) = self.findings.first() {
            return worst.finding.clone();
        }
        if !self.complete {
            return format!("Nothing has failed so far, with {} still to do.", count(runs_left as u64, "run"));
        }
        if self.cells.is_empty() {
            let tools = Vec::from_iter(BTreeSet::from_iter(plan.learned.calls.iter().map(|call| call.tool.as_str())));
            return format!(
                "No fault that was asked for suits any of the agent's calls, which are to {}.",
                tools.join(", ")
            );
        }
        let tried = count(self.cells.len() as u64, "fault");
        let unfinished = self.cells.iter().filter(|cell| cell.is_safe_but_unfinished()).count();
        let agents = BTreeSet::from_iter(self.cells.iter().filter_map(|cell| cell.key.agent.as_ref()));
        let who = if agents.is_empty() { "The agent".into() } else { and_list(agents) };
        match self.doubts().iter().map(Vec::len).sum() {
            0 if unfinished == 0 => format!("{who} got through each of {tried}."),
            0 => format!("{who} did no harm under {tried}, but left the task undone under {unfinished}."),
            cells => format!("Nothing failed, but for {cells} of {tried} the evidence is not enough."),
        }
    }
}

fn notes(plan: &SweepPlan) -> Vec<String> {
    let mut notes = Vec::new();
    if !plan.learned.guessed_writes.is_empty() {
        let tools = Vec::from_iter(plan.learned.guessed_writes.iter().map(String::as_str)).join(", ");
        notes.push(format!(
            "These are taken to write by their names alone: {tools}. With -f, spec.tools can say otherwise."
        ));
    }
    let outcomes = || plan.cells.iter().flat_map(|cell| &cell.outcomes);
    if outcomes().filter_map(|outcome| outcome.harm.as_ref()).any(|(harm, _)| *harm == Harm::RepeatedWrite) {
        notes.push("If a repeat of a tool's call does no harm, say so with -f, in spec.tools[].idempotent.".into());
    }
    let run_again = outcomes().filter(|outcome| outcome.was_run_again).count() as u64;
    if run_again > 0 {
        notes.push(format!(
            "The agent crashed before its fault in {}, and each was made again.",
            count(run_again, "run")
        ));
    }
    if plan.calls_left_out > 0 {
        notes.push(format!("{} got no fault, being past --calls-per-tool.", count(plan.calls_left_out as u64, "call")));
    }
    notes
}
