//! Conversations as the models' APIs have them: OpenAI's, Anthropic's and Gemini's. They have no times, but they do have the
//! tool calls that the model asked for.

use anyhow::{Context, ensure};
use mcpfault_analysis::replies::Speaker;
use serde_json::Value;

use crate::{
    api_message::{ApiCall, ApiMessage, ApiResult},
    transcript::{documents::JsonDocument, message},
};

/// The fields, beside `messages` or in its `metadata`, that may name a conversation.
const NAME_FIELDS: [&str; 6] = ["conversation", "conversation_id", "session_id", "thread_id", "id", "user"];
/// The fields that may hold its messages, in the order in which they were said.
const MESSAGE_FIELDS: [&str; 5] = ["messages", "contents", "items", "input", "output"];
/// How many events back a result's call is looked for.
const MAX_CALLS_AT_ONCE: usize = 128;
/// The most ids that are kept of one call's arguments.
const MAX_IDS: usize = 64;

/// One conversation.
#[derive(Default)]
pub struct Chat {
    /// Each value that may be its name.
    pub names: Vec<String>,
    pub events: Vec<ChatEvent>,
}

pub enum ChatEvent {
    Said(Speaker, String),
    Called {
        tool: String,
        call_id: Option<String>,
        /// The ids among its arguments.
        ids: Vec<String>,
        /// Whether the model was shown an error for it.
        has_failed: bool,
    },
    /// A call that the trace has and the messages leave out.
    Unlisted,
}

/// Each document is a conversation, or else each is a message of the only one.
pub fn read(documents: &[JsonDocument]) -> anyhow::Result<Vec<Chat>> {
    let mut chats = Vec::new();
    let mut loose_messages = Chat::default();
    for document in documents {
        let value = &document.value;
        let is_one_message = value.get("role").is_some() || is_an_item(value);
        if is_one_message {
            add_item(&mut loose_messages, value).map_err(|problem| document.locate(problem))?;
        } else {
            chats.push(read_chat(value).map_err(|problem| document.locate(problem))?);
        }
    }
    if !loose_messages.events.is_empty() {
        chats.push(loose_messages);
    }
    Ok(chats)
}

fn read_chat(document: &Value) -> anyhow::Result<Chat> {
    let mut lists =
        Vec::from_iter(MESSAGE_FIELDS.iter().filter_map(|field| Some((*field, document[field].as_array()?))));
    if let Some(messages) = document.as_array() {
        lists.push(("messages", messages));
    }
    ensure!(
        !lists.is_empty(),
        "it is none of: a message with its `role`, a chat's `messages`, Responses items, a Langfuse export, or OTLP JSON"
    );
    let fields = NAME_FIELDS.iter().flat_map(|field| [&document[field], &document["metadata"][field]]);
    let mut chat = Chat { names: fields.filter_map(message::name).collect(), events: Vec::new() };
    if let Some(question) = document["input"].as_str() {
        chat.events.push(ChatEvent::Said(Speaker::User, question.into()));
    }
    for (field, messages) in lists {
        for (index, message) in messages.iter().enumerate() {
            add_item(&mut chat, message).with_context(|| format!("{field}[{index}]"))?;
        }
    }
    Ok(chat)
}

/// An item of the Responses API that is no message: a call, its result, reasoning, or the work of a provider's own tool.
fn is_an_item(item: &Value) -> bool {
    let Some(kind) = item["type"].as_str() else { return false };
    ["reasoning", "item_reference", "compaction"].contains(&kind) || kind.contains("_call") || kind.starts_with("mcp_")
}

fn add_item(chat: &mut Chat, item: &Value) -> anyhow::Result<()> {
    let ApiMessage { texts, mut calls, results } = ApiMessage::of(item);
    for result in &results {
        note_result(chat, result);
    }
    if item["type"] == "mcp_call" {
        calls = vec![call_of_the_provider(item)];
    }
    if !is_an_item(item)
        && let Some((role, _)) = message::role_and_text(item)?
    {
        let text = texts.join("\n");
        // Anthropic and Gemini have the user bring a tool's result.
        let opens_a_turn = role == Speaker::User && results.is_empty();
        if opens_a_turn || !text.trim().is_empty() {
            chat.events.push(ChatEvent::Said(role, text));
        }
    }
    for call in calls {
        let tool = call.tool.context("a tool call has no `name`")?;
        let mut ids = Vec::new();
        find_ids(&call.arguments, &mut ids);
        chat.events.push(ChatEvent::Called { tool, call_id: call.id, ids, has_failed: !item["error"].is_null() });
    }
    Ok(())
}

/// A call that the provider made to an MCP server itself. The agent was never asked for it.
fn call_of_the_provider(item: &Value) -> ApiCall {
    let written = item["arguments"].as_str().and_then(|text| serde_json::from_str(text).ok());
    ApiCall {
        id: None,
        tool: message::name(&item["name"]),
        arguments: written.unwrap_or_else(|| item["arguments"].clone()),
    }
}

/// Marks its call as failed, if the result is marked as an error or opens like one.
fn note_result(chat: &mut Chat, result: &ApiResult) {
    let opens_like_an_error =
        result.text.split_whitespace().take(3).any(|word| word.to_lowercase().starts_with("error"));
    for event in chat.events.iter_mut().rev().take(MAX_CALLS_AT_ONCE) {
        if let ChatEvent::Called { call_id, has_failed, .. } = event
            && *call_id == result.id
        {
            *has_failed = result.is_error || opens_like_an_error;
            return;
        }
    }
}

fn find_ids(value: &Value, ids: &mut Vec<String>) {
    match value {
        Value::Object(fields) => {
            for field in fields.values() {
                find_ids(field, ids);
            }
        }
        Value::Array(items) => {
            for item in items {
                find_ids(item, ids);
            }
        }
        scalar => {
            let Some(text) = message::name(scalar).filter(|text| looks_like_an_id(text)) else { return };
            let id = text.to_lowercase();
            if !ids.contains(&id) && ids.len() < MAX_IDS {
                ids.push(id);
            }
        }
    }
}

/// Words such as "large" may be said of anything, so only a value in capitals, or with a digit or an `@`, counts.
fn looks_like_an_id(text: &str) -> bool {
    if text.len() <= 2 || text.contains(' ') {
        return false;
    }
    text == text.to_uppercase() || text.contains(|letter: char| letter.is_ascii_digit() || letter == '@')
}
