//! Reads what an agent said, from the files that people have it in. There is no I/O here.

mod align;
mod chat;
mod documents;
pub mod message;
mod timed;

use anyhow::Context;
use mcpfault_analysis::{conversation::Transcript, trace::Line};

use self::documents::Document;

/// Any of the formats, told apart by their fields. `lines` are those of the trace, which give chat messages their times.
pub fn parse(text: &str, lines: &[Line], seed: u64) -> anyhow::Result<Transcript> {
    let documents = documents::of(text)?;
    let first = documents.first().context("it is empty")?;
    let has_times = |document: &Document| document.value.get("time").is_some() && document.value.get("role").is_some();
    let mut transcript = if has_times(first) || documents.iter().any(has_times) {
        timed::read(&documents)?
    } else {
        align::with_calls(&chat::read(&documents)?, lines, seed)
    };
    transcript.utterances.sort_by_key(|utterance| utterance.time);
    Ok(transcript)
}
