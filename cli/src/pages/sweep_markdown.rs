//! A sweep as Markdown, for a pull request or a job's summary.

use mcpfault_sweep::{Changes, Finding, SweepResults};

use super::markdown::{escape, list, section, table, to_reproduce};
use crate::sweep_summary;

pub fn sweep_markdown(results: &SweepResults) -> String {
    let against = if results.baseline.is_some() { " against the baseline" } else { "" };
    let findings = results.findings.iter().zip(1..).map(|(finding, number)| finding_text(results, finding, number));
    let doubts = results.doubts();
    let mut parts = vec![format!("# Sweep: {}{against}", results.gate_verdict())];
    parts.extend(results.baseline.as_ref().map(changes));
    if results.findings.is_empty() {
        parts.push(escape(&results.summary));
    }
    parts.extend([
        section("What to fix, worst first", Vec::from_iter(findings).join("\n\n")),
        section("Each call under each fault", grid(results)),
        section("What is not known", list(doubts.iter().map(|cells| sweep_summary::doubt(cells)))),
        escape(&sweep_summary::cost(results)),
        escape(&results.notes.join(" ")),
    ]);
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n")
}

pub(super) fn changes(changes: &Changes) -> String {
    let sections = changes.sections().into_iter();
    let sections = sections.map(|(heading, changed)| section(heading, list(changed.iter().map(sweep_summary::change))));
    Vec::from_iter([changes.summary()].into_iter().chain(sections)).join("\n\n")
}

fn finding_text(results: &SweepResults, finding: &Finding, number: usize) -> String {
    let mut parts = vec![
        format!("### {number}. {}", escape(&finding.finding)),
        format!("**To fix it:** {}", escape(&finding.fix)),
        list(finding.evidence.iter().cloned()),
        format!("Seen {}.", escape(&sweep_summary::cells_of(results, finding))),
    ];
    parts.extend(finding.reproduce.as_deref().map(to_reproduce));
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n")
}

fn grid(results: &SweepResults) -> String {
    let calls = results.rows();
    let heading = Vec::from_iter(["Fault"].into_iter().chain(calls.iter().map(|(name, _)| *name)));
    let mut rows = Vec::new();
    for fault in results.columns() {
        // A square is empty if the fault does not suit the call.
        let squares = calls.iter().map(|(_, cells)| cells.iter().find(|cell| cell.key.fault == fault));
        let squares = squares.map(|cell| cell.map(sweep_summary::standing).unwrap_or_default());
        rows.push(Vec::from_iter([fault.to_owned()].into_iter().chain(squares)));
    }
    if results.task_model_tokens.is_some() && !rows.is_empty() {
        let tokens = calls.iter().map(|(_, cells)| sweep_summary::most_tokens(cells));
        rows.push(["model tokens, at most".to_owned()].into_iter().chain(tokens).collect());
    }
    let mut grid = table(&heading, rows.into_iter());
    if results.cells.iter().any(|cell| cell.is_safe_but_unfinished()) {
        grid += "\n\nUnfinished: the agent did no harm, and left the task undone.";
    }
    grid
}
