//! A chat message, as OpenAI's API and those modelled on it write it.

use anyhow::{Context, bail};
use mcpfault_analysis::replies::Speaker;
use serde_json::Value;

use crate::otlp::messages::is_reasoning;

/// A message's content: a string, null, or a list of parts.
pub fn text_of(content: &Value) -> Option<String> {
    match content {
        Value::Array(parts) => {
            let said = parts.iter().filter(|part| !is_reasoning(&part["type"]));
            Some(Vec::from_iter(said.filter_map(|part| part["text"].as_str())).join("\n"))
        }
        Value::Null => Some(String::new()),
        other => other.as_str().map(String::from),
    }
}

/// None for a message that neither the user nor the agent said.
pub(crate) fn role_and_text(message: &Value) -> anyhow::Result<Option<(Speaker, String)>> {
    let role = match message["role"].as_str().context("`role` is missing")?.to_lowercase().as_str() {
        "user" => Speaker::User,
        "assistant" | "model" => Speaker::Assistant,
        "system" | "developer" | "tool" | "function" => return Ok(None),
        other => bail!("`role` must be user or assistant, not {other:?}"),
    };
    Ok(Some((role, text_of(&message["content"]).context("`content` must be text")?)))
}

/// A name, which may be written as a number.
pub(crate) fn name(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}
