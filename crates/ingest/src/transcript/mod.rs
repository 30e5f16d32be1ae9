//! Reads what an agent said, from the files that people have it in. There is no I/O here.

mod align;
mod chat;
mod documents;
mod langfuse;
pub mod message;
mod timed;
mod turns;

use anyhow::Context;
use mcpfault_analysis::{conversation::Transcript, spans::Span, trace::Line};

use self::documents::JsonDocument;

/// Any of the formats, told apart by their fields, and its spans if it has any.
/// `lines` and `seed` are those of the trace, which gives chat messages their times.
pub fn parse(text: &str, lines: &[Line], seed: u64) -> anyhow::Result<(Transcript, Vec<Span>)> {
    let documents = documents::of(text)?;
    let has_a_time =
        |document: &JsonDocument| document.value.get("time").is_some() && document.value.get("role").is_some();
    let (mut transcript, spans) = match documents.first() {
        None => Default::default(),
        Some(_) if documents.iter().any(has_spans) => turns::read(otlp(documents)?),
        Some(first) if langfuse::is_export(&first.value) => turns::read(from_langfuse(&documents)?),
        Some(_) if documents.iter().any(has_a_time) => (timed::read(&documents)?, Vec::new()),
        Some(_) => (align::with_calls(&chat::read(&documents)?, lines, seed), Vec::new()),
    };
    transcript.utterances.sort_by_key(|utterance| utterance.time);
    Ok((transcript, spans))
}

fn has_spans(document: &JsonDocument) -> bool {
    document.value.get("resourceSpans").is_some()
}

/// One export request, or one a line as a Collector's file exporter writes them, perhaps among metrics and logs.
fn otlp(documents: Vec<JsonDocument>) -> anyhow::Result<Vec<Span>> {
    let mut spans = Vec::new();
    for JsonDocument { line, value, .. } in documents.into_iter().filter(has_spans) {
        spans.extend(crate::otlp::decode::json(value).with_context(|| format!("line {line}: it is not OTLP JSON"))?);
    }
    Ok(spans)
}

fn from_langfuse(documents: &[JsonDocument]) -> anyhow::Result<Vec<Span>> {
    let mut spans = Vec::new();
    for document in documents {
        langfuse::read(&document.value, &mut spans).map_err(|problem| document.locate(problem))?;
    }
    Ok(spans)
}
