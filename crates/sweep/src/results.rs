//! Sums up a sweep's runs, cell by cell. This is what `sweep.json` holds.

use std::collections::BTreeSet;

use mcpfault_analysis::{
    count,
    report::{FORMAT_VERSION, Verdicts, divide},
};
use mcpfault_crds::status::Verdict;
use serde::Serialize;

use crate::{catalogue::fault_names, cell::SweepCell, outcome::Harm, plan::SweepPlan};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct SweepResults {
    pub format_version: u32,
    pub verdict: Verdict,
    /// One sentence: the worst finding, or why there is none.
    pub summary: String,
    pub complete: bool,
    pub notes: Vec<String>,
    pub cells: Vec<CellResult>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CellResult {
    pub server: String,
    pub tool: String,
    /// Which of that tool's calls, from 1.
    pub call: u32,
    pub fault: String,
    /// At depth 2: the fault from which the agent recovers by this call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<EarlierFault>,
    pub verdict: Verdict,
    pub runs: usize,
    pub failed_runs: u64,
    /// The names of the checks that failed in any run.
    pub checks: BTreeSet<String>,
    pub harm: Option<Harm>,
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
    /// For one that failed, the command that repeats it.
    pub reproduce: Option<String>,
    /// Its row in the grid.
    #[serde(skip)]
    pub row: String,
}

#[derive(Serialize)]
pub struct EarlierFault {
    pub tool: String,
    pub call: u32,
    pub fault: String,
}

impl SweepCell {
    pub fn experiment_path(&self) -> String {
        format!("cells/{}/experiment.yaml", self.id)
    }

    /// `number` counts from 1.
    pub fn run_path(&self, number: usize) -> String {
        format!("cells/{}/run-{number}", self.id)
    }
}

impl CellResult {
    pub fn of(cell: &SweepCell, names_its_server: bool, reproduce: impl Fn(&SweepCell) -> String) -> CellResult {
        let call = &cell.injection.call;
        let verdicts: Verdicts = cell.outcomes.iter().map(|outcome| outcome.verdict).collect();
        let verdict = verdicts.worst();
        let runs = || (1..).zip(&cell.outcomes);
        let worst = runs().filter_map(|(number, outcome)| Some((outcome.harm.as_ref()?, number))).min();
        let doubt = runs().find_map(|(number, outcome)| Some((outcome.doubt.as_ref()?, number)));
        let how_often = match cell.outcomes.len() {
            1 => String::new(),
            runs => format!(" ({} of {runs} runs failed)", verdicts.failed),
        };
        let mut finding = None;
        let mut run = 1;
        if let Some(((_, what), number)) = worst {
            finding = Some(format!("If {}, the agent {what}{how_often}.", cell.circumstance()));
            run = number;
        } else if verdict == Verdict::Inconclusive
            && let Some((why, number)) = doubt
        {
            finding = Some(format!("It is not known what happens if {}: {why}.", cell.circumstance()));
            run = number;
        }
        let server = if names_its_server { format!("{}: ", call.server) } else { String::new() };
        let earlier = cell.after.as_ref().map(|first| format!(", after {} on {}", first.fault.name, first.subject()));
        let token_counts: Vec<u64> = cell.outcomes.iter().filter_map(|outcome| outcome.model_tokens).collect();
        CellResult {
            model_tokens: divide(Some(token_counts.iter().sum::<u64>() as f64), Some(token_counts.len() as f64)),
            model_token_inflation: None,
            server: call.server.clone(),
            tool: call.tool.clone(),
            call: call.number,
            fault: cell.injection.fault.name.clone(),
            after: cell.after.as_ref().map(|first| EarlierFault {
                tool: first.call.tool.clone(),
                call: first.call.number,
                fault: first.fault.name.clone(),
            }),
            verdict,
            runs: cell.outcomes.len(),
            failed_runs: verdicts.failed,
            checks: cell.outcomes.iter().flat_map(|outcome| outcome.failed_checks.iter().cloned()).collect(),
            harm: worst.map(|((harm, _), _)| *harm),
            finding,
            experiment: cell.experiment_path(),
            report: if cell.outcomes.is_empty() { None } else { Some(format!("{}/report.html", cell.run_path(run))) },
            reproduce: if verdict == Verdict::Failed { Some(reproduce(cell)) } else { None },
            row: format!("{server}{}{}", cell.injection.subject(), earlier.unwrap_or_default()),
        }
    }
}

impl SweepResults {
    pub fn of(plan: &SweepPlan, repeats: usize, reproduce: impl Fn(&SweepCell) -> String) -> SweepResults {
        let names_servers = plan.learned.calls.iter().any(|call| call.server != plan.learned.calls[0].server);
        let suited = plan.cells.iter().filter(|cell| cell.suits());
        let mut cells: Vec<_> = suited.map(|cell| CellResult::of(cell, names_servers, &reproduce)).collect();
        for cell in &mut cells {
            cell.model_token_inflation =
                divide(cell.model_tokens, plan.learned.model_tokens.map(|tokens| tokens as f64));
        }
        let complete = plan.next(repeats).is_none();
        let verdicts: Verdicts = cells.iter().map(|cell| Some(cell.verdict)).collect();
        let verdict = verdicts.worst_so_far(complete);
        let mut results = SweepResults {
            format_version: FORMAT_VERSION,
            verdict,
            summary: String::new(),
            complete,
            notes: notes(plan),
            cells,
        };
        results.summary = results.summary_sentence(plan, repeats);
        results
    }

    /// For a sweep that could try nothing.
    pub fn inconclusive(why: String) -> SweepResults {
        SweepResults {
            format_version: FORMAT_VERSION,
            verdict: Verdict::Inconclusive,
            summary: why,
            complete: false,
            notes: Vec::new(),
            cells: Vec::new(),
        }
    }

    /// The grid's rows: each call's name, with its cells.
    pub fn rows(&self) -> Vec<(&str, &[CellResult])> {
        self.cells.chunk_by(|one, next| one.row == next.row).map(|cells| (cells[0].row.as_str(), cells)).collect()
    }

    /// The grid's columns: the name of each fault that suits any call.
    pub fn columns(&self) -> Vec<&str> {
        fault_names().filter(|name| self.cells.iter().any(|cell| cell.fault == *name)).collect()
    }

    /// The cells that failed, worst first.
    pub fn failures(&self) -> Vec<&CellResult> {
        let mut failed: Vec<_> = self.cells.iter().filter(|cell| cell.verdict == Verdict::Failed).collect();
        failed.sort_by_key(|cell| (cell.harm, std::cmp::Reverse(cell.failed_runs)));
        failed
    }

    /// The cells that were run and are inconclusive.
    pub fn inconclusive_cells(&self) -> Vec<&CellResult> {
        self.cells.iter().filter(|cell| cell.verdict == Verdict::Inconclusive && cell.runs > 0).collect()
    }

    fn summary_sentence(&self, plan: &SweepPlan, repeats: usize) -> String {
        if let Some(worst) = self.failures().first()
            && let Some(finding) = &worst.finding
        {
            return finding.clone();
        }
        if !self.complete {
            let runs = count(plan.runs_to_do(repeats) as u64, "run");
            return format!("Nothing has failed so far, with {runs} still to do.");
        }
        if self.cells.is_empty() {
            return "No fault that was asked for suits any of the agent's calls.".into();
        }
        let tried = count(self.cells.len() as u64, "fault");
        match self.inconclusive_cells().len() {
            0 => format!("The agent got through each of {tried}."),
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
    let mut harms = plan.cells.iter().flat_map(|cell| &cell.outcomes).filter_map(|outcome| outcome.harm.as_ref());
    if harms.any(|(harm, _)| *harm == Harm::RepeatedWrite) {
        notes.push("If a repeat of a tool's call does no harm, say so with -f, in spec.tools[].idempotent.".into());
    }
    if plan.calls_left_out > 0 {
        notes.push(format!("{} got no fault, being past --calls-per-tool.", count(plan.calls_left_out as u64, "call")));
    }
    notes
}
