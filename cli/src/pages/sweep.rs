//! A sweep as a page.

use maud::{Markup, html};
use mcpfault_crds::status::Verdict;
use mcpfault_sweep::{CellResult, Change, Changes, Finding, Mode, SweepResults};

use super::page;
use crate::sweep_summary;

pub fn sweep(results: &SweepResults) -> String {
    let body = html! {
        header class=(results.gate_verdict()) {
            p.meta { "mcpfault · sweep" @if !results.complete { " · not run to its end" } }
            h1 { (results.gate_verdict()) @if results.baseline.is_some() { " against the baseline" } }
            p.lead { (results.summary) }
            p.meta { (sweep_summary::cost(results)) }
        }
        @if let Some(changes) = &results.baseline { (changes_section("Against the baseline", changes)) }
        @if !results.findings.is_empty() {
            h2 { "What to fix, worst first" }
            @for (index, finding) in results.findings.iter().enumerate() { (finding_card(results, finding, index == 0)) }
        }
        @if !results.cells.is_empty() { (grid(results)) }
        (doubts(results))
        footer { @for note in &results.notes { p { (note) } } }
    };
    page(&format!("mcpfault sweep: {}", results.gate_verdict()), body)
}

pub(super) fn changes_section(heading: &str, changes: &Changes) -> Markup {
    html! {
        h2 { (heading) }
        p { (changes.summary()) }
        @for (heading, changed) in changes.sections() {
            h3 { (heading) }
            ul { @for cells in changed { li { (sweep_summary::change(cells)) } } }
        }
    }
}

fn finding_card(results: &SweepResults, finding: &Finding, is_open: bool) -> Markup {
    html! {
        details.finding open[is_open] {
            summary { (finding.finding) @if finding.cells.len() > 1 { " " span.meta { (finding.cells.len()) " cells" } } }
            dl {
                dt { "To fix it" }
                dd { (finding.fix) }
                @if !finding.evidence.is_empty() {
                    dt { "Evidence" }
                    dd { ul { @for line in &finding.evidence { li { (line) } } } }
                }
                dt { "Reports" }
                dd { @for (index, cell) in results.cells_of(finding).enumerate() { @if index > 0 { " · " } (link(cell)) } }
                @if finding.agent.is_some() {
                    dt { "Experiment" }
                    dd { a href=(finding.experiment) { (finding.experiment) } }
                }
                @if let Some(command) = &finding.reproduce {
                    dt { "To reproduce" }
                    dd { pre { (command) } }
                }
            }
        }
    }
}

fn link(cell: &CellResult) -> Markup {
    html! { a href=[&cell.report] { (cell.name()) } }
}

fn grid(results: &SweepResults) -> Markup {
    let columns = results.columns();
    let has_tokens = results.task_model_tokens.is_some();
    html! {
        h2 { "Each call under each fault" }
        div.scroll { table.grid {
            tr {
                th scope="col" { "Call" }
                @for fault in &columns { th scope="col" { span { (fault) } } }
                @if has_tokens { th scope="col" { span { "model tokens, at most" } } }
            }
            @for (name, cells) in results.rows() { tr {
                th scope="row" { (name) }
                @for fault in &columns { td { @if let Some(cell) = cells.iter().find(|cell| cell.key.fault == *fault) { (square(cell)) } } }
                @if has_tokens { td.number.meta { (sweep_summary::most_tokens(cells)) } }
            } }
        } }
        p.meta {
            "✗ Failed · ? Inconclusive · ○ safe, but "
            @if results.mode == Mode::Deployed { "a request never got its answer" } @else { "the task was left undone" }
            " · ✓ Passed. "
            @if results.baseline.is_some() { "A ring marks a new failure. " }
            "An empty square is a fault that does not suit the call. Each leads to a report."
        }
    }
}

fn square(cell: &CellResult) -> Markup {
    let Some(report) = &cell.report else { return html! { span.meta title="Not run yet" { "·" } } };
    let mark = match cell.verdict {
        Verdict::Failed if cell.runs > 1 => format!("✗ {}/{}", cell.failed_runs, cell.runs),
        Verdict::Failed => "✗".into(),
        Verdict::Inconclusive => "?".into(),
        Verdict::Passed if cell.is_safe_but_unfinished() => "○".into(),
        Verdict::Passed => "✓".into(),
    };
    let standing = if cell.is_safe_but_unfinished() { "Unfinished".into() } else { cell.verdict.to_string() };
    let label = format!("{}: {standing}", cell.name());
    let tokens = sweep_summary::tokens(cell).map(|tokens| format!("\nModel tokens: {tokens}"));
    let title = format!("{}{}", cell.finding.as_ref().unwrap_or(&label), tokens.unwrap_or_default());
    html! { a.(standing).new[cell.change == Some(Change::New)] href=(report) aria-label=(label) title=(title) { (mark) } }
}

fn doubts(results: &SweepResults) -> Markup {
    let doubts = results.doubts();
    html! { @if !doubts.is_empty() {
        h2 { "What is not known" }
        @for cells in &doubts {
            details {
                summary { (sweep_summary::doubt(cells)) }
                p { @for (index, cell) in cells.iter().enumerate() { @if index > 0 { " · " } (link(cell)) } }
            }
        }
    } }
}
