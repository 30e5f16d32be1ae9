//! Sums up a sweep's runs, cell by cell. This is what `sweep.json` holds.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use anyhow::{Context, ensure};
use mcpfault_analysis::{
    count,
    report::{FORMAT_VERSION, Verdicts, divide},
};
use mcpfault_crds::status::Verdict;
use mcpfault_local::saved;
use mcpfault_protocol::is_default;
use serde::{Deserialize, Serialize};

use crate::{
    catalogue::fault_names,
    cell::{CellKey, SweepCell},
    changes::{Change, Changes},
    findings::{self, Finding},
    harm::Harm,
    plan::SweepPlan,
};

pub const FILE: &str = "sweep.json";
const BEFORE_THE_DEED: &str = ", the agent ";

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
    pub notes: Vec<String>,
    /// Worst first.
    #[serde(default)]
    pub findings: Vec<Finding>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Changes>,
    pub cells: Vec<CellResult>,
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
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CellResult {
    /// The name of its directory.
    #[serde(default)]
    pub id: String,
    #[serde(flatten)]
    pub key: CellKey,
    pub verdict: Verdict,
    /// Whether each of the task's writes took effect, in every run that showed how it ends.
    #[serde(default)]
    pub finished: Option<bool>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub change: Option<Change>,
    pub runs: usize,
    pub failed_runs: u64,
    /// The names of the checks that failed in any run.
    pub checks: BTreeSet<String>,
    pub harm: Option<Harm>,
    /// It repeated a write, and `--verify` passed after that with the guard off.
    #[serde(default, skip_serializing_if = "is_default")]
    pub harmless_repeat: bool,
    /// One sentence: what went wrong, or why that is not known.
    pub finding: Option<String>,
    /// With `--model-api` or `--otlp`: the mean of the model tokens over the cell's runs, and its ratio to the run with no fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_tokens: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_token_inflation: Option<f64>,
    /// These two are paths from the sweep's directory. The report is that of the run which the finding is from.
    pub experiment: String,
    pub report: Option<String>,
    /// For one that failed, the command that repeats that run.
    pub reproduce: Option<String>,
    /// Its row in the grid.
    #[serde(skip)]
    pub row: String,
    #[serde(skip)]
    pub(crate) evidence: Vec<String>,
}

impl SweepCell {
    pub fn experiment_path(&self) -> String {
        format!("cells/{}/experiment.yaml", self.id)
    }

    /// `number` counts from 1.
    pub fn run_path(&self, number: usize) -> String {
        format!("cells/{}/run-{number}", self.id)
    }

    pub fn unguarded_run_path(&self, number: usize) -> String {
        format!("{}-unguarded", self.run_path(number))
    }
}

impl CellResult {
    /// `reproduce` gives the command for the cell's run of that number.
    pub fn of(cell: &SweepCell, reproduce: impl Fn(&SweepCell, usize) -> String) -> CellResult {
        let verdicts: Verdicts = cell.outcomes.iter().map(|outcome| outcome.verdict).collect();
        let verdict = verdicts.worst();
        let runs = || (1..).zip(&cell.outcomes);
        let worst = runs()
            .filter_map(|(number, outcome)| Some((outcome.harm.as_ref()?, number)))
            .min_by_key(|((harm, _), _)| *harm);
        let doubt = runs().find_map(|(number, outcome)| Some((outcome.doubt.as_ref()?, number)));
        let harmless = runs().find(|(_, outcome)| outcome.is_a_harmless_repeat);
        let how_often = match cell.outcomes.len() {
            1 => String::new(),
            runs => format!(" ({} of {runs} runs failed)", verdicts.failed),
        };
        let circumstance = cell.circumstance();
        let (finding, run) = if let Some(((_, what), number)) = worst {
            (Some(format!("If {circumstance}{BEFORE_THE_DEED}{what}{how_often}.")), number)
        } else if let Some((why, number)) = doubt.filter(|_| verdict == Verdict::Inconclusive) {
            (Some(format!("It is not known what happens if {circumstance}: {why}.")), number)
        } else if let Some((number, _)) = harmless {
            let what = "repeats a write, which is harmless: with the guard off, --verify passes";
            (Some(format!("If {circumstance}{BEFORE_THE_DEED}{what}.")), number)
        } else {
            (None, 1)
        };
        let shown = cell.outcomes.get(run - 1);
        let run_path = |is_unguarded| if is_unguarded { cell.unguarded_run_path(run) } else { cell.run_path(run) };
        let token_counts: Vec<u64> = cell.outcomes.iter().filter_map(|outcome| outcome.model_tokens).collect();
        CellResult {
            id: cell.id.clone(),
            key: cell.key(),
            verdict,
            finished: cell.outcomes.iter().filter_map(|outcome| outcome.finished).min(),
            change: None,
            runs: cell.outcomes.len(),
            failed_runs: verdicts.failed,
            checks: cell.outcomes.iter().flat_map(|outcome| outcome.failed_checks.iter().cloned()).collect(),
            harm: worst.map(|((harm, _), _)| *harm),
            harmless_repeat: harmless.is_some(),
            finding,
            model_tokens: divide(Some(token_counts.iter().sum::<u64>() as f64), Some(token_counts.len() as f64)),
            model_token_inflation: None,
            experiment: cell.experiment_path(),
            report: shown.map(|outcome| format!("{}/report.html", run_path(outcome.is_a_harmless_repeat))),
            reproduce: if verdict == Verdict::Failed { Some(reproduce(cell, run)) } else { None },
            row: cell.key().row(false),
            evidence: shown.map(|outcome| outcome.evidence.clone()).unwrap_or_default(),
        }
    }

    /// Such as "refund under timeout".
    pub fn name(&self) -> String {
        format!("{} under {}", self.row, self.key.fault)
    }

    /// It did no harm, and left the task undone.
    pub fn is_safe_but_unfinished(&self) -> bool {
        self.verdict == Verdict::Passed && self.finished == Some(false)
    }

    /// What the agent did, as its finding has it. A stored sweep has it nowhere else.
    pub(crate) fn deed(&self) -> &str {
        let sentence = self.finding.as_deref().unwrap_or_default();
        let deed = sentence.split_once(BEFORE_THE_DEED).map_or("", |(_, deed)| deed);
        match deed.strip_suffix(" runs failed).").and_then(|rest| rest.rsplit_once(" (")) {
            Some((deed, _how_often)) => deed,
            None => deed.strip_suffix('.').unwrap_or(deed),
        }
    }

    /// Inconclusive cells, by why they are.
    pub fn by_doubt<'a>(cells: impl Iterator<Item = &'a CellResult>) -> Vec<Vec<&'a CellResult>> {
        let mut groups: BTreeMap<&str, Vec<&CellResult>> = BTreeMap::new();
        for cell in cells {
            let why = cell.finding.as_deref().and_then(|sentence| sentence.split_once(": "));
            groups.entry(why.map_or("", |(_, why)| why)).or_default().push(cell);
        }
        let mut groups = Vec::from_iter(groups.into_values());
        groups.sort_by_key(|cells| std::cmp::Reverse(cells.len()));
        groups
    }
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
        let names_servers = BTreeSet::from_iter(to_tools.map(|cell| &cell.key.server)).len() > 1;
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
        match self.doubts().iter().map(Vec::len).sum() {
            0 if unfinished == 0 => format!("The agent got through each of {tried}."),
            0 => format!("The agent did no harm under any of {tried}, but left the task undone under {unfinished}."),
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
