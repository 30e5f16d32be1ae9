//! A file that cannot be read is refused with the place of its flaw.

use mcpfault_ingest::transcript;
use serde_json::json;

use crate::{SEED, assistant, at, json_lines, otlp_export, user};

fn assert_refused(text: &str, wanted_start: &str) {
    let Err(error) = transcript::parse(text, &[], SEED) else { panic!("accepted: {text}") };
    let message = format!("{error:#}");
    assert!(message.starts_with(wanted_start), "{message}");
}

#[test]
fn a_bad_timed_message_is_named_by_its_line() {
    let good = json!({"time": at(0), "role": "user", "content": "Hi."});
    for (bad, problem) in [
        (json!({"time": at(1), "content": "Hi."}), "`role` is missing"),
        (json!({"time": at(1), "role": "bot", "content": ""}), "`role` must be user or assistant, not \"bot\""),
        (json!({"time": at(1), "role": "user"}), "`content` is missing"),
        (json!({"time": at(1), "role": "user", "content": 5}), "`content` must be text"),
        (json!({"time": at(1), "role": "user", "content": "", "tokens": -1}), "`tokens` must be a whole number"),
        (
            json!({"time": "2030-01-31T10:00:00", "role": "user", "content": ""}),
            "`time` must be a time with its offset",
        ),
        (user("No time."), "`time` must be a time with its offset"),
    ] {
        assert_refused(&format!("{good}\n\n{bad}\n"), &format!("line 3: {problem}"));
    }
}

#[test]
fn bad_input_in_the_other_formats_is_named_by_its_line_and_its_place() {
    let chat = json!({"messages": [user("Hi.")]});
    let row = json!({"id": "t1", "timestamp": at(0)});
    for (good, bad, problem) in [
        (&chat, json!({"greeting": "Hi."}), "it is none of: a message with its `role`"),
        (&chat, json!({"messages": [user("Hi."), {"content": "Hi."}]}), "messages[1]: `role` is missing"),
        (&chat, json!({"output": [{"type": "function_call"}]}), "output[0]: a tool call has no `name`"),
        (&row, json!({"id": "t2", "timestamp": "noon"}), "Langfuse's row \"t2\": its start is not a time"),
        (&row, json!({"id": "t2", "timestamp": at(1), "endTime": 5}), "Langfuse's row \"t2\": its end is not a time"),
        (&row, json!({"id": true, "timestamp": at(1)}), "Langfuse's row true: `id` must be text"),
        (&otlp_export(&[]), json!({"resourceSpans": 5}), "it is not OTLP JSON"),
    ] {
        assert_refused(&json_lines(&[good.clone(), bad]), &format!("line 2: {problem}"));
    }
}

#[test]
fn text_that_is_not_json_is_named_by_the_line_where_its_value_begins() {
    let indented = format!("{:#}", user("Hi."));
    for (text, line) in [("Hello".to_owned(), 1), ("\n\n{\n\"role\":".to_owned(), 3), (format!("{indented}\n{{,"), 5)] {
        assert_refused(&text, &format!("line {line}: it is not JSON"));
    }
}

#[test]
fn a_flaw_in_a_file_that_is_one_list_is_named_by_its_item() {
    let list = json!([user("Hi."), assistant("Yes?"), {"role": 5}]);
    assert_refused(&format!("{list:#}"), "item [2]: `role` is missing");
}
