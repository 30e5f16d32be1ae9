//! What `transcript::parse` reads from each format. This file has what the tests share.
#![cfg(test)]

mod alignment;
mod bad_input;
mod formats;
mod spans;

use jiff::Timestamp;
use mcpfault_analysis::{replies::Transcript, trace::TraceLine};
use mcpfault_ingest::transcript;
use mcpfault_protocol::{
    digest::HashKey,
    record::{Answer, Call, Outcome},
    time::Time,
};
use serde_json::{Value, json};

const SEED: u64 = 7;
/// 2030-01-31T10:00:00Z, in seconds since 1970.
const START: i64 = 1_896_084_000;

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(START + seconds).unwrap()
}

fn micros_since_start(time: impl Into<Time>) -> i64 {
    time.into().0 - START * 1_000_000
}

fn json_lines(documents: &[Value]) -> String {
    documents.iter().map(|document| format!("{document}\n")).collect()
}

fn parse(text: &str, calls: &[TraceLine]) -> Transcript {
    transcript::parse(text, calls, SEED).unwrap().0
}

/// Each utterance as `Role: text`.
fn dialogue(transcript: &Transcript) -> Vec<String> {
    transcript.utterances.iter().map(|utterance| format!("{:?}: {}", utterance.role, utterance.content)).collect()
}

/// A successful call in a trace. It begins `10 * seq` seconds after the start, and takes a second.
fn traced_call(seq: u64, tool: &str) -> TraceLine {
    TraceLine {
        task: None,
        seq,
        time: at(10 * seq as i64),
        server: "shop".into(),
        pod: "shop-0".into(),
        retry_of: None,
        duration_ms: 1000.0,
        call: Call { tool: tool.into(), ..Call::default() },
        answer: Answer { outcome: Outcome::Ok, ..Answer::default() },
        run: None,
    }
}

fn traced_call_in(conversation: &str, seq: u64, tool: &str) -> TraceLine {
    let mut line = traced_call(seq, tool);
    line.call.conversation = Some(HashKey::from_seed(SEED).caller(conversation));
    line
}

fn user(text: &str) -> Value {
    json!({"role": "user", "content": text})
}

fn assistant(text: &str) -> Value {
    json!({"role": "assistant", "content": text})
}

/// An assistant's message that asks for one tool, under the id `call-1`.
fn tool_call(tool: &str, arguments: Value) -> Value {
    let function = json!({"name": tool, "arguments": arguments.to_string()});
    json!({"role": "assistant", "content": null, "tool_calls": [{"id": "call-1", "function": function}]})
}

/// An OTLP span of one model call, which begins at `second` and takes a second. `trace` is two hexadecimal digits.
fn model_span(trace: &str, second: i64, output: Value) -> Value {
    let attribute = |key: &str, text: String| json!({"key": key, "value": {"stringValue": text}});
    json!({
        "traceId": trace.repeat(16),
        "spanId": format!("{:016x}", second + 1),
        "startTimeUnixNano": at(second).as_nanosecond().to_string(),
        "endTimeUnixNano": at(second + 1).as_nanosecond().to_string(),
        "attributes": [
            attribute("gen_ai.conversation.id", "ann".into()),
            attribute("gen_ai.input.messages", json!([user("Refund me.")]).to_string()),
            attribute("gen_ai.output.messages", json!([output]).to_string()),
        ],
    })
}

fn otlp_export(spans: &[Value]) -> Value {
    json!({"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]})
}
