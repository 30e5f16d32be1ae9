//! A matrix as a table, for the terminal and for its page.

use mcpfault_crds::status::Verdict;
use mcpfault_sweep::matrix::MatrixRow;

use crate::summary;

const HEADINGS: [&str; 9] =
    ["Agent", "Experiment", "Verdict", "Runs hit", "Task success", "Recovery", "Retries", "Tool tokens", "Inflation"];
/// These columns are left out unless a run had spans.
const MODEL_HEADINGS: [&str; 2] = ["Model tokens", "Model inflation"];

pub fn headings(rows: &[MatrixRow]) -> Vec<&'static str> {
    let mut headings = HEADINGS.to_vec();
    if rows.iter().any(|row| row.model_tokens.is_some()) {
        headings.extend(MODEL_HEADINGS);
    }
    headings
}

/// Each row has one cell for each of the [`headings`].
pub fn cells(rows: &[MatrixRow]) -> impl Iterator<Item = Vec<String>> {
    let columns = headings(rows).len();
    rows.iter().map(move |row| cells_of(row).into_iter().take(columns).collect())
}

/// A row's verdict, with how often it failed and by which checks.
pub fn verdict_text(row: &MatrixRow) -> String {
    let checks = Vec::from_iter(row.checks.iter().map(String::as_str)).join(", ");
    match row.verdict {
        None => "-".into(),
        Some(Verdict::Failed) if checks.is_empty() => format!("Failed {} of {}", row.failed_runs, row.runs),
        Some(Verdict::Failed) => format!("Failed {} of {}: {checks}", row.failed_runs, row.runs),
        Some(verdict) => verdict.to_string(),
    }
}

fn cells_of(row: &MatrixRow) -> Vec<String> {
    let or_dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
    vec![
        row.agent.clone(),
        row.experiment.clone(),
        verdict_text(row),
        format!("{} of {}", row.runs_hit, row.runs),
        or_dash(row.task_success.map(summary::share)),
        or_dash(row.recovery.map(summary::share)),
        or_dash(row.retries.map(|mean| mean.show(1))),
        or_dash(row.tool_tokens.map(|mean| mean.show(0))),
        or_dash(row.token_inflation.map(|mean| mean.show(2))),
        or_dash(row.model_tokens.map(|mean| mean.show(0))),
        or_dash(row.model_token_inflation.map(|times| format!("{times:.2}"))),
    ]
}
