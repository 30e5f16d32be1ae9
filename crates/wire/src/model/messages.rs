//! Anthropic's Messages API.

use mcpfault_protocol::record::ModelUsage;
use serde_json::json;

use super::{
    cut::{Cutter, Side, with_items},
    event::{Author, CallPiece, Emit, Ending, ModelEvent, ToolResult, read_text_part, read_texts},
    format::{ModelError, ModelFormat},
};
use crate::{json, outline::Part};

#[derive(Debug)]
pub struct Messages;

impl ModelFormat for Messages {
    fn read_request<'a>(&self, request: Part<'a>, emit: Emit<'_, 'a>) {
        read_texts(Author::System, request.get("system"), emit);
        for message in request.get("messages").items() {
            read_message(message, emit);
        }
    }

    fn read_answer<'a>(&self, answer: Part<'a>, emit: Emit<'_, 'a>) {
        let (delta, index) = (answer.get("delta"), answer.get("index").number());
        match answer.get("type").word() {
            "content_block_delta" if delta.get("partial_json").is_present() => {
                emit(ModelEvent::Called(arguments_piece(answer)));
            }
            "content_block_delta" => read_text_part(Author::Agent, delta, emit),
            "content_block_start" => read_block(Author::Agent, answer.get("content_block"), index, emit),
            "message_start" => read_usage(answer.get("message").get("usage"), emit),
            "message_delta" => read_end(delta.get("stop_reason"), answer.get("usage"), emit),
            "message_stop" => emit(ModelEvent::Closed),
            "error" => emit(ModelEvent::Ended(Ending::Error)),
            "message" => {
                for block in answer.get("content").items() {
                    read_block(Author::Agent, block, None, emit);
                }
                read_end(answer.get("stop_reason"), answer.get("usage"), emit);
            }
            _ => {}
        }
    }

    fn cut(&self, answer: Part, cutter: &mut Cutter) -> Option<String> {
        let (delta, block) = (answer.get("delta"), answer.get("content_block"));
        let Some(index) = answer.get("index").number() else {
            return Some(match answer.get("type").word() {
                "message" => with_stop_reason(&cut_content(answer, cutter), answer, cutter),
                "message_delta" => json::set(answer.json(), "delta", &with_stop_reason(delta.json(), delta, cutter)),
                _ => answer.json().into(),
            });
        };
        let side =
            if is_a_call(block) { cutter.side_of(&call_piece(block, Some(index))) } else { cutter.side_at(index) };
        match side {
            Side::Cut if delta.is_present() => {
                let kept = json::set(delta.json(), "partial_json", &cutter.arguments_of(&arguments_piece(answer)));
                Some(json::set(answer.json(), "delta", &kept))
            }
            Side::Before | Side::Cut => Some(answer.json().into()),
            Side::After => None,
        }
    }

    fn error_body(&self, error: &ModelError) -> String {
        let kind = match error.status {
            401 => "authentication_error",
            402 => "billing_error",
            403 => "permission_error",
            404 => "not_found_error",
            413 => "request_too_large",
            429 => "rate_limit_error",
            503 | 529 => "overloaded_error",
            504 => "timeout_error",
            500.. => "api_error",
            _ => "invalid_request_error",
        };
        json!({"type": "error", "error": {"type": kind, "message": error.message}}).to_string()
    }

    fn error_in_stream(&self, error: &ModelError) -> String {
        format!("event: error\ndata: {}\n\n", self.error_body(error))
    }
}

pub fn read_message<'a>(message: Part<'a>, emit: Emit<'_, 'a>) {
    let Some(author) = Author::of(message.get("role").word()) else { return };
    let content = message.get("content");
    if content.is_string() {
        emit(ModelEvent::Said(author, content));
    }
    for block in content.items() {
        read_block(author, block, None, emit);
    }
}

/// `index` is its place in a stream.
fn read_block<'a>(author: Author, block: Part<'a>, index: Option<u64>, emit: Emit<'_, 'a>) {
    if is_a_call(block) {
        emit(ModelEvent::Called(call_piece(block, index)));
    } else if block.get("type").word() == "tool_result" {
        let (id, content) = (block.get("tool_use_id"), block.get("content"));
        let is_error = block.get("is_error").json() == "true";
        emit(ModelEvent::Returned(ToolResult { id, name: Part::default(), content, is_error }));
    } else {
        read_text_part(author, block, emit);
    }
}

fn is_a_call(block: Part) -> bool {
    block.get("type").word() == "tool_use"
}

fn call_piece(block: Part, index: Option<u64>) -> CallPiece {
    // In a stream, `input` is an empty object that only holds the place of the arguments.
    let arguments = if index.is_some() { Part::default() } else { block.get("input") };
    CallPiece { index, id: block.get("id"), name: block.get("name"), arguments, adds: false }
}

fn arguments_piece(event: Part) -> CallPiece {
    let arguments = event.get("delta").get("partial_json");
    CallPiece { index: event.get("index").number(), arguments, adds: true, ..CallPiece::default() }
}

fn read_end<'a>(stop_reason: Part, usage: Part, emit: Emit<'_, 'a>) {
    emit(ModelEvent::Ended(match stop_reason.word() {
        "max_tokens" => Ending::OutputLimit,
        "pause_turn" => Ending::Paused,
        _ => Ending::Complete,
    }));
    read_usage(usage, emit);
}

fn read_usage(usage: Part, emit: Emit) {
    if !usage.is_present() {
        return;
    }
    // `input_tokens` leaves out those that were read from the cache, or written to it.
    let cached = usage.get("cache_read_input_tokens").count();
    let uncached = usage.get("input_tokens").count().saturating_add(usage.get("cache_creation_input_tokens").count());
    let (input, output) = (uncached.saturating_add(cached), usage.get("output_tokens").count());
    emit(ModelEvent::Used(ModelUsage { input, output, cached, ..ModelUsage::default() }));
}

fn cut_content(message: Part, cutter: &mut Cutter) -> String {
    with_items(message, "content", |block| {
        let piece = call_piece(block, None);
        match if is_a_call(block) { cutter.side_of(&piece) } else { cutter.side_between_calls() } {
            Side::Before => Some(block.json().into()),
            Side::Cut => Some(json::set(block.json(), "input", &cutter.arguments_of(&piece))),
            Side::After => None,
        }
    })
}

fn with_stop_reason(edited: &str, original: Part, cutter: &Cutter) -> String {
    match cutter.ending(original.get("stop_reason"), "max_tokens") {
        Some(reason) => json::set(edited, "stop_reason", &reason),
        None => edited.into(),
    }
}
