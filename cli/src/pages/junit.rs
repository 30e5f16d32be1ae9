//! Reports and sweeps as JUnit XML, with a test case for each check or cell, and one for the verdict.

use std::collections::BTreeMap;

use maud::{Markup, html};
use mcpfault_analysis::report::{CheckReport, Report};
use mcpfault_crds::status::Verdict;
use mcpfault_sweep::{Change, Changes, SweepResults};

use crate::{summary, terminal::sanitize};

pub fn junit(reports: &[&Report]) -> String {
    document(reports.iter().map(|report| suite_of_report(report)))
}

pub fn sweep_junit(sweeps: &[&SweepResults]) -> String {
    document(sweeps.iter().map(|sweep| suite_of_sweep(sweep)))
}

fn document(suites: impl Iterator<Item = Markup>) -> String {
    let suites = html! { testsuites name="mcpfault" { @for suite in suites { (suite) } } };
    sanitize(&format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{}\n", suites.into_string()))
}

struct TestCase {
    name: String,
    /// None for one that is skipped.
    result: Option<Verdict>,
    message: String,
    details: String,
}

/// A check's evidence, and then the command that reproduces it.
fn details(check: &CheckReport) -> String {
    let mut lines = Vec::new();
    for case in &check.evidence {
        lines.push(format!("{} (calls {:?})", summary::case_title(case), case.calls));
        if let Some(pair) = &case.pair {
            lines.push(format!("  {pair}"));
        }
        if let Some(reply) = &case.reply {
            lines.push(format!("  it said: {reply}"));
        }
    }
    lines.extend(check.reproduce.clone());
    lines.join("\n")
}

fn suite_of_report(report: &Report) -> Markup {
    let mut cases = vec![TestCase {
        name: "verdict".into(),
        result: Some(report.verdict.unwrap_or(Verdict::Inconclusive)),
        message: report.reasons.join("; "),
        details: String::new(),
    }];
    for check in &report.checks {
        cases.push(TestCase {
            name: check.name.clone(),
            result: Some(check.result),
            message: check.message.clone(),
            details: details(check),
        });
    }
    let seconds = report.stages.iter().map(|stage| stage.seconds).sum::<f64>();
    suite(&format!("{}.{}", report.namespace, report.experiment), &cases, Some(seconds.abs()))
}

/// A cell that is as bad as in the baseline is skipped, so that this fails just when the exit status does.
fn suite_of_sweep(sweep: &SweepResults) -> Markup {
    let message = sweep.baseline.as_ref().map_or(sweep.summary.clone(), Changes::summary);
    let mut cases =
        vec![TestCase { name: "verdict".into(), result: Some(sweep.gate_verdict()), message, details: String::new() }];
    let findings = BTreeMap::from_iter(
        sweep.findings.iter().flat_map(|finding| finding.cells.iter().map(move |id| (id, finding))),
    );
    for cell in &sweep.cells {
        let is_as_before = sweep.baseline.is_some() && !matches!(cell.change, Some(Change::New | Change::Unknown));
        let is_skipped = cell.runs == 0 || (is_as_before && cell.verdict != Verdict::Passed);
        let fix = findings.get(&cell.id).map(|finding| finding.fix.as_str());
        cases.push(TestCase {
            name: cell.name(),
            result: if is_skipped { None } else { Some(cell.verdict) },
            message: cell.finding.clone().unwrap_or("It was not run.".into()),
            details: Vec::from_iter(fix.into_iter().chain(cell.reproduce.as_deref())).join("\n"),
        });
    }
    suite("sweep", &cases, None)
}

/// Inconclusive is an error and not a skip, which a gate would let through.
fn suite(name: &str, cases: &[TestCase], seconds: Option<f64>) -> Markup {
    let count = |wanted: Option<Verdict>| cases.iter().filter(|case| case.result == wanted).count();
    let (failures, errors) = (count(Some(Verdict::Failed)), count(Some(Verdict::Inconclusive)));
    let time = seconds.map(|seconds| format!("{seconds:.3}"));
    html! {
        testsuite name=(name) tests=(cases.len()) failures=(failures) errors=(errors) skipped=(count(None)) time=[time] {
            @for TestCase { name: case, result, message, details } in cases {
                testcase name=(case) classname=(name) {
                    @match result {
                        Some(Verdict::Passed) => {}
                        Some(Verdict::Failed) => { failure type="Failed" message=(message) { (details) } }
                        Some(Verdict::Inconclusive) => { error type="Inconclusive" message=(message) { (details) } }
                        None => { skipped message=(message) {} }
                    }
                }
            }
        }
    }
}
