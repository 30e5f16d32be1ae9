//! OpenAI's chat `messages`, and the items of its Responses API. They have no times, but they do have the
//! tool calls that the model asked for.

use anyhow::{Context, ensure};
use mcpfault_analysis::replies::Speaker;
use serde_json::Value;

use crate::transcript::{documents::JsonDocument, message};

/// The fields, beside `messages` or in its `metadata`, that may name a conversation.
const NAME_FIELDS: [&str; 6] = ["conversation", "conversation_id", "session_id", "thread_id", "id", "user"];
/// The fields that may hold its messages, in the order in which they were said.
const MESSAGE_FIELDS: [&str; 4] = ["messages", "items", "input", "output"];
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
        let is_one_message = value.get("role").is_some() || ResponsesItem::of(value).is_some();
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

/// An item of the Responses API that is no message.
enum ResponsesItem {
    Call,
    Result,
    /// Reasoning, or the work of a tool that the provider runs and that is not MCP's.
    Other,
}

impl ResponsesItem {
    fn of(item: &Value) -> Option<ResponsesItem> {
        match item["type"].as_str()? {
            "function_call" | "mcp_call" => Some(ResponsesItem::Call),
            "function_call_output" | "function_call_result" => Some(ResponsesItem::Result),
            "reasoning" | "item_reference" | "compaction" => Some(ResponsesItem::Other),
            kind if kind.contains("_call") || kind.starts_with("mcp_") => Some(ResponsesItem::Other),
            _ => None,
        }
    }
}

fn add_item(chat: &mut Chat, item: &Value) -> anyhow::Result<()> {
    let call_id = item.get("call_id").unwrap_or(&item["callId"]);
    match ResponsesItem::of(item) {
        Some(ResponsesItem::Call) => chat.events.push(read_call(call_id, item)?),
        Some(ResponsesItem::Result) => note_result(chat, call_id, &item["output"]),
        Some(ResponsesItem::Other) => {}
        None => add_message(chat, item)?,
    }
    Ok(())
}

fn add_message(chat: &mut Chat, message: &Value) -> anyhow::Result<()> {
    let Some((role, text)) = message::role_and_text(message)? else {
        note_result(chat, &message["tool_call_id"], &message["content"]);
        return Ok(());
    };
    if role == Speaker::User || !text.trim().is_empty() {
        chat.events.push(ChatEvent::Said(role, text));
    }
    for call in message["tool_calls"].as_array().into_iter().flatten() {
        chat.events.push(read_call(&call["id"], &call["function"])?);
    }
    // Before `tool_calls`, OpenAI's API had one call to a message, with no id.
    if !message["function_call"].is_null() {
        chat.events.push(read_call(&Value::Null, &message["function_call"])?);
    }
    Ok(())
}

fn read_call(call_id: &Value, call: &Value) -> anyhow::Result<ChatEvent> {
    let tool = call["name"].as_str().context("a tool call has no `name`")?.into();
    let arguments = call["arguments"].as_str().and_then(|text| serde_json::from_str(text).ok());
    let mut ids = Vec::new();
    find_ids(arguments.as_ref().unwrap_or(&call["arguments"]), &mut ids);
    Ok(ChatEvent::Called { tool, call_id: message::name(call_id), ids, has_failed: !call["error"].is_null() })
}

/// Marks the call with this id as failed, if its result opens like an error.
fn note_result(chat: &mut Chat, call_id: &Value, result: &Value) {
    let text = message::text_of(result.get("text").unwrap_or(result)).unwrap_or_default();
    let is_an_error = text.split_whitespace().take(3).any(|word| word.to_lowercase().starts_with("error"));
    let answered = message::name(call_id);
    for event in chat.events.iter_mut().rev().take(MAX_CALLS_AT_ONCE) {
        if let ChatEvent::Called { call_id, has_failed, .. } = event
            && *call_id == answered
        {
            *has_failed = is_an_error;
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
