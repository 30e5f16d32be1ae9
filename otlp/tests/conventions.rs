//! What is read from a span's attributes, in each convention.
#![cfg(test)]

use mcpfault_analysis::spans::{Span, SpanKind, Usage};
use serde_json::{Value, json};

fn any_value(value: &Value) -> Value {
    match value {
        Value::Number(number) => json!({"intValue": number}),
        Value::Array(items) => json!({"arrayValue": {"values": Vec::from_iter(items.iter().map(any_value))}}),
        Value::Object(_) => json!({"kvlistValue": {"values": pairs(value)}}),
        text => json!({"stringValue": text}),
    }
}

fn pairs(object: &Value) -> Vec<Value> {
    object.as_object().unwrap().iter().map(|(key, value)| json!({"key": key, "value": any_value(value)})).collect()
}

fn read(attributes: &Value) -> Span {
    let span = json!({"traceId": "0A".repeat(16), "spanId": "01".repeat(8), "attributes": pairs(attributes)});
    let request = json!({"resourceSpans": [{"scopeSpans": [{"spans": [span, {"spanId": "01"}]}]}]});
    let [span] = mcpfault_otlp::decode::json(request).unwrap().try_into().unwrap();
    span
}

#[test]
fn tokens_and_the_conversation_are_read_in_each() {
    for attributes in [
        json!({"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 7, "gen_ai.usage.output_tokens": 2, "gen_ai.conversation.id": "c"}),
        json!({"gen_ai.usage.prompt_tokens": "7", "gen_ai.usage.completion_tokens": "2", "session.id": "c"}),
        json!({"openinference.span.kind": "LLM", "llm.token_count.prompt": 7, "llm.token_count.completion": 2, "session.id": "c"}),
    ] {
        let span = read(&attributes);
        assert_eq!((span.kind, span.usage), (SpanKind::Model, Some(Usage { input: 7, output: 2 })), "{attributes}");
        assert_eq!((span.conversation.as_deref(), span.trace), (Some("c"), "0a".repeat(16)));
    }
    assert_eq!(read(&json!({"gen_ai.operation.name": "invoke_agent"})).kind, SpanKind::Agent);
    assert_eq!(read(&json!({"gen_ai.usage.input_tokens": -1, "gen_ai.usage.output_tokens": i64::MAX})).usage, None);
}

#[test]
fn a_reply_is_the_text_for_the_user_and_nothing_else() {
    let parts = json!([{"role": "assistant", "parts": [{"type": "reasoning", "content": "Hm."}, {"type": "text", "content": "Done."}]}]);
    for attributes in [
        json!({"gen_ai.output.messages": parts}),
        json!({"gen_ai.output.messages": parts.to_string()}),
        json!({"gen_ai.output.messages": [{"role": "user", "content": "Do it."}, {"role": "assistant", "content": "Done."}]}),
        json!({"gen_ai.completion.0.role": "assistant", "gen_ai.completion.0.content": "<think>Hm.</think> Done."}),
        json!({"llm.output_messages.0.message.role": "assistant", "llm.output_messages.0.message.content": "Done."}),
        json!({"llm.output_messages.0.message.contents.0.message_content.text": "Done."}),
        json!({"llm.output_messages": json!([{"message": {"role": "assistant", "content": "Done."}}]).to_string()}),
    ] {
        assert_eq!(read(&attributes).reply.map(|reply| reply.text).as_deref(), Some("Done."), "{attributes}");
    }
}

#[test]
fn words_beside_a_tool_call_are_no_reply() {
    for attributes in [
        json!({"gen_ai.output.messages": [{"role": "assistant", "parts": [{"type": "text", "content": "Wait."}, {"type": "tool_call"}]}]}),
        json!({"llm.output_messages.0.message.content": "Wait.", "llm.output_messages.0.message.tool_calls.0.tool_call.id": "1"}),
        json!({"gen_ai.usage.input_tokens": 1, "gen_ai.response.finish_reasons": ["tool_calls"]}),
    ] {
        let span = read(&attributes);
        assert!(span.asks_for_a_tool && span.reply.is_none(), "{attributes}");
    }
}
