//! OpenAI's chat `messages`, and the items of its Responses API. They have no times, but they do have the tool calls that the model asked for.

use anyhow::{Context, ensure};
use mcpfault_analysis::conversation::Role;
use serde_json::Value;

use crate::transcript::{documents::JsonDocument, message};

/// The fields, beside `messages` or in its `metadata`, that may name a conversation.
const NAME_FIELDS: [&str; 6] = ["conversation", "conversation_id", "session_id", "thread_id", "id", "user"];
/// The fields that may hold its messages, in the order in which they were said.
const MESSAGE_FIELDS: [&str; 4] = ["messages", "items", "input", "output"];
const MAX_CALLS_AT_ONCE: usize = 128;
const MAX_IDS: usize = 64;

#[derive(Default)]
pub struct Chat {
    /// Each value that may be its name.
    pub names: Vec<String>,
    pub events: Vec<ChatEvent>,
}

pub enum ChatEvent {
    Said(Role, String),
    Called {
        tool: String,
        call_id: Option<String>,
        /// The ids among its arguments.
        ids: Vec<String>,
        /// Whether the model was shown an error for it.
        has_failed: bool,
    },
    /// A call that the messages leave out.
    Unlisted,
}

/// Each document is a conversation, or else each is a message of the only one.
pub fn read(documents: &[JsonDocument]) -> anyhow::Result<Vec<Chat>> {
    let mut conversations = Vec::new();
    let mut loose = Chat::default();
    for document in documents {
        let read = match document.value.get("role").is_some() || ResponsesItem::of(&document.value).is_some() {
            true => add(&mut loose, &document.value),
            false => conversation(&document.value).map(|read| conversations.push(read)),
        };
        read.map_err(|problem| document.locate(problem))?;
    }
    conversations.extend(Some(loose).filter(|loose| !loose.events.is_empty()));
    Ok(conversations)
}

fn conversation(document: &Value) -> anyhow::Result<Chat> {
    let mut lists =
        Vec::from_iter(MESSAGE_FIELDS.iter().filter_map(|field| Some((*field, document[field].as_array()?))));
    lists.extend(document.as_array().map(|messages| ("messages", messages)));
    ensure!(
        !lists.is_empty(),
        "it is none of: a message with its `role`, a chat's `messages`, Responses items, a Langfuse export, or OTLP JSON"
    );
    let fields = NAME_FIELDS.iter().flat_map(|field| [&document[field], &document["metadata"][field]]);
    let mut conversation = Chat { names: fields.filter_map(message::name).collect(), events: Vec::new() };
    conversation.events.extend(document["input"].as_str().map(|asked| ChatEvent::Said(Role::User, asked.into())));
    for (field, messages) in lists {
        for (place, message) in messages.iter().enumerate() {
            add(&mut conversation, message).with_context(|| format!("{field}[{place}]"))?;
        }
    }
    Ok(conversation)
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

fn add(conversation: &mut Chat, item: &Value) -> anyhow::Result<()> {
    let call_id = item.get("call_id").unwrap_or(&item["callId"]);
    match ResponsesItem::of(item) {
        Some(ResponsesItem::Call) => conversation.events.push(called(call_id, item)?),
        Some(ResponsesItem::Result) => note_result(conversation, call_id, &item["output"]),
        Some(ResponsesItem::Other) => {}
        None => add_message(conversation, item)?,
    }
    Ok(())
}

fn add_message(conversation: &mut Chat, message: &Value) -> anyhow::Result<()> {
    let Some((role, text)) = message::role_and_text(message)? else {
        note_result(conversation, &message["tool_call_id"], &message["content"]);
        return Ok(());
    };
    if role == Role::User || !text.trim().is_empty() {
        conversation.events.push(ChatEvent::Said(role, text));
    }
    let calls = message["tool_calls"].as_array().into_iter().flatten().map(|call| (&call["id"], &call["function"]));
    let older_call = message.get("function_call").filter(|call| !call.is_null()).map(|call| (&Value::Null, call));
    for (call_id, call) in calls.chain(older_call) {
        conversation.events.push(called(call_id, call)?);
    }
    Ok(())
}

fn called(call_id: &Value, call: &Value) -> anyhow::Result<ChatEvent> {
    let tool = call["name"].as_str().context("a tool call has no `name`")?.into();
    let arguments = call["arguments"].as_str().and_then(|text| serde_json::from_str(text).ok());
    let mut ids = Vec::new();
    find_ids(arguments.as_ref().unwrap_or(&call["arguments"]), &mut ids);
    Ok(ChatEvent::Called { tool, call_id: message::name(call_id), ids, has_failed: !call["error"].is_null() })
}

fn note_result(conversation: &mut Chat, call_id: &Value, result: &Value) {
    let text = message::text_of(result.get("text").unwrap_or(result)).unwrap_or_default();
    let is_an_error = text.split_whitespace().take(3).any(|word| word.to_lowercase().starts_with("error"));
    let answered = message::name(call_id);
    for event in conversation.events.iter_mut().rev().take(MAX_CALLS_AT_ONCE) {
        if let ChatEvent::Called { call_id, has_failed, .. } = event
            && *call_id == answered
        {
            *has_failed = is_an_error;
            return;
        }
    }
}

/// Words such as "large" may be said of anything, so only a value with a digit or in capitals counts.
fn find_ids(value: &Value, ids: &mut Vec<String>) {
    match value {
        Value::Object(fields) => fields.values().for_each(|field| find_ids(field, ids)),
        Value::Array(items) => items.iter().for_each(|item| find_ids(item, ids)),
        plain => {
            let is_an_id = |text: &String| text.len() > 2 && !text.contains(' ') && *text == text.to_uppercase();
            let has_a_sign =
                |text: &String| !text.contains(' ') && text.contains(|c: char| c.is_ascii_digit() || c == '@');
            let id = message::name(plain).filter(|text| is_an_id(text) || (text.len() > 2 && has_a_sign(text)));
            ids.extend(id.map(|id| id.to_lowercase()).filter(|id| !ids.contains(id) && ids.len() < MAX_IDS));
        }
    }
}
