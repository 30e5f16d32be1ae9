//! When a run that is under way, or due, has no faults.

use mcpfault_crds::steering::PAUSED;

use super::*;

const NO_VALUE: &str = r#"{"data": {"resultType": "vector", "result": []}}"#;

fn reading(value: f64) -> String {
    json!({"data": {"resultType": "scalar", "result": [0, value.to_string()]}}).to_string()
}

impl RunHarness {
    fn with_a_safety_check() -> RunHarness {
        let check = json!({"name": "harm", "abort": true, "prometheus": {"query": "harm", "max": 1, "for": "1m"}});
        let mut harness = RunHarness::new(json!({"spec": {"checks": [check]}}));
        harness.limits = Flags::parse_from(["operator", "--prometheus-namespace=shop"]).limits;
        harness.run_for(500);
        harness
    }

    /// Prometheus gives this answer once a second.
    fn answer_queries_for(&mut self, seconds: u32, answer: &str) {
        for _ in 0..seconds {
            self.conductor.record_reading("harm", Ok(answer.into()), at(self.millis));
            self.run_for(1000);
        }
    }
}

#[test]
fn no_fault_fires_before_a_safety_checks_first_good_reading() {
    let mut harness = RunHarness::with_a_safety_check();
    assert!(harness.status().phase == Phase::Running && !harness.has_faults());
    for bad in [NO_VALUE, &reading(2.0)] {
        harness.answer_queries_for(3, bad);
        assert_eq!((harness.has_faults(), &*harness.reason(ConditionType::FaultsAllowed)), (false, "NoSafetyReading"));
    }
    let had_faults = |(_, order): &(_, Order)| matches!(order, Order::Lease(lease) if lease.stage.is_some() && lease.faults_end > at(0));
    assert_eq!(harness.orders.iter().find(|order| had_faults(order)), None);
    harness.answer_queries_for(1, &reading(0.5));
    assert_eq!((harness.has_faults(), &*harness.reason(ConditionType::FaultsAllowed)), (true, "Allowed"));
}

#[test]
fn faults_stop_five_seconds_after_the_last_reading_and_come_back_with_the_next() {
    let mut harness = RunHarness::with_a_safety_check();
    harness.answer_queries_for(1, &reading(0.5));
    harness.answer_queries_for(3, NO_VALUE);
    assert!(harness.has_faults());
    harness.answer_queries_for(1, NO_VALUE);
    assert!(!harness.has_faults());
    harness.answer_queries_for(1, &reading(0.5));
    assert!(harness.has_faults());
}

#[test]
fn a_run_that_was_left_with_no_operator_is_paused_until_the_annotation_comes_off() {
    let mut harness = RunHarness::running();
    harness.leader_gap = Some(LeaderGap { since: at(500), until: at(40_000) });
    harness.millis = 40_000;
    harness.run_for(100);
    let why = harness.reconciler.pause_to_write().unwrap().to_owned();
    assert!(harness.status().phase == Phase::Paused && !harness.has_faults());

    // An edit that crosses with the annotation must not resume it.
    harness.edit(json!({"metadata": {"labels": {"a": "b"}}}));
    assert_eq!(harness.status().phase, Phase::Paused);
    harness.edit(json!({"metadata": {"annotations": {PAUSED: why}}}));
    assert_eq!((harness.reconciler.pause_to_write(), harness.status().phase), (None, Phase::Paused));
    harness.edit(json!({}));
    harness.run_for(1000);
    assert!(harness.has_faults());
}

#[test]
fn a_run_that_was_made_at_the_end_of_a_lapse_starts_as_usual() {
    let mut harness = RunHarness::new(json!({}));
    harness.leader_gap = Some(LeaderGap { since: at(-3_600_000), until: at(0) });
    harness.run_for(1500);
    assert!(harness.has_faults());
}
