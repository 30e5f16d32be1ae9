//! How a run ends: settling after the last stage, and the records that are still on their way.
#![cfg(test)]

#[path = "../../analysis/tests/script/mod.rs"]
mod script;

use std::{sync::Arc, time::Duration};

use mcpfault_analysis::{RecordOrigin, RunEnding, report::Report};
use mcpfault_conductor::{Conductor, SidecarId};
use mcpfault_crds::{experiment::Experiment, status::Verdict};
use mcpfault_protocol::{
    digest::HashKey,
    link::{Batch, Notice, Redirect, RedirectStatus},
    record::Record,
    time::Time,
};
use script::at;

const POD: SidecarId = SidecarId(0);

/// Its last stage ends at 12 s. `retryWindow` is 5 s.
fn started(settle: u64) -> Conductor {
    let mut experiment = script::experiment("{noRepeatedSideEffect: {}}");
    experiment.stages[1].duration = Some(Duration::from_secs(2));
    experiment.settle = Duration::from_secs(settle);
    started_with(experiment)
}

fn started_with(experiment: Experiment) -> Conductor {
    let mut conductor = Conductor::new("run".into(), Arc::new(experiment), HashKey::from_seed(0));
    conductor.join(POD, RecordOrigin::default(), None, at(0));
    conductor.receive(POD, Notice::Pong { ping: at(0), now: at(0) }, at(0));
    conductor.start(at(0));
    conductor
}

fn batch(records: Vec<Record>, made: usize, through: i64) -> Batch {
    let redirect_status = RedirectStatus { redirect: Redirect::Active, ..RedirectStatus::default() };
    Batch { run: "run".into(), records, made: made as u64, through: at(through), redirect_status, ..Batch::default() }
}

/// The sidecar reports every 100 ms, until it is released.
fn play(mut conductor: Conductor, calls: &str) -> Report {
    let mut sent = 0;
    let records: Vec<Record> = script::records(calls).into_iter().map(|(_, record)| record).collect();
    for now in (0..).step_by(100) {
        conductor.tick(at(now));
        let made = records.partition_point(|record| record.at < at(now));
        let batch = Batch { last: conductor.has_ended(), ..batch(records[sent..made].to_vec(), made, now) };
        conductor.receive(POD, Notice::Batch(batch), at(now));
        sent = made;
        if conductor.is_finished() {
            break;
        }
    }
    conductor.analysis().report()
}

#[test]
fn recording_goes_on_after_the_last_stage_only_while_the_agent_has_yet_to_react() {
    let lost = "11500..11501 pay 1 error";
    for (settle, then, ends, verdict) in [
        (30, "11600..11601 status 1; 12050..12051 get 2", 12_000, Verdict::Passed),
        (30, "13000..13001 status 1", 13_100, Verdict::Passed),
        (30, "13000..13001 pay 1", 13_100, Verdict::Failed),
        (30, "", 16_600, Verdict::Passed),
        (2, "15000..15001 pay 1", 14_000, Verdict::Inconclusive),
        (0, "12050..12051 pay 1", 12_000, Verdict::Inconclusive),
    ] {
        let report = play(started(settle), &format!("{lost}; {then}"));
        let ended = (Time::from(report.finished_at.unwrap()) - at(0)).as_millis();
        assert_eq!((ended, report.verdict, report.stages[1].seconds), (ends, Some(verdict), 2.0), "{settle} {then}");
    }
}

#[test]
fn a_stage_ends_early_once_each_agent_has_reacted_to_each_of_its_hits() {
    let of_a = "11000..11001 get 1 error unrun agent=a; 11200..11201 get 1 agent=a";
    for (of_b, seconds) in [
        ("12000..12001 get 2 error unrun agent=b; 13000..13001 get 2 agent=b", 3.1),
        ("12000..12001 get 2 error unrun agent=b; 12100..12101 get 3 agent=b", 7.1),
        ("12000..12001 pay 2 lost agent=b; 13000..13001 status 2 agent=b", 5.1),
        ("12000..12001 get 2 agent=b; 12500..12501 get 3 error agent=c; 12600..12601 get 3 agent=c", 20.0),
    ] {
        let mut experiment = script::experiment_for(&["a", "b"], 1, "{boundedRetries: {}}");
        experiment.stages[1].duration = Some(Duration::from_secs(20));
        let report = play(started_with(experiment), &format!("{of_a}; {of_b}"));
        assert_eq!(report.stages[1].seconds, seconds, "{of_b}");
    }
}

#[test]
fn calls_while_settling_do_not_dilute_the_last_stage() {
    let report =
        play(started(30), "11500..11501 pay 1 error; 12500..12501 get 2; 12600..12601 get 3; 13000..13001 status 1");
    assert_eq!((report.stages[1].figures.totals.calls, report.overall.totals.calls), (2, 4));
}

#[test]
fn records_that_are_still_queued_at_the_end_are_waited_for_or_counted_as_lost() {
    for (backlog, keeps_sending, lost) in [(3000, true, 0), (3000, false, 3000), (0, false, 1)] {
        let mut conductor = started(0);
        conductor.end(RunEnding::CommandExited(None), at(1000));
        for second in 1..=20 {
            let now = second * 1000;
            conductor.tick(at(now));
            if second == 1 || keeps_sending {
                let backlog = if second == 20 { 0 } else { backlog };
                conductor.receive(
                    POD,
                    Notice::Batch(Batch { backlog, last: second == 20, ..batch(Vec::new(), 0, 500) }),
                    at(now),
                );
            }
        }
        assert_eq!((conductor.is_finished(), conductor.analysis().report().lost_records), (true, lost));
    }
}

#[test]
fn a_server_that_stops_listening_rules_out_a_pass() {
    let mut conductor = started(0);
    let redirect_status = RedirectStatus { redirect: Redirect::ServerNotListening, ..RedirectStatus::default() };
    conductor.receive(POD, Notice::Batch(Batch { redirect_status, ..batch(Vec::new(), 0, 1000) }), at(1000));
    conductor.end(RunEnding::Completed, at(2000));
    conductor.receive(POD, Notice::Batch(Batch { last: true, ..batch(Vec::new(), 0, 2000) }), at(2000));
    assert!(conductor.analysis().report().reasons.concat().contains("the server was down"));
}
