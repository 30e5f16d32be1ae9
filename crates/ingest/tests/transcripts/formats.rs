//! How the formats are told apart, and what is read from timed lines, chat messages and Responses items.

use mcpfault_analysis::replies::{Speaker, Utterance};
use mcpfault_ingest::transcript;
use serde_json::json;

use crate::{SEED, assistant, at, dialogue, json_lines, model_span, otlp_export, parse, tool_call, traced_call, user};

const REFUNDED: [&str; 2] = ["User: Refund me.", "Assistant: Done."];

#[test]
fn each_format_is_told_by_its_fields() {
    let timed = [
        json!({"time": at(3), "role": "user", "content": "Refund me."}),
        json!({"time": at(4), "role": "assistant", "content": "Done."}),
    ];
    let chat = [user("Refund me."), tool_call("refund", json!({})), assistant("Done.")];
    let langfuse = json!({"id": "t1", "timestamp": at(2), "latency": 1, "input": "Refund me.", "output": "Done."});
    let otlp = otlp_export(&[model_span("0a", 1, assistant("Done."))]);
    // An id and a timestamp would make a Langfuse row, were it not for the messages.
    let logged_chat = json!({"id": "t1", "timestamp": at(2), "messages": chat});
    for (format, text, first_second, span_count) in [
        ("timed lines", json_lines(&timed), 3, 0),
        ("a timed list", json!(timed).to_string(), 3, 0),
        ("chat lines", json_lines(&chat), 9, 0),
        ("a chat list", json!(chat).to_string(), 9, 0),
        ("an indented chat", format!("{:#}", json!({"messages": chat})), 9, 0),
        ("a chat with an id and a timestamp", logged_chat.to_string(), 9, 0),
        ("Langfuse", langfuse.to_string(), 2, 1),
        ("OTLP", otlp.to_string(), 1, 1),
        ("OTLP after metrics", json_lines(&[json!({"resourceMetrics": []}), otlp.clone()]), 1, 1),
    ] {
        let (transcript, spans) = transcript::parse(&text, &[traced_call(1, "refund")], SEED).unwrap();
        assert_eq!(dialogue(&transcript), REFUNDED, "{format}");
        assert_eq!(transcript.utterances[0].time.as_second(), at(first_second).as_second(), "{format}");
        assert_eq!((spans.len(), transcript.misfit), (span_count, None), "{format}");
    }
}

#[test]
fn an_empty_file_is_an_empty_transcript() {
    for text in ["", " \n\n", "[]"] {
        let transcript = parse(text, &[]);
        assert_eq!((transcript.utterances, transcript.misfit), (vec![], None), "{text:?}");
    }
}

#[test]
fn timed_lines_keep_their_fields_and_are_sorted_by_time() {
    let text = json_lines(&[
        json!({"time": at(9), "role": "Assistant", "content": "Done.", "conversation": 42, "trace": "ab", "tokens": 17}),
        json!({"role": "system", "content": "Be brief."}),
        json!({"time": "2030-01-31T11:00:01+01:00", "role": "user", "content": "Refund me.", "tokens": null}),
    ]);
    let question = Utterance::new(at(1), None, Speaker::User, "Refund me.".into());
    let mut reply = Utterance::new(at(9), Some("42".into()), Speaker::Assistant, "Done.".into());
    reply.trace = Some("ab".into());
    reply.tokens = Some(17);
    assert_eq!(parse(&text, &[]).utterances, [question, reply]);
}

#[test]
fn content_is_its_text_parts_without_reasoning() {
    for (content, wanted) in [
        (json!("Done."), "Done."),
        (json!(null), ""),
        (json!([{"type": "text", "text": "Done."}, {"type": "image_url"}, {"text": "Bye."}]), "Done.\nBye."),
        (json!([{"type": "thinking", "text": "Hm."}, {"type": "output_text", "text": "Done."}]), "Done."),
    ] {
        let line = json!({"time": at(0), "role": "assistant", "content": content});
        assert_eq!(parse(&line.to_string(), &[]).utterances[0].content, wanted, "{content}");
    }
}

#[test]
fn a_tool_call_is_found_in_each_apis_shapes() {
    let arguments = json!({"order": "A-17"});
    let call = json!({"name": "refund", "arguments": arguments.to_string()});
    let [question, reply] = [user("Refund me."), assistant("Done.")];
    for document in [
        json!({"messages": [
            {"role": "system", "content": "Be brief."},
            question,
            tool_call("refund", arguments.clone()),
            {"role": "tool", "tool_call_id": "call-1", "content": "ok"},
            reply,
        ]}),
        json!({"messages": [question, {"role": "assistant", "function_call": call}, reply]}),
        json!({"messages": [
            question,
            {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "refund", "input": arguments}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "ok"}]},
            reply,
        ]}),
        json!({"contents": [
            {"role": "user", "parts": [{"text": "Refund me."}]},
            {"role": "model", "parts": [{"functionCall": {"name": "refund", "args": arguments}}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "refund", "response": {"output": "ok"}}}]},
            {"role": "model", "parts": [{"text": "Hm.", "thought": true}, {"text": "Done."}]},
        ]}),
        json!({"items": [
            question,
            {"type": "reasoning", "summary": []},
            {"type": "function_call", "call_id": "c", "name": "refund", "arguments": arguments.to_string()},
            {"type": "function_call_output", "call_id": "c", "output": "ok"},
            {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]},
        ]}),
        json!({"input": "Refund me.", "output": [
            {"type": "mcp_list_tools"},
            {"type": "web_search_call"},
            {"type": "mcp_call", "name": "refund", "arguments": arguments},
            reply,
        ]}),
    ] {
        let transcript = parse(&document.to_string(), &[traced_call(1, "refund")]);
        assert_eq!(dialogue(&transcript), REFUNDED, "{document}");
        assert_eq!(transcript.arguments[&1], ["a-17"], "{document}");
    }
}

#[test]
fn only_arguments_that_look_like_ids_are_kept() {
    let many: Vec<String> = (0..100).map(|number| format!("sku{number}")).collect();
    for (arguments, wanted) in [
        (json!({"a": "large", "b": "two words 1", "c": 42, "d": true}), json!([])),
        (json!({"a": "QXZ", "b": "kim@example.org", "c": 1250}), json!(["qxz", "kim@example.org", "1250"])),
        (json!({"a": [{"id": "BK-1"}, {"id": "bk-1"}]}), json!(["bk-1"])),
        (json!({"a": many}), json!(many[..64])),
    ] {
        let transcript = parse(&tool_call("refund", arguments.clone()).to_string(), &[traced_call(1, "refund")]);
        assert_eq!(json!(transcript.arguments[&1]), wanted, "{arguments}");
    }
}
