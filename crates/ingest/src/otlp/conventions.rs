//! Reads a span in OpenTelemetry's conventions for generative AI, old and new, in OpenInference's, or in the Vercel AI SDK's.

use mcpfault_analysis::replies::{Span, SpanKind, TokenUsage};
use mcpfault_protocol::time::Time;
use opentelemetry_proto::tonic::trace::v1::{self as otlp, SpanFlags};
use serde_json::json;

use crate::otlp::{
    attributes::{Attributes, truncate_name},
    messages::ModelMessages,
};

const INPUT_TOKENS: [&str; 3] = ["gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"];
const OUTPUT_TOKENS: [&str; 3] =
    ["gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"];
const INPUT: [&str; 5] =
    ["gen_ai.input.messages", "llm.input_messages", "gen_ai.prompt", "ai.prompt.messages", "ai.prompt"];
const OUTPUT: [&str; 3] = ["gen_ai.output.messages", "llm.output_messages", "gen_ai.completion"];
/// The last is that of a `gen_ai.choice` event.
const FINISH_REASONS: [&str; 5] = [
    "gen_ai.response.finish_reasons",
    "llm.finish_reason",
    "anthropic.message.stop_reason",
    "ai.response.finishReason",
    "finish_reason",
];
const EMBEDDINGS: [&str; 2] = ["embeddings", "EMBEDDING"];
const CONVERSATION: [&str; 2] = ["gen_ai.conversation.id", "session.id"];
const MODEL_CALLS: [&str; 7] =
    ["chat", "text_completion", "generate_content", "embeddings", "completion", "LLM", "EMBEDDING"];

/// None for a span with no valid ids.
pub fn read(span: &otlp::Span, scope: &str, resource: &Attributes) -> Option<Span> {
    // Content may be in an event, where it is too large for an attribute.
    let attributes = Attributes::of(span.events.iter().flat_map(|event| &event.attributes).chain(&span.attributes));
    let parent = id_of(&span.parent_span_id);
    // Not every exporter sets the flag.
    let has_a_remote_parent =
        span.flags & SpanFlags::ContextIsRemoteMask as u32 != 0 || span.kind() == otlp::span::SpanKind::Server;
    let usage = usage_of(&attributes);
    let operation = operation_of(&attributes);
    let output = output_of(span, &attributes, operation);
    let kind = match operation {
        Some(operation) if MODEL_CALLS.contains(&operation) => SpanKind::Model,
        Some(_) => SpanKind::Agent,
        None if usage.is_some() || output.is_some() => SpanKind::Model,
        None => SpanKind::Other,
    };
    let output = output.unwrap_or_default();
    let mut reasons = FINISH_REASONS.iter().filter_map(|key| attributes.structure(key));
    let asks_for_a_tool = output.ask_for_a_tool() || reasons.any(|reason| turn_continues(&reason.to_string()));
    let input = || messages_in(&attributes, &INPUT).or_else(|| Some(input_in_events(span)));
    let reply = if asks_for_a_tool { None } else { output.reply(input) };
    let time = |nanoseconds: u64| Time((nanoseconds / 1000) as i64);
    Some(Span {
        trace: format!("{:032x}", u128::from_be_bytes(span.trace_id[..].try_into().ok()?)),
        id: id_of(&span.span_id)?,
        parent,
        is_root: parent.is_none() || has_a_remote_parent,
        service: resource.name(&["service.name"]).unwrap_or("unknown".into()),
        namespace: resource.name(&["k8s.namespace.name"]),
        scope: truncate_name(scope),
        began: time(span.start_time_unix_nano),
        ended: time(span.end_time_unix_nano.max(span.start_time_unix_nano)),
        conversation: attributes.name(&CONVERSATION),
        kind,
        usage,
        only_embeds: operation.is_some_and(|operation| EMBEDDINGS.contains(&operation)),
        asks_for_a_tool: asks_for_a_tool && kind == SpanKind::Model,
        reply,
    })
}

/// A span's id is eight bytes, which are not all zero.
fn id_of(bytes: &[u8]) -> Option<u64> {
    let id = u64::from_be_bytes(bytes.try_into().ok()?);
    if id == 0 { None } else { Some(id) }
}

fn usage_of(attributes: &Attributes) -> Option<TokenUsage> {
    let input = attributes.count(&INPUT_TOKENS);
    let output = attributes.count(&OUTPUT_TOKENS);
    if input.is_none() && output.is_none() {
        return None;
    }
    Some(TokenUsage { input: input.unwrap_or(0), output: output.unwrap_or(0) })
}

/// The messages under the first of these keys that is set.
fn messages_in(attributes: &Attributes, keys: &[&str]) -> Option<ModelMessages> {
    let value = keys.iter().find_map(|key| attributes.structure(key))?;
    Some(ModelMessages::of(&value))
}

fn output_of(span: &otlp::Span, attributes: &Attributes, operation: Option<&str>) -> Option<ModelMessages> {
    if let Some(messages) = messages_in(attributes, &OUTPUT) {
        return Some(messages);
    }
    if let Some(text) = attributes.text("ai.response.text") {
        return Some(ModelMessages::of(&text.into()));
    }
    choice_in_events(span, operation)
}

/// The AI SDK has a span for each call of a model, such as `ai.generateText.doGenerate`, inside one for the whole loop.
fn operation_of<'a>(attributes: &Attributes<'a>) -> Option<&'a str> {
    let named = attributes.text("openinference.span.kind").or(attributes.text("gen_ai.operation.name"));
    named.or_else(|| match attributes.text("ai.operationId")?.rsplit('.').next()? {
        "doGenerate" | "doStream" => Some("chat"),
        "doEmbed" => Some("embeddings"),
        step => Some(step),
    })
}

/// Whether the model stopped only to go on later, with a reason such as `tool_calls`, `tool_use` or `tool-calls`.
fn turn_continues(finish_reason: &str) -> bool {
    ["tool", "function_call", "pause_turn"].iter().any(|word| finish_reason.contains(word))
}

/// The output in a `gen_ai.choice` event. Strands gives a tool's result in such an event too, which is no output.
fn choice_in_events(span: &otlp::Span, operation: Option<&str>) -> Option<ModelMessages> {
    if operation.is_some_and(|operation| !MODEL_CALLS.contains(&operation) && operation != "invoke_agent") {
        return None;
    }
    let choice = span.events.iter().rfind(|event| event.name == "gen_ai.choice")?;
    Some(ModelMessages::of(&Attributes::of(&choice.attributes).structure("message")?))
}

/// The input, where there is one event for each message, named for its role.
fn input_in_events(span: &otlp::Span) -> ModelMessages {
    let message = |event: &otlp::span::Event| {
        let role = event.name.strip_prefix("gen_ai.")?.strip_suffix(".message")?;
        Some(json!({"role": role, "content": Attributes::of(&event.attributes).structure("content")?}))
    };
    ModelMessages::of(&span.events.iter().filter_map(message).collect())
}
