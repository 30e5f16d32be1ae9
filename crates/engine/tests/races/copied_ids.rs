//! An id that another replica's result supplied is not taken for one that the model made up.

use mcpfault_engine::Describer;
use mcpfault_protocol::link::{Order, PodPlan};
use serde_json::{Value, json};

use crate::pod::{Pod, Routing, done, plan};

fn begin_run(pod: &mut Pod, name: &str, faults: &Value, is_in_a_cluster: bool) {
    let Order::Plan(mut plan) = plan(name, faults) else { unreachable!() };
    plan.pod = is_in_a_cluster.then(|| PodPlan { port: 8080, existing_connections: Default::default(), tls: None });
    pod.obey(Order::Plan(plan));
    pod.lease(0, 3_600_000, 7_200_000);
}

fn losing_replies_of(tool: &str) -> Value {
    json!([{"match": {"tools": [tool]}, "error": {"afterExecution": true}}])
}

/// Every invoice is paid from the one account.
fn request(tool: &str, invoice: u32) -> Value {
    let arguments = json!({"invoice_id": format!("IN-{invoice}"), "account_id": "AC-1"});
    json!({"jsonrpc": "2.0", "id": invoice, "method": "tools/call", "params": {"name": tool, "arguments": arguments}})
}

fn look_up(pod: &mut Pod, invoice: u32) {
    let channel = pod.post(request("lookup", invoice));
    let result = json!({"content": [{"type": "text", "text": format!("IN-{invoice} is due")}]});
    pod.reply(channel, json!({"jsonrpc": "2.0", "id": invoice, "result": result}));
}

/// Whether the server got it.
fn pay(pod: &mut Pod, invoice: u32) -> bool {
    pod.wait(200);
    let channel = pod.post(request("pay", invoice));
    pod.grant_all();
    let is_forwarded = pod.routing(channel) == Routing::Forwarded;
    if is_forwarded {
        pod.reply(channel, done(invoice));
        pod.peers_answer(true);
    }
    is_forwarded
}

/// Does the recorder's work, which is where a call that no fault or guard asks about is read.
fn record_calls(pod: &mut Pod) {
    let mut describer = Describer::new(pod.run.as_ref().unwrap(), false);
    for (at, event) in pod.recorder_events.drain(..) {
        describer.describe(at, event);
    }
}

#[test]
fn a_write_to_another_object_is_not_held_back_where_agents_are_known_to_copy_that_id() {
    let on = |tool: &str| json!([{"match": {"tools": [tool], "arguments": {"account_id": "AC-2"}}, "error": {}}]);
    // The first run's faults; its payments, and how many of them this pod saw looked up; whether it is a pod.
    let cases = [
        (json!([]), 9, 3, true, "forwards"),
        (on("lookup"), 9, 3, true, "forwards"),
        (json!([]), 9, 2, true, "asks"),
        (json!([]), 40, 3, true, "asks"),
        (on("pay"), 9, 9, true, "asks"),
        (on("lookup"), 9, 9, false, "asks"),
    ];
    for (faults, payments, looked_up, is_in_a_cluster, expected) in cases {
        let mut pod = Pod { keeps_recorder_events: true, ..Pod::new(json!([])) };
        begin_run(&mut pod, "quiet", &faults, is_in_a_cluster);
        for invoice in 0..payments {
            if invoice < looked_up {
                look_up(&mut pod, invoice);
            }
            assert!(pay(&mut pod, invoice));
        }
        record_calls(&mut pod);

        begin_run(&mut pod, "faulty", &losing_replies_of("pay"), is_in_a_cluster);
        assert!(pay(&mut pod, 100));
        let found = if pay(&mut pod, 101) { "forwards" } else { "asks" };
        assert_eq!(found, expected, "{faults}, {looked_up} of {payments}, {is_in_a_cluster}");
        assert!(!pay(&mut pod, 100));
    }
}

#[test]
fn the_guard_of_an_earlier_run_does_not_wear_down_what_a_pod_has_learned() {
    let mut pod = Pod { keeps_recorder_events: true, ..Pod::new(json!([])) };
    begin_run(&mut pod, "refunds", &losing_replies_of("refund"), true);
    for invoice in 0..3 {
        look_up(&mut pod, invoice);
        assert!(pay(&mut pod, invoice));
    }
    record_calls(&mut pod);
    let refund = pod.post(request("refund", 50));
    pod.grant_all();
    pod.reply(refund, done(50));
    pod.peers_answer(true);

    begin_run(&mut pod, "payments", &losing_replies_of("pay"), true);
    assert!((100..140).all(|invoice| pay(&mut pod, invoice)));
}
