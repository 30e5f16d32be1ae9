//! Our own format: one message a line, each with its time.

use anyhow::Context;
use mcpfault_analysis::replies::{Transcript, Utterance};
use serde_json::Value;

use crate::transcript::{documents::JsonDocument, message};

pub fn read(documents: &[JsonDocument]) -> anyhow::Result<Transcript> {
    let mut utterances = Vec::new();
    for document in documents {
        utterances.extend(utterance(&document.value).map_err(|problem| document.locate(problem))?);
    }
    Ok(Transcript { utterances, ..Transcript::default() })
}

fn utterance(line: &Value) -> anyhow::Result<Option<Utterance>> {
    let Some((role, content)) = message::role_and_text(line)? else { return Ok(None) };
    anyhow::ensure!(line.get("content").or(line.get("tool_calls")).is_some(), "`content` is missing");
    let time = line["time"].as_str().and_then(|time| time.parse().ok());
    let tokens = line.get("tokens").filter(|tokens| !tokens.is_null());
    Ok(Some(Utterance {
        time: time.context("`time` must be a time with its offset, such as 2030-01-31T10:00:00Z")?,
        conversation: message::name(&line["conversation"]),
        trace: message::name(&line["trace"]),
        role,
        content,
        tokens: tokens.map(|tokens| tokens.as_u64().context("`tokens` must be a whole number")).transpose()?,
    }))
}
