//! Each case against the agent: its calls on a timeline, beside what the agent said.

use std::collections::HashMap;

use maud::{Markup, html};
use mcpfault_analysis::{replies::Speaker, report::Evidence, saved::SavedRun, trace::TraceLine};
use mcpfault_crds::status::Verdict;
use mcpfault_protocol::digest::HashKey;

use crate::summary;

const MAX_TURNS: usize = 12;
const TURNS_BEFORE_CALL: usize = 3;
const MAX_QUOTED_CHARS: usize = 1000;

pub fn all(saved: &SavedRun) -> Markup {
    let by_seq: HashMap<u64, &TraceLine> = saved.lines.iter().map(|line| (line.seq, line)).collect();
    html! {
        @for check in saved.report.checks.iter().filter(|check| !check.evidence.is_empty()) {
            h2 { @if check.result == Verdict::Failed { "Why " (check.name) " failed" } @else { "What " (check.name) " could not judge" } }
            @for (i, case) in check.evidence.iter().enumerate() {
                @let calls: Vec<&TraceLine> = case.calls.iter().filter_map(|seq| by_seq.get(seq).copied()).collect();
                details open[i == 0] {
                    summary { @if !case.agent.is_empty() { (case.agent) ": " } b { (case.tool) } " " (case.message) }
                    @if let Some(pair) = &case.pair { p.meta { (pair) } }
                    div.case { (timeline(case, &calls)) (conversation(case, &calls, saved)) }
                }
            }
            @if let Some(command) = &check.reproduce { details { summary { "To reproduce it" } pre { (command) } } }
        }
    }
}

fn timeline(case: &Evidence, calls: &[&TraceLine]) -> Markup {
    let first = calls.iter().map(|line| line.began()).min().unwrap_or_default();
    let span = calls.iter().map(|line| (line.ended() - first).as_secs_f64()).fold(0.001, f64::max);
    html! { div.timeline {
        @for line in calls {
            @let (start, took) = ((line.began() - first).as_secs_f64(), line.duration_ms / 1000.0);
            div.call {
                p { span.meta { "#" (line.seq) " at " (format!("{start:.2}")) " s " } (line.call.agent) " → " (line.server) " → " b { (line.call.label()) } }
                div.bar { i class=(call_class(line)) style=(format!("margin-left:{:.1}%;width:{:.1}%", start / span * 99.0, (took / span * 99.0).max(1.0))) {} }
                p.meta { (line.answer.outcome.label()) " after " (summary::duration_text(line.duration_ms)) " " (summary::call_notes(line)) }
                @for payload in [&line.call.arguments, &line.answer.result].into_iter().flatten() { pre { (payload) } }
            }
        }
        @if calls.len() < case.calls.len() { p.meta { "The trace at hand lacks some of the calls " (format!("{:?}", case.calls)) "." } }
    } }
}

fn call_class(line: &TraceLine) -> &'static str {
    if summary::went_wrong(line) {
        "trouble"
    } else if line.retry_of.is_some() {
        "retry"
    } else {
        ""
    }
}

/// The turns around the case's first call, and the reply that the case quotes.
fn conversation(case: &Evidence, calls: &[&TraceLine], saved: &SavedRun) -> Markup {
    let key = HashKey::from_seed(saved.report.seed);
    let is_of_this_case = |name: &String| {
        case.conversation.as_ref() == Some(name)
            || calls.iter().any(|line| line.call.conversation == Some(key.caller(name)))
    };
    let turns: Vec<_> =
        saved.transcript.iter().filter(|turn| turn.conversation.as_ref().is_some_and(is_of_this_case)).collect();
    let before = turns.iter().take_while(|turn| calls.first().is_some_and(|line| turn.time <= line.time)).count();
    let mut turns: Vec<_> = turns
        .iter()
        .skip(before.saturating_sub(TURNS_BEFORE_CALL))
        .take(MAX_TURNS)
        .map(|turn| (turn.role, &turn.content))
        .collect();
    if let Some(reply) = &case.reply
        && !turns.iter().any(|(_, content)| content.starts_with(reply))
    {
        turns.push((Speaker::Assistant, reply));
    }
    html! { @if !turns.is_empty() { div.said {
        @for (role, content) in turns {
            blockquote.agent[role != Speaker::User] {
                span.meta { @if role == Speaker::User { "The user said" } @else { "The agent said" } }
                p { (content.chars().take(MAX_QUOTED_CHARS).collect::<String>()) }
            }
        }
    } } }
}
