//! What the conductor passes between the guards of several pods, and keeps for those that join later.
#![cfg(test)]

#[path = "../../analysis/tests/script/mod.rs"]
mod script;

use std::{sync::Arc, time::Duration};

use mcpfault_analysis::{RecordOrigin, RunEnding};
use mcpfault_conductor::{Conductor, SidecarId};
use mcpfault_protocol::{
    digest::HashKey,
    hidden::{GuardEvent, HiddenWrite, Protection, WriteStatus},
    link::{Batch, Fact, Notice, Order},
};
use script::at;

const MIB: usize = 1 << 20;

/// `retryWindow` is 5 s.
fn with_pods(pods: u64) -> Conductor {
    let mut conductor = Conductor::new("run".into(), Arc::new(script::experiment("")), HashKey::from_seed(0));
    for pod in 0..pods {
        join(&mut conductor, pod, 0);
    }
    conductor.start(at(0));
    conductor.take_orders();
    conductor
}

/// The writes that the new pod is told of.
fn join(conductor: &mut Conductor, pod: u64, now: i64) -> Vec<HiddenWrite> {
    conductor.join(SidecarId(pod), RecordOrigin { server: "s".into(), pod: pod.to_string() }, None, at(now));
    writes_in(conductor.take_orders())
}

fn writes_in(orders: Vec<(SidecarId, Order)>) -> Vec<HiddenWrite> {
    let write = |(_, order)| match order {
        Order::Learn { fact: Fact::HiddenWrite(write), .. } => Some(write),
        _ => None,
    };
    orders.into_iter().filter_map(write).collect()
}

/// Pod 0 shares a write whose agent is still waiting.
fn share(conductor: &mut Conductor, id: u64, status: WriteStatus) -> Vec<(SidecarId, Order)> {
    let write = HiddenWrite {
        id,
        server: "s".into(),
        tool: "pay".into(),
        call: Arc::default(),
        request: Default::default(),
        signs: Vec::new(),
        protection: Protection::Full,
        status,
        age: Duration::ZERO,
        lasts: None,
    };
    conductor.receive(SidecarId(0), Notice::Share { id, fact: Fact::HiddenWrite(write) }, at(0));
    conductor.take_orders()
}

fn share_event(conductor: &mut Conductor, pod: u64, event: GuardEvent, now: i64) {
    conductor.receive(SidecarId(pod), Notice::Share { id: 0, fact: Fact::Guard { write: 1, event } }, at(now));
}

fn ran(bytes: usize) -> WriteStatus {
    WriteStatus::Ran { reply: Some("x".repeat(bytes).into()) }
}

#[test]
fn a_reply_is_not_hidden_if_one_pod_has_no_room_or_leaves_without_a_word() {
    for (answer, wanted) in [(Some(false), false), (Some(true), true), (None, true)] {
        let mut conductor = with_pods(3);
        let Some((_, Order::Learn { id, .. })) = share(&mut conductor, 1, ran(10)).pop() else { panic!() };
        conductor.receive(SidecarId(1), Notice::Learned { id, no_room: false }, at(1));
        assert_eq!(conductor.take_orders(), []);
        match answer {
            Some(no_room) => conductor.receive(SidecarId(2), Notice::Learned { id, no_room }, at(1)),
            None => conductor.leave(SidecarId(2), at(1)),
        }
        assert_eq!(conductor.take_orders(), [(SidecarId(0), Order::ShareAnswered { id: 1, no_room: wanted })]);
    }
}

#[test]
fn a_pod_that_joins_learns_of_a_reply_that_has_been_held_for_longer_than_the_window() {
    let mut conductor = with_pods(1);
    share(&mut conductor, 1, ran(10));
    conductor.tick(at(60_000));
    let [write] = &join(&mut conductor, 1, 60_000)[..] else { panic!() };
    assert_eq!((write.age, write.lasts), (Duration::from_secs(60), None));
    share_event(&mut conductor, 0, GuardEvent::GaveUp, 61_000);
    assert_eq!(join(&mut conductor, 2, 63_000)[0].lasts, Some(Duration::from_secs(3)));
    // It outlasts its window until its agent has been shown it.
    assert_eq!(join(&mut conductor, 3, 66_001)[0].lasts, Some(Duration::ZERO));
    share_event(&mut conductor, 0, GuardEvent::Shown, 66_002);
    assert_eq!(join(&mut conductor, 4, 66_003), []);
}

#[test]
fn a_large_reply_is_not_copied_for_every_pod_of_a_large_fleet() {
    for (pods, copied) in [(3, 2 * MIB), (500, 0)] {
        let writes = writes_in(share(&mut with_pods(pods), 1, ran(MIB)));
        let bytes: usize = writes.iter().filter_map(|write| write.status.reply()).map(|reply| reply.len()).sum();
        assert_eq!((writes.len() as u64, bytes), (pods - 1, copied));
    }
}

#[test]
fn when_the_conductor_is_full_replies_go_and_no_write_does() {
    let mut conductor = with_pods(1);
    for id in 1..=50 {
        share(&mut conductor, id, ran(MIB));
    }
    let writes = join(&mut conductor, 1, 0);
    assert_eq!(writes.len(), 50);
    assert!(writes.iter().map(HiddenWrite::bytes).sum::<usize>() <= 32 * MIB);
}

#[test]
fn the_open_write_of_a_pod_that_dies_is_guarded_for_one_more_window() {
    let mut conductor = with_pods(2);
    share(&mut conductor, 1, WriteStatus::Deferred);
    conductor.leave(SidecarId(0), at(1000));
    let [write] = &writes_in(conductor.take_orders())[..] else { panic!() };
    assert_eq!((&write.status, write.lasts), (&WriteStatus::Unknown, Some(Duration::from_secs(5))));
}

#[test]
fn guards_go_on_telling_each_other_after_the_verdict_until_they_are_emptied() {
    let mut conductor = with_pods(2);
    share(&mut conductor, 1, ran(10));
    conductor.end(RunEnding::Aborted("stop".into()), at(1000));
    for pod in 0..2 {
        conductor.receive(
            SidecarId(pod),
            Notice::Batch(Batch { run: "run".into(), last: true, ..Batch::default() }),
            at(1000),
        );
    }
    conductor.take_orders();
    assert!(conductor.is_finished() && conductor.is_guarding(at(5900)) && !conductor.is_guarding(at(6100)));
    share_event(&mut conductor, 1, GuardEvent::Replayed, 2000);
    assert!(matches!(conductor.take_orders()[..], [(SidecarId(0), Order::Learn { .. })]));
    conductor.empty_guards();
    assert_eq!(conductor.take_orders(), [0, 1].map(|pod| (SidecarId(pod), Order::EmptyGuard)));
    assert!(!conductor.is_guarding(at(2000)));
}
