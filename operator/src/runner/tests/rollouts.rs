//! Pods that come and go while a write is hidden.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use mcpfault_protocol::{
    hidden::{GuardEvent, HiddenWrite, Protection, WriteStatus},
    link::{Fact, Notice},
};

use super::*;

fn new_pod() -> Pod {
    let status = json!({"phase": "Pending", "podIP": null, "conditions": []});
    let server =
        json!({"name": "server", "ports": [{"containerPort": 8080}], "readinessProbe": {"tcpSocket": {"port": 8080}}});
    pod("b", json!({"metadata": {"labels": {"app": "tools"}}, "spec": {"containers": [server]}, "status": status}))
}

impl RunHarness {
    fn hiding() -> RunHarness {
        let faults = json!([{"timeout": {"afterExecution": true}}]);
        let mut harness =
            RunHarness::new(json!({"spec": {"stages": [{"name": "s", "duration": "10m", "faults": faults}]}}));
        harness.run_for(500);
        harness
    }

    /// Pod `a` asks to hide a reply. True unless it is refused.
    fn hide(&mut self, id: u64, status: WriteStatus) -> bool {
        let write = HiddenWrite {
            id,
            server: "a".into(),
            tool: "pay".into(),
            call: Arc::default(),
            request: Default::default(),
            signs: Vec::new(),
            protection: Protection::Full,
            status,
            age: Duration::ZERO,
            lasts: None,
        };
        self.conductor.receive(SidecarId(1), Notice::Share { id, fact: Fact::HiddenWrite(write) }, at(self.millis));
        self.run_for(100);
        !self.orders.contains(&(SidecarId(1), Order::ShareAnswered { id, no_room: true }))
    }

    /// Whether the pod is held.
    fn admit(&mut self, pod: &Pod, is_dry_run: bool) -> bool {
        !self.reconciler.fleet.admit(pod, is_dry_run, &mut self.conductor, at(self.millis)).is_empty()
    }

    fn exposed(&self) -> Vec<String> {
        self.conductor.analysis().report().exposed_writes.into_iter().map(|write| write.unguarded_pod).collect()
    }
}

const RAN: WriteStatus = WriteStatus::Ran { reply: None };

#[test]
fn nothing_is_hidden_from_a_pods_admission_until_it_has_the_writes_so_far() {
    let mut harness = RunHarness::hiding();
    assert!(harness.hide(1, RAN));
    assert!(harness.admit(&new_pod(), false));
    assert!(!harness.hide(2, RAN) && harness.lease().bars_hiding);
    harness.on_pod(Event::Apply(new_pod()));
    harness.run_for(20_000);
    assert!(!harness.hide(3, RAN));
    assert_eq!(harness.reason(ConditionType::FaultsAllowed), "PodNotGuarded");

    let mut held = pod_with_a_sidecar("b");
    held.status.as_mut().unwrap().conditions = None;
    harness.on_pod(Event::Apply(held));
    harness.run_for(1500);
    let learned = harness.orders.iter().filter_map(|order| match order {
        (SidecarId(2), Order::Learn { fact: Fact::HiddenWrite(write), .. }) => Some(write.id),
        _ => None,
    });
    assert_eq!(learned.collect::<Vec<_>>(), [1]);
    harness.on_pod(Event::Apply(pod_with_a_sidecar("b")));
    assert!(harness.hide(4, RAN) && harness.exposed().is_empty());
}

#[test]
fn only_a_targets_pod_is_held_and_only_while_a_write_is_at_stake() {
    let mut harness = RunHarness::hiding();
    assert!(!harness.admit(&new_pod(), true));
    assert!(harness.hide(1, RAN));
    assert!(!harness.admit(&pod("other", json!({})), false));
    assert!(harness.admit(&new_pod(), true));
    assert!(harness.hide(2, RAN));
}

#[test]
fn hiding_goes_on_after_an_admitted_pod_has_failed_to_appear() {
    let mut harness = RunHarness::hiding();
    harness.admit(&new_pod(), false);
    harness.run_for(10_100);
    assert!(harness.hide(1, RAN));
}

#[test]
fn a_pod_that_is_ready_with_no_guard_exposes_the_writes_that_are_at_stake() {
    let mut harness = RunHarness::hiding();
    assert!(harness.hide(1, RAN));
    harness.on_pod(Event::Apply(pod("b", json!({}))));
    harness.run_for(300);
    assert_eq!(
        (harness.exposed(), &*harness.reason(ConditionType::SeesAllTraffic)),
        (vec!["b".into()], "WritesExposed")
    );
    harness.conductor.end(mcpfault_analysis::RunEnding::Completed, at(harness.millis));
    harness.run_for(300);
    assert!(harness.conductor.analysis().report().reasons.concat().contains("could be retried on a pod with no guard"));
}

#[test]
fn an_exposure_after_the_end_is_listed_and_leaves_the_verdict_as_it_was() {
    let mut harness = RunHarness::hiding();
    assert!(harness.hide(1, RAN));
    harness.conductor.end(mcpfault_analysis::RunEnding::Completed, at(harness.millis));
    harness.run_for(300);
    let reasons = harness.conductor.analysis().report().reasons;
    harness.on_pod(Event::Apply(pod("b", json!({}))));
    harness.run_for(300);
    assert_eq!((harness.exposed(), harness.conductor.analysis().report().reasons), (vec!["b".into()], reasons));
}

#[test]
fn a_pod_that_is_to_be_deleted_sends_its_late_commits_and_keeps_no_more() {
    let mut harness = RunHarness::hiding();
    assert!(
        harness.hide(1, WriteStatus::Deferred) && harness.reconciler.fleet.has_late_commits("a", &harness.conductor)
    );
    harness.reconciler.fleet.prepare_for_deletion("a", &mut harness.conductor, at(harness.millis));
    assert!(!harness.hide(2, WriteStatus::Deferred));
    let hurry = Order::Learn { id: 0, fact: Fact::Guard { write: 1, event: GuardEvent::Hurry } };
    assert!(harness.orders.contains(&(SidecarId(1), hurry)));
    // The eviction was refused after all.
    harness.run_for(10_100);
    assert!(harness.hide(3, WriteStatus::Deferred));
}
