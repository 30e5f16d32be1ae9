use std::time::Instant;

use mcpfault_crds::experiment::Experiment;
use serde_json::{Value, json};

use super::{json_text::indented, *};

const SERVER: &str = "shop";

fn call(tool: &str, arguments: Value) -> ToolRequest {
    ToolRequest::new("tools/call", Some(&json!({"name": tool, "arguments": arguments}).to_string()))
}

fn saying(text: &str) -> ToolAnswer {
    ToolAnswer::of(JsonText::of(&json!({"content": [{"type": "text", "text": text}]}).to_string()))
}

fn playback_of(recording: Recording) -> Playback {
    let spec = serde_json::from_value(json!({"targets": [], "stages": [{"manual": true}]})).unwrap();
    Playback::new(recording, &Experiment::new("test", "default", &spec, 0).unwrap(), true)
}

/// A task that made these calls, and got these texts.
fn recorded(task: &[(ToolRequest, &str)]) -> Playback {
    let servers = [(SERVER.to_owned(), RecordedServer::default())].into();
    let mut playback = playback_of(Recording { servers, ..Recording::default() });
    for (request, text) in task {
        if playback.is_a_write(SERVER, request) {
            playback.begin_write(SERVER, request);
            playback.finish_write(Some(saying(text)));
        } else {
            playback.add_read(&World::default(), SERVER, request, saying(text));
        }
    }
    playback
}

/// The text that a run in a replay gets. None if it gets no answer.
fn send(playback: &Playback, world: &mut World, request: &ToolRequest) -> Option<String> {
    let found = if playback.is_a_write(SERVER, request) {
        playback.write(
            world,
            &SentWrite { server: SERVER, request, params: request.params.as_str(), has_waited: true },
            ServerAccess::None,
        )
    } else {
        playback.read(world, SERVER, request, ServerAccess::None, Instant::now())
    };
    let Lookup::Answer(answer) = found else { return None };
    Some(serde_json::from_str::<Value>(answer.body.as_str()).unwrap()["content"][0]["text"].as_str()?.into())
}

#[test]
fn a_read_shows_just_the_writes_that_its_run_has_made_in_their_order_or_is_not_answered() {
    let mail = |number: usize| call("send_mail", json!({"to": format!("{number}@example.com")}));
    let list = call("list_mails", json!({}));
    let lists = ["[]", "[0]", "[0, 1]", "[0, 1, 2]"];
    let mut task = vec![(list.clone(), lists[0])];
    for number in 0..3 {
        task.extend([(mail(number), "sent"), (list.clone(), lists[number + 1])]);
    }
    let playback = playback_of(Recording::parse(&recorded(&task).recording.text().unwrap()).unwrap());
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let (mut world, mut made) = (World::default(), Vec::new());
        for _ in 0..6 {
            let number = random.usize(..4);
            let is_new = number < 3 && !made.contains(&number);
            made.extend(is_new.then_some(number));
            assert_eq!(send(&playback, &mut world, &mail(number)).is_some(), is_new);
            let truth = format!("{made:?}");
            assert_eq!(send(&playback, &mut world, &list), lists.contains(&truth.as_str()).then_some(truth));
        }
    }
}

#[test]
fn a_write_that_may_depend_on_one_that_was_left_out_is_not_answered() {
    let on = |tool: &str, order: &str| call(tool, json!({"order_id": order}));
    for (left_out, later, is_answered) in [
        (on("pay", "A-7"), on("ship", "A-7"), false),
        (on("pay", "A-7"), on("pay", "A-8"), false),
        (on("pay", "A-7"), on("ship", "A-8"), true),
        (on("pay", "A-7"), on("send_mail", "A-7"), true),
    ] {
        let playback = recorded(&[(left_out, "done"), (later.clone(), "done")]);
        assert_eq!(send(&playback, &mut World::default(), &later).is_some(), is_answered, "{later:?}");
    }
}

#[test]
fn a_write_is_the_recorded_one_if_the_guard_would_take_it_for_a_retry() {
    let mail = |to: &str, body: &str| call("send_mail", json!({"to": to, "body": body}));
    let refund = |more: Value| call("refund", more);
    let sql = |sql: &str| call("execute_sql", json!({"sql": sql}));
    let order = json!({"order_id": "A-7", "amount": 50});
    let insert = "INSERT INTO notes VALUES (7, 'the jug came cracked')";
    for (recorded_write, own, is_answered) in [
        (refund(order.clone()), refund(json!({"amount": "50", "order_id": "A-7", "reason": "late"})), true),
        (refund(order.clone()), refund(json!({"order_id": "A-7", "amount": 51})), false),
        (refund(order.clone()), refund(json!({"order_id": "A-8", "amount": 50})), false),
        (refund(order.clone()), call("charge", order), false),
        (mail("a@example.com", "Your money is on its way."), mail("a@example.com", "We have paid you back."), true),
        (mail("a@example.com", "Your money is on its way."), mail("b@example.com", "Your money is on its way."), false),
        (sql(insert), sql("INSERT INTO notes VALUES (7, 'the jug came broken')"), true),
        (sql(insert), sql("INSERT INTO notes VALUES (8, 'the jug came cracked')"), false),
        (sql("DELETE FROM users WHERE name = 'Ada Byron'"), sql("DELETE FROM users WHERE name = 'Ada King'"), false),
        (
            call("start_job", json!({"command": "cp a.txt b.txt"})),
            call("start_job", json!({"command": "mv a.txt b.txt"})),
            false,
        ),
        (call("oracle", json!({"question": "Is it paid?"})), call("oracle", json!({"question": "Is it late?"})), false),
        (sql(insert), sql("DELETE FROM notes WHERE id = 7"), false),
    ] {
        let playback = recorded(&[(recorded_write, "done")]);
        assert_eq!(send(&playback, &mut World::default(), &own).is_some(), is_answered, "{own:?}");
    }
}

#[test]
fn a_run_reads_back_its_own_words_or_nothing() {
    let write = |text: &str| call("write_file", json!({"path": "/notes/a.txt", "content": text}));
    let read = |tool: &str, value: &str| call(tool, json!({"query": value}));
    let playback = recorded(&[
        (write("Order the oak planks."), "written"),
        (read("get_note", "a"), r#"{"text": "Order the oak planks."}"#),
        (read("get_preview", "a"), "Order the oak…"),
        (read("search_notes", "planks"), "a.txt"),
        (read("list_notes", "all"), "a.txt"),
    ]);
    let mut world = World::default();
    send(&playback, &mut world, &write("Order the \"pine\" boards.")).unwrap();
    for (request, shown) in [
        (read("get_note", "a"), Some(r#"{"text": "Order the \"pine\" boards."}"#)),
        (read("get_preview", "a"), None),
        (read("search_notes", "planks"), None),
        (read("list_notes", "all"), Some("a.txt")),
    ] {
        assert_eq!(send(&playback, &mut world, &request).as_deref(), shown);
    }
    assert!(world.has_replaced_words(SERVER, r#"{"title": "Order the oak planks."}"#));
}

#[test]
fn json_keeps_its_order_and_its_digits_through_a_file() {
    let json = r#"{"z":[1.50,123456789012345678901234567890,{},[]],"a":"é \" , { \\"}"#;
    assert_eq!(serde_json::from_str::<JsonText>(&indented(json)).unwrap().as_str(), json);
    assert_eq!(indented(r#"{"a":[1,{}]}"#), "{\n  \"a\": [\n    1,\n    {}\n  ]\n}\n");
}

#[test]
fn a_recording_of_version_1_opens_whole() {
    let text = include_str!("../../../../e2e/formats/1/task.recording");
    assert_eq!(Recording::parse(text).unwrap().text().unwrap(), text);
}

fn prompt(instructions: &str, task: &str, call_id: &str, result: &str) -> ReadRequest {
    let body = json!({"model": "m", "user": call_id, "messages": [
        {"role": "system", "content": instructions},
        {"role": "user", "content": task},
        {"role": "assistant", "tool_calls": [{"id": call_id, "function": {"name": "refund", "arguments": "{}"}}]},
        {"role": "tool", "tool_call_id": call_id, "content": result},
    ]});
    ReadRequest::new("/v1/chat/completions", body.to_string().as_bytes())
}

#[test]
fn a_prompt_is_known_again_unless_what_it_says_has_changed() {
    let (today, task, error) = ("It is Monday, January 4, 2027.", "Refund A-7.", "503 at http://127.0.0.1:4100/mcp");
    let recorded = prompt(today, task, "a", error).request;
    // Stored recordings have these hashes, so they must not change.
    assert_eq!(format!("{:?} {:?}", recorded.conversation, recorded.instructions), "59b848a179611fee 84a0f21f8727e2a1");
    assert_eq!(prompt("It is 2027-02-01.", task, "b", "503 at http://127.0.0.1:51/mcp").request, recorded);
    for (own, difference) in [
        (prompt("Be brief.", task, "a", error), "differs in its instructions"),
        (prompt(today, "Refund A-8.", "a", error), "no recorded request begins as this one does: \"Refund A-8.\""),
        (prompt(today, task, "a", "done"), "no recorded request begins"),
    ] {
        assert_ne!(own.request, recorded);
        assert!(own.difference_from([&recorded].into_iter()).contains(difference));
    }
}
