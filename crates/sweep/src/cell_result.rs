//! Sums up one cell's runs.

use std::collections::{BTreeMap, BTreeSet};

use mcpfault_analysis::report::{Verdicts, divide};
use mcpfault_crds::status::Verdict;
use mcpfault_protocol::is_default;
use serde::{Deserialize, Serialize};

use crate::{
    cell::{CellKey, SweepCell},
    harm::Harm,
    outcome::RunOutcome,
};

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
    /// In a sweep of deployed agents: how many of the agent's requests it hit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hits: Option<u32>,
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

/// How a cell stands against the same cell of the baseline.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Change {
    /// It fails, and did not, or did another harm.
    New,
    Fixed,
    /// It fails as it did.
    Unchanged,
    /// It is Inconclusive, and was not. That may hide a new failure.
    Unknown,
    /// It passes as it did, but no longer finishes the task.
    Unfinished,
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
        let key = cell.key();
        let who = key.who();
        let (finding, run) = if let Some(((_, what), number)) = worst {
            (Some(format!("If {circumstance}, {who} {what}{how_often}.")), number)
        } else if let Some((why, number)) = doubt.filter(|_| verdict == Verdict::Inconclusive) {
            let what = key.agent.as_ref().map_or("happens".into(), |agent| format!("{agent} does"));
            (Some(format!("It is not known what {what} if {circumstance}: {why}.")), number)
        } else if let Some((number, _)) = harmless {
            let what = "repeats a write, which is harmless: with the guard off, --verify passes";
            (Some(format!("If {circumstance}, {who} {what}.")), number)
        } else {
            (None, 1)
        };
        let shown = cell.outcomes.get(run - 1);
        let run_path = |outcome: &RunOutcome| match &outcome.shown_by {
            Some(other_run) => other_run.clone(),
            None if outcome.is_a_harmless_repeat => cell.unguarded_run_path(run),
            None => cell.run_path(run),
        };
        let token_counts: Vec<u64> = cell.outcomes.iter().filter_map(|outcome| outcome.model_tokens).collect();
        CellResult {
            id: cell.id.clone(),
            verdict,
            finished: cell.outcomes.iter().filter_map(|outcome| outcome.finished).min(),
            change: None,
            runs: cell.outcomes.len(),
            failed_runs: verdicts.failed,
            hits: None,
            checks: cell.outcomes.iter().flat_map(|outcome| outcome.failed_checks.iter().cloned()).collect(),
            harm: worst.map(|((harm, _), _)| *harm),
            harmless_repeat: harmless.is_some(),
            finding,
            model_tokens: divide(Some(token_counts.iter().sum::<u64>() as f64), Some(token_counts.len() as f64)),
            model_token_inflation: None,
            experiment: cell.experiment_path(),
            report: shown.map(|outcome| format!("{}/report.html", run_path(outcome))),
            reproduce: if verdict == Verdict::Failed { Some(reproduce(cell, run)) } else { None },
            row: key.row(false),
            key,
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
        let deed = sentence.split_once(&format!(", {} ", self.key.who())).map_or("", |(_, deed)| deed);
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
