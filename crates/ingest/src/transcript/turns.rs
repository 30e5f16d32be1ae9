//! Makes a transcript of spans. Each trace is one turn.

use std::collections::{BTreeMap, HashMap};

use mcpfault_analysis::replies::{Span, Speaker, Transcript, Utterance};
use mcpfault_protocol::time::Time;

/// How long a trace is taken to last that has no end and no later one in its conversation.
const LONGEST_TURN_MICROS: i64 = 600_000_000;
const NO_REPLY: &str = "none of its spans has the text of a reply";

/// Also gives the spans back, trace by trace in the order of time.
pub fn read(spans: Vec<Span>) -> (Transcript, Vec<Span>) {
    let mut by_trace: BTreeMap<String, Vec<Span>> = BTreeMap::new();
    for span in spans {
        by_trace.entry(span.trace.clone()).or_default().push(span);
    }
    let mut traces: Vec<Vec<Span>> = by_trace.into_values().collect();
    traces.sort_by_cached_key(|spans| start_of(spans));
    let mut next_start: HashMap<Option<String>, Time> = HashMap::new();
    let mut turns = Vec::new();
    for spans in traces.iter_mut().rev() {
        let began = start_of(spans);
        let conversation = spans.iter().find_map(|span| span.conversation.clone());
        let latest_end = match next_start.insert(conversation.clone(), began) {
            Some(next_turn) => next_turn.shifted(-1000),
            None => began.shifted(LONGEST_TURN_MICROS),
        };
        close_open_spans(spans, latest_end);
        turns.extend(turn_of(spans, conversation));
    }
    let utterances: Vec<Utterance> = turns.into_iter().rev().flatten().collect();
    let misfit = if utterances.is_empty() { Some(NO_REPLY.into()) } else { None };
    (Transcript { utterances, misfit, ..Transcript::default() }, traces.into_iter().flatten().collect())
}

fn start_of(spans: &[Span]) -> Time {
    spans.iter().map(|span| span.began).min().unwrap_or_default()
}

/// Ends each span that has no end just after the last that has one, or else at `latest_end`.
fn close_open_spans(spans: &mut [Span], latest_end: Time) {
    let last_end = spans.iter().map(|span| span.ended).filter(|ended| *ended != Time::MAX).max();
    for span in spans.iter_mut().filter(|span| span.ended == Time::MAX) {
        span.ended = last_end.map_or(latest_end, |ended| ended.shifted(1));
    }
}

/// What the user asked, and what the agent replied. None if the trace did not end in a reply.
fn turn_of(spans: &[Span], conversation: Option<String>) -> Option<[Utterance; 2]> {
    let last = spans.iter().max_by_key(|span| span.rank_as_reply())?;
    let went_on = spans.iter().any(|span| span.asks_for_a_tool && span.ended > last.ended);
    if went_on {
        return None;
    }
    let reply = last.reply.as_ref()?;
    let said = |time: Time, role: Speaker, text: &String| Utterance {
        trace: Some(last.trace.clone()),
        ..Utterance::new(time, conversation.clone(), role, text.clone())
    };
    Some([said(start_of(spans), Speaker::User, &reply.asked), said(last.ended, Speaker::Assistant, &reply.text)])
}
