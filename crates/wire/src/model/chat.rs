//! OpenAI's Chat Completions, which most other servers speak too.

use mcpfault_protocol::record::ModelUsage;
use serde_json::{Value, json};

use super::{
    cut::{Cutter, Side, with_items},
    event::{Author, CallPiece, Emit, Ending, ModelEvent, ToolResult, read_texts},
    format::{ModelError, ModelFormat},
};
use crate::{json, outline::Part};

#[derive(Debug)]
pub struct Chat;

impl ModelFormat for Chat {
    fn read_request<'a>(&self, request: Part<'a>, emit: Emit<'_, 'a>) {
        for message in request.get("messages").items() {
            read_message(message, emit);
        }
    }

    fn read_answer<'a>(&self, answer: Part<'a>, emit: Emit<'_, 'a>) {
        let choice = answer.get("choices").items().find(|choice| choice.get("index").count() == 0).unwrap_or_default();
        let delta = choice.get("delta");
        read_agents_message(delta.or(choice.get("message")), delta.is_present(), emit);
        match choice.get("finish_reason").word() {
            _ if answer.get("error").is_present() => emit(ModelEvent::Ended(Ending::Error)),
            "" => {}
            "length" => emit(ModelEvent::Ended(Ending::OutputLimit)),
            _ => emit(ModelEvent::Ended(Ending::Complete)),
        }
        let usage = answer.get("usage");
        if let Some(input) = usage.get("prompt_tokens").number() {
            // Some providers have the reasoning tokens only in the total.
            let output =
                usage.get("completion_tokens").count().max(usage.get("total_tokens").count().saturating_sub(input));
            let cached = usage.get("prompt_tokens_details").get("cached_tokens").count();
            let reasoning = usage.get("completion_tokens_details").get("reasoning_tokens").count();
            emit(ModelEvent::Used(ModelUsage { input, output, cached, reasoning, is_estimate: false }));
        }
    }

    fn gives_usage(&self, request: Part) -> bool {
        request.get("stream").json() != "true" || request.get("stream_options").get("include_usage").json() == "true"
    }

    fn cut(&self, answer: Part, cutter: &mut Cutter) -> Option<String> {
        Some(with_items(answer, "choices", |choice| {
            let is_the_first = choice.get("index").count() == 0;
            Some(if is_the_first { cut_choice(choice, cutter) } else { choice.json().into() })
        }))
    }

    fn error_body(&self, error: &ModelError) -> String {
        json!({"error": openai_error(error)}).to_string()
    }

    fn error_in_stream(&self, error: &ModelError) -> String {
        format!("data: {}\n\n", self.error_body(error))
    }
}

pub fn read_message<'a>(message: Part<'a>, emit: Emit<'_, 'a>) {
    let content = message.get("content");
    match Author::of(message.get("role").word()) {
        Some(Author::Agent) => read_agents_message(message, false, emit),
        Some(author) => read_texts(author, content, emit),
        None => {
            let (id, name) = (message.get("tool_call_id"), message.get("name"));
            emit(ModelEvent::Returned(ToolResult { id, name, content, is_error: false }));
        }
    }
}

fn read_agents_message<'a>(message: Part<'a>, is_a_delta: bool, emit: Emit<'_, 'a>) {
    let reasoning = message.get("reasoning_content").or(message.get("reasoning"));
    if reasoning.is_string() {
        emit(ModelEvent::Thought(reasoning));
    }
    read_texts(Author::Agent, message.get("content").or(message.get("refusal")), emit);
    for call in message.get("tool_calls").items() {
        emit(ModelEvent::Called(call_piece(call, is_a_delta)));
    }
    // Before `tool_calls`, a message had one call, with no id.
    let function = message.get("function_call");
    if function.is_present() {
        let (name, arguments) = (function.get("name"), function.get("arguments"));
        let index = is_a_delta.then_some(0);
        emit(ModelEvent::Called(CallPiece { index, id: Part::default(), name, arguments, adds: is_a_delta }));
    }
}

fn call_piece(call: Part, is_a_delta: bool) -> CallPiece {
    let function = call.get("function").or(call.get("custom"));
    CallPiece {
        index: is_a_delta.then(|| call.get("index").count()),
        id: call.get("id"),
        name: function.get("name"),
        arguments: function.get("arguments"),
        adds: is_a_delta,
    }
}

fn cut_choice(choice: Part, cutter: &mut Cutter) -> String {
    let is_a_delta = choice.get("delta").is_present();
    let key = if is_a_delta { "delta" } else { "message" };
    let message = with_items(choice.get(key), "tool_calls", |call| {
        let piece = call_piece(call, is_a_delta);
        match cutter.side_of(&piece) {
            Side::Before => Some(call.json().into()),
            Side::Cut => {
                let function = json::set(call.get("function").json(), "arguments", &cutter.arguments_of(&piece));
                Some(json::update(call.json(), "function", |_| Some(function.clone())).unwrap_or(call.json().into()))
            }
            Side::After => None,
        }
    });
    let edited = json::update(choice.json(), key, |_| Some(message.clone())).unwrap_or(choice.json().into());
    match cutter.ending(choice.get("finish_reason"), "length") {
        Some(reason) => json::set(&edited, "finish_reason", &reason),
        None => edited,
    }
}

pub fn openai_error(error: &ModelError) -> Value {
    let (kind, code) = match error.status {
        401 => ("invalid_request_error", Some("invalid_api_key")),
        429 => ("requests", Some("rate_limit_exceeded")),
        500.. => ("server_error", Some("server_error")),
        _ => ("invalid_request_error", None),
    };
    json!({"message": error.message, "type": kind, "param": null, "code": code})
}
