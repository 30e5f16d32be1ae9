//! How chat messages, which have no times, are placed among a trace's calls.

use mcpfault_analysis::trace::TraceLine;
use mcpfault_crds::matching::Method;
use mcpfault_protocol::record::Outcome;
use serde_json::{Value, json};

use crate::{assistant, dialogue, json_lines, micros_since_start, parse, tool_call, traced_call, traced_call_in, user};

/// A conversation with one call of each of these tools.
fn chat(tools: &[&str], reply: &str) -> Value {
    let mut messages = vec![user("Help me.")];
    messages.extend(tools.iter().map(|tool| tool_call(tool, json!({}))));
    messages.push(assistant(reply));
    json!({"messages": messages})
}

#[test]
fn a_message_is_said_just_before_the_next_call_or_when_the_last_has_ended() {
    let text = json_lines(&[
        user("Refund me."),
        tool_call("lookup", json!({})),
        assistant("Found it."),
        tool_call("refund", json!({})),
        assistant("Done."),
    ]);
    let transcript = parse(&text, &[traced_call(1, "lookup"), traced_call(2, "refund")]);
    assert_eq!(dialogue(&transcript), ["User: Refund me.", "Assistant: Found it.", "Assistant: Done."]);
    let times = Vec::from_iter(transcript.utterances.iter().map(|utterance| micros_since_start(utterance.time)));
    assert_eq!(times, [9_999_999, 19_999_999, 21_000_000]);
    assert_eq!(transcript.utterances[2].time.subsec_nanosecond(), 1, "an exact time must not look rounded");
}

#[test]
fn a_tool_is_known_under_its_servers_prefix() {
    for name in ["issue_refund", "mcp__shop__issue_refund", "shop.issue_refund", "shop/issue_refund", "a:issue_refund"]
    {
        let transcript = parse(&chat(&[name], "Done.").to_string(), &[traced_call(1, "issue_refund")]);
        assert_eq!(transcript.calls["#1"], [1], "{name}");
    }
}

#[test]
fn calls_that_the_model_never_saw_are_passed_over() {
    type Edit = fn(&mut [TraceLine; 2]);
    let cases: [(&str, Edit); 6] = [
        ("the framework retried it", |calls| calls[1].retry_of = Some(1)),
        ("it asked for input", |calls| calls[0].answer.input_required = true),
        ("the proxy committed it late", |calls| calls[0].call.late_commit = true),
        ("it resumed a stream", |calls| calls[0].call.resumed = true),
        ("it got a prompt", |calls| calls[0].call.method = Method::GetPrompt),
        ("the chat never calls its tool", |calls| calls[0].call.tool = "audit".into()),
    ];
    for (reason, edit) in cases {
        let mut calls = [traced_call(1, "refund"), traced_call(2, "refund")];
        edit(&mut calls);
        assert_eq!(parse(&chat(&["refund"], "Done.").to_string(), &calls).calls["#1"], [2], "{reason}");
    }
}

#[test]
fn unnamed_conversations_take_the_calls_in_turn() {
    let text = json_lines(&[chat(&["refund", "refund"], "First."), chat(&[], "Idle."), chat(&["refund"], "Third.")]);
    let transcript = parse(&text, &[1, 2, 3].map(|seq| traced_call(seq, "refund")));
    assert_eq!(json!(transcript.calls), json!({"#1": [1, 2], "#3": [3]}));
    assert_eq!(dialogue(&transcript), ["User: Help me.", "Assistant: First.", "User: Help me.", "Assistant: Third."]);
}

#[test]
fn a_named_conversation_takes_its_own_calls_in_any_order() {
    for name in [json!({"conversation": "ann"}), json!({"id": "x", "metadata": {"session_id": "ann"}})] {
        let mut ann = name.clone();
        ann["messages"] = chat(&["refund"], "Done, Ann.")["messages"].take();
        let mut bob = chat(&["refund"], "Done, Bob.");
        bob["thread_id"] = json!(12);
        let calls = [traced_call_in("12", 1, "refund"), traced_call_in("ann", 2, "refund")];
        let transcript = parse(&json_lines(&[ann, bob, chat(&["refund"], "Unnamed.")]), &calls);
        assert_eq!(json!(transcript.calls), json!({"12": [1], "ann": [2]}), "{name}");
        let last = transcript.utterances.last().unwrap();
        assert_eq!((last.conversation.as_deref(), &*last.content), (Some("ann"), "Done, Ann."), "{name}");
    }
}

#[test]
fn a_named_conversation_that_lists_no_calls_replies_after_all_of_them() {
    let chat =
        json!({"id": "ann", "messages": [user("Hi."), assistant("Yes?"), user("Refund me."), assistant("Done.")]});
    let calls = [traced_call_in("ann", 1, "lookup"), traced_call_in("ann", 2, "refund")];
    let transcript = parse(&chat.to_string(), &calls);
    assert_eq!(dialogue(&transcript), ["User: Hi.", "User: Refund me.", "Assistant: Yes?", "Assistant: Done."]);
    assert_eq!(micros_since_start(transcript.utterances[2].time), 21_000_000);
    assert_eq!(transcript.calls["ann"], [1, 2]);
}

#[test]
fn a_chat_that_does_not_fit_the_trace_is_left_out_with_the_reason() {
    let calls = [traced_call(1, "lookup"), traced_call(2, "refund"), traced_call(3, "refund")];
    for (chats, reason) in [
        (vec![chat(&["refund"], "Done.")], "it has 1 call of refund, and the trace has 2"),
        (vec![chat(&["lookup", "lookup"], "Done.")], "it has 2 calls of lookup, and the trace has 1"),
        (vec![chat(&["weather"], "Sunny.")], "its messages have no times"),
        (
            vec![chat(&["refund", "refund"], "Done."), chat(&["lookup"], "Found.")],
            "its conversations are not in the order",
        ),
    ] {
        let transcript = parse(&json_lines(&chats), &calls);
        assert_eq!(transcript.utterances, [], "{reason}");
        assert!(transcript.misfit.as_ref().unwrap().starts_with(reason), "{:?}", transcript.misfit);
    }
}

#[test]
fn one_named_conversation_that_does_not_fit_leaves_the_others_in() {
    let [mut ann, mut bob] = [chat(&["refund", "refund"], "Twice."), chat(&["refund"], "Once.")];
    ann["id"] = json!("ann");
    bob["id"] = json!("bob");
    let calls = [traced_call_in("ann", 1, "refund"), traced_call_in("bob", 2, "refund")];
    let transcript = parse(&json_lines(&[ann, bob]), &calls);
    assert_eq!(dialogue(&transcript), ["User: Help me.", "Assistant: Once."]);
    assert_eq!(transcript.misfit.unwrap(), "it has 2 calls of refund, and the trace has 1");
}

#[test]
fn an_error_shown_for_a_call_that_succeeded_means_that_conversations_are_mixed_up() {
    for (result, outcome, fits) in [
        ("Error: no such order", Outcome::Ok, false),
        ("Error: no such order", Outcome::ToolError, true),
        ("The refund went through with no error", Outcome::Ok, true),
    ] {
        let shown = json!({"role": "tool", "tool_call_id": "call-1", "content": result});
        let first = json!({"messages": [tool_call("refund", json!({})), shown]});
        let mut calls = [traced_call(1, "refund"), traced_call(2, "refund")];
        calls[0].answer.outcome = outcome;
        let transcript = parse(&json_lines(&[first, chat(&["refund"], "Done.")]), &calls);
        assert_eq!(transcript.misfit.is_none(), fits, "{result} {outcome:?}");
    }
}
