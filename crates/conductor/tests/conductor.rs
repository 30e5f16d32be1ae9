//! Several sidecars under one conductor: their clocks, their order, and what their gaps do to a verdict.
#![cfg(test)]

#[path = "../../analysis/tests/script/mod.rs"]
mod script;

use std::sync::Arc;

use mcpfault_analysis::{RecordOrigin, RunEnding, report::Report};
use mcpfault_conductor::{Conductor, SidecarId};
use mcpfault_crds::{status::Verdict, steering::Steering};
use mcpfault_protocol::{
    digest::HashKey,
    link::{Batch, BypassingCaller, Notice, Order, Redirect, RedirectStatus},
    record::CallEvent,
    time::Time,
};
use script::at;

/// Pod `b`'s clock is an hour fast.
const SKEW: [i64; 2] = [0, 3_600_000];

fn started() -> Conductor {
    let mut conductor = Conductor::new(
        "run".into(),
        Arc::new(script::experiment("{boundedRetries: {}}, {recovery: {}}")),
        HashKey::from_seed(0),
    );
    for (i, pod) in ["a", "b"].into_iter().enumerate() {
        let id = SidecarId(i as u64);
        conductor.join(id, RecordOrigin { server: "s".into(), pod: pod.into() }, None, at(0));
        conductor.receive(id, Notice::Pong { ping: at(0), now: at(SKEW[i]) }, at(0));
    }
    conductor.start(at(0));
    conductor
}

/// Pod `b` reports before pod `a`, whose batch `change` may alter.
fn run(script: &str, change: impl Fn(&mut Batch, &mut Conductor)) -> Report {
    let mut conductor = started();
    conductor.tick(at(20_000));
    for (i, pod) in ["a", "b"].into_iter().enumerate().rev() {
        let own = script::records(script).into_iter().filter(|(own, _)| own == pod);
        let records: Vec<_> = own
            .map(|(_, record)| mcpfault_protocol::record::Record { at: record.at.shifted(SKEW[i] * 1000), ..record })
            .collect();
        let redirect_status = RedirectStatus { redirect: Redirect::Active, ..RedirectStatus::default() };
        let mut batch = Batch {
            run: "run".into(),
            made: records.len() as u64,
            records,
            through: at(20_000 + SKEW[i]),
            redirect_status,
            last: false,
            since: at(0),
            backlog: 0,
        };
        if pod == "a" {
            change(&mut batch, &mut conductor);
        }
        conductor.receive(SidecarId(i as u64), Notice::Batch(batch), at(20_000));
    }
    conductor.end(RunEnding::Completed, at(20_000));
    for i in 0..2 {
        conductor.receive(
            SidecarId(i),
            Notice::Batch(Batch { run: "run".into(), last: true, ..Batch::default() }),
            at(20_000),
        );
    }
    assert!(conductor.is_finished());
    conductor.analysis().report()
}

const RETRIED: &str = "10000..10001 get 1 error; 10002..10003 get 1 pod=b";

#[test]
fn retry_on_another_replica_counts_once_whatever_its_clock_and_whoever_reports_first() {
    let report = run(RETRIED, |_, _| {});
    assert_eq!(
        (report.verdict, report.overall.totals.retries, report.overall.retry_gap_seconds.unwrap().mean),
        (Some(Verdict::Passed), 1, 0.001)
    );
}

#[test]
fn lost_records_are_counted_and_rule_out_a_pass() {
    let report = run(RETRIED, |batch, _| batch.made += 4);
    assert_eq!((report.verdict, report.lost_records), (Some(Verdict::Inconclusive), 4));
}

#[test]
fn nothing_is_concluded_from_an_absence_while_calls_may_be_missed() {
    let source = match &script::records(RETRIED)[0].1.event {
        CallEvent::Call(call) => call.source,
        CallEvent::Answer(_) => unreachable!(),
    };
    let results = |report: Report| [report.checks[0].result, report.checks[1].result];
    let abandoned = "10000..10001 get 1 error";
    assert_eq!(results(run(abandoned, |_, _| {})), [Verdict::Passed, Verdict::Failed]);
    assert_eq!(
        results(run(abandoned, |batch, _| batch.redirect_status.bypassing_sources.push(source))),
        [Verdict::Inconclusive; 2]
    );
    assert_eq!(
        results(run(abandoned, |batch, _| batch.redirect_status.bypassing_sources.push(Default::default()))),
        [Verdict::Passed, Verdict::Failed]
    );
    assert_eq!(
        results(run(abandoned, |_, conductor| conductor.note_unattached_pod(at(12_000)))),
        [Verdict::Inconclusive; 2]
    );
    assert_eq!(
        results(run(abandoned, |_, conductor| conductor.note_unattached_pod(at(5_000)))),
        [Verdict::Passed, Verdict::Failed]
    );
}

#[test]
fn a_caller_that_bypasses_is_named_and_rules_out_a_pass_whatever_the_others_did() {
    let report = run(RETRIED, |batch, _| {
        let caller = |last, workload: Option<&str>| BypassingCaller {
            address: [10, 0, 0, last].into(),
            workload: workload.map(Into::into),
        };
        batch.redirect_status.bypassing_callers =
            vec![caller(1, Some("billing")), caller(2, Some("billing")), caller(3, None)];
    });
    assert_eq!(report.bypassing_callers, ["10.0.0.3", "billing"]);
    assert_eq!((report.verdict, report.checks[0].result), (Some(Verdict::Inconclusive), Verdict::Passed));
    assert!(report.reasons[0].starts_with("10.0.0.3, billing bypassed the sidecar"));
    assert_eq!(run(RETRIED, |_, conductor| conductor.note_bypass(at(1))).verdict, Some(Verdict::Inconclusive));
}

#[test]
fn a_cut_connection_is_counted_and_warned_of() {
    let report = run(RETRIED, |batch, _| batch.redirect_status.cut_connections = 2);
    assert_eq!((report.pods.cut_connections, report.verdict), (2, Some(Verdict::Passed)));
    assert!(report.warnings[0].ends_with("a stream or a call open: 2"));
}

#[test]
fn a_lease_ends_with_its_stage_on_the_sidecars_own_clock() {
    let mut conductor = started();
    let last_lease = |conductor: &mut Conductor| {
        let leases = conductor
            .take_orders()
            .into_iter()
            .filter_map(|order| if let (SidecarId(1), Order::Lease(lease)) = order { Some(lease) } else { None });
        leases.map(|lease| (lease.stage, lease.faults_end, lease.expires)).next_back().unwrap()
    };
    assert_eq!(last_lease(&mut conductor), (Some(0), at(6000 + SKEW[1]), at(25_000 + SKEW[1])));
    conductor.leave_stage("faults", at(1000));
    conductor.tick(at(5000));
    assert_eq!(last_lease(&mut conductor), (Some(0), at(10_000 + SKEW[1]), at(30_000 + SKEW[1])));
    conductor.leave_stage("base", at(7000));
    conductor.leave_stage("base", at(7500));
    assert_eq!(last_lease(&mut conductor), (Some(1), at(13_000 + SKEW[1]), at(32_000 + SKEW[1])));
}

#[test]
fn a_fault_that_is_taken_out_stays_in_the_report_only_if_its_stage_was_reached() {
    for (edited_at, wanted) in [(5000, 0), (15_000, 1)] {
        let mut conductor = started();
        let mut edited = script::experiment("");
        edited.stages[1].faults.clear();
        conductor.tick(at(edited_at));
        conductor.edit(&edited, at(edited_at));
        assert_eq!((conductor.analysis().report().faults.len(), conductor.experiment().faults().count()), (wanted, 0));
    }
}

#[test]
fn an_abort_check_ends_a_run_that_it_cannot_see_for_thirty_seconds() {
    for (abort, blind_for, aborted) in [(true, 29, false), (true, 31, true), (false, 31, false)] {
        let experiment = script::experiment(&format!("{{boundedRetries: {{}}, abort: {abort}}}"));
        let mut conductor = Conductor::new("run".into(), Arc::new(experiment), HashKey::from_seed(0));
        conductor.start(at(0));
        for second in 0..60 {
            if second < blind_for {
                conductor.note_unattached_pod(at(second * 1000));
            }
            conductor.tick(at(second * 1000));
        }
        assert_eq!(conductor.has_ended(), aborted, "{abort} {blind_for}");
    }
}

#[test]
fn steering_toggles_and_pauses_and_leaves_a_stage_when_it_is_reached() {
    let written = script::experiment("");
    let mut conductor = started();
    let mut steering = Steering { paused: true, toggles: [("f".into(), false)].into(), ..Steering::default() };
    conductor.steer(written.clone(), &steering, at(0));
    assert!(conductor.is_paused());
    assert!(!conductor.experiment().stages[1].faults[0].enabled);

    steering = Steering { next: Some("faults".into()), ..Steering::default() };
    conductor.steer(written, &steering, at(0));
    assert!(conductor.experiment().stages[1].faults[0].enabled);
    assert_eq!(conductor.stage_index(), Some(0));
    conductor.tick(at(10_000));
    assert_eq!(conductor.stages_ended_at(), Some(at(10_000)));
}

#[test]
fn the_timeline_tells_of_stages_steering_pods_first_hits_and_the_end_in_order() {
    let report = run("11000..15000 get 1 error; 12000..12001 get 2 error", |_, conductor| {
        let steering = Steering { paused: true, toggles: [("f".into(), false)].into(), ..Steering::default() };
        conductor.steer(script::experiment(""), &steering, at(16_000));
        conductor.join(SidecarId(9), RecordOrigin { server: "s".into(), pod: "c".into() }, None, at(17_000));
        conductor.leave(SidecarId(9), at(18_000));
    });
    let seconds = |time: jiff::Timestamp| (Time::from(time) - at(0)).as_secs();
    let timeline: Vec<_> = report.timeline.iter().map(|event| (seconds(event.time), event.message.as_str())).collect();
    let wanted = [
        (0, "stage base began"),
        (10, "stage faults began"),
        (11, "fault f hit its first call: get, from agent"),
        (16, "the run was paused"),
        (16, "fault f in stage faults was turned off"),
        (17, "the sidecar in pod c joined the run"),
        (18, "the sidecar in pod c left the run"),
        (20, "the run ended"),
    ];
    assert_eq!(timeline, wanted);
}

#[test]
fn a_prometheus_check_with_for_fails_only_after_an_unbroken_excursion_and_stops_the_run_with_no_data() {
    // A reading each second. `?` is an answer with no series, and `!` one that refuses the query.
    for (readings, result, ending) in [
        ("0 9 9 9 0 9 9 9 0", Verdict::Passed, ""),
        ("0 9 9 9 9", Verdict::Failed, "check prometheus failed"),
        ("!", Verdict::Inconclusive, "has a bad query: parse error"),
        ("9 ? ? 9", Verdict::Failed, "check prometheus failed"),
        (
            &format!("0{}", " ?".repeat(30)),
            Verdict::Inconclusive,
            "could not be made for 30 s: the query gives no value",
        ),
    ] {
        let experiment = script::experiment("{prometheus: {query: up, max: 1, for: 3s}, abort: true}");
        let mut conductor = Conductor::new("run".into(), Arc::new(experiment), HashKey::from_seed(0));
        conductor.start(at(0));
        for (second, value) in (0..).zip(readings.split(' ')) {
            let series = if value == "?" { String::new() } else { format!(r#"{{"value": [0, "{value}"]}}"#) };
            let answer = format!(r#"{{"data": {{"resultType": "vector", "result": [{series}]}}}}"#);
            let answer =
                if value == "!" { r#"{"errorType": "bad_data", "error": "parse error"}"#.into() } else { answer };
            conductor.record_reading("prometheus", Ok(answer), at(second * 1000));
        }
        let report = conductor.analysis().report();
        assert_eq!((report.checks[0].result, conductor.has_ended()), (result, !ending.is_empty()), "{readings}");
        assert!(report.timeline.last().unwrap().message.contains(ending), "{readings}");
    }
}

#[test]
fn a_partial_answer_from_prometheus_neither_passes_nor_fails_a_check() {
    let (down, hint) = ("store 10.0.0.7 is down", "PromQL info: metric might not be a counter");
    for (readings, result, message) in [
        (&[(0, Some(down))][..], Verdict::Inconclusive, "the answer is partial: store 10.0.0.7 is down"),
        (&[(0, None), (9, Some(down)), (0, None)], Verdict::Inconclusive, "out of range, and partial"),
        (&[(0, None), (1, Some(down)), (0, None)], Verdict::Passed, "2 readings: 0"),
        (&[(0, Some(hint))], Verdict::Passed, "1 reading: 0"),
    ] {
        let experiment = script::experiment("{prometheus: {query: up, max: 1}}");
        let mut conductor = Conductor::new("run".into(), Arc::new(experiment), HashKey::from_seed(0));
        conductor.start(at(0));
        for (second, (value, warning)) in (0..).zip(readings) {
            let data = serde_json::json!({"resultType": "scalar", "result": [0, value.to_string()]});
            let answer = serde_json::json!({"data": data, "warnings": Vec::from_iter(warning)});
            conductor.record_reading("prometheus", Ok(answer.to_string()), at(second * 1000));
        }
        let check = &conductor.analysis().report().checks[0];
        assert!(check.result == result && check.message.contains(message), "{readings:?}: {}", check.message);
    }
}
