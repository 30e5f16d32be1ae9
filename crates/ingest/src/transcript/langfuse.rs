//! A Langfuse export: traces, observations or both, from its pages, its API or its blob storage.

use anyhow::Context;
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use mcpfault_analysis::spans::{Span, SpanKind, Usage};
use mcpfault_protocol::{sameness::name_digest, time::Time};
use serde_json::Value;

use crate::{otlp::messages::ModelMessages, transcript::message};

/// Under these stand further rows.
const ROW_FIELDS: [&str; 4] = ["data", "traces", "trace", "observations"];

/// Its pages and its API write a name one way, and its blob storage another.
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
    let holds_rows = ROW_FIELDS.iter().any(|holder| document[holder].is_array() || document[holder].is_object());
    !is_of_a_chat(document) && (is_a_row(document) || holds_rows)
}

/// A trace whose end is not known has `Time::MAX` for it.
pub fn read(document: &Value, spans: &mut Vec<Span>) -> anyhow::Result<()> {
    if let Value::Array(rows) = document {
        return rows.iter().try_for_each(|row| read(row, spans));
    }
    if is_a_row(document) {
        spans.push(span_of(document).with_context(|| format!("Langfuse's row {}", document["id"]))?);
    }
    ROW_FIELDS.iter().filter_map(|holder| document.get(holder)).try_for_each(|rows| read(rows, spans))
}

fn span_of(row: &Value) -> anyhow::Result<Span> {
    let id = message::name(&row["id"]).context("`id` must be text")?;
    let trace = field(row, ["traceId", "trace_id"]).and_then(message::name);
    let parent = field(row, ["parentObservationId", "parent_observation_id"]).and_then(message::name);
    let parent = parent.filter(|parent| !parent.is_empty());
    let began = start_of(row).and_then(time_of).context("its start is not a time")?;
    let latency =
        row["latency"].as_f64().filter(|_| trace.is_none()).map(|seconds| began.shifted((seconds * 1e6) as i64));
    let end = field(row, ["endTime", "end_time"]).filter(|end| **end != "");
    let ended = end.map(|end| time_of(end).context("its end is not a time")).transpose()?.or(latency);
    let kind = if row["type"] == "GENERATION" { SpanKind::Model } else { SpanKind::Agent };
    let output = ModelMessages::of(&unpacked(&row["output"]));
    let asks_for_a_tool = output.ask_for_a_tool();
    // What a step within a trace gives back is not for the user.
    let may_reply = !asks_for_a_tool && row["type"] != "TOOL" && (kind == SpanKind::Model || parent.is_none());
    Ok(Span {
        // A trace may have the id of its first observation.
        id: name_digest(&format!("{id}{}", if trace.is_some() { "" } else { " trace" })).0,
        parent: parent.as_ref().map(|parent| name_digest(parent).0),
        is_root: parent.is_none(),
        service: "unknown".into(),
        began,
        ended: ended.unwrap_or(if trace.is_some() { began } else { Time::MAX }),
        trace: trace.unwrap_or(id),
        conversation: field(row, ["sessionId", "session_id"]).and_then(message::name).filter(|name| !name.is_empty()),
        kind,
        usage: usage_of(row).filter(|_| kind == SpanKind::Model),
        asks_for_a_tool: asks_for_a_tool && kind == SpanKind::Model,
        reply: output.reply(|| Some(ModelMessages::of(&unpacked(&row["input"])))).filter(|_| may_reply),
        ..Span::default()
    })
}

/// Blob storage writes UTC with no offset.
fn time_of(value: &Value) -> Option<Time> {
    let text = value.as_str()?;
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    text.parse::<Timestamp>().ok().or_else(in_utc).map(Time::from)
}

/// Some exports have JSON in a string, and that of Google's ADK has that string as JSON in another.
fn unpacked(value: &Value) -> Value {
    let inner = value
        .as_str()
        .filter(|text| text.starts_with(['{', '[', '"']))
        .and_then(|text| serde_json::from_str(text).ok());
    inner.map_or_else(|| value.clone(), |inner| unpacked(&inner))
}

/// Cached and reasoning tokens are given apart, as in `input_cached_tokens`.
fn usage_of(row: &Value) -> Option<Usage> {
    let details = [field(row, ["usageDetails", "usage_details"]), row.get("usage")];
    details.into_iter().flatten().find_map(|details| {
        let details = unpacked(details);
        let sum = |direction: &str| {
            let counts = details.as_object().into_iter().flatten().filter(|(name, _)| name.contains(direction));
            counts.filter_map(|(_, count)| u32::try_from(count.as_u64()?).ok()).map(u64::from).sum()
        };
        Some(Usage { input: sum("input"), output: sum("output") }).filter(|usage| usage.total() > 0)
    })
}
