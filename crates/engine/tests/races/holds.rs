//! Replies that faults hold, and what ends a hold.

use mcpfault_engine::*;
use mcpfault_protocol::{link::*, record::*};
use serde_json::json;

use crate::pod::{Pod, Routing, call, done, plan};

fn cancel(id: u32) -> serde_json::Value {
    json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": id}})
}

fn held(pod: &mut Pod, id: u32) -> ChannelId {
    let channel = pod.post(call(id, "lookup", id));
    pod.reply(channel, done(id));
    channel
}

#[test]
fn delays_add_up_and_count_from_the_reply() {
    let mut pod = Pod::new(json!([{"delay": {"duration": "1s"}}, {"delay": {"duration": "2s"}}]));
    let channel = pod.post(call(1, "lookup", 1));
    pod.wait(500);
    pod.reply(channel, done(1));
    pod.wait(2999);
    assert_eq!(pod.shown(channel), None);
    pod.wait(1);
    assert_eq!(pod.shown(channel), Some(done(1)));
}

#[test]
fn every_end_of_a_fault_lets_its_replies_go() {
    let ends: [fn(&mut Pod); 6] = [
        |pod| pod.lease(1, 60_000, 60_000),
        |pod| pod.lease(0, 0, 60_000),
        |pod| pod.obey(plan("first", &json!([]))),
        |pod| pod.obey(plan("second", &json!([]))),
        |pod| pod.obey(Order::Release),
        |pod| pod.drive(Engine::conductor_lost),
    ];
    for (index, end) in ends.into_iter().enumerate() {
        let mut pod = Pod::new(json!([{"delay": {"duration": "1h"}}]));
        let channel = held(&mut pod, 1);
        assert_eq!(pod.shown(channel), None);
        end(&mut pod);
        assert_eq!(pod.shown(channel), Some(done(1)), "{index}");
    }
}

#[test]
fn a_fault_that_ends_while_the_tool_runs_leaves_the_reply_alone() {
    let mut pod = Pod::new(json!([{"error": {"afterExecution": true}}]));
    let channel = pod.post(call(1, "lookup", 1));
    pod.lease(0, 0, 60_000);
    pod.lease(0, 60_000, 60_000);
    pod.reply(channel, done(1));
    assert_eq!(pod.shown(channel), Some(done(1)));
}

#[test]
fn a_cancelled_call_is_let_go_whether_or_not_its_reply_has_come() {
    for reply_first in [true, false] {
        let mut pod = Pod::new(json!([{"delay": {"duration": "1h"}}]));
        let channel = pod.post(call(1, "lookup", 1));
        if reply_first {
            pod.reply(channel, done(1));
        }
        pod.post(cancel(1));
        if !reply_first {
            pod.reply(channel, done(1));
        }
        assert_eq!((pod.shown(channel), pod.outcomes()), (Some(done(1)), vec![Outcome::NoReply]));
    }
}

#[test]
fn a_cancel_takes_only_the_oldest_call_with_that_id() {
    let mut pod = Pod::new(json!([{"delay": {"duration": "1h"}}]));
    let channels = [2, 1, 1].map(|id| held(&mut pod, id));
    pod.post(cancel(1));
    assert_eq!(channels.map(|channel| pod.shown(channel).is_some()), [false, true, false]);
}

#[test]
fn a_cancelled_call_with_no_fault_is_recorded_once_though_its_reply_comes() {
    let mut pod = Pod::new(json!([]));
    let channel = pod.post(call(1, "lookup", 1));
    pod.post(cancel(1));
    assert_eq!(pod.reply(channel, done(1)), MessageDisposition::Passes);
    assert_eq!(pod.outcomes(), [Outcome::NoReply]);
}

#[test]
fn past_the_cap_on_held_calls_a_reply_goes_out_until_a_slot_is_free() {
    let mut pod = Pod::with_limits(
        ProxyLimits { held_calls: 1, ..ProxyLimits::USUAL },
        json!([{"delay": {"duration": "1h"}}]),
        1,
    );
    let first = held(&mut pod, 1);
    held(&mut pod, 2);
    assert_eq!((pod.outcomes(), pod.remarks()), (vec![Outcome::Ok], vec![Remark::AtCapacity]));
    pod.leave(first);
    held(&mut pod, 3);
    assert_eq!(pod.outcomes(), [Outcome::Ok, Outcome::NoReply]);
}

#[test]
fn padding_that_is_held_counts_against_the_budget() {
    let faults = json!([{"contextBomb": {"tokens": 100_000}}, {"delay": {"duration": "1h"}}]);
    let mut pod = Pod::with_limits(ProxyLimits::SMALL, faults, 1);
    let channels: Vec<_> = (0..20).map(|id| held(&mut pod, id)).collect();
    let held_count = channels.iter().filter(|channel| pod.shown(**channel).is_none()).count();
    assert_eq!(held_count, 5, "each takes half a megabyte, and holding stops at half of four");
    assert_eq!(pod.shown(channels[19]), Some(done(19)));
    for channel in channels {
        pod.leave(channel);
    }
    assert!(pod.budget.has_room_to_hold());
}

#[test]
fn progress_goes_on_from_the_servers_own_until_the_hold_ends() {
    let mut pod = Pod::new(json!([{"timeout": {"afterExecution": true, "progressEvery": "1s", "max": "2500ms"}}]));
    let mut request = call(1, "lookup", 1);
    request["params"]["_meta"] = json!({"progressToken": "p"});
    let channel = pod.post(request);
    pod.reply(channel, json!({"method": "notifications/progress", "params": {"progressToken": "p", "progress": 40.5}}));
    pod.reply(channel, done(1));
    pod.wait(10_000);
    let progress = |step: &ChannelStep| match step {
        ChannelStep::Notify(text) => {
            Some(serde_json::from_str::<serde_json::Value>(text.as_str()).unwrap()["params"].take())
        }
        _ => None,
    };
    let notices: Vec<_> = pod.steps[&channel].iter().filter_map(progress).collect();
    assert_eq!(notices, [41, 42].map(|progress| json!({"progressToken": "p", "progress": progress})));
    assert_eq!(pod.shown(channel), Some(done(1)));
}

#[test]
fn a_reply_waits_for_its_copies_but_not_for_ever() {
    let mut pod = Pod::new(json!([{"duplicate": {"copies": 3}}]));
    let channel = held(&mut pod, 1);
    pod.answer_own_request();
    assert_eq!((pod.shown(channel), pod.sent.len()), (None, 1));
    pod.wait(5000);
    assert_eq!(pod.shown(channel), Some(done(1)));
    pod.answer_own_request();
    assert_eq!((pod.sent.len(), pod.routing(channel)), (0, Routing::Forwarded));
}
