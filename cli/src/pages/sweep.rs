//! A sweep as a page.

use maud::{Markup, html};
use mcpfault_crds::status::Verdict;
use mcpfault_sweep::{CellResult, SweepResults};

use super::page;

pub fn sweep(results: &SweepResults) -> String {
    let columns = results.columns();
    let body = html! {
        header class=(results.verdict) {
            p.meta { "mcpfault · sweep" @if !results.complete { " · unfinished" } }
            h1 { (results.verdict) }
            p.lead { (results.summary) }
        }
        @if !columns.is_empty() {
            h2 { "Each call under each fault" }
            div.scroll { table.grid {
                tr { th scope="col" { "Call" } @for fault in &columns { th scope="col" { span { (fault) } } } }
                @for (name, cells) in results.rows() { tr {
                    th scope="row" { (name) }
                    @for fault in &columns { td { @if let Some(cell) = cells.iter().find(|cell| cell.fault == *fault) { (square(cell)) } } }
                } }
            } }
            p.meta { "✗ Failed · ? Inconclusive · ✓ Passed. An empty square is a fault that does not suit the call. Each leads to a report." }
        }
        (findings("What failed", &results.failures()))
        (findings("What is not known", &results.inconclusive_cells()))
        footer { @for note in &results.notes { p { (note) } } }
    };
    page(&format!("mcpfault sweep: {}", results.verdict), body)
}

fn square(cell: &CellResult) -> Markup {
    let Some(report) = &cell.report else { return html! { span.meta title="Not run yet" { "·" } } };
    let mark = match cell.verdict {
        Verdict::Failed if cell.runs > 1 => format!("✗ {}/{}", cell.failed_runs, cell.runs),
        Verdict::Failed => "✗".into(),
        Verdict::Inconclusive => "?".into(),
        Verdict::Passed => "✓".into(),
    };
    let label = format!("{} under {}: {}", cell.row, cell.fault, cell.verdict);
    html! { a class=(cell.verdict) href=(report) aria-label=(label) title=(cell.finding.as_ref().unwrap_or(&label)) { (mark) } }
}

fn findings(heading: &str, cells: &[&CellResult]) -> Markup {
    html! { @if !cells.is_empty() {
        h2 { (heading) }
        @for (index, cell) in cells.iter().enumerate() {
            details open[index == 0] {
                summary { (cell.finding.as_deref().unwrap_or_default()) }
                p {
                    @if let Some(report) = &cell.report { a href=(report) { "The report" } " · " }
                    a href=(cell.experiment) { "The experiment" }
                }
                @if let Some(command) = &cell.reproduce { pre { (command) } }
            }
        }
    } }
}
