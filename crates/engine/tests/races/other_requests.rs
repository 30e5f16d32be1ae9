//! Replies that come by another request: tasks, resumed streams and HTTP+SSE. And batches, which share one.

use mcpfault_engine::*;
use mcpfault_protocol::{link::*, record::*};
use serde_json::json;

use crate::pod::{Pod, Routing, call, done};

fn task_is_made(pod: &mut Pod) {
    let mut request = call(1, "lookup", 1);
    request["params"]["task"] = json!({});
    let channel = pod.post(request);
    pod.reply(channel, json!({"id": 1, "result": {"task": {"taskId": "t", "status": "working"}}}));
    pod.leave(channel);
}

fn fetch(method: &str) -> serde_json::Value {
    json!({"id": 2, "method": method, "params": {"taskId": "t"}})
}

#[test]
fn a_fault_hits_a_tasks_result_and_not_its_status() {
    let mut pod = Pod::new(json!([{"error": {"afterExecution": true}}]));
    task_is_made(&mut pod);
    let status = pod.post(fetch("tasks/get"));
    assert_eq!(
        pod.reply(status, json!({"id": 2, "result": {"taskId": "t", "status": "completed"}})),
        MessageDisposition::Passes
    );
    let result = pod.post(fetch("tasks/result"));
    pod.reply(result, done(2));
    assert_eq!(pod.shown(result).unwrap()["result"]["isError"], true);
    assert_eq!(pod.outcomes(), [Outcome::ToolError]);
}

#[test]
fn a_task_that_is_never_fetched_here_is_recorded_as_unread() {
    let ends: [fn(&mut Pod); 2] = [|pod| pod.wait(600_000), |pod| pod.obey(Order::Release)];
    for end in ends {
        let mut pod = Pod::new(json!([{"error": {"afterExecution": true}}]));
        task_is_made(&mut pod);
        end(&mut pod);
        assert!(matches!(&pod.answers[..], [(_, answer)] if answer.unread && answer.faults.is_empty()));
    }
}

#[test]
fn a_reply_on_a_resumed_stream_is_held_for_the_rest_of_its_delay() {
    let mut pod = Pod::new(json!([{"delay": {"duration": "3s"}}]));
    let channel = pod.post(call(1, "lookup", 1));
    pod.drive(|engine| engine.response_is_resumable(channel));
    pod.reply(channel, done(1));
    pod.wait(1000);
    pod.leave(channel);
    let resumed = pod.listen(true);
    pod.reply(resumed, done(1));
    pod.wait(1999);
    assert_eq!(pod.shown(resumed), None);
    pod.wait(1);
    assert_eq!((pod.shown(resumed), pod.outcomes()), (Some(done(1)), vec![Outcome::NoReply, Outcome::Ok]));
}

#[test]
fn a_call_stays_open_when_the_server_ends_a_stream_that_can_be_resumed() {
    let mut pod = Pod::new(json!([]));
    let channel = pod.post(call(1, "lookup", 1));
    pod.drive(|engine| engine.response_is_resumable(channel));
    pod.drive(|engine| engine.no_more_replies(channel, NoReply::Ended));
    pod.leave(channel);
    let resumed = pod.listen(true);
    pod.reply(resumed, done(1));
    assert_eq!(pod.outcomes(), [Outcome::Ok]);
}

#[test]
fn with_http_and_sse_a_status_goes_to_the_post_and_the_reply_is_left_out() {
    let mut pod = Pod::new(json!([{"httpError": {"afterExecution": true}}]));
    let stream = pod.listen(false);
    let post = pod.post_for(Some(stream), call(1, "lookup", 1)).unwrap();
    pod.reply(stream, done(1));
    assert!(matches!(pod.steps[&post][1], ChannelStep::Reject(Rejection { code: 503, .. })));
    assert_eq!(pod.deliveries(stream), [&Delivery::Nothing]);
}

#[test]
fn such_a_post_is_released_if_its_stream_closes_first() {
    let mut pod = Pod::new(json!([{"httpError": {"afterExecution": true}}]));
    let stream = pod.listen(false);
    let post = pod.post_for(Some(stream), call(1, "lookup", 1)).unwrap();
    pod.leave(stream);
    assert!(matches!(pod.steps[&post][1], ChannelStep::Release));
    assert_eq!(pod.outcomes(), [Outcome::NoReply]);
}

#[test]
fn a_batch_waits_for_all_its_grants_and_the_server_gets_the_rest() {
    let mut pod = Pod::new(json!([{"match": {"tools": ["pay"]}, "when": {"times": 1}, "error": {}}]));
    let channel = pod.post(json!([call(1, "lookup", 1), call(2, "pay", 7)]));
    assert_eq!(pod.routing(channel), Routing::Undecided);
    pod.grant_all();
    let rest = json!([call(1, "lookup", 1)]).to_string();
    assert!(
        matches!(&pod.steps[&channel][..], [ChannelStep::Forward(ForwardedBody::Instead(body), _)] if *body == rest)
    );
}

#[test]
fn a_question_that_the_server_will_not_have_answered_goes_to_the_client() {
    let mut pod = Pod::new(json!([{"approval": {"answer": "decline"}}]));
    let channel = pod.post(call(1, "lookup", 1));
    let question = json!({"id": 9, "method": "elicitation/create", "params": {}});
    assert!(matches!(pod.reply(channel, question.clone()), MessageDisposition::Taken { keeps_place: false, .. }));
    let id = pod.sent[0].id;
    pod.drive(|engine| engine.own_request_ended(id, OwnOutcome::TurnedDown(400)));
    assert_eq!(pod.shown(channel), Some(question));
}
