//! The guard's races, as plain sequences of events.

use std::{collections::HashMap, sync::Arc};

use mcpfault_protocol::sameness::Fingerprint;
use serde_json::json;

use super::{decide::RefusalReason, *};
use crate::fingerprint::tests::fingerprint_of;

const WINDOW: Duration = Duration::from_secs(60);
const ROOM: usize = 1 << 20;

fn at(millis: i64) -> Time {
    Time(1_800_000_000_000_000 + millis * 1000)
}

fn payment(person: u8, invoice: u8, reason: &str) -> Arc<Fingerprint> {
    Arc::new(fingerprint_of(
        "pay",
        json!({"invoice_id": invoice, "reason": reason}),
        &format!("/mcp\nx-user-id: {person}"),
    ))
}

fn hidden(id: u64, call: &Arc<Fingerprint>, status: WriteStatus) -> HiddenWrite {
    let (server, tool) = ("s".into(), "pay".into());
    HiddenWrite {
        id,
        server,
        tool,
        call: call.clone(),
        request: Default::default(),
        signs: Vec::new(),
        protection: Protection::Full,
        status,
        age: Duration::ZERO,
        lasts: None,
    }
}

fn ran(reply: &str) -> WriteStatus {
    WriteStatus::Ran { reply: Some(reply.into()) }
}

fn decide(guard: &mut Guard, call: &Fingerprint, millis: i64) -> GuardDecision {
    guard.decide(
        &IncomingCall { call, arrived: at(millis), seems_to_read: false, impact: FaultImpact::None },
        at(millis),
    )
}

/// A guard that took write 1 at time 0.
fn guarding(call: &Arc<Fingerprint>) -> Guard {
    let mut guard = Guard::new(ROOM, WINDOW);
    assert!(guard.track_own_write(hidden(1, call, WriteStatus::Running), at(0)));
    guard
}

fn is_replay(decision: GuardDecision) -> bool {
    matches!(decision, GuardDecision::Replay { .. })
}

#[test]
fn a_retry_just_after_a_slow_servers_answer_is_no_copy_of_the_first_call() {
    let call = payment(1, 1, "due");
    let mut guard = guarding(&call);
    guard.record_status(1, ran("paid"), Vec::new(), at(3000));
    assert!(is_replay(decide(&mut guard, &call, 3050)));
}

#[test]
fn only_a_copy_that_comes_before_any_answer_runs() {
    let call = payment(1, 1, "due");
    let mut guard = guarding(&call);
    assert_eq!(decide(&mut guard, &call, 5), GuardDecision::Forward);
    guard.record_status(1, ran("paid"), Vec::new(), at(10));
    guard.client_gave_up(1, at(10));
    assert!(is_replay(decide(&mut guard, &call, 15)));
}

#[test]
fn a_retry_waits_for_the_server_and_is_refused_if_that_takes_too_long() {
    let call = payment(1, 1, "due");
    let mut guard = guarding(&call);
    let retry = IncomingCall { call: &call, arrived: at(500), seems_to_read: false, impact: FaultImpact::None };
    assert_eq!(guard.decide(&retry, at(500)), GuardDecision::Wait);
    assert_eq!(
        guard.decide(&retry, at(500) + Guard::MAX_WAIT),
        GuardDecision::Refuse { why: RefusalReason::MayHaveRun, write: 1 }
    );
}

#[test]
fn a_held_reply_that_is_delivered_ends_the_entry_unless_a_retry_came_first() {
    let call = payment(1, 1, "due");
    for retried in [false, true] {
        let mut guard = guarding(&call);
        guard.record_status(1, ran("paid"), Vec::new(), at(10));
        if retried {
            decide(&mut guard, &call, 500);
        }
        guard.reply_sent(1, at(1000));
        assert_eq!(decide(&mut guard, &call, 2000) == GuardDecision::Forward, !retried);
    }
}

#[test]
fn the_window_counts_from_when_the_agent_gave_up_and_the_runs_end_cuts_it_short() {
    let call = payment(1, 1, "due");
    let mut guard = Guard::new(ROOM, Duration::from_secs(600));
    guard.track_own_write(hidden(1, &call, WriteStatus::Ran { reply: None }), at(0));
    guard.client_gave_up(1, at(900_000));
    assert_ne!(decide(&mut guard, &call, 1_499_000), GuardDecision::Forward);
    assert_eq!(decide(&mut guard, &call, 1_501_000), GuardDecision::Forward);
    guard.run_ended(at(900_000));
    guard.prune(at(1_019_000));
    assert!(!guard.is_empty());
    guard.prune(at(1_021_000));
    assert!(guard.is_empty());
}

#[test]
fn a_pod_with_no_room_for_a_reply_refuses_and_one_with_no_room_at_all_says_so() {
    let (call, large) = (payment(1, 1, "due"), "x".repeat(ROOM));
    let mut guard = Guard::new(ROOM, WINDOW);
    assert!(guard.learn(hidden(1, &call, ran(&large)), at(0)));
    assert_eq!(decide(&mut guard, &call, 500), GuardDecision::Refuse { why: RefusalReason::HasRun, write: 1 });
    let other = payment(1, 2, "due");
    let kept = (2..10_000).take_while(|id| guard.learn(hidden(*id, &other, WriteStatus::Unknown), at(0))).count();
    assert!((500..2000).contains(&kept), "{kept}");
    assert_ne!(decide(&mut guard, &call, 600), GuardDecision::Forward);
}

/// Three pods, with the little that the proxy around a guard does. News reaches the others in order, but late.
struct GuardedPods {
    guards: Vec<Guard>,
    /// What each pod has yet to hear.
    inboxes: Vec<Vec<Fact>>,
    now: i64,
}

impl GuardedPods {
    fn send_updates(&mut self, from: usize) {
        let updates = self.guards[from].take_updates();
        for (_, inbox) in self.inboxes.iter_mut().enumerate().filter(|(pod, _)| *pod != from) {
            inbox.extend(updates.clone());
        }
    }

    fn read_inbox(&mut self, pod: usize) {
        for fact in std::mem::take(&mut self.inboxes[pod]) {
            match fact {
                Fact::HiddenWrite(write) => assert!(self.guards[pod].learn(write, at(self.now))),
                Fact::Guard { write, event } => drop(self.guards[pod].apply(write, event, at(self.now))),
                Fact::Listed { .. } | Fact::Banned { .. } | Fact::Task(_) => {}
            }
        }
    }

    /// A reply is hidden only once every pod knows of it.
    fn hide(&mut self, pod: usize, id: u64, status: WriteStatus) {
        self.guards[pod].record_status(id, status, Vec::new(), at(self.now));
        self.guards[pod].announce(id, at(self.now));
        self.send_updates(pod);
        for pod in 0..self.guards.len() {
            self.read_inbox(pod);
        }
    }
}

#[test]
fn in_any_order_no_hidden_write_runs_twice_no_reply_crosses_people_and_no_new_write_is_held_back() {
    let wordings: HashMap<_, _> = (0..3)
        .flat_map(|person| (0..3).map(move |invoice| (person, invoice)))
        .map(|(person, invoice)| {
            ((person, invoice), ["due", "late fee"].map(|reason| payment(person, invoice, reason)))
        })
        .collect();
    let (mut replays, mut refusals) = (0, 0);
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let guards = (0..3).map(|_| Guard::new(ROOM, WINDOW)).collect();
        let mut pods = GuardedPods { guards, inboxes: vec![Vec::new(); 3], now: 0 };
        // The writes that are with the server, and those whose replies have been hidden, with when they arrived.
        let (mut running, mut lost) = (Vec::new(), HashMap::new());
        let mut waiting_clients = Vec::new();
        for id in 1..60 {
            pods.now += rng.i64(1..400);
            let pod = rng.usize(..3);
            match rng.u8(..6) {
                0 => pods.read_inbox(pod),
                1 if !running.is_empty() => {
                    let (pod, id, write, arrived) = running.swap_remove(rng.usize(..running.len()));
                    pods.hide(pod, id, ran(&format!("{write:?}")));
                    lost.entry(write).or_insert(arrived);
                    waiting_clients.push((pod, id));
                }
                2 if !waiting_clients.is_empty() => {
                    let (pod, id) = waiting_clients.swap_remove(rng.usize(..waiting_clients.len()));
                    pods.guards[pod].client_gave_up(id, at(pods.now));
                    pods.send_updates(pod);
                }
                _ => {
                    let write = (rng.u8(..3), rng.u8(..3));
                    let call = &wordings[&write][rng.usize(..2)];
                    let is_known = lost.contains_key(&write) || running.iter().any(|(_, _, own, _)| *own == write);
                    let is_a_retry = lost.get(&write).is_some_and(|arrived| pods.now - arrived > 100);
                    match decide(&mut pods.guards[pod], call, pods.now) {
                        GuardDecision::Forward | GuardDecision::ForwardInDoubt => {
                            assert!(!is_a_retry, "seed {seed}: {write:?} ran twice");
                            if rng.bool() {
                                pods.guards[pod].track_own_write(hidden(id, call, WriteStatus::Running), at(pods.now));
                                pods.guards[pod].announce(id, at(pods.now));
                                running.push((pod, id, write, pods.now));
                            }
                        }
                        _ if !is_known => panic!("seed {seed}: {write:?} was new, and was held back"),
                        GuardDecision::Replay { reply, .. } => {
                            assert_eq!(*reply, format!("{write:?}"), "seed {seed}");
                            replays += 1;
                        }
                        GuardDecision::Refuse { .. } | GuardDecision::Ask { .. } => refusals += 1,
                        GuardDecision::Wait => {}
                    }
                    pods.send_updates(pod);
                }
            }
        }
    }
    assert!(replays > 300 && refusals > 300, "{replays} {refusals}");
}
