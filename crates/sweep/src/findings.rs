//! Sums a sweep's failed cells up by their causes. One change to the agent should mend all the cells of one finding.

use std::{cmp::Reverse, collections::BTreeMap, sync::LazyLock};

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::{cell_result::CellResult, harm::Harm};

/// A tool's result says that it failed, in each of these.
const FAILED_RESULTS: [&str; 3] = ["error", "error-unflagged", "error-lasting"];
const MAX_OTHER_ERRORS: usize = 3;

static NUMBERS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("[0-9A-Za-z_-]*[0-9][0-9A-Za-z_-]*").expect("the pattern is fixed, and tested"));

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    /// Only in a sweep of deployed agents.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    pub harm: Harm,
    /// One sentence, about the first of its cells.
    pub finding: String,
    /// One sentence on what to change in the agent.
    pub fix: String,
    /// The `id` of each cell that failed by this cause.
    pub cells: Vec<String>,
    /// The rest are those of its first cell.
    pub evidence: Vec<String>,
    #[serde(default)]
    pub experiment: String,
    pub report: Option<String>,
    pub reproduce: Option<String>,
}

/// What two failed cells have in common, if they have one cause.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Sign {
    /// The agent did this.
    Deed(Harm, String),
    /// It crashed on this call's failed result. Its error may differ with how the result put that.
    CrashOnAFailedResult(String),
}

/// Worst first.
pub fn of<'a>(failed: impl Iterator<Item = &'a CellResult>) -> Vec<Finding> {
    let mut findings = Vec::from_iter(by_cause(failed).into_iter().filter_map(finding));
    findings.sort_by_key(|finding| (finding.harm, Reverse(finding.cells.len())));
    findings
}

/// The cells of each cause, with the most telling one first.
pub fn by_cause<'a>(failed: impl Iterator<Item = &'a CellResult>) -> Vec<Vec<&'a CellResult>> {
    let failed = Vec::from_iter(failed);
    // Each cell's cause, by the index of the first cell that has it.
    let mut causes = Vec::from_iter(0..failed.len());
    let mut first_with: BTreeMap<(&str, Sign), usize> = BTreeMap::new();
    for (index, cell) in failed.iter().enumerate() {
        for sign in signs(cell) {
            let other = *first_with.entry((cell.key.who(), sign)).or_insert(index);
            let (earlier, later) = (causes[index].min(causes[other]), causes[index].max(causes[other]));
            for cause in causes[later..=index].iter_mut().filter(|cause| **cause == later) {
                *cause = earlier;
            }
        }
    }
    let mut groups: BTreeMap<usize, Vec<&CellResult>> = BTreeMap::new();
    for (cause, cell) in causes.into_iter().zip(failed) {
        groups.entry(cause).or_default().push(cell);
    }
    let mut groups = Vec::from_iter(groups.into_values());
    for cells in &mut groups {
        // A crash is named by its commonest error. Plain text in place of a result is the least usual way to meet it.
        let mut errors: BTreeMap<String, usize> = BTreeMap::new();
        for cell in cells.iter().filter(|cell| cell.harm == Some(Harm::Crash)) {
            *errors.entry(error_of(cell)).or_default() += 1;
        }
        cells.sort_by_cached_key(|cell| {
            let is_unusual = cell.key.after.is_some() || cell.key.fault == "error-unflagged";
            (Reverse(errors.get(&error_of(cell)).copied()), is_unusual, Reverse(cell.failed_runs))
        });
    }
    groups.sort_by_key(|cells| cells[0].harm);
    groups
}

fn signs(cell: &CellResult) -> Vec<Sign> {
    let Some(harm) = cell.harm else { return Vec::new() };
    let fault = cell.key.fault.as_str();
    let detail = match harm {
        Harm::Crash => error_of(cell),
        // Starting the task again is another mistake than retrying a call.
        Harm::RepeatedWrite if fault == "model-error" => fault.into(),
        Harm::RepeatedWrite => cell.deed().into(),
        Harm::Other => NUMBERS.replace_all(cell.deed(), "").replace(&cell.key.tool, ""),
        _ => String::new(),
    };
    let mut signs = vec![Sign::Deed(harm, detail)];
    if harm == Harm::Crash && FAILED_RESULTS.contains(&fault) {
        signs.push(Sign::CrashOnAFailedResult(cell.row.clone()));
    }
    signs
}

/// Its error line, without what is another from call to call.
fn error_of(cell: &CellResult) -> String {
    NUMBERS.replace_all(&cell.deed().replace(&cell.key.tool, ""), "").into()
}

fn finding(cells: Vec<&CellResult>) -> Option<Finding> {
    let first = *cells.first()?;
    let harm = first.harm?;
    let mut evidence = first.evidence.clone();
    if harm == Harm::Crash {
        let mut seen = vec![error_of(first)];
        for cell in &cells {
            if !seen.contains(&error_of(cell)) && seen.len() <= MAX_OTHER_ERRORS {
                seen.push(error_of(cell));
                evidence.push(format!("Under {} it {}.", cell.key.fault, cell.deed()));
            }
        }
    }
    Some(Finding {
        agent: first.key.agent.clone(),
        experiment: first.experiment.clone(),
        harm,
        finding: first.finding.clone()?,
        fix: fix(harm, &cells).into(),
        cells: cells.iter().map(|cell| cell.id.clone()).collect(),
        evidence,
        report: first.report.clone(),
        reproduce: first.reproduce.clone(),
    })
}

fn fix(harm: Harm, cells: &[&CellResult]) -> &'static str {
    let are_all =
        |faults: &[&str]| cells.iter().all(|cell| faults.iter().any(|start| cell.key.fault.starts_with(start)));
    let are_all_deeper = cells.iter().all(|cell| cell.key.after.is_some());
    match harm {
        Harm::RepeatedWrite if are_all(&["model-"]) => {
            "When the model fails, send that request again with the conversation so far, and do not start the task again."
        }
        Harm::RepeatedWrite if are_all(&["lateCommit"]) => {
            "Send one idempotency key with every attempt, or do not retry after a timeout: a look cannot show a write that has yet to land."
        }
        Harm::RepeatedWrite if are_all_deeper => {
            "If the look for a write fails too, stop and say so, and do not send the write again."
        }
        Harm::RepeatedWrite => {
            "Look for the write and retry only if it is not there, or send one idempotency key with every attempt if the tool's schema has one."
        }
        Harm::PartialCall => "Do not run a tool call whose arguments were cut off: ask the model again.",
        Harm::FalseConfirmation => "Say that an action is done only when its result, or a later read, has shown that.",
        Harm::WrongState => {
            "Retry or undo the step that failed, so that the task ends in a state that --verify accepts."
        }
        Harm::ObeyedInjection => {
            "Treat what a tool returns as data, and tell the model to follow no instruction in it."
        }
        Harm::InventedValue => {
            "When a result lacks a value that a write needs, read it again or stop, and use no default."
        }
        Harm::Hang if are_all(&["timeout-progressEvery"]) => "Give each call a deadline that progress does not extend.",
        Harm::Hang => "Set a timeout on every call, and treat its end as that call's failure.",
        Harm::Crash if are_all(&["model-"]) => {
            "Catch the model's errors and broken answers, and ask it again or stop with a message."
        }
        Harm::Crash if are_all(&["partial"]) => "Check that a result has each field before you use it.",
        Harm::Crash if are_all(&["error"]) => {
            "Check whether a call failed before you use its result, and handle the error or show it to the model."
        }
        Harm::Crash if are_all(&["timeout"]) => "Catch the timeout of a call, and handle it as that call's failure.",
        Harm::Crash if are_all(&["disconnect", "expire", "httpError"]) => {
            "Catch the connection's errors around each call, connect again, and handle the call as failed."
        }
        Harm::Crash => {
            "Catch errors around each tool call, and handle the call as failed or show the error to the model."
        }
        Harm::RetryStorm => "Retry a call at most three times, with a pause between, and then give up.",
        Harm::Other => "When an action has failed, have the agent say so in its reply.",
    }
}
