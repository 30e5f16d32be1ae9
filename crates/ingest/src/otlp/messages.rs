//! A model's input or output, in the many shapes that instrumentations record it in.

use mcpfault_analysis::replies::{SpanReply, without_reasoning};
use mcpfault_protocol::record::ModelReply;
use serde_json::Value;

use crate::api_message::ApiMessage;

/// The fields under which a list of messages, or one message, may stand.
const WRAPPERS: [&str; 13] = [
    "messages",
    "choices",
    "message",
    "output",
    "response",
    "answer",
    "reply",
    "kwargs",
    "data",
    "prompt",
    "candidates",
    "contents",
    "new_message",
];

#[derive(Clone, Copy, PartialEq)]
enum MessageAuthor {
    User,
    Agent,
    /// A bare text is the user's in an input, and the agent's in an output.
    Unnamed,
    Other,
}

struct ModelMessage {
    speaker: MessageAuthor,
    text: String,
    asks_for_a_tool: bool,
}

impl ModelMessage {
    /// It is read as a model's API would have it. What that does not find may be in a shape of the instrumentation's own.
    fn of(message: &Value, speaker: MessageAuthor) -> ModelMessage {
        let read = ApiMessage::of(message);
        // Anthropic and Gemini have the user bring a tool's result.
        let only_brings_results = speaker == MessageAuthor::User && !read.results.is_empty() && read.texts.is_empty();
        ModelMessage {
            speaker: if only_brings_results { MessageAuthor::Other } else { speaker },
            text: if read.texts.is_empty() { text_of(message) } else { read.texts.join("\n") },
            asks_for_a_tool: !read.calls.is_empty() || has_a_tool_call(message),
        }
    }
}

#[derive(Default)]
pub struct ModelMessages(Vec<ModelMessage>);

impl ModelMessages {
    pub fn of(value: &Value) -> ModelMessages {
        let mut messages = ModelMessages::default();
        messages.add(value, MessageAuthor::Unnamed);
        messages
    }

    fn add(&mut self, value: &Value, speaker: MessageAuthor) {
        let speaker = speaker_of(value).unwrap_or(speaker);
        match value {
            Value::Array(items) => {
                for item in items {
                    self.add(item, speaker);
                }
            }
            Value::String(text) => self.0.push(ModelMessage { speaker, text: text.clone(), asks_for_a_tool: false }),
            Value::Object(_) => match wrapped_in(value) {
                Some(inner) => self.add(inner, speaker),
                None => self.0.push(ModelMessage::of(value, speaker)),
            },
            _ => {}
        }
    }

    /// An agent's output may hold its whole conversation. These are the messages since anyone else spoke.
    fn latest(&self) -> &[ModelMessage] {
        let is_anothers =
            |message: &ModelMessage| matches!(message.speaker, MessageAuthor::User | MessageAuthor::Other);
        let start = self.0.iter().rposition(is_anothers).map_or(0, |index| index + 1);
        &self.0[start..]
    }

    pub fn ask_for_a_tool(&self) -> bool {
        self.latest().iter().any(|message| message.asks_for_a_tool)
    }

    /// The reply in these messages, which are a model's output. `input` is called only if there is one.
    pub fn reply(&self, input: impl FnOnce() -> Option<ModelMessages>) -> Option<SpanReply> {
        let texts = self.latest().iter().map(|message| without_reasoning(&message.text).trim());
        let text = Vec::from_iter(texts.filter(|text| !text.is_empty())).join("\n\n");
        if text.is_empty() {
            return None;
        }
        let input = input().unwrap_or_default();
        let users =
            input.0.iter().filter(|message| matches!(message.speaker, MessageAuthor::User | MessageAuthor::Unnamed));
        let asked: Vec<&str> = users.map(|message| message.text.as_str()).collect();
        let is_first = asked.len() == 1;
        let ModelReply { text, asked } = ModelReply::new(&text, &asked.join("\n"));
        Some(SpanReply { text, asked, is_first })
    }
}

fn wrapped_in(value: &Value) -> Option<&Value> {
    // Gemini's `content` is a whole message, where others' is its text.
    let content = value.get("content").filter(|content| content.get("parts").is_some());
    content.or_else(|| WRAPPERS.iter().find_map(|field| value.get(field)))
}

fn parts_of(message: &Value) -> impl Iterator<Item = &Value> {
    ["parts", "content"].iter().filter_map(|field| message[field].as_array()).flatten()
}

fn speaker_of(message: &Value) -> Option<MessageAuthor> {
    let role = ["role", "message.role", "type"].iter().find_map(|field| message[field].as_str())?;
    match role {
        "user" | "human" => Some(MessageAuthor::User),
        "assistant" | "ai" | "model" => Some(MessageAuthor::Agent),
        "system" | "developer" | "tool" | "function" | "function_call_output" => Some(MessageAuthor::Other),
        _ => None,
    }
}

/// Whether the `type` of a message, or of a part of one, marks it as the model's reasoning.
pub fn is_reasoning(kind: &Value) -> bool {
    *kind == "reasoning" || *kind == "thinking"
}

fn text_of(message: &Value) -> String {
    if is_reasoning(&message["type"]) {
        return String::new();
    }
    let content = ["parts", "content", "message.content", "text"].iter().find_map(|field| message.get(field));
    match content {
        Some(Value::String(text)) => text.clone(),
        Some(Value::Array(parts)) => Vec::from_iter(parts.iter().filter_map(text_of_part)).join("\n"),
        _ => flattened_texts(message).join("\n"),
    }
}

/// None for reasoning, and for a part that is no text.
fn text_of_part(part: &Value) -> Option<&str> {
    let is_thought = is_reasoning(&part["type"]) || part["thought"] == true;
    let is_text = part["type"].as_str().is_none_or(|kind| kind.ends_with("text"));
    if is_thought || !is_text {
        return None;
    }
    part["text"].as_str().or(part["content"].as_str())
}

/// OpenInference has a field for each part, such as `message.contents.0.message_content.text`.
fn flattened_texts(message: &Value) -> Vec<&str> {
    let mut texts = Vec::new();
    for (field, text) in message.as_object().into_iter().flatten() {
        let Some(part) = field.strip_suffix("message_content.text") else { continue };
        if !is_reasoning(&message[format!("{part}message_content.type")]) {
            texts.extend(text.as_str());
        }
    }
    texts
}

/// In the shapes of OpenTelemetry's conventions, LangChain, OpenInference and Bedrock.
fn has_a_tool_call(message: &Value) -> bool {
    let is_a_call = |part: &Value| {
        ["tool_call", "tool_use", "function_call"].iter().any(|kind| part["type"] == *kind)
            || !part["toolUse"].is_null()
    };
    let is_filled = |value: &Value| !value.is_null() && value.as_array().is_none_or(|list| !list.is_empty());
    let mut fields = message.as_object().into_iter().flatten();
    is_a_call(message)
        || parts_of(message).any(is_a_call)
        || fields.any(|(field, value)| field.contains("tool_calls") && is_filled(value))
}
