//! Reads what an agent said, from the files that people have it in. There is no I/O here.

mod align;
mod chat;
mod documents;
mod langfuse;
pub mod message;
mod timed;
mod turns;

use anyhow::Context;
use mcpfault_analysis::{
    replies::{Span, Transcript},
    trace::TraceLine,
};

use self::documents::JsonDocument;

/// Reads any of the formats, which are told apart by their fields. Gives the transcript, and the file's spans if it has
/// any. `lines` and `seed` are those of the trace, which gives chat messages their times.
pub fn parse(text: &str, lines: &[TraceLine], seed: u64) -> anyhow::Result<(Transcript, Vec<Span>)> {
    let documents = documents::of(text)?;
    let Some(first) = documents.first() else { return Ok((Transcript::default(), Vec::new())) };
    let (mut transcript, spans) = if documents.iter().any(has_spans) {
        turns::read(otlp_spans(documents)?)
    } else if langfuse::is_export(&first.value) {
        turns::read(langfuse_spans(&documents)?)
    } else if documents.iter().any(is_a_timed_message) {
        (timed::read(&documents)?, Vec::new())
    } else {
        (align::with_calls(&chat::read(&documents)?, lines, seed), Vec::new())
    };
    transcript.utterances.sort_by_key(|utterance| utterance.time);
    Ok((transcript, spans))
}

fn is_a_timed_message(document: &JsonDocument) -> bool {
    document.value.get("time").is_some() && document.value.get("role").is_some()
}

fn has_spans(document: &JsonDocument) -> bool {
    document.value.get("resourceSpans").is_some()
}

/// One export request, or one a line as a Collector's file exporter writes them, perhaps among metrics and logs.
fn otlp_spans(documents: Vec<JsonDocument>) -> anyhow::Result<Vec<Span>> {
    let mut spans = Vec::new();
    for JsonDocument { line, value, .. } in documents.into_iter().filter(has_spans) {
        spans.extend(crate::otlp::decode::json(value).with_context(|| format!("line {line}: it is not OTLP JSON"))?);
    }
    Ok(spans)
}

fn langfuse_spans(documents: &[JsonDocument]) -> anyhow::Result<Vec<Span>> {
    let mut spans = Vec::new();
    for document in documents {
        langfuse::read(&document.value, &mut spans).map_err(|problem| document.locate(problem))?;
    }
    Ok(spans)
}
