//! Reads a span in OpenTelemetry's conventions for generative AI, old and new, or in OpenInference's.

use mcpfault_analysis::spans::{Span, SpanKind, Usage};
use mcpfault_protocol::time::Time;
use opentelemetry_proto::tonic::trace::v1::{self as otlp, SpanFlags};

use crate::{
    attributes::{Attributes, short},
    messages::Messages,
};

const INPUT_TOKENS: [&str; 3] = ["gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"];
const OUTPUT_TOKENS: [&str; 3] =
    ["gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"];
const INPUT: [&str; 3] = ["gen_ai.input.messages", "llm.input_messages", "gen_ai.prompt"];
const OUTPUT: [&str; 3] = ["gen_ai.output.messages", "llm.output_messages", "gen_ai.completion"];
const FINISH_REASONS: [&str; 2] = ["gen_ai.response.finish_reasons", "llm.finish_reason"];
const CONVERSATION: [&str; 2] = ["gen_ai.conversation.id", "session.id"];
const MODEL_CALLS: [&str; 7] =
    ["chat", "text_completion", "generate_content", "embeddings", "completion", "LLM", "EMBEDDING"];

/// None for one with no valid ids.
pub fn read(span: &otlp::Span, scope: &str, resource: &Attributes) -> Option<Span> {
    // Content may be in an event, where it is too large for an attribute.
    let attributes = Attributes::of(span.events.iter().flat_map(|event| &event.attributes).chain(&span.attributes));
    let id_of = |bytes: &[u8]| Some(u64::from_be_bytes(bytes.try_into().ok()?)).filter(|id| *id != 0);
    let parent = id_of(&span.parent_span_id);
    // Not every exporter sets the flag.
    let has_a_remote_parent =
        span.flags & SpanFlags::ContextIsRemoteMask as u32 != 0 || span.kind() == otlp::span::SpanKind::Server;
    let usage = match (attributes.count(&INPUT_TOKENS), attributes.count(&OUTPUT_TOKENS)) {
        (None, None) => None,
        (input, output) => Some(Usage { input: input.unwrap_or(0), output: output.unwrap_or(0) }),
    };
    let messages =
        |keys: [&str; 3]| keys.iter().find_map(|key| attributes.structure(key)).map(|value| Messages::of(&value));
    let output = messages(OUTPUT);
    let kind = match attributes.text("openinference.span.kind").or(attributes.text("gen_ai.operation.name")) {
        Some(kind) if MODEL_CALLS.contains(&kind) => SpanKind::Model,
        Some(_) => SpanKind::Agent,
        None if usage.is_some() || output.is_some() => SpanKind::Model,
        None => SpanKind::Other,
    };
    let output = output.unwrap_or_default();
    let mut reasons = FINISH_REASONS.iter().filter_map(|key| attributes.structure(key));
    let asks_for_a_tool = output.ask_for_a_tool() || reasons.any(|reason| reason.to_string().contains("tool_"));
    let time = |nanoseconds: u64| Time((nanoseconds / 1000) as i64);
    Some(Span {
        trace: format!("{:032x}", u128::from_be_bytes(span.trace_id[..].try_into().ok()?)),
        id: id_of(&span.span_id)?,
        parent,
        is_root: parent.is_none() || has_a_remote_parent,
        service: resource.name(&["service.name"]).unwrap_or("unknown".into()),
        namespace: resource.name(&["k8s.namespace.name"]),
        scope: short(scope),
        began: time(span.start_time_unix_nano),
        ended: time(span.end_time_unix_nano.max(span.start_time_unix_nano)),
        conversation: attributes.name(&CONVERSATION),
        kind,
        usage,
        asks_for_a_tool: asks_for_a_tool && kind == SpanKind::Model,
        reply: output.reply(|| messages(INPUT)).filter(|_| !asks_for_a_tool),
    })
}
