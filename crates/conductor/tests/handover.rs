//! A run that passes from one conductor to another, through what an operator stores.
#![cfg(test)]

#[path = "../../analysis/tests/script/mod.rs"]
mod script;

use std::sync::Arc;

use mcpfault_analysis::{RecordOrigin, RunEnding, report::Report, trace::TraceLine};
use mcpfault_conductor::{Conductor, SidecarId};
use mcpfault_crds::{experiment::Experiment, matching::Per, status::Verdict};
use mcpfault_protocol::{
    digest::HashKey,
    link::{Batch, Claim, Grant, Notice, Order, Redirect, RedirectStatus},
    record::{CallEvent, Record},
};
use script::at;

const CALLS: &str = "9000..9010 get 1; 10000..10010 get 2 error; 10200..10210 get 2 pod=b; 10300..12000 pay 3 lost
    11000..11010 status 3 pod=b; 11500..11510 get 4 error pod=b; 13000..13010 get 4; 14000..14010 get 5 pod=b";
const PODS: [&str; 2] = ["a", "b"];

fn experiment(per: Per) -> Experiment {
    let mut experiment = script::experiment("{boundedRetries: {}}, {recovery: {}}, {noRepeatedSideEffect: {}}");
    let when = &mut experiment.stages[1].faults[0].when;
    when.times = Some(if per == Per::Experiment { 4 } else { 1 });
    when.per = Some(per);
    experiment
}

/// Each pod sends what it is asked for. Pod `b` is `lag` behind with its records.
fn report_until(conductor: &mut Conductor, sent: &mut [u64; 2], now: i64, lag: i64) {
    conductor.tick(at(now));
    for (SidecarId(i), order) in conductor.take_orders() {
        if let Order::Collect { after, .. } = order {
            sent[i as usize] = after;
        }
    }
    for (i, through) in [at(now), at(now - lag)].into_iter().enumerate() {
        let own = script::records(CALLS).into_iter().filter(|(pod, record)| pod == PODS[i] && record.at < through);
        let records: Vec<Record> = own.skip(sent[i] as usize).map(|(_, record)| record).collect();
        sent[i] += records.len() as u64;
        let redirect_status = RedirectStatus { redirect: Redirect::Active, ..RedirectStatus::default() };
        let last = conductor.has_ended();
        let batch = Batch {
            run: "run".into(),
            records,
            made: sent[i],
            backlog: 0,
            since: at(-1),
            through,
            redirect_status,
            last,
        };
        conductor.receive(SidecarId(i as u64), Notice::Batch(batch), at(now));
    }
}

fn join(conductor: &mut Conductor, pods: &[&str], now: i64) {
    conductor.analysis_mut().keep_trace();
    for (id, pod) in (0..).map(SidecarId).zip(pods) {
        conductor.join(id, RecordOrigin { server: "s".into(), pod: (*pod).into() }, None, at(now));
        conductor.receive(id, Notice::Pong { ping: at(now), now: at(now) }, at(now));
    }
}

/// The first conductor stores at `stored`, and the second has taken over by 15 s, with the pods that return.
fn handed_over(per: Per, stored: i64, returning: &[&str], keep: impl Fn(&TraceLine) -> bool) -> (Conductor, [u64; 2]) {
    let mut first = Conductor::new("run".into(), Arc::new(experiment(per)), HashKey::from_seed(0));
    let mut sent = [0; 2];
    join(&mut first, &PODS, 0);
    first.start(at(0));
    report_until(&mut first, &mut sent, stored, 400);
    let handover = serde_json::from_str(&serde_json::to_string(&first.handover()).unwrap()).unwrap();
    let lines: Vec<_> = first.analysis_mut().take_trace().into_iter().filter(keep).collect();
    let mut second = Conductor::take_over(experiment(per), HashKey::from_seed(0), handover, &lines, at(15_000));
    join(&mut second, returning, 15_000);
    (second, sent)
}

/// The same, once it has caught up.
fn caught_up(per: Per, stored: i64, returning: &[&str], keep: impl Fn(&TraceLine) -> bool) -> (Conductor, [u64; 2]) {
    let (mut second, mut sent) = handed_over(per, stored, returning, keep);
    for now in [15_001, 24_000] {
        report_until(&mut second, &mut sent, now, 0);
    }
    assert!(!second.is_catching_up());
    (second, sent)
}

fn report_after_takeover(stored: i64, returning: &[&str], keep: impl Fn(&TraceLine) -> bool) -> Report {
    let (mut conductor, mut sent) = caught_up(Per::Experiment, stored, returning, keep);
    conductor.end(RunEnding::Completed, at(25_000));
    report_until(&mut conductor, &mut sent, 25_000, 0);
    conductor.analysis().report()
}

fn uninterrupted_report() -> Report {
    script::analyse(
        "{boundedRetries: {}}, {recovery: {}}, {noRepeatedSideEffect: {}}",
        CALLS,
        25_000,
        RunEnding::Completed,
    )
    .0
}

#[test]
fn whenever_the_handover_was_stored_the_report_is_as_if_there_had_been_none() {
    let whole = uninterrupted_report();
    for stored in (8900..14_900).step_by(105) {
        let report = report_after_takeover(stored, &PODS, |_| true);
        assert_eq!(
            (&report.stages, &report.checks, report.verdict),
            (&whole.stages, &whole.checks, Some(Verdict::Passed)),
            "{stored}"
        );
    }
}

#[test]
fn a_cut_trace_keeps_the_totals_and_a_pod_that_is_gone_is_owned_up_to() {
    let report = report_after_takeover(14_900, &PODS, |line| line.seq > 3);
    assert_eq!((&report.overall, report.verdict), (&uninterrupted_report().overall, Some(Verdict::Inconclusive)));
    let report = report_after_takeover(9500, &["a"], |_| true);
    assert!(
        report.verdict == Some(Verdict::Inconclusive) && report.reasons.concat().contains("may lack calls"),
        "{report:?}"
    );
}

#[test]
fn no_total_falls_below_what_the_last_status_showed_when_a_pods_records_are_lost() {
    let shown = uninterrupted_report().overall.totals;
    let (mut conductor, mut sent) = handed_over(Per::Experiment, 9500, &["a"], |_| true);
    conductor.count_at_least(shown.clone());
    for now in [15_001, 24_000] {
        report_until(&mut conductor, &mut sent, now, 0);
    }
    let totals = conductor.analysis().report().overall.totals;
    assert_eq!((totals.calls, totals.faults, totals.retries), (shown.calls, shown.faults, shown.retries));
    assert!(report_after_takeover(9500, &["a"], |_| true).overall.totals.faults < shown.faults);
}

#[test]
fn a_handover_that_names_no_process_vouches_for_its_own_pods_alone() {
    let conductor = handed_over(Per::Experiment, 9500, &[], |_| true).0;
    assert!(conductor.was_guarded("a", "any") && !conductor.was_guarded("new", "any"));
}

#[test]
fn no_fault_gets_its_turns_again() {
    let calls: Vec<_> = script::records(CALLS)
        .into_iter()
        .filter_map(|(_, record)| if let CallEvent::Call(call) = record.event { Some(call) } else { None })
        .collect();
    // Three calls were hit, of which the second and the sixth are asked about again. The last was not.
    for (per, returning, wanted) in
        [(Per::Experiment, &PODS[..], "x.."), (Per::Request, &PODS, "..x"), (Per::Experiment, &["a"], "...")]
    {
        let mut conductor = caught_up(per, 10_500, returning, |_| true).0;
        let hits = [1, 5, 7].map(|i| {
            let (caller, request) = (calls[i].caller, calls[i].request);
            let faults = vec![("f".into(), true)];
            let claim = Claim {
                stage: 1,
                faults,
                caller,
                request,
                fingerprint: None,
                may_write: false,
                seeded_caller: caller,
                content: request,
                agent: None,
            };
            conductor.receive(SidecarId(0), Notice::Claim { id: 1, claim }, at(24_000));
            let Some((_, Order::Grant { grants, .. })) = conductor.take_orders().pop() else { panic!() };
            if matches!(grants[0], Grant::Hit { .. }) { 'x' } else { '.' }
        });
        assert_eq!(String::from_iter(hits), wanted, "{per:?} {returning:?}");
    }
}
