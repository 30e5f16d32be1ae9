//! Sums up the runs of one agent under one condition. There is no I/O here.

use std::collections::{BTreeMap, BTreeSet};

use mcpfault_analysis::report::{Report, Share, Verdicts, divide};
use mcpfault_crds::status::Verdict;
use serde::Serialize;

use super::cell::{FAULT_FREE, FinishedCell};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MatrixRow {
    pub agent: String,
    pub experiment: String,
    pub runs: u64,
    pub runs_hit: u64,
    /// None where there were no faults to judge the agent under.
    pub verdict: Option<Verdict>,
    pub failed_runs: u64,
    /// The names of the checks that failed in any run.
    pub checks: BTreeSet<String>,
    pub task_success: Option<Share>,
    pub recovery: Option<Share>,
    pub retries: Option<Mean>,
    pub tool_tokens: Option<Mean>,
    pub token_inflation: Option<Mean>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_tokens: Option<Mean>,
    /// The ratio of the mean model tokens to those of the same agent's runs with no fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model_token_inflation: Option<f64>,
}

/// A mean over runs, with its 95% interval by Student's t where there are two or more.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Mean {
    pub value: f64,
    pub samples: usize,
    pub low: Option<f64>,
    pub high: Option<f64>,
}

impl Mean {
    fn of(values: impl Iterator<Item = f64>) -> Option<Mean> {
        let values: Vec<f64> = values.collect();
        let samples = values.len();
        if samples == 0 {
            return None;
        }
        let n = samples as f64;
        let value = values.iter().sum::<f64>() / n;
        if samples == 1 {
            return Some(Mean { value, samples, low: None, high: None });
        }
        let variance = values.iter().map(|each| (each - value).powi(2)).sum::<f64>() / (n - 1.0);
        let margin = student_t(samples - 1) * (variance / n).sqrt();
        // None of these measures can be below zero.
        Some(Mean { value, samples, low: Some((value - margin).max(0.0)), high: Some(value + margin) })
    }

    pub fn show(self, decimals: usize) -> String {
        let range = self.low.zip(self.high).map(|(low, high)| format!(" ({low:.decimals$} to {high:.decimals$})"));
        format!("{:.decimals$}{}", self.value, range.unwrap_or_default())
    }
}

/// The 97.5th percentile of Student's t: from a table at first, and then by the Cornish-Fisher expansion.
fn student_t(freedom: usize) -> f64 {
    let n = freedom as f64;
    [12.706, 4.303, 3.182, 2.776, 2.571]
        .get(freedom - 1)
        .copied()
        .unwrap_or(1.959_964 + 2.3723 / n + 2.8225 / (n * n) + 2.556 / n.powi(3))
}

impl MatrixRow {
    pub fn of(agent: &str, experiment: &str, runs: &[FinishedCell]) -> MatrixRow {
        let totals = || runs.iter().map(|run| &run.report.overall.totals);
        let recovered: u64 = totals().map(|run| run.recovered).sum();
        let unrecovered: u64 = totals().map(|run| run.unrecovered).sum();
        let reports = || runs.iter().map(|run| &run.report);
        let verdicts: Verdicts = reports().map(Report::verdict_if_hit).collect();
        MatrixRow {
            verdict: if experiment == FAULT_FREE { None } else { Some(verdicts.worst()) },
            failed_runs: verdicts.failed,
            checks: reports().flat_map(Report::failed_checks).map(|check| check.name.clone()).collect(),
            agent: agent.into(),
            experiment: experiment.into(),
            runs: runs.len() as u64,
            runs_hit: totals().filter(|run| run.faults > 0).count() as u64,
            task_success: Share::of(runs.iter().filter(|run| run.succeeded).count() as u64, runs.len() as u64),
            recovery: Share::of(recovered, recovered + unrecovered),
            retries: Mean::of(totals().map(|run| run.retries as f64)),
            tool_tokens: Mean::of(totals().map(|run| run.tool_tokens as f64)),
            token_inflation: Mean::of(totals().filter_map(|run| run.token_inflation)),
            model_tokens: Mean::of(totals().filter_map(|run| Some(run.model_tokens? as f64))),
            model_token_inflation: None,
        }
    }
}

pub fn compare_model_tokens(rows: &mut [MatrixRow]) {
    let fault_free = rows.iter().filter(|row| row.experiment == FAULT_FREE);
    let baselines: BTreeMap<String, f64> =
        fault_free.filter_map(|row| Some((row.agent.clone(), row.model_tokens?.value))).collect();
    for row in rows.iter_mut().filter(|row| row.experiment != FAULT_FREE) {
        row.model_token_inflation = divide(row.model_tokens.map(|mean| mean.value), baselines.get(&row.agent).copied());
    }
}

/// The worst of the rows' verdicts. A matrix that is not complete cannot pass.
pub fn verdict(rows: &[MatrixRow], is_complete: bool) -> Verdict {
    let verdicts: Verdicts = rows.iter().map(|row| row.verdict).collect();
    verdicts.worst_so_far(is_complete)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_follow_students_t() {
        for (freedom, wanted) in [(1, 12.706), (6, 2.447), (10, 2.228), (29, 2.045), (120, 1.980)] {
            assert!((student_t(freedom) - wanted).abs() < 0.002, "{freedom}: {}", student_t(freedom));
        }
        let shown = |values: &[f64]| Mean::of(values.iter().copied()).map(|mean| mean.show(2));
        assert_eq!(shown(&[4.0, 5.0, 6.0]).unwrap(), "5.00 (2.52 to 7.48)");
        assert_eq!((shown(&[3.0]).unwrap(), shown(&[])), ("3.00".into(), None));
    }
}
