//! A run's decisions from Pending to its end, on a clock that the test moves.

mod holding_back;
mod rollouts;

use clap::Parser;
use kube::runtime::watcher::Event;
use mcpfault_analysis::report::Report;
use mcpfault_cluster::attach::limits::Limits;
use mcpfault_conductor::{Conductor, SidecarId};
use mcpfault_protocol::link::{Lease, Order};
use serde_json::{Value, json};

use super::{
    cluster_changes::ClusterChange,
    reconciler::{EditOutcome, OperatorState, Reconciler},
    *,
};
use crate::{
    fixtures::{self, at, pod, pod_with_a_sidecar},
    leader_election::LeaderGap,
    pod_claims::PodClaims,
};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    limits: Limits,
}

struct RunHarness {
    reconciler: Reconciler,
    conductor: Conductor,
    limits: Limits,
    claims: PodClaims,
    halted: Option<String>,
    is_leading: bool,
    leader_gap: Option<LeaderGap>,
    millis: i64,
    tasks: Vec<String>,
    orders: Vec<(SidecarId, Order)>,
}

impl RunHarness {
    /// Its namespace has opted in, and it selects pod `a`, which has an idle sidecar.
    fn new(changes: Value) -> RunHarness {
        let resource = fixtures::resource(changes);
        let mut conductor = fixtures::conductor(&resource);
        let mut harness = RunHarness {
            reconciler: Reconciler::new(resource, &mut conductor, at(0)),
            conductor,
            limits: Flags::parse_from(["operator"]).limits,
            claims: PodClaims::default(),
            halted: None,
            is_leading: true,
            leader_gap: None,
            millis: 0,
            tasks: Vec::new(),
            orders: Vec::new(),
        };
        harness.on_change(ClusterChange::OptedIn(true));
        harness.on_change(ClusterChange::Services(Vec::new()));
        harness.on_pod(Event::InitApply(pod_with_a_sidecar("a")));
        harness.on_pod(Event::InitDone);
        harness
    }

    fn running() -> RunHarness {
        let mut harness = RunHarness::new(json!({}));
        harness.run_for(500);
        assert_eq!(harness.status().phase, Phase::Running);
        harness
    }

    fn on_change(&mut self, change: ClusterChange) {
        fixtures::with_new_sidecars(|new| self.reconciler.on_change(change, new, &mut self.conductor, at(self.millis)));
    }

    fn on_pod(&mut self, event: Event<k8s_openapi::api::core::v1::Pod>) {
        self.on_change(ClusterChange::Pod(0, Box::new(event)));
    }

    fn edit(&mut self, changes: Value) -> EditOutcome {
        self.reconciler.on_edit(fixtures::resource(changes), &mut self.conductor, at(self.millis))
    }

    fn run_for(&mut self, millis: i64) {
        for _ in 0..millis / 100 {
            self.millis += 100;
            let now = at(self.millis);
            let operator = OperatorState {
                limits: &self.limits,
                claims: &self.claims,
                halted: self.halted.clone(),
                is_leading: self.is_leading,
                leader_gap: self.leader_gap,
            };
            self.reconciler.reconcile(&operator, &mut self.conductor, now);
            self.conductor.tick(now);
            let (tasks, orders) = fixtures::answer(&mut self.reconciler.fleet, &mut self.conductor, now);
            self.tasks.extend(tasks);
            self.orders.extend(orders);
        }
    }

    /// The latest that pod `a` has been given.
    fn lease(&self) -> Lease {
        let mut leases = self.orders.iter().filter_map(|order| match order {
            (SidecarId(1), Order::Lease(lease)) => Some(*lease),
            _ => None,
        });
        leases.next_back().unwrap()
    }

    fn has_faults(&self) -> bool {
        self.lease().faults_end > at(self.millis)
    }

    fn status(&self) -> Status {
        let mut status = Status::default();
        self.reconciler.describe(
            &self.conductor,
            &mut self.conductor.analysis().report(),
            &mut status,
            at(self.millis),
        );
        status
    }

    fn reason(&self, kind: ConditionType) -> String {
        self.status().condition(kind).unwrap().reason.clone()
    }

    #[track_caller]
    fn assert_aborted(&self, why: &str) {
        let status = self.status();
        let message = &status.condition(ConditionType::Complete).unwrap().message;
        assert!(status.phase == Phase::Aborted && message.contains(why), "{:?}: {message}", status.phase);
    }
}

#[test]
fn no_pod_is_touched_while_anything_bars_the_run() {
    type Switch = fn(&mut RunHarness, bool);
    let bars: [(Switch, &str); 3] = [
        (|harness, barred| harness.on_change(ClusterChange::OptedIn(!barred)), "NamespaceNotEnabled"),
        (|harness, barred| harness.halted = if barred { Some("halted".into()) } else { None }, "Halted"),
        (
            |harness, barred| {
                harness.limits = Flags::parse_from(["operator", "--max-pods", if barred { "0" } else { "1" }]).limits
            },
            "NotAllowed",
        ),
    ];
    for (set_barred, reason) in bars {
        let mut harness = RunHarness::new(json!({}));
        set_barred(&mut harness, true);
        harness.run_for(1000);
        assert_eq!(harness.reason(ConditionType::Attached), reason);
        assert_eq!(harness.status().phase, Phase::Pending);
        assert!(harness.tasks.is_empty(), "{reason}: {:?}", harness.tasks);

        set_barred(&mut harness, false);
        harness.run_for(500);
        assert_eq!(harness.status().phase, Phase::Running, "{reason}");
    }
}

#[test]
fn a_run_waits_for_its_callers_and_for_the_api_server() {
    let mut harness = RunHarness::new(json!({"spec": {"traffic": {"from": {"matchLabels": {"app": "agent"}}}}}));
    harness.run_for(1000);
    assert!(!harness.reconciler.has_status(&harness.conductor));

    harness.on_change(ClusterChange::Callers(Vec::new()));
    harness.is_leading = false;
    harness.run_for(1000);
    assert!(harness.tasks.is_empty());

    harness.is_leading = true;
    harness.run_for(500);
    assert!(harness.conductor.has_started());
}

#[test]
fn a_run_starts_at_its_time_and_never_after_its_deadline() {
    let spec = json!({"spec": {"startAt": "2030-01-01T00:00:05Z", "startDeadline": "2s"}});
    let mut punctual = RunHarness::new(spec.clone());
    punctual.run_for(4900);
    assert_eq!(punctual.reason(ConditionType::Attached), "WaitingForStart");
    punctual.run_for(500);
    assert!(punctual.conductor.has_started());

    let mut late = RunHarness::new(spec);
    late.halted = Some("halted".into());
    late.run_for(7200);
    late.assert_aborted("missed its startDeadline: halted");
}

#[test]
fn a_halt_or_the_loss_of_the_label_releases_the_sidecars_at_the_next_look() {
    for halts in [true, false] {
        let mut harness = RunHarness::running();
        harness.on_change(ClusterChange::OptedIn(halts));
        let halted = if halts { Some("halted".into()) } else { None };
        let operator = OperatorState {
            limits: &harness.limits,
            claims: &harness.claims,
            halted,
            is_leading: true,
            leader_gap: None,
        };
        harness.reconciler.reconcile(&operator, &mut harness.conductor, at(harness.millis));
        assert!(harness.conductor.take_orders().iter().any(|(_, order)| *order == Order::Release));
        assert!(harness.reconciler.must_empty_guards(&operator));
    }
}

#[test]
fn a_target_may_be_without_a_ready_pod_for_ten_seconds() {
    let mut harness = RunHarness::running();
    harness.on_pod(Event::Delete(pod_with_a_sidecar("a")));
    harness.run_for(9900);
    assert!(!harness.conductor.has_ended());
    harness.run_for(300);
    harness.assert_aborted("has lost its ready pods");
}

#[test]
fn a_new_pod_is_a_blind_spot_for_as_long_as_it_has_no_sidecar() {
    let mut harness = RunHarness::running();
    harness.on_pod(Event::Apply(pod("b", json!({}))));
    harness.run_for(3000);
    let spots = harness.conductor.analysis().facts().blind_spots;
    assert_eq!(spots.iter().map(|spot| (spot.from, spot.until)).collect::<Vec<_>>(), [(at(600), at(3500))]);
}

#[test]
fn an_edit_restarts_a_run_that_has_not_started_and_may_change_only_the_faults_of_one_that_has() {
    let stage = |duration, fault: &str| json!({"spec": {"stages": [{"name": "faults", "duration": duration, "faults": [{fault: {}}]}]}});
    assert_eq!(RunHarness::new(json!({})).edit(stage("10m", "timeout")), EditOutcome::Restart);

    let mut harness = RunHarness::running();
    assert_eq!(harness.edit(stage("10m", "timeout")), EditOutcome::Applied);
    assert_eq!(harness.conductor.experiment().stages[0].faults[0].name, "timeout");

    assert_eq!(harness.edit(stage("20m", "timeout")), EditOutcome::Abort);
    harness.run_for(200);
    harness.assert_aborted("its spec was edited");
}

#[test]
fn annotations_steer_the_run_and_a_bad_one_shows_in_its_status() {
    let annotated =
        |key: &str, value: &str| json!({"metadata": {"annotations": {format!("mcpfault.dev/{key}"): value}}});
    let mut harness = RunHarness::running();
    harness.edit(annotated("paused", "true"));
    assert_eq!(harness.status().phase, Phase::Paused);

    harness.edit(annotated("toggles", "nothing=off"));
    assert_eq!(harness.status().phase, Phase::Running);
    assert_eq!(harness.reason(ConditionType::Steered), "NotUnderstood");

    harness.edit(annotated("abort", "paged"));
    harness.run_for(200);
    harness.assert_aborted("paged");
}

#[test]
fn a_stored_run_is_taken_up_only_if_no_stage_would_come_round_again() {
    let harness = RunHarness::running();
    let stored = |report: Report, handover| StoredRun { report, lines: Vec::new(), handover };
    let report = harness.conductor.analysis().report();
    let mut resource = fixtures::resource(json!({}));
    resource.status = Some(harness.status());
    assert!(can_resume(&stored(report.clone(), harness.conductor.handover()), &resource));
    assert!(!can_resume(&stored(report, None), &resource));
    assert!(!can_resume(&stored(Report::default(), harness.conductor.handover()), &resource));
}
