//! Gemini's `generateContent`. Each event of a stream has the form of a whole answer.

use mcpfault_protocol::record::ModelUsage;
use serde_json::json;

use super::{
    cut::{Cutter, Side, with_items},
    event::{Author, CallPiece, Emit, Ending, ModelEvent, ToolResult, read_text_part, read_texts},
    format::{ModelError, ModelFormat},
};
use crate::{json, outline::Part};

#[derive(Debug)]
pub struct Gemini;

impl ModelFormat for Gemini {
    fn read_request<'a>(&self, request: Part<'a>, emit: Emit<'_, 'a>) {
        let instruction = request.get("systemInstruction").or(request.get("system_instruction"));
        read_texts(Author::System, instruction.get("parts"), emit);
        for content in request.get("contents").items() {
            read_content(content, emit);
        }
    }

    fn read_answer<'a>(&self, answer: Part<'a>, emit: Emit<'_, 'a>) {
        let candidate = answer.get("candidates").items().find(|one| one.get("index").count() == 0).unwrap_or_default();
        read_parts(Author::Agent, candidate.get("content"), emit);
        match candidate.get("finishReason").word() {
            _ if answer.get("error").is_present() => emit(ModelEvent::Ended(Ending::Error)),
            "" if answer.get("promptFeedback").get("blockReason").is_present() => {
                emit(ModelEvent::Ended(Ending::Complete))
            }
            "" => {}
            "MAX_TOKENS" => emit(ModelEvent::Ended(Ending::OutputLimit)),
            _ => emit(ModelEvent::Ended(Ending::Complete)),
        }
        let usage = answer.get("usageMetadata");
        if let Some(prompt) = usage.get("promptTokenCount").number() {
            let reasoning = usage.get("thoughtsTokenCount").count();
            emit(ModelEvent::Used(ModelUsage {
                input: prompt.saturating_add(usage.get("toolUsePromptTokenCount").count()),
                output: reasoning.saturating_add(usage.get("candidatesTokenCount").count()),
                cached: usage.get("cachedContentTokenCount").count(),
                reasoning,
                is_estimate: false,
            }));
        }
    }

    fn streams_arguments(&self) -> bool {
        false
    }

    fn cut(&self, answer: Part, cutter: &mut Cutter) -> Option<String> {
        Some(with_items(answer, "candidates", |candidate| {
            let is_the_first = candidate.get("index").count() == 0;
            Some(if is_the_first { cut_candidate(candidate, cutter) } else { candidate.json().into() })
        }))
    }

    fn error_body(&self, error: &ModelError) -> String {
        let status = match error.status {
            401 => "UNAUTHENTICATED",
            403 => "PERMISSION_DENIED",
            404 => "NOT_FOUND",
            429 => "RESOURCE_EXHAUSTED",
            502 | 503 => "UNAVAILABLE",
            504 => "DEADLINE_EXCEEDED",
            500.. => "INTERNAL",
            _ => "INVALID_ARGUMENT",
        };
        let mut body = json!({"error": {"code": error.status, "message": error.message, "status": status}});
        if let Some(wait) = error.retry_after {
            let delay = format!("{}s", wait.as_secs());
            body["error"]["details"] =
                json!([{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}]);
        }
        body.to_string()
    }

    /// Google's SDKs know it as bare JSON too, but that for TypeScript only if nothing else comes in the same read.
    fn error_in_stream(&self, error: &ModelError) -> String {
        format!("data: {}\n\n", self.error_body(error))
    }
}

pub fn read_content<'a>(content: Part<'a>, emit: Emit<'_, 'a>) {
    read_parts(Author::of(content.get("role").word()).unwrap_or(Author::User), content, emit);
}

fn read_parts<'a>(author: Author, content: Part<'a>, emit: Emit<'_, 'a>) {
    for part in content.get("parts").items() {
        let result = part.get("functionResponse").or(part.get("function_response"));
        if let Some(piece) = call_piece(part) {
            emit(ModelEvent::Called(piece));
        } else if result.is_present() {
            let content = result.get("response");
            let is_error = content.get("error").is_present();
            emit(ModelEvent::Returned(ToolResult {
                id: result.get("id"),
                name: result.get("name"),
                content,
                is_error,
            }));
        } else {
            read_text_part(author, part, emit);
        }
    }
}

fn call_piece(part: Part) -> Option<CallPiece> {
    let call = part.get("functionCall").or(part.get("function_call"));
    let piece =
        CallPiece { id: call.get("id"), name: call.get("name"), arguments: call.get("args"), ..CallPiece::default() };
    call.is_present().then_some(piece)
}

fn cut_candidate(candidate: Part, cutter: &mut Cutter) -> String {
    let content = with_items(candidate.get("content"), "parts", |part| {
        let piece = call_piece(part);
        match piece.map_or(cutter.side_between_calls(), |piece| cutter.side_of(&piece)) {
            Side::Before => Some(part.json().into()),
            Side::Cut => {
                let arguments = cutter.arguments_of(&piece?);
                json::update(part.json(), "functionCall", |call| Some(json::set(call, "args", &arguments)))
            }
            Side::After => None,
        }
    });
    let edited =
        json::update(candidate.json(), "content", |_| Some(content.clone())).unwrap_or(candidate.json().into());
    match cutter.ending(candidate.get("finishReason"), "MAX_TOKENS") {
        Some(reason) => json::set(&edited, "finishReason", &reason),
        None => edited,
    }
}
