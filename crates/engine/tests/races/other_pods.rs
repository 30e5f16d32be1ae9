//! Pods that come and go, and conductors that do.

use mcpfault_protocol::{hidden::WriteStatus, link::*, record::*, time::Time};
use serde_json::json;

use crate::pod::{Pod, Routing, call, done, plan};

fn losing_replies() -> serde_json::Value {
    json!([{"error": {"afterExecution": true}}])
}

fn recalled(pod: &mut Pod) -> Vec<mcpfault_protocol::hidden::HiddenWrite> {
    pod.notices.clear();
    pod.obey(Order::Collect { after: 0, wants_hidden_writes: true });
    pod.notices
        .drain(..)
        .filter_map(|notice| if let Notice::Recalled(write) = notice { Some(write) } else { None })
        .collect()
}

#[test]
fn while_hiding_is_barred_a_write_and_its_retry_get_the_truth_and_a_read_is_still_faulted() {
    let mut pod = Pod::new(losing_replies());
    pod.pay(1, 7);
    pod.obey(Order::Lease(Lease {
        stage: Some(0),
        faults_end: Time::MAX,
        expires: Time::MAX,
        bars_hiding: true,
        lacks_writes: false,
    }));
    pod.wait(200);

    let retry = pod.post(call(2, "pay", 7));
    assert_eq!(pod.own_reply(retry), Some(done(2)));
    let another = pod.post(call(3, "pay", 8));
    assert_eq!(pod.routing(another), Routing::Forwarded);
    pod.reply(another, done(3));
    let read = pod.post(call(4, "lookup", 8));
    pod.reply(read, done(4));

    assert_eq!(pod.outcomes(), [Outcome::ToolError, Outcome::Ok, Outcome::Ok, Outcome::ToolError]);
    assert_eq!(pod.remarks(), [Remark::PeersUnsure; 2]);
}

#[test]
fn a_write_is_recalled_by_a_pod_that_only_learned_of_it_even_after_its_lease_has_lapsed() {
    let mut first = Pod::new(losing_replies());
    first.pay(1, 7);
    let [write] = &recalled(&mut first)[..] else { panic!() };
    assert_eq!(first.answers[0].1.hidden_write.map(|id| id.0), Some(write.id));

    let mut second = Pod::with_limits(mcpfault_engine::ProxyLimits::USUAL, losing_replies(), 2);
    second.obey(Order::Learn { id: 0, fact: Fact::HiddenWrite(write.clone()) });
    second.lease(0, 1000, 1000);
    second.wait(30_000);
    second.obey(plan("first", &losing_replies()));
    assert_eq!(Vec::from_iter(recalled(&mut second).iter().map(|write| write.id)), [write.id]);
}

#[test]
fn a_stored_copy_of_a_write_does_not_take_its_reply_away() {
    let mut first = Pod::new(losing_replies());
    first.pay(1, 7);
    let write = recalled(&mut first).remove(0);
    let stored = mcpfault_protocol::hidden::HiddenWrite { status: WriteStatus::Unknown, ..write.clone() };

    let mut second = Pod::with_limits(mcpfault_engine::ProxyLimits::USUAL, json!([]), 2);
    for copy in [write, stored] {
        second.obey(Order::Learn { id: 0, fact: Fact::HiddenWrite(copy) });
    }
    let retry = second.post(call(2, "pay", 7));
    assert_eq!(second.own_reply(retry), Some(done(2)));
}
