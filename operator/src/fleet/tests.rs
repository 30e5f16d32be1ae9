//! A fleet's decisions, on a clock that the test moves.

use mcpfault_protocol::link::{Notice, Order};
use serde_json::{Value, json};

use super::*;
use crate::fixtures::{self, at, batch, pod, pod_with_a_sidecar, pod_with_sidecars};

const FIRST: SidecarId = SidecarId(1);

struct FleetHarness {
    fleet: Fleet,
    conductor: Conductor,
    claims: PodClaims,
    now: Time,
}

impl FleetHarness {
    fn new(spec: Value, pods: impl IntoIterator<Item = Pod>) -> FleetHarness {
        let resource = fixtures::resource(json!({"spec": spec}));
        let fleet = Fleet::new(&resource.spec.targets);
        let mut harness =
            FleetHarness { fleet, conductor: fixtures::conductor(&resource), claims: PodClaims::default(), now: at(0) };
        for pod in pods {
            harness.on_pod(0, Event::Apply(pod));
        }
        harness
    }

    fn attached(spec: Value, names: &[&str]) -> FleetHarness {
        let mut harness = FleetHarness::new(spec, names.iter().map(|name| pod_with_a_sidecar(name)));
        harness.attach();
        assert_eq!(harness.fleet.summary().pods.attached as usize, names.len());
        harness
    }

    fn on_pod(&mut self, target: usize, event: Event<Pod>) {
        fixtures::with_new_sidecars(|new| self.fleet.on_pod(target, event, new, &mut self.conductor, self.now));
    }

    fn on_link(&mut self, id: SidecarId, event: LinkEvent) {
        self.fleet.on_link(id, event, &mut self.conductor, self.now);
    }

    fn advance(&mut self) {
        let claimant = Claimant { uid: "test-uid".into(), namespace: "shop".into(), name: "test".into() };
        self.fleet.advance(&self.claims, &claimant, &mut self.conductor, self.now);
        self.fleet.update_summary(&self.conductor);
    }

    fn tasks_at(&mut self, millis: i64) -> Vec<String> {
        self.now = at(millis);
        self.advance();
        fixtures::take_tasks(&mut self.fleet)
    }

    /// One round dials, one hands out the plan, and one sees the redirect.
    fn attach(&mut self) {
        for _ in 0..3 {
            self.advance();
            fixtures::answer(&mut self.fleet, &mut self.conductor, self.now);
        }
    }

    fn obstacles(&self) -> Vec<&str> {
        self.fleet.summary().obstacles.iter().map(|obstacle| obstacle.reason).collect()
    }
}

#[test]
fn a_pod_gets_a_sidecar_then_a_link_then_the_plan() {
    let mut harness = FleetHarness::new(json!({}), [pod("a", json!({}))]);
    assert_eq!(harness.tasks_at(0), ["inject mcpfault-1 into a"]);
    harness.on_pod(0, Event::Apply(pod_with_a_sidecar("a")));
    assert_eq!(harness.tasks_at(100), ["dial a as 1"]);
    assert!(harness.conductor.take_orders().is_empty());

    harness.on_link(FIRST, LinkEvent::Up);
    harness.advance();
    assert!(matches!(&harness.conductor.take_orders()[0], (FIRST, Order::Plan(plan)) if plan.server == "a"));
    assert_eq!(harness.obstacles(), ["Starting"]);

    harness.on_link(FIRST, LinkEvent::Notice(Notice::Batch(batch(Redirect::Active, at(100))).into()));
    harness.advance();
    assert!(harness.obstacles().is_empty());
    assert_eq!(harness.fleet.summary().pods.attached, 1);
}

#[test]
fn a_refused_sidecar_is_reported_and_asked_for_again_after_five_seconds() {
    let mut harness = FleetHarness::new(json!({}), [pod("a", json!({}))]);
    harness.tasks_at(0);
    harness.fleet.on_injected(&MemberId { target: 0, pod_uid: "a".into() }, Err("it violates PodSecurity".into()));
    assert!(harness.tasks_at(4900).is_empty());
    assert_eq!(harness.obstacles(), ["PodSecurity"]);
    assert_eq!(harness.tasks_at(5000), ["inject mcpfault-1 into a"]);
}

#[test]
fn a_sidecar_that_keeps_dying_is_replaced_twice() {
    let mut harness = FleetHarness::new(json!({}), [pod("a", json!({}))]);
    let mut tasks = harness.tasks_at(0);
    for count in 1..=3 {
        harness.on_pod(0, Event::Apply(pod_with_sidecars("a", count, json!({"terminated": {"exitCode": 137}}))));
        tasks.extend(harness.tasks_at(0));
    }
    assert_eq!(tasks, [1, 2, 3].map(|number| format!("inject mcpfault-{number} into a")));
    assert_eq!(harness.obstacles(), ["SidecarFailed"]);
}

#[test]
fn a_broken_link_is_dialled_again_and_called_unreachable_after_three_seconds() {
    let mut harness = FleetHarness::attached(json!({}), &["a"]);
    harness.on_link(FIRST, LinkEvent::Down("reset".into()));
    assert_eq!(harness.tasks_at(0), ["close 1"]);
    assert_eq!(harness.fleet.summary().pods.attached, 0);
    assert_eq!(harness.tasks_at(250), ["dial a as 1"]);

    harness.on_link(FIRST, LinkEvent::Down("refused".into()));
    harness.tasks_at(2900);
    assert_eq!(harness.obstacles(), ["Starting"]);
    harness.tasks_at(3000);
    assert_eq!(harness.obstacles(), ["SidecarUnreachable"]);
}

#[test]
fn a_new_container_is_a_new_sidecar() {
    let mut harness = FleetHarness::attached(json!({}), &["a"]);
    harness.on_pod(0, Event::Apply(pod_with_sidecars("a", 2, json!({"running": {}}))));
    assert_eq!(harness.tasks_at(0), ["close 1", "dial a as 2"]);
    assert!(harness.conductor.redirect_status(FIRST).is_none());
}

#[test]
fn an_attached_fleet_has_no_work_until_a_redirect_changes() {
    let mut harness = FleetHarness::attached(json!({}), &["a", "b"]);
    harness.on_link(FIRST, LinkEvent::Notice(Notice::Batch(batch(Redirect::Active, at(0))).into()));
    assert!(!harness.fleet.has_work && !harness.fleet.is_summary_stale);

    harness.on_link(FIRST, LinkEvent::Notice(Notice::Batch(batch(Redirect::ServerNotListening, at(0))).into()));
    harness.advance();
    assert_eq!(harness.obstacles(), ["ServerNotListening"]);
}

#[test]
fn a_pod_that_is_deleted_or_missing_from_a_new_list_is_released() {
    let mut harness = FleetHarness::attached(json!({}), &["a", "b", "c"]);
    harness.on_pod(0, Event::Delete(pod_with_a_sidecar("a")));
    assert_eq!(harness.tasks_at(0), ["release 1"]);
    for event in [Event::Init, Event::InitApply(pod_with_a_sidecar("c")), Event::InitDone] {
        harness.on_pod(0, event);
    }
    assert_eq!(harness.tasks_at(0), ["release 2"]);
    assert_eq!(harness.fleet.summary().pods.selected, 1);
}

#[test]
fn no_pod_is_touched_while_another_can_never_be_attached() {
    let on_the_node = pod("b", json!({"spec": {"hostNetwork": true}}));
    let mut harness = FleetHarness::new(json!({}), [pod("a", json!({})), on_the_node]);
    assert!(harness.tasks_at(0).is_empty());
    assert_eq!(harness.obstacles(), ["HostNetwork", "Starting"]);
}

#[test]
fn a_run_waits_for_a_pod_that_another_experiment_has() {
    let mut harness = FleetHarness::new(json!({}), [pod("a", json!({})), pod("b", json!({}))]);
    harness.claims.claim(
        &Claimant { uid: "other-uid".into(), namespace: "shop".into(), name: "other".into() },
        &["b"],
        true,
    );
    assert!(harness.tasks_at(0).is_empty());
    assert_eq!(harness.obstacles(), ["PodBusy", "Starting"]);
    harness.claims.release("other-uid");
    assert_eq!(harness.tasks_at(100), ["inject mcpfault-1 into a", "inject mcpfault-1 into b"]);
}

#[test]
fn a_pod_that_two_targets_select_serves_only_the_first() {
    let target = |name| json!({"name": name, "selector": {"matchLabels": {"app": "tools"}}});
    let mut harness = FleetHarness::new(json!({"targets": [target("one"), target("two")]}), [pod_with_a_sidecar("a")]);
    harness.on_pod(1, Event::Apply(pod_with_a_sidecar("a")));
    harness.attach();
    assert_eq!(harness.obstacles(), ["OverlappingTargets"]);
    assert_eq!(harness.fleet.summary().unattached_targets, [1]);
}

#[test]
fn only_the_faulty_pods_are_leased_faults() {
    let target = json!({"selector": {"matchLabels": {"app": "tools"}}, "faultyPods": 1});
    let mut harness = FleetHarness::attached(json!({"targets": [target]}), &["a", "b", "c"]);
    harness.conductor.start(at(0));
    let orders = harness.conductor.take_orders();
    let with_faults =
        orders.iter().filter(|(_, order)| matches!(order, Order::Lease(lease) if lease.faults_end > at(0)));
    assert_eq!(with_faults.count(), 1);
    assert_eq!(harness.fleet.summary().pods.faulty, 1);
}

#[test]
fn a_live_sidecar_of_another_version_gets_no_plan_and_is_replaced_once() {
    let mut harness = FleetHarness::new(json!({}), [pod_with_a_sidecar("a")]);
    assert_eq!(harness.tasks_at(0), ["dial a as 1"]);
    harness.on_link(FIRST, LinkEvent::OtherVersion);
    assert_eq!(harness.tasks_at(100), ["retire 1", "inject mcpfault-2 into a"]);

    harness.on_pod(0, Event::Apply(pod_with_sidecars("a", 2, json!({"running": {}}))));
    assert_eq!(harness.tasks_at(200), ["close 1", "dial a as 2"]);
    harness.on_link(SidecarId(2), LinkEvent::OtherVersion);
    assert!(harness.tasks_at(9000).is_empty());
    assert!(harness.conductor.take_orders().is_empty());
    assert_eq!(harness.obstacles(), ["SidecarVersion"]);
}

#[test]
fn a_sidecar_that_rejects_its_plan_is_named() {
    let mut harness = FleetHarness::attached(json!({}), &["a"]);
    harness.on_link(FIRST, LinkEvent::Notice(Notice::PlanRejected("unknown field".into()).into()));
    assert!(harness.tasks_at(100).is_empty());
    assert_eq!(harness.obstacles(), ["RedirectFailed"]);
}
