//! Several runs side by side.

use maud::html;
use mcpfault_analysis::report::Report;

use super::{charts, page};
use crate::summary;

pub struct RunComparison<'a> {
    names: &'a [String],
    reports: &'a [&'a Report],
}

impl<'a> RunComparison<'a> {
    pub fn new(names: &'a [String], reports: &'a [&'a Report]) -> RunComparison<'a> {
        RunComparison { names, reports }
    }

    /// The first row has the runs' names.
    pub fn rows(&self) -> Vec<Vec<String>> {
        let row = |name: &str, cell: &dyn Fn(&Report) -> Option<String>| {
            let mut row = vec![name.to_owned()];
            row.extend(self.reports.iter().map(|report| cell(report).unwrap_or("-".into())));
            row
        };
        let mut rows =
            vec![[&[String::new()], self.names].concat(), row("verdict", &|report| Some(summary::verdict(report)))];
        if self.reports.iter().any(|report| !report.failing_agents.is_empty()) {
            rows.push(row("failing agents", &|report| {
                if report.failing_agents.is_empty() { None } else { Some(report.failing_agents.join(", ")) }
            }));
        }
        let mut checks: Vec<&str> = Vec::new();
        for check in self.reports.iter().flat_map(|report| &report.checks) {
            if !checks.contains(&check.name.as_str()) {
                checks.push(&check.name);
                rows.push(row(&check.name, &|report| {
                    Some(report.checks.iter().find(|own| own.name == check.name)?.result.to_string())
                }));
            }
        }
        rows.extend([
            row("experiment", &|report| Some(format!("{}, seed {}", report.experiment, report.seed))),
            row("calls", &|report| Some(report.overall.totals.calls.to_string())),
            row("calls hit", &|report| Some(report.overall.totals.faults.to_string())),
            row("retries per fault", &|report| report.overall.retries_per_fault.map(|each| format!("{each:.2}"))),
            row("recovered", &|report| report.overall.recovery_share.map(summary::share)),
            row("mean time to recover", &|report| {
                report.overall.recovery_seconds.map(|seconds| summary::duration_text(seconds.mean * 1000.0))
            }),
            row("repeats", &|report| Some(report.overall.totals.repeats_in_words())),
            row("token inflation", &|report| Some(summary::inflation(&report.overall.totals))),
        ]);
        if self.reports.iter().any(|report| report.overall.totals.model_tokens.is_some()) {
            rows.push(row("model tokens", &|report| Some(report.overall.totals.model_tokens?.to_string())));
            rows.push(row("model inflation", &|report| summary::model_inflation(&report.overall.totals)));
        }
        rows
    }

    pub fn page(&self) -> String {
        let rows = self.rows();
        let is_verdict = |cell: &str| ["Passed", "Failed", "Inconclusive"].contains(&cell);
        let body = html! {
            p.meta { "mcpfault" }
            h1 { (self.names.len()) " runs side by side" }
            div.scroll { table {
                tr { @for name in &rows[0] { th { (name) } } }
                @for row in &rows[1..] { tr {
                    th { (row[0]) }
                    @for cell in &row[1..] { td { @if is_verdict(cell) { span class={ "result " (cell) } { (cell) } } @else { (cell) } } }
                } }
            } }
            @for (name, report) in self.names.iter().zip(self.reports) {
                h2 { (name) }
                ul { @for reason in &report.reasons { li { (reason) } } }
                (charts::by_stage(report))
            }
            footer { p { "Ranges are 95% Wilson intervals: where two overlap widely, the runs may not differ. Each chart has its own scale." } }
        };
        page("mcpfault: runs side by side", body)
    }
}
