//! Reports as JUnit XML, with a test case for each check and one for the verdict.

use maud::{Markup, html};
use mcpfault_analysis::report::Report;
use mcpfault_crds::status::Verdict;

use crate::terminal::sanitize;

pub fn junit(reports: &[&Report]) -> String {
    let suites = html! { testsuites name="mcpfault" { @for report in reports { (suite(report)) } } };
    sanitize(&format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{}\n", suites.into_string()))
}

/// Inconclusive is an error and not a skip, which a gate would let through.
fn suite(report: &Report) -> Markup {
    let mut cases =
        vec![("verdict", report.verdict.unwrap_or(Verdict::Inconclusive), report.reasons.join("; "), String::new())];
    for check in &report.checks {
        let evidence = check.evidence.iter().map(|case| {
            let said = case.reply.as_ref().map(|reply| format!("\n  it said: {reply}")).unwrap_or_default();
            let pair = case.pair.as_ref().map(|pair| format!("\n  {pair}")).unwrap_or_default();
            format!("{} (calls {:?}){pair}{said}", crate::summary::case_title(case), case.calls)
        });
        cases.push((
            &check.name,
            check.result,
            check.message.clone(),
            evidence.chain(check.reproduce.clone()).collect::<Vec<_>>().join("\n"),
        ));
    }
    let count = |wanted: Verdict| cases.iter().filter(|(_, result, ..)| *result == wanted).count();
    let name = format!("{}.{}", report.namespace, report.experiment);
    let seconds = report.stages.iter().map(|stage| stage.seconds).sum::<f64>();
    html! {
        testsuite name=(name) tests=(cases.len()) failures=(count(Verdict::Failed)) errors=(count(Verdict::Inconclusive)) time=(format!("{:.3}", seconds.abs())) {
            @for (case, result, message, details) in &cases {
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
