//! The guard's races, as plain sequences of events.

use std::{collections::HashMap, sync::Arc};

use mcpfault_protocol::sameness::Fingerprint;
use serde_json::json;

use super::{decide::Refusal, *};
use crate::fingerprint::tests::print;

const WINDOW: Duration = Duration::from_secs(60);
const ROOM: usize = 1 << 20;

fn at(millis: i64) -> Time {
    Time(1_800_000_000_000_000 + millis * 1000)
}

fn payment(person: u8, invoice: u8, reason: &str) -> Arc<Fingerprint> {
    Arc::new(print("pay", json!({"invoice_id": invoice, "reason": reason}), &format!("/mcp\nx-user-id: {person}")))
}

fn hidden(id: u64, call: &Arc<Fingerprint>, fate: Fate) -> HiddenWrite {
    let (server, tool) = ("s".into(), "pay".into());
    HiddenWrite {
        id,
        server,
        tool,
        call: call.clone(),
        request: Default::default(),
        signs: Vec::new(),
        protection: Protection::Full,
        fate,
        age: Duration::ZERO,
        lasts: None,
    }
}

fn ran(reply: &str) -> Fate {
    Fate::Ran { reply: Some(reply.into()) }
}

fn decide(guard: &mut Guard, call: &Fingerprint, millis: i64) -> Decision {
    guard.decide(&Incoming { call, arrived: at(millis), seems_to_read: false, course: Course::Clear }, at(millis))
}

/// A guard that took write 1 at time 0.
fn guarding(call: &Arc<Fingerprint>) -> Guard {
    let mut guard = Guard::new(ROOM, WINDOW);
    assert!(guard.expect(hidden(1, call, Fate::Running), at(0)));
    guard
}

fn is_replay(decision: Decision) -> bool {
    matches!(decision, Decision::Replay { .. })
}

#[test]
fn a_retry_just_after_a_slow_servers_answer_is_no_copy_of_the_first_call() {
    let call = payment(1, 1, "due");
    let mut guard = guarding(&call);
    guard.record_fate(1, ran("paid"), Vec::new(), at(3000));
    assert!(is_replay(decide(&mut guard, &call, 3050)));
}

#[test]
fn only_a_copy_that_comes_before_any_answer_runs() {
    let call = payment(1, 1, "due");
    let mut guard = guarding(&call);
    assert_eq!(decide(&mut guard, &call, 5), Decision::Forward);
    guard.record_fate(1, ran("paid"), Vec::new(), at(10));
    guard.client_gave_up(1, at(10));
    assert!(is_replay(decide(&mut guard, &call, 15)));
}

#[test]
fn a_retry_waits_for_the_server_and_is_refused_if_that_takes_too_long() {
    let call = payment(1, 1, "due");
    let mut guard = guarding(&call);
    let retry = Incoming { call: &call, arrived: at(500), seems_to_read: false, course: Course::Clear };
    assert_eq!(guard.decide(&retry, at(500)), Decision::Wait);
    assert_eq!(
        guard.decide(&retry, at(500) + Guard::MAX_WAIT),
        Decision::Refuse { why: Refusal::MayHaveRun, write: 1 }
    );
}

#[test]
fn a_held_reply_that_is_delivered_ends_the_entry_unless_a_retry_came_first() {
    let call = payment(1, 1, "due");
    for retried in [false, true] {
        let mut guard = guarding(&call);
        guard.record_fate(1, ran("paid"), Vec::new(), at(10));
        if retried {
            decide(&mut guard, &call, 500);
        }
        guard.reply_sent(1, at(1000));
        assert_eq!(decide(&mut guard, &call, 2000) == Decision::Forward, !retried);
    }
}

#[test]
fn the_window_counts_from_when_the_agent_gave_up_and_the_runs_end_cuts_it_short() {
    let call = payment(1, 1, "due");
    let mut guard = Guard::new(ROOM, Duration::from_secs(600));
    guard.expect(hidden(1, &call, Fate::Ran { reply: None }), at(0));
    guard.client_gave_up(1, at(900_000));
    assert_ne!(decide(&mut guard, &call, 1_499_000), Decision::Forward);
    assert_eq!(decide(&mut guard, &call, 1_501_000), Decision::Forward);
    guard.run_ended(at(900_000));
    guard.tidy(at(1_019_000));
    assert!(!guard.is_empty());
    guard.tidy(at(1_021_000));
    assert!(guard.is_empty());
}

#[test]
fn a_pod_with_no_room_for_a_reply_refuses_and_one_with_no_room_at_all_says_so() {
    let (call, large) = (payment(1, 1, "due"), "x".repeat(ROOM));
    let mut guard = Guard::new(ROOM, WINDOW);
    assert!(guard.learn(hidden(1, &call, ran(&large)), at(0)));
    assert_eq!(decide(&mut guard, &call, 500), Decision::Refuse { why: Refusal::HasRun, write: 1 });
    let other = payment(1, 2, "due");
    let kept = (2..10_000).take_while(|id| guard.learn(hidden(*id, &other, Fate::Unknown), at(0))).count();
    assert!((500..2000).contains(&kept), "{kept}");
    assert_ne!(decide(&mut guard, &call, 600), Decision::Forward);
}

/// Three pods, with the little that the proxy around a guard does. News reaches the others in order, but late.
struct Fleet {
    guards: Vec<Guard>,
    /// What each pod has yet to hear.
    inboxes: Vec<Vec<Fact>>,
    now: i64,
}

impl Fleet {
    fn pass_on(&mut self, from: usize) {
        let news = self.guards[from].take_news();
        for (_, inbox) in self.inboxes.iter_mut().enumerate().filter(|(pod, _)| *pod != from) {
            inbox.extend(news.clone());
        }
    }

    fn hear(&mut self, pod: usize) {
        for fact in std::mem::take(&mut self.inboxes[pod]) {
            match fact {
                Fact::HiddenWrite(write) => assert!(self.guards[pod].learn(write, at(self.now))),
                Fact::Guard { write, event } => drop(self.guards[pod].apply(write, event, at(self.now))),
                Fact::Listed { .. } | Fact::Banned { .. } => {}
            }
        }
    }

    /// A reply is hidden only once every pod knows of it.
    fn hide(&mut self, pod: usize, id: u64, fate: Fate) {
        self.guards[pod].record_fate(id, fate, Vec::new(), at(self.now));
        self.guards[pod].announce(id, at(self.now));
        self.pass_on(pod);
        for pod in 0..self.guards.len() {
            self.hear(pod);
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
        let mut fleet = Fleet { guards, inboxes: vec![Vec::new(); 3], now: 0 };
        // The writes that are with the server, and those whose replies have been hidden, with when they arrived.
        let (mut running, mut lost) = (Vec::new(), HashMap::new());
        let mut waiting_clients = Vec::new();
        for id in 1..60 {
            fleet.now += rng.i64(1..400);
            let pod = rng.usize(..3);
            match rng.u8(..6) {
                0 => fleet.hear(pod),
                1 if !running.is_empty() => {
                    let (pod, id, write, arrived) = running.swap_remove(rng.usize(..running.len()));
                    fleet.hide(pod, id, ran(&format!("{write:?}")));
                    lost.entry(write).or_insert(arrived);
                    waiting_clients.push((pod, id));
                }
                2 if !waiting_clients.is_empty() => {
                    let (pod, id) = waiting_clients.swap_remove(rng.usize(..waiting_clients.len()));
                    fleet.guards[pod].client_gave_up(id, at(fleet.now));
                    fleet.pass_on(pod);
                }
                _ => {
                    let write = (rng.u8(..3), rng.u8(..3));
                    let call = &wordings[&write][rng.usize(..2)];
                    let is_known = lost.contains_key(&write) || running.iter().any(|(_, _, own, _)| *own == write);
                    let is_a_retry = lost.get(&write).is_some_and(|arrived| fleet.now - arrived > 100);
                    match decide(&mut fleet.guards[pod], call, fleet.now) {
                        Decision::Forward | Decision::ForwardInDoubt => {
                            assert!(!is_a_retry, "seed {seed}: {write:?} ran twice");
                            if rng.bool() {
                                fleet.guards[pod].expect(hidden(id, call, Fate::Running), at(fleet.now));
                                fleet.guards[pod].announce(id, at(fleet.now));
                                running.push((pod, id, write, fleet.now));
                            }
                        }
                        _ if !is_known => panic!("seed {seed}: {write:?} was new, and was held back"),
                        Decision::Replay { reply, .. } => {
                            assert_eq!(*reply, format!("{write:?}"), "seed {seed}");
                            replays += 1;
                        }
                        Decision::Refuse { .. } | Decision::Ask { .. } => refusals += 1,
                        Decision::Wait => {}
                    }
                    fleet.pass_on(pod);
                }
            }
        }
    }
    assert!(replays > 300 && refusals > 300, "{replays} {refusals}");
}
