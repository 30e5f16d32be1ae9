//! A Langfuse export: traces, observations or both, from its pages, its API or its blob storage.

use anyhow::Context;
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use mcpfault_analysis::replies::{Span, SpanKind, TokenUsage};
use mcpfault_protocol::{sameness::name_digest, time::Time};
use serde_json::Value;

use crate::{otlp::messages::ModelMessages, transcript::message};

/// The fields that may hold further rows.
const ROW_FIELDS: [&str; 4] = ["data", "traces", "trace", "observations"];

/// Langfuse's pages and API spell a field in camel case, and its blob storage in snake case.
fn field<'a>(row: &'a Value, spellings: [&str; 2]) -> Option<&'a Value> {
    spellings.iter().filter_map(|name| row.get(name)).find(|value| !value.is_null())
}

fn start_of(row: &Value) -> Option<&Value> {
    field(row, ["startTime", "start_time"]).or(row.get("timestamp"))
}

fn is_a_row(value: &Value) -> bool {
    value.get("id").is_some() && start_of(value).is_some() && !is_of_a_chat(value)
}

fn is_of_a_chat(value: &Value) -> bool {
    field(value, ["role", "messages"]).is_some()
}

pub fn is_export(document: &Value) -> bool {
    let holds_rows = ROW_FIELDS.iter().any(|name| document[name].is_array() || document[name].is_object());
    !is_of_a_chat(document) && (is_a_row(document) || holds_rows)
}

/// Adds a span for each row. A trace whose end is not known has `Time::MAX` for it.
pub fn read(document: &Value, spans: &mut Vec<Span>) -> anyhow::Result<()> {
    if let Value::Array(rows) = document {
        for row in rows {
            read(row, spans)?;
        }
        return Ok(());
    }
    if is_a_row(document) {
        spans.push(span_of(document).with_context(|| format!("Langfuse's row {}", document["id"]))?);
    }
    for rows in ROW_FIELDS.iter().filter_map(|name| document.get(name)) {
        read(rows, spans)?;
    }
    Ok(())
}

/// A row is an observation if it names its trace, and is otherwise a trace itself.
fn span_of(row: &Value) -> anyhow::Result<Span> {
    let id = message::name(&row["id"]).context("`id` must be text")?;
    let trace = field(row, ["traceId", "trace_id"]).and_then(message::name);
    let is_a_trace = trace.is_none();
    let parent = filled_name(row, ["parentObservationId", "parent_observation_id"]);
    let began = start_of(row).and_then(time_of).context("its start is not a time")?;
    let ended = match field(row, ["endTime", "end_time"]) {
        Some(end) if *end != "" => time_of(end).context("its end is not a time")?,
        _ if is_a_trace => row["latency"].as_f64().map_or(Time::MAX, |seconds| began.shifted((seconds * 1e6) as i64)),
        _ => began,
    };
    let is_a_model_call = row["type"] == "GENERATION";
    let output = ModelMessages::of(&unpacked(&row["output"]));
    let asks_for_a_tool = output.ask_for_a_tool();
    // What a step within a trace gives back is not for the user.
    let may_reply = !asks_for_a_tool && row["type"] != "TOOL" && (is_a_model_call || parent.is_none());
    let input = || Some(ModelMessages::of(&unpacked(&row["input"])));
    // A trace may have the id of its first observation.
    let id_suffix = if is_a_trace { " trace" } else { "" };
    Ok(Span {
        id: name_digest(&format!("{id}{id_suffix}")).0,
        parent: parent.as_ref().map(|parent| name_digest(parent).0),
        is_root: parent.is_none(),
        service: "unknown".into(),
        began,
        ended,
        trace: trace.unwrap_or(id),
        conversation: filled_name(row, ["sessionId", "session_id"]),
        kind: if is_a_model_call { SpanKind::Model } else { SpanKind::Agent },
        usage: if is_a_model_call { usage_of(row) } else { None },
        asks_for_a_tool: asks_for_a_tool && is_a_model_call,
        reply: if may_reply { output.reply(input) } else { None },
        ..Span::default()
    })
}

fn filled_name(row: &Value, spellings: [&str; 2]) -> Option<String> {
    message::name(field(row, spellings)?).filter(|name| !name.is_empty())
}

/// Blob storage writes UTC with no offset.
fn time_of(value: &Value) -> Option<Time> {
    let text = value.as_str()?;
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    text.parse::<Timestamp>().ok().or_else(in_utc).map(Time::from)
}

/// Some exports have JSON in a string, and that of Google's ADK has that string as JSON in another.
fn unpacked(value: &Value) -> Value {
    if let Some(text) = value.as_str()
        && text.starts_with(['{', '[', '"'])
        && let Ok(inner) = serde_json::from_str(text)
    {
        return unpacked(&inner);
    }
    value.clone()
}

fn usage_of(row: &Value) -> Option<TokenUsage> {
    let sources = [field(row, ["usageDetails", "usage_details"]), row.get("usage")];
    for details in sources.into_iter().flatten().map(unpacked) {
        let usage = TokenUsage { input: sum_tokens(&details, "input"), output: sum_tokens(&details, "output") };
        if usage.total() > 0 {
            return Some(usage);
        }
    }
    None
}

/// Cached and reasoning tokens are given apart, as in `input_cached_tokens`.
fn sum_tokens(details: &Value, direction: &str) -> u64 {
    let counts = details.as_object().into_iter().flatten().filter(|(name, _)| name.contains(direction));
    counts.filter_map(|(_, count)| u32::try_from(count.as_u64()?).ok()).map(u64::from).sum()
}
