//! What is read from a span's attributes, in each convention.
#![cfg(test)]

use mcpfault_analysis::replies::{Span, SpanKind, TokenUsage};
use serde_json::{Value, json};

fn any_value(value: &Value) -> Value {
    match value {
        Value::Number(number) => json!({"intValue": number}),
        Value::Array(items) => json!({"arrayValue": {"values": Vec::from_iter(items.iter().map(any_value))}}),
        Value::Object(_) => json!({"kvlistValue": {"values": key_values(value)}}),
        text => json!({"stringValue": text}),
    }
}

fn key_values(object: &Value) -> Vec<Value> {
    object.as_object().unwrap().iter().map(|(key, value)| json!({"key": key, "value": any_value(value)})).collect()
}

fn read(attributes: &Value) -> Span {
    let span = json!({"traceId": "0A".repeat(16), "spanId": "01".repeat(8), "attributes": key_values(attributes)});
    let request = json!({"resourceSpans": [{"scopeSpans": [{"spans": [span, {"spanId": "01"}]}]}]});
    let [span] = mcpfault_ingest::otlp::decode::json(request).unwrap().try_into().unwrap();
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
        assert_eq!(
            (span.kind, span.usage),
            (SpanKind::Model, Some(TokenUsage { input: 7, output: 2 })),
            "{attributes}"
        );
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

fn read_with_events(attributes: &Value, events: &[(&str, Value)]) -> Span {
    let events = Vec::from_iter(events.iter().map(|(name, own)| json!({"name": name, "attributes": key_values(own)})));
    let span = json!({"traceId": "0A".repeat(16), "spanId": "01".repeat(8), "attributes": key_values(attributes), "events": events});
    mcpfault_ingest::otlp::decode::json(json!({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}))
        .unwrap()
        .remove(0)
}

#[test]
fn anthropics_own_span_goes_on_by_its_stop_reason_and_an_embedding_is_no_task() {
    for (reason, goes_on) in [("tool_use", true), ("pause_turn", true), ("end_turn", false)] {
        let span = read(&json!({"gen_ai.operation.name": "chat", "anthropic.message.stop_reason": reason}));
        assert_eq!((span.asks_for_a_tool, span.only_embeds), (goes_on, false), "{reason}");
    }
    assert!(read(&json!({"gen_ai.operation.name": "embeddings", "gen_ai.usage.input_tokens": 3})).only_embeds);
}

#[test]
fn the_ai_sdks_reply_is_its_response_text() {
    let asked = json!([{"role": "user", "content": [{"type": "text", "text": "Do it."}]}]).to_string();
    let call = |reason| {
        read(&json!({
            "ai.operationId": "ai.generateText.doGenerate",
            "ai.prompt.messages": asked,
            "ai.response.text": "42",
            "ai.response.finishReason": reason,
        }))
    };
    let reply = call("stop").reply.unwrap();
    assert_eq!((&*reply.text, &*reply.asked, reply.is_first), ("42", "Do it.", true));
    assert!(call("tool-calls").asks_for_a_tool && call("tool-calls").reply.is_none());
    assert_eq!(read(&json!({"ai.operationId": "ai.generateText", "ai.response.text": "Done."})).kind, SpanKind::Agent);
}

#[test]
fn strands_reply_is_in_the_choice_of_a_model_or_an_agent_and_never_of_a_tool() {
    let reply = |operation: &str, message: Value| {
        let asked = ("gen_ai.user.message", json!({"content": json!([{"text": "Do it."}]).to_string()}));
        let choice = ("gen_ai.choice", json!({"message": message.as_str().map_or(message.to_string(), String::from)}));
        let span = read_with_events(&json!({"gen_ai.operation.name": operation}), &[asked, choice]);
        span.reply.map(|reply| format!("{} {}", reply.asked, reply.text))
    };
    let done = Some("Do it. Done.".to_owned());
    assert_eq!(reply("chat", json!([{"type": "reasoning", "text": "Hm."}, {"text": "Done."}])), done);
    assert_eq!(reply("invoke_agent", json!("Done.\n")), done);
    assert_eq!(reply("chat", json!([{"text": "Wait."}, {"toolUse": {"name": "pay"}}])), None);
    assert_eq!(reply("execute_tool", json!([{"text": "Paid."}])), None);
}
