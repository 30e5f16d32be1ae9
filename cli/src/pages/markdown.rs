//! A report as Markdown, to paste into a ticket, a pull request or a wiki. All of its words go through [`escape`].

use mcpfault_analysis::{
    escape_mentions,
    report::{CheckReport, Report},
};
use mcpfault_local::secrets;

use super::{RunComparison, footnotes};
use crate::summary;

pub fn report(report: &Report) -> String {
    let started = report.started_at.map(|at| at.strftime(", started %Y-%m-%d %H:%M:%S UTC").to_string());
    let warnings = report.warnings.iter().map(|warning| format!("Warning: {warning}"));
    let checks =
        report.checks.iter().map(|check| vec![check.name.clone(), check.result.to_string(), check.message.clone()]);
    let faults = report.faults.iter().map(|fault| {
        let fired = if fault.enabled { fault.fired.to_string() } else { "off".into() };
        vec![fault.stage.clone(), fault.name.clone(), fault.kind.clone(), fired]
    });
    let timeline =
        report.timeline.iter().map(|event| vec![event.time.strftime("%H:%M:%S").to_string(), event.message.clone()]);
    let stage_heading = ["Stage", "Calls", "Faults", "Retries", "Recovered", "Tool tokens", "Inflation"];

    let mut parts = vec![
        format!("# {}: {}", escape(&report.experiment), summary::verdict(report)),
        escape(&format!("Namespace {}, seed {}{}.", report.namespace, report.seed, started.unwrap_or_default())),
        list(report.blame().into_iter().chain(report.reasons.iter().cloned()).chain(warnings)),
        section("Checks", table(&["Check", "Result", "Why"], checks)),
    ];
    parts.extend(report.checks.iter().map(evidence));
    parts.extend([
        section(
            "Exposed writes",
            table(&summary::EXPOSED_HEADING, report.exposed_writes.iter().map(summary::exposed_row)),
        ),
        section("Agents", table(&summary::AGENT_HEADING, summary::agent_rows(report))),
        section("Stages", table(&stage_heading, report.stages.iter().map(summary::stage_row))),
        list(summary::model_tokens(report).into_iter()),
        section("Faults", table(&["Stage", "Fault", "Kind", "Calls hit"], faults)),
        section("Timeline", table(&["Time (UTC)", "Event"], timeline)),
        escape(&footnotes(report).join(" ")),
    ]);
    parts.extend(report.checks.iter().find_map(|check| check.reproduce.as_deref()).map(to_reproduce));
    parts.retain(|part| !part.is_empty());
    parts.join("\n\n")
}

pub fn comparison(comparison: &RunComparison) -> String {
    let mut rows = comparison.rows().into_iter();
    let heading = rows.next().unwrap_or_default();
    format!("# Runs side by side\n\n{}", table(&Vec::from_iter(heading.iter().map(String::as_str)), rows))
}

/// The command is indented and not fenced, so that nothing in it can end the code block.
pub(super) fn to_reproduce(command: &str) -> String {
    format!("To reproduce:\n\n    {}", command.replace(char::is_control, " "))
}

fn evidence(check: &CheckReport) -> String {
    let cases = summary::cases_to_show(&check.evidence).into_iter().map(|case| summary::case_lines(case).join("; "));
    let cases = list(cases);
    if cases.is_empty() { cases } else { format!("### Evidence for {}\n\n{cases}", escape(&check.name)) }
}

pub(super) fn section(heading: &str, body: String) -> String {
    if body.is_empty() { body } else { format!("## {heading}\n\n{body}") }
}

pub(super) fn list(items: impl Iterator<Item = String>) -> String {
    items.map(|item| format!("- {}", escape(&item))).collect::<Vec<_>>().join("\n")
}

/// A table with no rows is left out, heading and all.
pub(super) fn table(heading: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let line = |cells: Vec<String>| format!("| {} |", cells.join(" | "));
    let rows: Vec<_> = rows.map(|row| line(row.iter().map(|cell| escape(cell)).collect())).collect();
    if rows.is_empty() {
        return String::new();
    }
    let top = [line(heading.iter().map(|cell| escape(cell)).collect()), line(vec!["---".into(); heading.len()])];
    [&top[..], &rows].concat().join("\n")
}

/// Escapes text so that it cannot become markup, HTML, a mention or a link.
pub(super) fn escape(words: &str) -> String {
    // Keys are hidden first, since one could not be found once it is escaped.
    let characters: Vec<char> = escape_mentions(&secrets::hide(words.trim())).chars().collect();
    let is_word =
        |index: Option<usize>| index.and_then(|index| characters.get(index)).is_some_and(|c| c.is_alphanumeric());
    let mut escaped = String::new();
    for (index, character) in characters.iter().enumerate() {
        let is_markup = match character {
            // Inside a word, as in a tool's name, it is plain.
            '_' => !is_word(index.checked_sub(1)) || !is_word(Some(index + 1)),
            '-' | '+' | '#' => index == 0 && characters.len() > 1,
            _ => "\\`*[]<>|~&$".contains(*character),
        };
        if is_markup {
            escaped.push('\\');
        }
        escaped.push(*character);
    }
    escaped
}
