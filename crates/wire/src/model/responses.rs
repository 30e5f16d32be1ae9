//! OpenAI's Responses API.

use mcpfault_protocol::record::ModelUsage;
use serde_json::json;

use super::{
    chat::openai_error,
    cut::{Cutter, Side, with_items},
    event::{Author, CallPiece, Emit, Ending, ModelEvent, ToolResult, read_texts},
    format::{ModelError, ModelFormat},
};
use crate::{json, outline::Part};

const ARGUMENTS_DELTA: &str = "response.function_call_arguments.delta";

#[derive(Debug)]
pub struct Responses;

impl ModelFormat for Responses {
    fn read_request<'a>(&self, request: Part<'a>, emit: Emit<'_, 'a>) {
        read_ids(request.get("previous_response_id"), request, emit);
        read_texts(Author::System, request.get("instructions"), emit);
        let input = request.get("input");
        if input.is_string() {
            emit(ModelEvent::Said(Author::User, input));
        }
        for item in input.items() {
            read_item(item, None, emit);
        }
    }

    fn read_answer<'a>(&self, answer: Part<'a>, emit: Emit<'_, 'a>) {
        let (delta, item) = (answer.get("delta"), answer.get("item"));
        match answer.get("type").word() {
            "response.output_text.delta" | "response.refusal.delta" => emit(ModelEvent::Said(Author::Agent, delta)),
            "response.reasoning_text.delta" => emit(ModelEvent::Thought(delta)),
            ARGUMENTS_DELTA => emit(ModelEvent::Called(arguments_piece(answer))),
            "response.output_item.added" | "response.output_item.done" if is_a_call(item) => {
                read_item(item, Some(answer.get("output_index").count()), emit);
            }
            "response.completed" | "response.incomplete" | "response.failed" => {
                read_end(answer.get("response"), emit);
                emit(ModelEvent::Closed);
            }
            "error" => emit(ModelEvent::Ended(Ending::Error)),
            "" => {
                for item in answer.get("output").items() {
                    read_item(item, None, emit);
                }
                read_end(answer, emit);
            }
            _ => {}
        }
    }

    fn cut(&self, answer: Part, cutter: &mut Cutter) -> Option<String> {
        let response = answer.get("response");
        let kind = answer.get("type").word();
        if kind.is_empty() {
            return Some(cut_response(answer, cutter));
        }
        if kind == "response.completed" {
            let event = json::set(answer.json(), "response", &cut_response(response, cutter));
            return Some(if cutter.is_flagged() {
                json::set(&event, "type", r#""response.incomplete""#)
            } else {
                event
            });
        }
        let Some(index) = answer.get("output_index").number() else { return Some(answer.json().into()) };
        let item = answer.get("item");
        let side = if is_a_call(item) { cutter.side_of(&call_piece(item, Some(index))) } else { cutter.side_at(index) };
        match (side, kind) {
            (Side::Before, _) => Some(answer.json().into()),
            (Side::After, _) => None,
            (Side::Cut, ARGUMENTS_DELTA) => {
                Some(json::set(answer.json(), "delta", &cutter.arguments_of(&arguments_piece(answer))))
            }
            (Side::Cut, "response.output_item.added") => Some(answer.json().into()),
            (Side::Cut, "response.output_item.done") => Some(json::set(answer.json(), "item", &cut_item(item, cutter))),
            (Side::Cut, _) => Some(json::set(answer.json(), "arguments", &cutter.kept_text())),
        }
    }

    fn error_body(&self, error: &ModelError) -> String {
        json!({"error": openai_error(error)}).to_string()
    }

    fn error_in_stream(&self, error: &ModelError) -> String {
        // The API's reference has the error's fields at the top. The SDKs raise an exception only for those under `error`.
        let inner = openai_error(error);
        let event = json!({
            "type": "error", "sequence_number": 0, "code": inner["code"], "message": error.message, "param": null, "error": inner,
        });
        format!("event: error\ndata: {event}\n\n")
    }
}

/// `index` is its place in a stream.
pub fn read_item<'a>(item: Part<'a>, index: Option<u64>, emit: Emit<'_, 'a>) {
    let kind = item.get("type").word();
    if is_a_call(item) {
        emit(ModelEvent::Called(call_piece(item, index)));
    } else if kind.ends_with("_call_output") || kind == "function_call_result" {
        let (id, content) = (call_id(item), item.get("output"));
        emit(ModelEvent::Returned(ToolResult { id, content, ..ToolResult::default() }));
    } else if let Some(author) = Author::of(item.get("role").word()) {
        read_texts(author, item.get("content"), emit);
    }
}

/// Whether the agent is to carry it out. The calls of the provider's own tools have no `call_id`.
fn is_a_call(item: Part) -> bool {
    let kind = item.get("type").word();
    kind == "function_call" || (kind.ends_with("_call") && call_id(item).is_present())
}

/// OpenAI's agents for JavaScript write it in camel case.
fn call_id(item: Part) -> Part {
    item.get("call_id").or(item.get("callId"))
}

fn call_piece(item: Part, index: Option<u64>) -> CallPiece {
    CallPiece { index, id: call_id(item), name: item.get("name"), arguments: item.get("arguments"), adds: false }
}

fn arguments_piece(event: Part) -> CallPiece {
    let index = Some(event.get("output_index").count());
    CallPiece { index, arguments: event.get("delta"), adds: true, ..CallPiece::default() }
}

fn read_ids<'a>(response_id: Part<'a>, holder: Part<'a>, emit: Emit<'_, 'a>) {
    let conversation = holder.get("conversation");
    for id in [response_id, conversation.get("id").or(conversation)] {
        if id.is_string() {
            emit(ModelEvent::KeptAs(id));
        }
    }
}

fn read_end<'a>(response: Part<'a>, emit: Emit<'_, 'a>) {
    read_ids(response.get("id"), response, emit);
    emit(ModelEvent::Ended(match response.get("status").word() {
        "failed" | "cancelled" => Ending::Error,
        "queued" | "in_progress" => Ending::Paused,
        "incomplete" => Ending::OutputLimit,
        _ => Ending::Complete,
    }));
    let usage = response.get("usage");
    if let Some(input) = usage.get("input_tokens").number() {
        let output = usage.get("output_tokens").count();
        let cached = usage.get("input_tokens_details").get("cached_tokens").count();
        let reasoning = usage.get("output_tokens_details").get("reasoning_tokens").count();
        emit(ModelEvent::Used(ModelUsage { input, output, cached, reasoning, is_estimate: false }));
    }
}

/// A stream's last event holds all of the answer again, so this starts from the beginning.
fn cut_response(response: Part, cutter: &Cutter) -> String {
    let mut cutter = cutter.rewound();
    let edited = with_items(response, "output", |item| {
        let side = if is_a_call(item) { cutter.side_of(&call_piece(item, None)) } else { cutter.side_between_calls() };
        match side {
            Side::Before => Some(item.json().into()),
            Side::Cut => Some(cut_item(item, &cutter)),
            Side::After => None,
        }
    });
    if !cutter.is_flagged() {
        return edited;
    }
    let edited = json::set(&edited, "status", r#""incomplete""#);
    json::set(&edited, "incomplete_details", r#"{"reason":"max_output_tokens"}"#)
}

fn cut_item(item: Part, cutter: &Cutter) -> String {
    let edited = json::set(item.json(), "arguments", &cutter.kept_text());
    if cutter.is_flagged() { json::set(&edited, "status", r#""incomplete""#) } else { edited }
}
