use mcpfault_protocol::record::ModelUsage;

use super::*;
use crate::{
    buffer::MemoryBudget,
    encoding::{BodyFormat, Encoding},
    sse::{SseEvent, StreamPiece},
};

const ARGUMENTS: &str = r#"{"text":"abcdef"}"#;

/// One answer that says "Hm.", asks for `note`, and costs 100 tokens and 20, of which 60 were cached.
struct Sample {
    path: &'static str,
    whole: &'static str,
    events: &'static [&'static str],
    /// A request that brings the call's result, "Saved".
    next_request: &'static str,
}

const SAMPLES: [Sample; 4] = [
    Sample {
        path: "/openai/deployments/large/chat/completions?api-version=1",
        whole: r#"{"choices":[{"index":0,"finish_reason":"tool_calls","message":{"role":"assistant","content":"Hm.",
            "tool_calls":[{"id":"c","function":{"name":"note","arguments":"{\"text\":\"abcdef\"}"}}]}}],"new":1.50,
            "usage":{"prompt_tokens":100,"completion_tokens":20,"prompt_tokens_details":{"cached_tokens":60}}}"#,
        events: &[
            r#"{"choices":[{"delta":{"reasoning_content":"So."}}],"new":1.50}"#,
            r#"{"choices":[{"delta":{"content":"Hm."}}]}"#,
            r#"{"choices":[{"delta":{"tool_calls":[{"index":0,"id":"c","function":{"name":"note","arguments":"{\"te"}}]}}]}"#,
            r#"{"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":"xt\":\"abcdef\"}"}}]}}]}"#,
            r#"{"choices":[{"delta":{},"finish_reason":"tool_calls"}]}"#,
            r#"{"choices":[],"usage":{"prompt_tokens":100,"completion_tokens":20,"prompt_tokens_details":{"cached_tokens":60}}}"#,
            "[DONE]",
        ],
        next_request: r#"{"messages":[{"role":"system","content":"Be brief."},{"role":"user","content":"Go."},
            {"role":"assistant","tool_calls":[{"id":"c","function":{"name":"note","arguments":"{}"}}]},
            {"role":"tool","tool_call_id":"c","content":[{"type":"text","text":"Saved"}]}]}"#,
    },
    Sample {
        path: "/v1/responses",
        whole: r#"{"id":"r","status":"completed","new":1.50,"output":[{"type":"reasoning","summary":[]},
            {"type":"message","role":"assistant","content":[{"type":"output_text","text":"Hm."}]},
            {"type":"function_call","call_id":"c","name":"note","arguments":"{\"text\":\"abcdef\"}"}],
            "usage":{"input_tokens":100,"output_tokens":20,"input_tokens_details":{"cached_tokens":60}}}"#,
        events: &[
            r#"{"type":"response.output_text.delta","output_index":0,"delta":"Hm.","new":1.50}"#,
            r#"{"type":"response.output_item.added","output_index":1,"item":{"type":"function_call","call_id":"c","name":"note","arguments":""}}"#,
            r#"{"type":"response.function_call_arguments.delta","output_index":1,"delta":"{\"text\":\"abcdef\"}"}"#,
            r#"{"type":"response.output_item.done","output_index":1,"item":{"type":"function_call","call_id":"c","name":"note","arguments":"{\"text\":\"abcdef\"}"}}"#,
            r#"{"type":"response.completed","response":{"id":"r","status":"completed","usage":{"input_tokens":100,"output_tokens":20,"input_tokens_details":{"cached_tokens":60}}}}"#,
        ],
        next_request: r#"{"instructions":"Be brief.","input":[{"role":"user","content":"Go."},
            {"type":"function_call","call_id":"c","name":"note","arguments":"{}"},
            {"type":"function_call_output","call_id":"c","output":"Saved"}]}"#,
    },
    Sample {
        path: "/v1/messages?beta=true",
        whole: r#"{"type":"message","stop_reason":"tool_use","new":1.50,"content":[{"type":"thinking","thinking":"So."},
            {"type":"text","text":"Hm."},{"type":"tool_use","id":"c","name":"note","input":{"text":"abcdef"}}],
            "usage":{"input_tokens":10,"cache_creation_input_tokens":30,"cache_read_input_tokens":60,"output_tokens":20}}"#,
        events: &[
            r#"{"type":"message_start","new":1.50,"message":{"usage":{"input_tokens":40,"cache_read_input_tokens":60,"output_tokens":1}}}"#,
            r#"{"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"Hm."}}"#,
            r#"{"type":"content_block_start","index":1,"content_block":{"type":"tool_use","id":"c","name":"note","input":{}}}"#,
            r#"{"type":"content_block_delta","index":1,"delta":{"partial_json":"{\"text\":\"abcdef\"}"}}"#,
            r#"{"type":"message_delta","delta":{"stop_reason":"tool_use"},"usage":{"output_tokens":20}}"#,
            r#"{"type":"message_stop"}"#,
        ],
        next_request: r#"{"system":"Be brief.","messages":[{"role":"user","content":"Go."},
            {"role":"assistant","content":[{"type":"tool_use","id":"c","name":"note","input":{}}]},
            {"role":"user","content":[{"type":"tool_result","tool_use_id":"c","content":"Saved"}]}]}"#,
    },
    Sample {
        path: "/v1beta/models/large:streamGenerateContent?alt=sse",
        whole: r#"{"new":1.50,"candidates":[{"finishReason":"STOP","content":{"parts":[{"text":"So.","thought":true},
            {"text":"Hm."},{"functionCall":{"id":"c","name":"note","args":{"text":"abcdef"}}}]}}],"usageMetadata":
            {"promptTokenCount":100,"cachedContentTokenCount":60,"candidatesTokenCount":15,"thoughtsTokenCount":5}}"#,
        events: &[
            r#"{"new":1.50,"candidates":[{"content":{"parts":[{"text":"Hm."}]}}],"usageMetadata":{"promptTokenCount":100}}"#,
            r#"{"candidates":[{"finishReason":"STOP","content":{"parts":[{"functionCall":{"id":"c","name":"note","args":{"text":"abcdef"}}}]}}],"usageMetadata":{"promptTokenCount":100,"cachedContentTokenCount":60,"candidatesTokenCount":20}}"#,
        ],
        next_request: r#"{"systemInstruction":{"parts":[{"text":"Be brief."}]},"contents":[{"role":"user","parts":[{"text":"Go."}]},
            {"role":"model","parts":[{"functionCall":{"id":"c","name":"note","args":{}}}]},
            {"role":"user","parts":[{"functionResponse":{"id":"c","name":"note","response":{"output":"Saved"}}}]}]}"#,
    },
];

impl Sample {
    fn format(&self) -> &'static dyn ModelFormat {
        format_of(self.path).unwrap()
    }

    fn stream(&self) -> String {
        self.events.iter().map(|data| format!("data: {data}\r\n\r\n")).collect()
    }

    /// The answer in a body that comes in pieces of this size, and its events.
    fn read(&self, body: BodyFormat, bytes: &[u8], piece_bytes: usize) -> (AnswerSoFar, Vec<SseEvent>) {
        let budget = MemoryBudget::new(1 << 20, 1 << 20);
        let mut reader = AnswerReader::new(self.format(), body, Encoding::Identity, &budget).unwrap();
        let mut events = Vec::new();
        for piece in bytes.chunks(piece_bytes) {
            let keep_event = |piece, _: &AnswerSoFar| {
                if let StreamPiece::Event(event) = piece {
                    events.push(event);
                }
            };
            reader.push(piece, keep_event).unwrap();
        }
        reader.finish().unwrap();
        (reader.answer, events)
    }
}

#[test]
fn every_format_gives_the_same_answer_whole_or_streamed_however_the_bytes_come() {
    for sample in &SAMPLES {
        for (body, text) in [(BodyFormat::Json, sample.whole.into()), (BodyFormat::Events, sample.stream())] {
            for piece_bytes in [1, 7, 10_000] {
                let (answer, _) = sample.read(body, text.as_bytes(), piece_bytes);
                let calls = Vec::from_iter(answer.calls.iter().map(|call| (&*call.id, &*call.name, &*call.arguments)));
                assert_eq!((&*answer.text, calls), ("Hm.", vec![("c", "note", ARGUMENTS)]), "{text}");
                let ModelUsage { input, output, cached, is_estimate, .. } = answer.usage.unwrap();
                assert_eq!((input, output, cached, is_estimate), (100, 20, 60, false), "{text}");
                assert_eq!(answer.ending, Some(Ending::Complete), "{text}");
            }
        }
    }
}

#[test]
fn a_cut_answer_has_half_of_its_call_and_keeps_its_bill_and_its_unknown_fields() {
    let cut = Cut::in_last_string(0, ARGUMENTS).unwrap();
    for sample in &SAMPLES {
        for (is_flagged, ending) in [(true, Ending::OutputLimit), (false, Ending::Complete)] {
            let whole = cut_body(sample.format(), sample.whole.as_bytes(), &cut, is_flagged).unwrap();
            let (_, events) = sample.read(BodyFormat::Events, sample.stream().as_bytes(), 100);
            let stream = String::from_utf8(cut_stream(sample.format(), &events, &cut, is_flagged).concat()).unwrap();
            for (body, text) in [(BodyFormat::Json, whole), (BodyFormat::Events, stream)] {
                let (answer, _) = sample.read(body, text.as_bytes(), 100);
                assert!([&cut.kept, &cut.mended].contains(&&answer.calls[0].arguments), "{text}");
                assert!(text.contains(r#""new":1.50"#) && !text.contains("def"), "{text}");
                assert_eq!((answer.ending, answer.usage.unwrap().output), (Some(ending), 20), "{text}");
            }
        }
    }
}

#[test]
fn a_broken_stream_has_no_ending_until_an_error_follows() {
    let cut = Cut::in_last_string(0, ARGUMENTS).unwrap();
    let error = ModelError { status: 529, retry_after: None, message: "Overloaded".into() };
    for sample in SAMPLES.iter().filter(|sample| sample.format().streams_arguments()) {
        let (_, events) = sample.read(BodyFormat::Events, sample.stream().as_bytes(), 100);
        let mut stream = broken_stream(sample.format(), &events, &cut).concat();
        let (answer, _) = sample.read(BodyFormat::Events, &stream, 100);
        assert_eq!((&answer.calls[0].arguments, answer.ending), (&cut.kept, None), "{}", sample.path);
        stream.extend(sample.format().error_in_stream(&error).bytes());
        assert_eq!(sample.read(BodyFormat::Events, &stream, 100).0.ending, Some(Ending::Error), "{}", sample.path);
    }
}

#[test]
fn every_format_gives_the_same_prompt() {
    for sample in &SAMPLES {
        let prompt = Prompt::read(sample.format(), sample.next_request).unwrap();
        assert_eq!((prompt.turns, prompt.user_texts), (3, vec!["Go.".to_owned()]), "{}", sample.path);
        assert_eq!(prompt.last_answer.unwrap().mark, "c");
        let [result] = &prompt.results[..] else { panic!("{}", sample.path) };
        assert_eq!((&*result.id, &*result.tool, result.text.contains("Saved")), ("c", "note", true), "{}", sample.path);
    }
}

#[test]
fn other_endpoints_are_not_read() {
    for path in ["/v1/embeddings", "/v1/messages/count_tokens", "/v1/threads/t/messages", "/v1/responses/r/cancel"] {
        assert!(format_of(path).is_none(), "{path}");
    }
}

#[test]
fn no_damage_to_a_message_makes_a_reader_panic() {
    let mut rng = fastrand::Rng::with_seed(3);
    let cut = Cut::in_last_string(0, ARGUMENTS).unwrap();
    let mut still_json = 0;
    for _ in 0..4000 {
        let sample = rng.choice(&SAMPLES).unwrap();
        let mut text = rng.choice([&[sample.whole, sample.next_request], sample.events].concat()).unwrap().to_owned();
        let at = rng.usize(..text.len());
        text.replace_range(at..=at, rng.choice(["", "9", "é", "\"", "[]", "{}", "null"]).unwrap());
        let format = rng.choice(&SAMPLES).unwrap().format();
        let is_read = Prompt::read(format, &text).is_ok();
        _ = AnswerSoFar::default().read(format, &text);
        assert_eq!(cut_body(format, text.as_bytes(), &cut, true).is_some(), is_read, "{text}");
        still_json += usize::from(is_read);
    }
    assert!(still_json > 1000);
}
