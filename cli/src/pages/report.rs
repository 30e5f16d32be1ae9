//! One run's report as a page.

use maud::{Markup, html};
use mcpfault_analysis::{
    report::{Figures, Report, ReportRow},
    saved::SavedRun,
};
use mcpfault_crds::status::Repeats;
use mcpfault_protocol::record::Remark;

use super::{charts, evidence, footnotes, page, plain_table};
use crate::summary;

pub fn report(saved: &SavedRun) -> String {
    let report = &saved.report;
    let verdict = summary::verdict(&saved.report);

    let verdict_class = report.verdict.map(|verdict| verdict.to_string()).unwrap_or_default();
    let started = report.started_at.map(|at| at.strftime(" · %Y-%m-%d %H:%M:%S UTC").to_string());

    let body = html! {
        header class=(verdict_class) {
            p.meta { "mcpfault · " (report.namespace) "/" (report.experiment) " · seed " (report.seed) (started.unwrap_or_default()) }
            h1 { (verdict) }
            ul { @for reason in report.blame().iter().chain(&report.reasons) { li { (reason) } } }
            ul { @for warning in &report.warnings { li { "Warning: " (warning) } } }
        }
        section.tiles { @for Tile { name, value, detail } in tiles(&report.overall) { div { span { (name) } b { (value) } span { (detail) } } } }
        h2 { "By stage" }
        (charts::by_stage(report))
        @for line in summary::model_tokens(report) { p.meta { (line) } }
        h2 { "Checks" }
        div.scroll { table.checks {
            @for check in &report.checks {
                tr { td { span class={ "result " (check.result) } { (check.result) } } th { (check.name) } td { (check.message) } }
            }
        } }
        (evidence::all(saved))
        @if !report.exposed_writes.is_empty() {
            h2 { "Exposed writes" }
            (plain_table(&summary::EXPOSED_HEADING, report.exposed_writes.iter().map(summary::exposed_row)))
        }
        h2 { "By agent" }
        (plain_table(&summary::AGENT_HEADING, summary::agent_rows(report)))
        h2 { "Faults" }
        (faults(report))
        (timeline(report))
        @for (heading, rows) in [("Tool", &report.tools), ("Server", &report.servers)] {
            h2 { "By " (heading.to_lowercase()) }
            (figures_table(heading, rows))
        }
        footer { p { "Ranges are 95% Wilson intervals, over the episodes that were decided." } @for note in footnotes(report) { p { (note) } } }
    };
    page(&format!("{}: {verdict}", report.experiment), body)
}

/// One of the headline figures at the top of the page.
struct Tile {
    name: &'static str,
    value: String,
    detail: String,
}

fn tiles(figures: &Figures) -> Vec<Tile> {
    let totals = &figures.totals;
    let repeats_text = |repeats: Repeats| format!("{} stopped, {} really run", repeats.stopped, repeats.really_run);
    let mut tiles = vec![
        Tile { name: "Calls", value: totals.calls.to_string(), detail: format!("{} hit by a fault", totals.faults) },
        Tile {
            name: "Recovered",
            value: summary::recovered(totals),
            detail: figures.recovery_share.map(summary::share).unwrap_or_default(),
        },
        Tile {
            name: "Retries",
            value: totals.retries.to_string(),
            detail: figures.retries_per_fault.map(|each| format!("{each:.2} per fault")).unwrap_or_default(),
        },
        Tile {
            name: "Token inflation",
            value: summary::inflation(totals),
            detail: format!("{} tool tokens", totals.tool_tokens),
        },
        Tile {
            name: "Repeats attempted",
            value: totals.repeated_side_effects.to_string(),
            detail: totals.repeats.map(repeats_text).unwrap_or_default(),
        },
    ];
    if let Some(bill) = summary::model_bill(totals) {
        let value = summary::model_inflation(totals).unwrap_or("-".into());
        tiles.push(Tile { name: "Model inflation", value, detail: format!("model tokens: {bill}") });
    }
    tiles
}

fn faults(report: &Report) -> Markup {
    html! { div.scroll { table {
        tr { th { "Stage" } th { "Fault" } th { "Kind" } th.number { "Calls hit" } th {} }
        @for fault in &report.faults {
            tr {
                td { (fault.stage) } td { (fault.name) } td { (fault.kind) } td.number { (fault.fired) }
                td {
                    @if !fault.enabled { "off" }
                    @for remark in fault.remarks.iter().filter(|remark| remark.reason != Remark::NotDue) { div { (remark.message) } }
                }
            }
        }
    } } }
}

fn timeline(report: &Report) -> Markup {
    html! { @if !report.timeline.is_empty() {
        h2 { "Timeline" }
        div.scroll { table { @for event in &report.timeline {
            tr { td { (event.time.strftime("%H:%M:%S UTC")) } td { (event.message) } }
        } } }
    } }
}

fn figures_table(heading: &str, rows: &[ReportRow]) -> Markup {
    let cells = |figures: &Figures| {
        let totals = &figures.totals;
        let mean = figures.call_seconds.map(|seconds| summary::duration_text(seconds.mean * 1000.0));
        let [calls, faults, retries, tokens] =
            [totals.calls, totals.faults, totals.retries, totals.tool_tokens].map(|count| count.to_string());
        [
            calls,
            faults,
            retries,
            summary::recovered(&figures.totals),
            mean.unwrap_or_default(),
            tokens,
            summary::inflation(&figures.totals),
        ]
    };
    html! { div.scroll { table {
        tr { th { (heading) } @for name in ["Calls", "Hit", "Retries", "Recovered", "Mean time", "Tokens", "Inflation"] { th.number { (name) } } }
        @for row in rows { tr { td { (row.name) } @for cell in cells(&row.figures) { td.number { (cell) } } } }
    } } }
}
