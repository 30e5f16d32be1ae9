//! Reports as documents. Names and replies come from traffic: maud escapes them, and the pages allow no script at all.

mod charts;
mod comparison;
mod evidence;
mod junit;
pub mod markdown;
mod matrix;
mod report;
mod sweep;
mod sweep_comparison;
mod sweep_markdown;

use maud::{DOCTYPE, Markup, PreEscaped, html};
use mcpfault_analysis::report::Report;
use mcpfault_sweep::{Pages, SweepResults};

pub use self::{
    comparison::RunComparison,
    junit::{junit, sweep_junit},
    matrix::matrix,
    report::report,
    sweep::sweep,
    sweep_comparison::SweepComparison,
    sweep_markdown::sweep_markdown,
};
use crate::terminal::sanitize;

fn page(title: &str, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body { main { (body) } }
        }
    };
    sanitize(&page.into_string())
}

/// The footnotes of a report, in HTML and in Markdown.
fn footnotes(report: &Report) -> Vec<String> {
    let mut notes = vec!["Tool tokens are not a model's bill.".to_owned()];
    if report.overall.totals.tokens_estimated {
        notes.push("Figures marked ~ rest on estimated token counts.".into());
    }
    if report.lost_records > 0 {
        notes.push(format!("Records lost: {}.", report.lost_records));
    }
    if report.trace_left_out > 0 {
        notes.push(format!("Calls that the stored trace had no room for: {}.", report.trace_left_out));
    }
    for (why, count) in &report.unread {
        notes.push(format!("Relayed unread ({}): {count}.", why.label()));
    }
    for interruption in &report.interruptions {
        notes.push(format!("Interrupted: {}.", interruption.message));
    }
    notes
}

fn plain_table(heading: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Markup {
    html! { div.scroll { table {
        tr { @for name in heading { th { (name) } } }
        @for row in rows { tr { @for cell in row { td { (cell) } } } }
    } } }
}

/// Those that a sweep leaves in its `--out`.
pub fn of_sweep(results: &SweepResults) -> Pages {
    Pages { html: sweep(results), markdown: sweep_markdown(results) + "\n", junit: sweep_junit(&[results]) }
}
