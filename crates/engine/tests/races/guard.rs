//! Retries of a write whose reply is hidden.

use mcpfault_engine::*;
use mcpfault_protocol::{link::*, record::*};
use serde_json::json;

use crate::pod::{Pod, Routing, call, done, plan};

fn losing_a_reply() -> Pod {
    Pod::new(
        json!([{"match": {"arguments": {"invoice_id": 7}}, "when": {"times": 1}, "timeout": {"afterExecution": true}}]),
    )
}

/// The conductor gives it no fault.
fn retry(pod: &mut Pod, id: u32) -> ChannelId {
    let channel = pod.post(call(id, "pay", 7));
    if let Some(&Notice::Claim { id, .. }) = pod.notices.last() {
        pod.notices.pop();
        pod.obey(Order::Grant { id, grants: vec![Grant::Pass(Remark::NotDue)] });
    }
    channel
}

#[test]
fn a_retry_gets_the_true_reply_once_and_is_then_refused() {
    let mut pod = losing_a_reply();
    let first = pod.pay(1, 7);
    pod.wait(1000);
    pod.leave(first);
    let second = retry(&mut pod, 2);
    assert_eq!(pod.own_reply(second), Some(done(2)));
    let third = retry(&mut pod, 3);
    assert!(pod.is_refused(third));
}

#[test]
fn a_retry_that_overtakes_the_reply_waits_for_it() {
    let mut pod = losing_a_reply();
    let first = pod.post(call(1, "pay", 7));
    pod.grant_all();
    pod.wait(1000);
    let second = retry(&mut pod, 2);
    assert_eq!(pod.routing(second), Routing::Undecided);
    pod.reply(first, done(1));
    assert_eq!(pod.own_reply(second), Some(done(2)));
}

#[test]
fn a_retry_waits_only_so_long_and_is_then_refused() {
    let mut pod = losing_a_reply();
    pod.post(call(1, "pay", 7));
    pod.grant_all();
    pod.wait(1000);
    let second = retry(&mut pod, 2);
    pod.wait(9999);
    assert_eq!(pod.routing(second), Routing::Undecided);
    pod.wait(1);
    assert!(pod.is_refused(second));
}

#[test]
fn of_two_retries_that_wait_only_one_gets_the_reply() {
    let mut pod = losing_a_reply();
    let first = pod.post(call(1, "pay", 7));
    pod.grant_all();
    pod.wait(1000);
    let [second, third] = [2, 3].map(|id| retry(&mut pod, id));
    pod.reply(first, done(1));
    assert_eq!(pod.own_reply(second), Some(done(2)));
    assert!(pod.is_refused(third));
}

#[test]
fn a_retry_whose_client_leaves_while_it_waits_does_not_use_up_the_reply() {
    let mut pod = losing_a_reply();
    let first = pod.post(call(1, "pay", 7));
    pod.grant_all();
    pod.wait(1000);
    let second = retry(&mut pod, 2);
    pod.leave(second);
    pod.reply(first, done(1));
    let third = retry(&mut pod, 3);
    assert_eq!(pod.own_reply(third), Some(done(3)));
}

#[test]
fn a_write_whose_client_left_before_the_server_answered_is_not_sent_again() {
    let mut pod = losing_a_reply();
    let first = pod.post(call(1, "pay", 7));
    pod.grant_all();
    pod.wait(1000);
    pod.leave(first);
    let second = retry(&mut pod, 2);
    assert!(pod.is_refused(second));
}

#[test]
fn a_held_reply_that_goes_out_after_a_retry_does_not_end_the_guard() {
    let mut pod = losing_a_reply();
    let first = pod.pay(1, 7);
    pod.wait(1000);
    let second = retry(&mut pod, 2);
    pod.own_reply(second);
    pod.lease(1, 60_000, 60_000);
    assert_eq!(pod.shown(first), Some(done(1)));
    let third = retry(&mut pod, 3);
    assert!(pod.is_refused(third));
}

#[test]
fn a_held_reply_that_goes_out_before_any_retry_does() {
    let mut pod = losing_a_reply();
    pod.pay(1, 7);
    pod.wait(1000);
    pod.lease(1, 60_000, 60_000);
    let second = retry(&mut pod, 2);
    assert_eq!(pod.routing(second), Routing::Forwarded);
}

#[test]
fn a_reply_is_not_hidden_unless_every_pod_has_it_in_time() {
    for peers_answer in [true, false] {
        let mut pod = losing_a_reply();
        let channel = pod.post(call(1, "pay", 7));
        pod.grant_all();
        pod.reply(channel, done(1));
        if peers_answer {
            pod.peers_answer(false)
        } else {
            pod.wait(2000)
        }
        assert_eq!((pod.shown(channel), pod.remarks()), (Some(done(1)), vec![Remark::PeersUnsure]));
        assert!(matches!(
            pod.notices.iter().find(|notice| matches!(notice, Notice::Refund { .. })),
            Some(Notice::Refund { no_fault_fired: true, .. })
        ));
    }
}

#[test]
fn a_retry_on_another_pod_gets_the_reply_there() {
    let (mut pod, mut other) = (losing_a_reply(), losing_a_reply());
    let first = pod.post(call(1, "pay", 7));
    pod.grant_all();
    pod.reply(first, done(1));
    for notice in std::mem::take(&mut pod.notices) {
        if let Notice::Share { id, fact } = notice {
            other.obey(Order::Learn { id, fact });
        }
    }
    other.wait(1000);
    let second = retry(&mut other, 2);
    assert_eq!(other.own_reply(second), Some(done(2)));
}

#[test]
fn the_guard_outlives_its_run_and_the_start_of_the_next() {
    let mut pod = losing_a_reply();
    let first = pod.pay(1, 7);
    pod.wait(1000);
    pod.leave(first);
    pod.obey(Order::Release);
    assert!(!pod.is_gone);
    pod.obey(plan("second", &json!([])));
    let second = retry(&mut pod, 2);
    assert_eq!(pod.own_reply(second), Some(done(2)));
}

#[test]
fn an_emptied_guard_lets_a_waiting_retry_go() {
    let mut pod = losing_a_reply();
    pod.post(call(1, "pay", 7));
    pod.grant_all();
    pod.wait(1000);
    let second = retry(&mut pod, 2);
    pod.obey(Order::EmptyGuard);
    assert_eq!(pod.routing(second), Routing::Forwarded);
}

#[test]
fn a_write_that_the_server_turns_down_is_not_guarded() {
    let mut pod = losing_a_reply();
    let first = pod.post(call(1, "pay", 7));
    pod.grant_all();
    pod.wait(1000);
    let second = retry(&mut pod, 2);
    pod.drive(|engine| engine.no_more_replies(first, NoReply::Refused { status: 429, retry_after: None }));
    assert_eq!((pod.routing(second), pod.outcomes()), (Routing::Forwarded, vec![Outcome::HttpError]));
}
