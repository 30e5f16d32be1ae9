//! Reports as JUnit XML, with a test case for each check and one for the verdict.

use maud::{Markup, html};
use mcpfault_analysis::report::{CheckReport, Report};
use mcpfault_crds::status::Verdict;

use crate::{summary, terminal::sanitize};

pub fn junit(reports: &[&Report]) -> String {
    let suites = html! { testsuites name="mcpfault" { @for report in reports { (suite(report)) } } };
    sanitize(&format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{}\n", suites.into_string()))
}

struct TestCase<'a> {
    name: &'a str,
    result: Verdict,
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

/// Inconclusive is an error and not a skip, which a gate would let through.
fn suite(report: &Report) -> Markup {
    let mut cases = vec![TestCase {
        name: "verdict",
        result: report.verdict.unwrap_or(Verdict::Inconclusive),
        message: report.reasons.join("; "),
        details: String::new(),
    }];
    for check in &report.checks {
        cases.push(TestCase {
            name: &check.name,
            result: check.result,
            message: check.message.clone(),
            details: details(check),
        });
    }
    let count = |wanted: Verdict| cases.iter().filter(|case| case.result == wanted).count();
    let name = format!("{}.{}", report.namespace, report.experiment);
    let seconds = report.stages.iter().map(|stage| stage.seconds).sum::<f64>();
    html! {
        testsuite name=(name) tests=(cases.len()) failures=(count(Verdict::Failed)) errors=(count(Verdict::Inconclusive)) time=(format!("{:.3}", seconds.abs())) {
            @for TestCase { name: case, result, message, details } in &cases {
                testcase name=(case) classname=(name) {
                    @match result {
                        Verdict::Passed => {}
                        Verdict::Failed => { failure type="Failed" message=(message) { (details) } }
                        Verdict::Inconclusive => { error type="Inconclusive" message=(message) { (details) } }
                    }
                }
            }
        }
    }
}
