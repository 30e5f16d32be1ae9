//! A fleet's decisions, on a clock that the test moves.

use mcpfault_protocol::link::{Notice, Order};
use serde_json::{Value, json};

use super::*;
use crate::fixtures::{self, at, batch, pod, pod_with_a_sidecar, pod_with_sidecars};

const FIRST: SidecarId = SidecarId(1);

struct Trial {
    fleet: Fleet,
    conductor: Conductor,
    claims: PodClaims,
    now: Time,
}

impl Trial {
    fn new(spec: Value, pods: impl IntoIterator<Item = Pod>) -> Trial {
        let resource = fixtures::resource(json!({"spec": spec}));
        let fleet = Fleet::new(&resource.spec.targets);
        let mut trial =
            Trial { fleet, conductor: fixtures::conductor(&resource), claims: PodClaims::default(), now: at(0) };
        for pod in pods {
            trial.see(0, Event::Apply(pod));
        }
        trial
    }

    fn attached(spec: Value, names: &[&str]) -> Trial {
        let mut trial = Trial::new(spec, names.iter().map(|name| pod_with_a_sidecar(name)));
        trial.attach();
        assert_eq!(trial.fleet.survey().pods.attached as usize, names.len());
        trial
    }

    fn see(&mut self, target: usize, event: Event<Pod>) {
        fixtures::with_new_sidecars(|new| self.fleet.on_pod(target, event, new, &mut self.conductor, self.now));
    }

    fn hear(&mut self, id: SidecarId, event: LinkEvent) {
        self.fleet.on_link(id, event, &mut self.conductor, self.now);
    }

    fn advance(&mut self) {
        let claimant = Claimant { uid: "test-uid".into(), namespace: "shop".into(), name: "test".into() };
        self.fleet.advance(&self.claims, &claimant, &mut self.conductor, self.now);
        self.fleet.update_survey(&self.conductor);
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
        self.fleet.survey().obstacles.iter().map(|obstacle| obstacle.reason).collect()
    }
}

#[test]
fn a_pod_gets_a_sidecar_then_a_link_then_the_plan() {
    let mut trial = Trial::new(json!({}), [pod("a", json!({}))]);
    assert_eq!(trial.tasks_at(0), ["inject mcpfault-1 into a"]);
    trial.see(0, Event::Apply(pod_with_a_sidecar("a")));
    assert_eq!(trial.tasks_at(100), ["dial a as 1"]);
    assert!(trial.conductor.take_orders().is_empty());

    trial.hear(FIRST, LinkEvent::Up);
    trial.advance();
    assert!(matches!(&trial.conductor.take_orders()[0], (FIRST, Order::Plan(plan)) if plan.server == "a"));
    assert_eq!(trial.obstacles(), ["Starting"]);

    trial.hear(FIRST, LinkEvent::Notice(Notice::Batch(batch(Redirect::Active, at(100))).into()));
    trial.advance();
    assert!(trial.obstacles().is_empty());
    assert_eq!(trial.fleet.survey().pods.attached, 1);
}

#[test]
fn a_refused_sidecar_is_reported_and_asked_for_again_after_five_seconds() {
    let mut trial = Trial::new(json!({}), [pod("a", json!({}))]);
    trial.tasks_at(0);
    trial.fleet.on_injected(&MemberId { target: 0, pod_uid: "a".into() }, Err("it violates PodSecurity".into()));
    assert!(trial.tasks_at(4900).is_empty());
    assert_eq!(trial.obstacles(), ["PodSecurity"]);
    assert_eq!(trial.tasks_at(5000), ["inject mcpfault-1 into a"]);
}

#[test]
fn a_sidecar_that_keeps_dying_is_replaced_twice() {
    let mut trial = Trial::new(json!({}), [pod("a", json!({}))]);
    let mut tasks = trial.tasks_at(0);
    for count in 1..=3 {
        trial.see(0, Event::Apply(pod_with_sidecars("a", count, json!({"terminated": {"exitCode": 137}}))));
        tasks.extend(trial.tasks_at(0));
    }
    assert_eq!(tasks, [1, 2, 3].map(|number| format!("inject mcpfault-{number} into a")));
    assert_eq!(trial.obstacles(), ["SidecarFailed"]);
}

#[test]
fn a_broken_link_is_dialled_again_and_called_unreachable_after_three_seconds() {
    let mut trial = Trial::attached(json!({}), &["a"]);
    trial.hear(FIRST, LinkEvent::Down("reset".into()));
    assert_eq!(trial.tasks_at(0), ["close 1"]);
    assert_eq!(trial.fleet.survey().pods.attached, 0);
    assert_eq!(trial.tasks_at(250), ["dial a as 1"]);

    trial.hear(FIRST, LinkEvent::Down("refused".into()));
    trial.tasks_at(2900);
    assert_eq!(trial.obstacles(), ["Starting"]);
    trial.tasks_at(3000);
    assert_eq!(trial.obstacles(), ["SidecarUnreachable"]);
}

#[test]
fn a_new_container_is_a_new_sidecar() {
    let mut trial = Trial::attached(json!({}), &["a"]);
    trial.see(0, Event::Apply(pod_with_sidecars("a", 2, json!({"running": {}}))));
    assert_eq!(trial.tasks_at(0), ["close 1", "dial a as 2"]);
    assert!(trial.conductor.redirect_status(FIRST).is_none());
}

#[test]
fn an_attached_fleet_has_no_work_until_a_redirect_changes() {
    let mut trial = Trial::attached(json!({}), &["a", "b"]);
    trial.hear(FIRST, LinkEvent::Notice(Notice::Batch(batch(Redirect::Active, at(0))).into()));
    assert!(!trial.fleet.has_work && !trial.fleet.is_survey_stale);

    trial.hear(FIRST, LinkEvent::Notice(Notice::Batch(batch(Redirect::ServerNotListening, at(0))).into()));
    trial.advance();
    assert_eq!(trial.obstacles(), ["ServerNotListening"]);
}

#[test]
fn a_pod_that_is_deleted_or_missing_from_a_new_list_is_released() {
    let mut trial = Trial::attached(json!({}), &["a", "b", "c"]);
    trial.see(0, Event::Delete(pod_with_a_sidecar("a")));
    assert_eq!(trial.tasks_at(0), ["release 1"]);
    for event in [Event::Init, Event::InitApply(pod_with_a_sidecar("c")), Event::InitDone] {
        trial.see(0, event);
    }
    assert_eq!(trial.tasks_at(0), ["release 2"]);
    assert_eq!(trial.fleet.survey().pods.selected, 1);
}

#[test]
fn no_pod_is_touched_while_another_can_never_be_attached() {
    let on_the_node = pod("b", json!({"spec": {"hostNetwork": true}}));
    let mut trial = Trial::new(json!({}), [pod("a", json!({})), on_the_node]);
    assert!(trial.tasks_at(0).is_empty());
    assert_eq!(trial.obstacles(), ["HostNetwork", "Starting"]);
}

#[test]
fn a_run_waits_for_a_pod_that_another_experiment_has() {
    let mut trial = Trial::new(json!({}), [pod("a", json!({})), pod("b", json!({}))]);
    trial.claims.claim(
        &Claimant { uid: "other-uid".into(), namespace: "shop".into(), name: "other".into() },
        &["b"],
        true,
    );
    assert!(trial.tasks_at(0).is_empty());
    assert_eq!(trial.obstacles(), ["PodBusy", "Starting"]);
    trial.claims.release("other-uid");
    assert_eq!(trial.tasks_at(100), ["inject mcpfault-1 into a", "inject mcpfault-1 into b"]);
}

#[test]
fn a_pod_that_two_targets_select_serves_only_the_first() {
    let target = |name| json!({"name": name, "selector": {"matchLabels": {"app": "tools"}}});
    let mut trial = Trial::new(json!({"targets": [target("one"), target("two")]}), [pod_with_a_sidecar("a")]);
    trial.see(1, Event::Apply(pod_with_a_sidecar("a")));
    trial.attach();
    assert_eq!(trial.obstacles(), ["OverlappingTargets"]);
    assert_eq!(trial.fleet.survey().bare_targets, [1]);
}

#[test]
fn only_the_faulty_pods_are_leased_faults() {
    let target = json!({"selector": {"matchLabels": {"app": "tools"}}, "faultyPods": 1});
    let mut trial = Trial::attached(json!({"targets": [target]}), &["a", "b", "c"]);
    trial.conductor.start(at(0));
    let orders = trial.conductor.take_orders();
    let with_faults =
        orders.iter().filter(|(_, order)| matches!(order, Order::Lease(lease) if lease.faults_end > at(0)));
    assert_eq!(with_faults.count(), 1);
    assert_eq!(trial.fleet.survey().pods.faulty, 1);
}

#[test]
fn a_live_sidecar_of_another_version_gets_no_plan_and_is_replaced_once() {
    let mut trial = Trial::new(json!({}), [pod_with_a_sidecar("a")]);
    assert_eq!(trial.tasks_at(0), ["dial a as 1"]);
    trial.hear(FIRST, LinkEvent::OtherVersion);
    assert_eq!(trial.tasks_at(100), ["retire 1", "inject mcpfault-2 into a"]);

    trial.see(0, Event::Apply(pod_with_sidecars("a", 2, json!({"running": {}}))));
    assert_eq!(trial.tasks_at(200), ["close 1", "dial a as 2"]);
    trial.hear(SidecarId(2), LinkEvent::OtherVersion);
    assert!(trial.tasks_at(9000).is_empty());
    assert!(trial.conductor.take_orders().is_empty());
    assert_eq!(trial.obstacles(), ["SidecarVersion"]);
}

#[test]
fn a_sidecar_that_rejects_its_plan_is_named() {
    let mut trial = Trial::attached(json!({}), &["a"]);
    trial.hear(FIRST, LinkEvent::Notice(Notice::PlanRejected("unknown field".into()).into()));
    assert!(trial.tasks_at(100).is_empty());
    assert_eq!(trial.obstacles(), ["RedirectFailed"]);
}
