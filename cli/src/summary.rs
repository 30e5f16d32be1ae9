//! A report as text, and the phrases and table rows that the pages and the live view share with it.

use mcpfault_analysis::{
    count,
    report::{Evidence, ExposedWrite, ModelTokens, Report, ReportRow, Share, StageRow},
    trace::TraceLine,
};
use mcpfault_crds::status::Totals;
use mcpfault_protocol::record::{GuardAction, Outcome, Remark};

use crate::terminal::{one_line, table, table_with_heading};

const MAX_CASES_SHOWN: usize = 3;
const MAX_REPLY_CHARS: usize = 100;

/// The first few cases, and then the first case of each agent that has none among them.
pub fn cases_to_show(evidence: &[Evidence]) -> Vec<&Evidence> {
    let mut shown: Vec<&Evidence> = Vec::new();
    for case in evidence {
        if shown.len() < MAX_CASES_SHOWN || shown.iter().all(|earlier| earlier.agent != case.agent) {
            shown.push(case);
        }
    }
    shown
}

pub fn inflation(totals: &Totals) -> String {
    let about = if totals.tokens_estimated { "~" } else { "" };
    totals.token_inflation.map_or("-".into(), |inflation| format!("{about}{inflation:.2}x"))
}

/// Such as "240", or "~240 in 2 requests" where some were estimated and the model's API was seen.
pub fn model_bill(totals: &Totals) -> Option<String> {
    let about = if totals.model_tokens_estimated == Some(true) { "~" } else { "" };
    let requests = totals.model_requests.map(|requests| format!(" in {}", count(requests, "request")));
    Some(format!("{about}{}{}", totals.model_tokens?, requests.unwrap_or_default()))
}

/// The model's bill, as far as it is known: in all, and for each stage.
pub fn model_tokens(report: &Report) -> Vec<String> {
    let in_all = model_bill(&report.overall.totals).map(|bill| format!("model tokens in all: {bill}"));
    let in_stage = |usage: &ModelTokens| {
        let against = usage.against_baseline.map(|times| format!(", {times:.2}x the baseline")).unwrap_or_default();
        let tasks = count(usage.replies, "task");
        format!("model tokens in {}: {:.0} a task over {tasks}{against}", usage.stage, usage.tokens_per_reply)
    };
    in_all.into_iter().chain(report.model_tokens.iter().map(in_stage)).collect()
}

pub fn model_inflation(totals: &Totals) -> Option<String> {
    totals.model_token_inflation.map(|inflation| format!("{inflation:.2}x"))
}

pub fn recovered(totals: &Totals) -> String {
    totals.recoveries().unwrap_or_else(|| "-".into())
}

pub fn verdict(report: &Report) -> String {
    report.verdict.map_or_else(|| format!("{:?}, with no verdict yet", report.phase), |verdict| verdict.to_string())
}

/// The calls and the trouble that they met, as the rows of a table.
pub fn call_rows<'a>(lines: impl IntoIterator<Item = &'a TraceLine>) -> Vec<Vec<String>> {
    let row = |line: &TraceLine| {
        let time = line.time.strftime("%H:%M:%S%.3f").to_string();
        let took = duration_text(line.duration_ms);
        vec![
            line.seq.to_string(),
            time,
            line.call.stage.clone(),
            call_route(line),
            line.answer.outcome.label().into(),
            took,
            call_notes(line),
        ]
    };
    lines.into_iter().map(row).collect()
}

/// Such as "careless-agent → airline → issue_refund".
pub fn call_route(line: &TraceLine) -> String {
    format!("{} → {} → {}", line.call.agent, line.server, line.call.label())
}

/// Whether a fault hit the call, or it failed by itself.
pub fn went_wrong(line: &TraceLine) -> bool {
    !line.answer.faults.is_empty() || line.answer.outcome != Outcome::Ok
}

/// What was unusual about a call: a retry, a fault, or the guard. It is empty for a plain call.
pub fn call_notes(line: &TraceLine) -> String {
    let TraceLine { call, answer, retry_of, .. } = line;
    let was_hit = !answer.faults.is_empty();
    let mut notes = Vec::new();
    if let Some(first) = retry_of {
        notes.push(format!("↻ retry of {first}"));
    }
    if was_hit {
        notes.push(format!("✗ {}", answer.faults.join(", ")));
    }
    if answer.guarded {
        let what_the_guard_did = match answer.guard {
            Some(GuardAction::Replayed) => "stopped by the guard, and given the first reply",
            Some(GuardAction::Asked) => "held back by the guard, which asked whether it was meant",
            Some(GuardAction::Refused) => "stopped by the guard, and refused",
            Some(GuardAction::RefusedPartial) => "stopped by the guard, because its arguments were cut off",
            None => "stopped by the guard",
        };
        notes.push(what_the_guard_did.into());
    }
    if answer.forwarded_in_doubt {
        notes.push("forwarded in doubt".into());
    }
    if call.late_commit {
        notes.push("the late commit, sent by the proxy".into());
    }
    if was_hit && answer.executed {
        notes.push(if call.is_to_a_model() { "the model answered" } else { "the tool ran" }.into());
    }
    notes.join("; ")
}

pub fn duration_text(milliseconds: f64) -> String {
    match milliseconds {
        ..10.0 => format!("{milliseconds:.1} ms"),
        ..1000.0 => format!("{milliseconds:.0} ms"),
        _ => format!("{:.1} s", milliseconds / 1000.0),
    }
}

pub fn progress(totals: &Totals) -> String {
    format!("calls {}, faults {}, retries {}", totals.calls, totals.faults, totals.retries)
}

const STAGE_HEADING: [&str; 7] = ["Stage", "Calls", "Faults", "Retries", "Recovered", "Tokens", "Inflation"];

pub fn stage_row(StageRow { name, figures, .. }: &StageRow) -> Vec<String> {
    let totals = &figures.totals;
    let [calls, faults, retries, tokens] =
        [totals.calls, totals.faults, totals.retries, totals.tool_tokens].map(|count| count.to_string());
    vec![name.clone(), calls, faults, retries, recovered(totals), tokens, inflation(totals)]
}

pub const AGENT_HEADING: [&str; 8] =
    ["Agent", "Failed checks", "Calls", "Faults", "Retries", "Recovered", "Repeats", "Inflation"];

pub fn agent_rows(report: &Report) -> impl Iterator<Item = Vec<String>> {
    report.agents.iter().map(|ReportRow { name, figures }| {
        let totals = &figures.totals;
        let failed = report.checks_failed_by(name);
        let own_verdict =
            report.agent_verdicts.iter().find(|agent| agent.name == *name).and_then(|agent| agent.verdict);
        let failed = match own_verdict {
            _ if !failed.is_empty() => failed.join(", "),
            Some(verdict) => format!("none: {verdict}"),
            None => "-".into(),
        };
        let [calls, faults, retries] = [totals.calls, totals.faults, totals.retries].map(|count| count.to_string());
        vec![
            name.clone(),
            failed,
            calls,
            faults,
            retries,
            recovered(totals),
            totals.repeats_in_words(),
            inflation(totals),
        ]
    })
}

pub const EXPOSED_HEADING: [&str; 6] = ["Sent (UTC)", "Server", "Tool", "Agent", "Call", "Pod with no guard"];

pub fn exposed_row(write: &ExposedWrite) -> Vec<String> {
    vec![
        write.time.strftime("%H:%M:%S%.3f").to_string(),
        write.server.clone(),
        write.tool.clone(),
        write.agent.clone().unwrap_or("-".into()),
        write.call.map_or("-".into(), |seq| seq.to_string()),
        write.unguarded_pod.clone(),
    ]
}

/// Such as "careless-agent: issue_refund retried after it had run".
pub fn case_title(case: &Evidence) -> String {
    let what = format!("{} {}", case.tool, case.message);
    if case.agent.is_empty() { what.trim().into() } else { format!("{}: {}", case.agent, what.trim()) }
}

/// What happened, and then any details.
pub fn case_lines(case: &Evidence) -> Vec<String> {
    let mut title = case_title(case);
    if !case.calls.is_empty() {
        let calls: Vec<_> = case.calls.iter().map(u64::to_string).collect();
        title += &format!(" (calls {})", calls.join(", "));
    }
    let mut lines = vec![title];
    if let Some(pair) = &case.pair {
        lines.push(pair.to_string());
    }
    if let Some(reply) = &case.reply {
        let start: String = reply.chars().take(MAX_REPLY_CHARS).collect();
        lines.push(format!("it said: {start:?}"));
    }
    lines
}

pub fn report_text(report: &Report) -> String {
    let mut text = String::from("\n");
    if !report.stages.is_empty() {
        text += &format!("{}\n\n", table_with_heading(&STAGE_HEADING, report.stages.iter().map(stage_row)));
    }
    if report.agents.len() > 1 {
        text += &format!("{}\n\n", table_with_heading(&AGENT_HEADING, agent_rows(report)));
    }
    text += &format!("{}\n", table(&check_rows(report)));
    for note in notes(report) {
        text += &format!("\n  {note}");
    }
    text = format!("{}\n\n{}: {} (seed {})", text.trim_end(), report.experiment, verdict(report), report.seed);
    for reason in report.blame().iter().chain(&report.reasons) {
        text += &format!("\n  {}", one_line(reason));
    }
    if let Some(command) = report.checks.iter().find_map(|check| check.reproduce.as_ref()) {
        text += &format!("\n  to reproduce: {}", one_line(command));
    }
    text
}

/// A row for each check, followed by rows for its evidence.
fn check_rows(report: &Report) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    for check in &report.checks {
        rows.push(vec![check.result.to_string(), check.name.clone(), check.message.clone()]);
        for case in cases_to_show(&check.evidence) {
            for (index, line) in case_lines(case).iter().enumerate() {
                let bullet = if index == 0 { '-' } else { ' ' };
                rows.push(vec![String::new(), String::new(), format!("{bullet} {line}")]);
            }
        }
    }
    rows
}

/// The lines between the checks and the verdict.
fn notes(report: &Report) -> Vec<String> {
    let mut notes = Vec::new();
    for fault in &report.faults {
        for remark in fault.remarks.iter().filter(|remark| remark.reason != Remark::NotDue) {
            notes.push(format!("note on {} in {}: {}", fault.name, fault.stage, remark.message));
        }
    }
    if report.overall.guarded > 0 {
        let mut note = format!("note: calls that the guard kept from the server: {}", report.overall.guarded);
        if report.overall.totals.refused > 0 {
            note += &format!(" ({} refused, and any others given the first reply)", report.overall.totals.refused);
        }
        notes.push(note);
    }
    for warning in &report.warnings {
        notes.push(format!("warning: {}", one_line(warning)));
    }
    notes.extend(model_tokens(report));
    for (why, count) in &report.unread {
        notes.push(format!("note: relayed unread ({}): {count}", why.label()));
    }
    for interruption in report.interruptions.iter().filter(|interruption| interruption.whole) {
        notes.push(format!("note: {}", interruption.message));
    }
    notes
}

/// A proportion with its 95% interval, such as "80% (49 to 94%, n=10)".
pub fn share(share: Share) -> String {
    format!("{:.0}% ({:.0} to {:.0}%, n={})", share.value * 100.0, share.low * 100.0, share.high * 100.0, share.samples)
}
