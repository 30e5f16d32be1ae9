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
    run_state::{Edit, OperatorState, RunState},
    surroundings::Change,
    *,
};
use crate::{
    fixtures::{self, at, pod, pod_with_a_sidecar},
    lead::Lapse,
    pod_claims::PodClaims,
};

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    limits: Limits,
}

struct Trial {
    state: RunState,
    conductor: Conductor,
    limits: Limits,
    claims: PodClaims,
    halted: Option<String>,
    is_in_touch: bool,
    lapse: Option<Lapse>,
    millis: i64,
    tasks: Vec<String>,
    orders: Vec<(SidecarId, Order)>,
}

impl Trial {
    /// Its namespace has opted in, and it selects pod `a`, which has an idle sidecar.
    fn new(changes: Value) -> Trial {
        let resource = fixtures::resource(changes);
        let mut conductor = fixtures::conductor(&resource);
        let mut trial = Trial {
            state: RunState::new(resource, &mut conductor, at(0)),
            conductor,
            limits: Flags::parse_from(["operator"]).limits,
            claims: PodClaims::default(),
            halted: None,
            is_in_touch: true,
            lapse: None,
            millis: 0,
            tasks: Vec::new(),
            orders: Vec::new(),
        };
        trial.see(Change::OptedIn(true));
        trial.see(Change::Services(Vec::new()));
        trial.see_pod(Event::InitApply(pod_with_a_sidecar("a")));
        trial.see_pod(Event::InitDone);
        trial
    }

    fn running() -> Trial {
        let mut trial = Trial::new(json!({}));
        trial.run_for(500);
        assert_eq!(trial.status().phase, Phase::Running);
        trial
    }

    fn see(&mut self, change: Change) {
        fixtures::with_new_sidecars(|new| self.state.on_change(change, new, &mut self.conductor, at(self.millis)));
    }

    fn see_pod(&mut self, event: Event<k8s_openapi::api::core::v1::Pod>) {
        self.see(Change::Pod(0, Box::new(event)));
    }

    fn edit(&mut self, changes: Value) -> Edit {
        self.state.on_edit(fixtures::resource(changes), &mut self.conductor, at(self.millis))
    }

    fn run_for(&mut self, millis: i64) {
        for _ in 0..millis / 100 {
            self.millis += 100;
            let now = at(self.millis);
            let operator = OperatorState {
                limits: &self.limits,
                claims: &self.claims,
                halted: self.halted.clone(),
                is_in_touch: self.is_in_touch,
                lapse: self.lapse,
            };
            self.state.reconcile(&operator, &mut self.conductor, now);
            self.conductor.tick(now);
            let (tasks, orders) = fixtures::answer(&mut self.state.fleet, &mut self.conductor, now);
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
        self.state.describe(&self.conductor, &mut self.conductor.analysis().report(), &mut status, at(self.millis));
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
    type Switch = fn(&mut Trial, bool);
    let bars: [(Switch, &str); 3] = [
        (|trial, barred| trial.see(Change::OptedIn(!barred)), "NamespaceNotEnabled"),
        (|trial, barred| trial.halted = barred.then(|| "halted".into()), "Halted"),
        (
            |trial, barred| {
                trial.limits = Flags::parse_from(["operator", "--max-pods", if barred { "0" } else { "1" }]).limits
            },
            "NotAllowed",
        ),
    ];
    for (set_barred, reason) in bars {
        let mut trial = Trial::new(json!({}));
        set_barred(&mut trial, true);
        trial.run_for(1000);
        assert_eq!(trial.reason(ConditionType::Attached), reason);
        assert_eq!(trial.status().phase, Phase::Pending);
        assert!(trial.tasks.is_empty(), "{reason}: {:?}", trial.tasks);

        set_barred(&mut trial, false);
        trial.run_for(500);
        assert_eq!(trial.status().phase, Phase::Running, "{reason}");
    }
}

#[test]
fn a_run_waits_for_its_callers_and_for_the_api_server() {
    let mut trial = Trial::new(json!({"spec": {"traffic": {"from": {"matchLabels": {"app": "agent"}}}}}));
    trial.run_for(1000);
    assert!(!trial.state.has_status(&trial.conductor));

    trial.see(Change::Callers(Vec::new()));
    trial.is_in_touch = false;
    trial.run_for(1000);
    assert!(trial.tasks.is_empty());

    trial.is_in_touch = true;
    trial.run_for(500);
    assert!(trial.conductor.has_started());
}

#[test]
fn a_run_starts_at_its_time_and_never_after_its_deadline() {
    let spec = json!({"spec": {"startAt": "2030-01-01T00:00:05Z", "startDeadline": "2s"}});
    let mut punctual = Trial::new(spec.clone());
    punctual.run_for(4900);
    assert_eq!(punctual.reason(ConditionType::Attached), "WaitingForStart");
    punctual.run_for(500);
    assert!(punctual.conductor.has_started());

    let mut late = Trial::new(spec);
    late.halted = Some("halted".into());
    late.run_for(7200);
    late.assert_aborted("missed its startDeadline: halted");
}

#[test]
fn a_halt_or_the_loss_of_the_label_releases_the_sidecars_at_the_next_look() {
    for halts in [true, false] {
        let mut trial = Trial::running();
        trial.see(Change::OptedIn(halts));
        let halted = halts.then(|| "halted".into());
        let operator =
            OperatorState { limits: &trial.limits, claims: &trial.claims, halted, is_in_touch: true, lapse: None };
        trial.state.reconcile(&operator, &mut trial.conductor, at(trial.millis));
        assert!(trial.conductor.take_orders().iter().any(|(_, order)| *order == Order::Release));
        assert!(trial.state.must_let_go(&operator));
    }
}

#[test]
fn a_target_may_be_without_a_ready_pod_for_ten_seconds() {
    let mut trial = Trial::running();
    trial.see_pod(Event::Delete(pod_with_a_sidecar("a")));
    trial.run_for(9900);
    assert!(!trial.conductor.has_ended());
    trial.run_for(300);
    trial.assert_aborted("has lost its ready pods");
}

#[test]
fn a_new_pod_is_a_blind_spot_for_as_long_as_it_has_no_sidecar() {
    let mut trial = Trial::running();
    trial.see_pod(Event::Apply(pod("b", json!({}))));
    trial.run_for(3000);
    let spots = trial.conductor.analysis().facts().blind_spots;
    assert_eq!(spots.iter().map(|spot| (spot.from, spot.until)).collect::<Vec<_>>(), [(at(600), at(3500))]);
}

#[test]
fn an_edit_restarts_a_run_that_has_not_started_and_may_change_only_the_faults_of_one_that_has() {
    let stage = |duration, fault: &str| json!({"spec": {"stages": [{"name": "faults", "duration": duration, "faults": [{fault: {}}]}]}});
    assert_eq!(Trial::new(json!({})).edit(stage("10m", "timeout")), Edit::Restarts);

    let mut trial = Trial::running();
    assert_eq!(trial.edit(stage("10m", "timeout")), Edit::Followed);
    assert_eq!(trial.conductor.experiment().stages[0].faults[0].name, "timeout");

    assert_eq!(trial.edit(stage("20m", "timeout")), Edit::Aborts);
    trial.run_for(200);
    trial.assert_aborted("its spec was edited");
}

#[test]
fn annotations_steer_the_run_and_a_bad_one_shows_in_its_status() {
    let annotated =
        |key: &str, value: &str| json!({"metadata": {"annotations": {format!("mcpfault.dev/{key}"): value}}});
    let mut trial = Trial::running();
    trial.edit(annotated("paused", "true"));
    assert_eq!(trial.status().phase, Phase::Paused);

    trial.edit(annotated("toggles", "nothing=off"));
    assert_eq!(trial.status().phase, Phase::Running);
    assert_eq!(trial.reason(ConditionType::Steered), "NotUnderstood");

    trial.edit(annotated("abort", "paged"));
    trial.run_for(200);
    trial.assert_aborted("paged");
}

#[test]
fn a_stored_run_is_taken_up_only_if_no_stage_would_come_round_again() {
    let trial = Trial::running();
    let stored = |report: Report, handover| StoredRun { report, lines: Vec::new(), handover };
    let report = trial.conductor.analysis().report();
    let mut resource = fixtures::resource(json!({}));
    resource.status = Some(trial.status());
    assert!(can_go_on(&stored(report.clone(), trial.conductor.handover()), &resource));
    assert!(!can_go_on(&stored(report, None), &resource));
    assert!(!can_go_on(&stored(Report::default(), trial.conductor.handover()), &resource));
}
