//! Transcripts that are made of spans: Langfuse exports and OTLP JSON.

use mcpfault_analysis::replies::{SpanKind, TokenUsage};
use mcpfault_ingest::transcript;
use serde_json::json;

use crate::{SEED, assistant, at, dialogue, json_lines, micros_since_start, model_span, otlp_export, parse, user};

#[test]
fn langfuse_is_read_from_its_pages_its_api_and_its_blob_storage() {
    let generation = json!({
        "id": "g1", "traceId": "t1", "type": "GENERATION", "sessionId": "ann", "startTime": at(1), "endTime": at(3),
        "input": [user("Refund me.")], "output": assistant("Done."), "usage": {"input": 12, "output": 3},
    });
    let blob_row = json!({
        "id": "g1", "trace_id": "t1", "type": "GENERATION", "session_id": "ann", "parent_observation_id": "",
        "start_time": "2030-01-31 10:00:01", "end_time": "2030-01-31 10:00:03",
        "input": json!([user("Refund me.")]).to_string(), "output": json!(assistant("Done.").to_string()).to_string(),
        "usage_details": {"input": 10, "input_cached_tokens": 2, "output": 3, "total": 15},
    });
    for export in [
        json!([generation]),
        json!({"data": [generation]}),
        json!({"id": "t1", "timestamp": at(1), "observations": [generation]}),
        blob_row,
    ] {
        let (transcript, spans) = transcript::parse(&export.to_string(), &[], SEED).unwrap();
        assert_eq!(dialogue(&transcript), ["User: Refund me.", "Assistant: Done."], "{export}");
        let reply = &transcript.utterances[1];
        assert_eq!((reply.time, reply.conversation.as_deref()), (at(3), Some("ann")), "{export}");
        assert_eq!(reply.trace.as_deref(), Some("t1"), "{export}");
        let model_call = spans.iter().find(|span| span.kind == SpanKind::Model).unwrap();
        assert_eq!(model_call.usage, Some(TokenUsage { input: 12, output: 3 }), "{export}");
    }
}

#[test]
fn the_output_of_a_langfuse_step_or_tool_is_no_reply() {
    for (kind, parent, is_a_reply) in
        [("SPAN", None, true), ("SPAN", Some("p"), false), ("TOOL", None, false), ("GENERATION", Some("p"), true)]
    {
        let row = json!({
            "id": "o1", "traceId": "t1", "type": kind, "parentObservationId": parent, "startTime": at(0), "output": "Done.",
        });
        assert_eq!(!parse(&row.to_string(), &[]).utterances.is_empty(), is_a_reply, "{row}");
    }
}

#[test]
fn a_langfuse_trace_with_no_end_is_given_one() {
    let step = json!({"id": "o1", "traceId": "t1", "startTime": at(1), "endTime": at(4)});
    for (case, latency, other_row, wanted_micros) in [
        ("its latency", Some(2.5), step.clone(), 2_500_000),
        ("just after its last step", None, step, 4_000_001),
        ("just before its next turn", None, json!({"id": "t2", "timestamp": at(30), "sessionId": "ann"}), 29_999_000),
        ("after ten minutes", None, json!({"id": "t2", "timestamp": at(30), "sessionId": "bob"}), 600_000_000),
    ] {
        let trace = json!({"id": "t1", "timestamp": at(0), "sessionId": "ann", "latency": latency, "output": "Done."});
        let transcript = parse(&json_lines(&[trace, other_row]), &[]);
        assert_eq!(micros_since_start(transcript.utterances[1].time), wanted_micros, "{case}");
    }
}

#[test]
fn each_otlp_trace_is_one_turn_even_across_lines() {
    let text = json_lines(&[
        otlp_export(&[model_span("0a", 20, assistant("Second.")), model_span("0b", 5, assistant("First."))]),
        json!({"resourceLogs": []}),
        otlp_export(&[model_span("0b", 2, assistant("A draft."))]),
    ]);
    let (transcript, spans) = transcript::parse(&text, &[], SEED).unwrap();
    let wanted = ["User: Refund me.", "Assistant: First.", "User: Refund me.", "Assistant: Second."];
    assert_eq!(dialogue(&transcript), wanted);
    assert_eq!(Vec::from_iter(transcript.utterances.iter().map(|utterance| utterance.time)), [2, 6, 20, 21].map(at));
    assert_eq!(Vec::from_iter(spans.iter().map(|span| &span.trace[..2])), ["0b", "0b", "0a"]);
}

#[test]
fn a_turns_reply_is_its_last_prose_unless_the_model_then_asked_for_a_tool() {
    for (later_output, wanted) in [
        (assistant("Anything else?"), Some("Anything else?")),
        (assistant("Refund request"), Some("Done.")),
        (assistant(r#"{"safe": true}"#), Some("Done.")),
        (json!({"role": "assistant", "parts": [{"type": "tool_call"}]}), None),
    ] {
        let export = otlp_export(&[model_span("0a", 1, assistant("Done.")), model_span("0a", 5, later_output)]);
        let transcript = parse(&export.to_string(), &[]);
        assert_eq!(transcript.utterances.last().map(|reply| reply.content.as_str()), wanted);
        if wanted.is_none() {
            assert_eq!(transcript.misfit.unwrap(), "none of its spans has the text of a reply");
        }
    }
}
