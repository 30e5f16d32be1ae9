//! A report as text.

use mcpfault_analysis::{
    count,
    report::{Evidence, ExposedWrite, ModelTokens, Report, Row, Share, StageRow},
    trace::Line,
};
use mcpfault_crds::status::Totals;
use mcpfault_protocol::record::{GuardAction, Remark};

use crate::terminal::{one_line, table};

const MAX_CASES_SHOWN: usize = 3;

/// The first few, and each further agent's first.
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

/// The model's bill, as far as it is known: in all, and for each stage.
pub fn model_tokens(report: &Report) -> Vec<String> {
    let in_all = report.totals.totals.model_tokens.map(|tokens| format!("model tokens in all: {tokens}"));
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
pub fn call_rows<'a>(lines: impl IntoIterator<Item = &'a Line>) -> Vec<Vec<String>> {
    let row = |line: &Line| {
        let flow = format!("{} → {} → {}", line.call.agent, line.server, line.call.label());
        let time = line.time.strftime("%H:%M:%S%.3f").to_string();
        let took = duration_text(line.duration_ms);
        vec![
            line.seq.to_string(),
            time,
            line.call.stage.clone(),
            flow,
            line.answer.outcome.label().into(),
            took,
            call_notes(line),
        ]
    };
    lines.into_iter().map(row).collect()
}

pub fn call_notes(line: &Line) -> String {
    let Line { call, answer, retry_of, .. } = line;
    let guard = match answer.guard {
        Some(GuardAction::Replayed) => "stopped by the guard, and given the first reply",
        Some(GuardAction::Asked) => "held back by the guard, which asked whether it was meant",
        Some(GuardAction::Refused) => "stopped by the guard, and refused",
        None => "stopped by the guard",
    };
    let marks = [
        retry_of.map(|first| format!("↻ retry of {first}")),
        (!answer.faults.is_empty()).then(|| format!("✗ {}", answer.faults.join(", "))),
        answer.guarded.then(|| guard.into()),
        answer.forwarded_in_doubt.then(|| "forwarded in doubt".into()),
        call.late_commit.then(|| "the late commit, sent by the proxy".into()),
        (answer.executed && !answer.faults.is_empty()).then(|| "the tool ran".into()),
    ];
    marks.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

pub fn duration_text(time: f64) -> String {
    match time {
        ..10.0 => format!("{time:.1} ms"),
        ..1000.0 => format!("{time:.0} ms"),
        _ => format!("{:.1} s", time / 1000.0),
    }
}

pub fn progress(totals: &Totals) -> String {
    format!("calls {}, faults {}, retries {}", totals.calls, totals.faults, totals.retries)
}

pub fn stage_row(StageRow { name, figures, .. }: &StageRow) -> Vec<String> {
    let totals = &figures.totals;
    let [calls, faults, retries, tokens] =
        [totals.calls, totals.faults, totals.retries, totals.tool_tokens].map(|count| count.to_string());
    vec![name.clone(), calls, faults, retries, recovered(totals), tokens, inflation(totals)]
}

pub const AGENT_HEADING: [&str; 8] =
    ["Agent", "Failed checks", "Calls", "Faults", "Retries", "Recovered", "Repeats", "Inflation"];

pub fn agent_rows(report: &Report) -> impl Iterator<Item = Vec<String>> {
    report.agents.iter().map(|Row { name, figures }| {
        let totals = &figures.totals;
        let failed = report.checks_failed_by(name);
        let failed = if failed.is_empty() { "-".into() } else { failed.join(", ") };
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
    let calls: Vec<_> = case.calls.iter().map(u64::to_string).collect();
    let calls = if calls.is_empty() { String::new() } else { format!(" (calls {})", calls.join(", ")) };
    let what = format!("{}{calls}", case_title(case));
    let said = case.reply.iter().map(|reply| format!("it said: {:?}", reply.chars().take(100).collect::<String>()));
    [what].into_iter().chain(case.pair.iter().map(ToString::to_string)).chain(said).collect()
}

pub fn report_text(report: &Report) -> String {
    let heading =
        ["STAGE", "CALLS", "FAULTS", "RETRIES", "RECOVERED", "TOKENS", "INFLATION"].map(String::from).to_vec();
    let stages: Vec<_> = [heading].into_iter().chain(report.stages.iter().map(stage_row)).collect();
    let mut checks = Vec::new();
    for check in &report.checks {
        checks.push(vec![check.result.to_string(), check.name.clone(), check.message.clone()]);
        for case in cases_to_show(&check.evidence) {
            for (place, line) in case_lines(case).iter().enumerate() {
                let mark = if place == 0 { '-' } else { ' ' };
                checks.push(vec![String::new(), String::new(), format!("{mark} {line}")]);
            }
        }
    }
    let mut text = String::from("\n");
    if !report.stages.is_empty() {
        text += &format!("{}\n\n", table(&stages));
    }
    if report.agents.len() > 1 {
        let heading = AGENT_HEADING.map(str::to_uppercase).to_vec();
        text += &format!("{}\n\n", table(&Vec::from_iter([heading].into_iter().chain(agent_rows(report)))));
    }
    text += &format!("{}\n", table(&checks));
    for fault in &report.faults {
        for remark in fault.remarks.iter().filter(|remark| remark.reason != Remark::NotDue) {
            text += &format!("\n  note on {} in {}: {}", fault.name, fault.stage, remark.message);
        }
    }
    if report.totals.guarded > 0 {
        text += &format!("\n  note: retries that the guard kept from running again: {}", report.totals.guarded);
        if report.totals.totals.refused > 0 {
            text += &format!(", of which it refused {}", report.totals.totals.refused);
        }
    }
    for warning in &report.warnings {
        text += &format!("\n  warning: {}", one_line(warning));
    }
    for line in model_tokens(report) {
        text += &format!("\n  {line}");
    }
    for (why, count) in &report.unread {
        text += &format!("\n  note: relayed unread ({}): {count}", why.label());
    }
    for interruption in report.interruptions.iter().filter(|interruption| interruption.whole) {
        text += &format!("\n  note: {}", interruption.message);
    }
    let verdict = verdict(report);
    text = format!("{}\n\n{}: {verdict} (seed {})", text.trim_end(), report.experiment, report.seed);
    let again = report.checks.iter().find_map(|check| Some(format!("to reproduce: {}", check.reproduce.as_ref()?)));
    let blame = report.blame();
    blame
        .iter()
        .chain(&report.reasons)
        .chain(&again)
        .fold(text, |text, reason| format!("{text}\n  {}", one_line(reason)))
}

pub fn share(share: Share) -> String {
    format!("{:.0}% ({:.0} to {:.0}%, n={})", share.value * 100.0, share.low * 100.0, share.high * 100.0, share.samples)
}
