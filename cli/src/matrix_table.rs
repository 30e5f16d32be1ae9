//! A matrix as a table, for the terminal and for its page.

use mcpfault_crds::status::Verdict;
use mcpfault_sweep::matrix::Row;

use crate::summary;

const HEADINGS: [&str; 9] =
    ["Agent", "Experiment", "Verdict", "Runs hit", "Task success", "Recovery", "Retries", "Tool tokens", "Inflation"];
/// They are left out unless a run had spans.
const MODEL_HEADINGS: [&str; 2] = ["Model tokens", "Model inflation"];

pub fn headings(rows: &[Row]) -> impl Iterator<Item = &'static str> {
    let has_spans = rows.iter().any(|row| row.model_tokens.is_some());
    HEADINGS.into_iter().chain(MODEL_HEADINGS.into_iter().filter(move |_| has_spans))
}

/// One for each of those headings.
pub fn cells(rows: &[Row]) -> impl Iterator<Item = Vec<String>> {
    let columns = headings(rows).count();
    rows.iter().map(move |row| cells_of(row).into_iter().take(columns).collect())
}

/// With how often it failed, and by which checks.
pub fn shown_verdict(row: &Row) -> String {
    let checks = Vec::from_iter(row.checks.iter().map(String::as_str)).join(", ");
    match row.verdict {
        None => "-".into(),
        Some(Verdict::Failed) if checks.is_empty() => format!("Failed {} of {}", row.failed_runs, row.runs),
        Some(Verdict::Failed) => format!("Failed {} of {}: {checks}", row.failed_runs, row.runs),
        Some(verdict) => verdict.to_string(),
    }
}

fn cells_of(row: &Row) -> Vec<String> {
    let [success, recovery] = [row.task_success, row.recovery].map(|share| share.map_or("-".into(), summary::share));
    let means = [(row.retries, 1), (row.tool_tokens, 0), (row.token_inflation, 2), (row.model_tokens, 0)]
        .map(|(mean, decimals)| mean.map_or("-".into(), |mean| mean.show(decimals)));
    let hit = format!("{} of {}", row.runs_hit, row.runs);
    [row.agent.clone(), row.experiment.clone(), shown_verdict(row), hit, success, recovery]
        .into_iter()
        .chain(means)
        .chain([row.model_token_inflation.map_or("-".into(), |times| format!("{times:.2}"))])
        .collect()
}
