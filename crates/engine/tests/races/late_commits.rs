//! Writes that are kept back, and what sends them.

use mcpfault_engine::*;
use mcpfault_protocol::{link::*, record::*};
use serde_json::json;

use crate::pod::{Pod, Routing, call, done};

fn deferring() -> Pod {
    let mut pod = Pod::new(json!([{"match": {"arguments": {"invoice_id": 7}}, "lateCommit": {"after": "5s"}}]));
    pod.headers = vec![("mcp-session-id", "s")];
    let channel = pod.post(call(1, "pay", 7));
    pod.peers_answer(true);
    assert_eq!(pod.own_reply(channel).unwrap()["result"]["isError"], true);
    pod.leave(channel);
    pod
}

#[test]
fn the_write_goes_at_its_time_or_when_anything_ends() {
    let ends: [fn(&mut Pod); 5] = [
        |pod| pod.wait(1),
        |pod| pod.lease(1, 60_000, 60_000),
        |pod| pod.obey(Order::Release),
        |pod| pod.obey(Order::EmptyGuard),
        |pod| pod.drive(Engine::drain),
    ];
    for (index, end) in ends.into_iter().enumerate() {
        let mut pod = deferring();
        pod.wait(4999);
        assert_eq!(pod.sent.len(), 0);
        end(&mut pod);
        assert!(pod.is_recording, "{index}");
        pod.answer_own_request();
        pod.wait(10_000);
        assert_eq!((pod.sent.len(), pod.outcomes()), (0, vec![Outcome::ToolError, Outcome::Ok]), "{index}");
    }
}

#[test]
fn a_retry_sends_the_write_at_once_and_gets_its_reply() {
    let mut pod = deferring();
    pod.wait(1000);
    let retry = pod.post(call(2, "pay", 7));
    assert_eq!((pod.routing(retry), pod.sent.len()), (Routing::Undecided, 1));
    pod.answer_own_request();
    assert_eq!(pod.own_reply(retry), Some(done(2)));
}

#[test]
fn a_write_that_other_pods_do_not_know_of_goes_to_the_server_as_usual() {
    let mut pod = Pod::new(json!([{"lateCommit": {}}]));
    let channel = pod.post(call(1, "pay", 7));
    pod.wait(2000);
    assert_eq!((pod.routing(channel), pod.engine.is_guarding()), (Routing::Forwarded, false));
}

#[test]
fn a_write_whose_client_leaves_before_it_is_taken_over_is_never_sent() {
    let mut pod = Pod::new(json!([{"lateCommit": {}}]));
    let channel = pod.post(call(1, "pay", 7));
    pod.leave(channel);
    pod.peers_answer(true);
    pod.wait(60_000);
    assert_eq!((pod.sent.len(), pod.engine.is_guarding()), (0, false));
}

#[test]
fn a_session_ends_only_after_its_late_commit() {
    let mut pod = deferring();
    let client = pod.client();
    assert!(pod.drive(|engine| engine.client_ends_session(&client)));
    pod.wait(5000);
    assert!(matches!(pod.sent[..], [OwnRequest { message: OwnMessage::Call { .. }, .. }]));
    pod.answer_own_request();
    assert!(matches!(pod.sent[..], [OwnRequest { message: OwnMessage::EndSession, .. }]));
}
