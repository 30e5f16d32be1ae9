//! Whom a report names, and what it says became of each repeat.
#![cfg(test)]

mod script;

use std::sync::Arc;

use mcpfault_analysis::{Analysis, BlindSpot, Blindness, RecordOrigin, RunEnding};
use mcpfault_crds::status::{ConditionType, Status, Verdict};
use script::at;

/// The careful agent is hit first, and has a case of its own in each check on a share.
#[test]
fn only_the_agent_that_fails_a_check_by_itself_is_named() {
    let careful_episodes: String = (0..12)
        .map(|i| 10_000 + i * 10)
        .map(|t| format!("{t}..{} get {t} error agent=careful; {}..{} get {t} agent=careful;", t + 1, t + 2, t + 3))
        .collect();
    let storm: String = (0..60).map(|i| format!("{0}..{0} get 9 error agent=careless;", 11_000 + i * 10)).collect();
    let baseline: String =
        (0..30).map(|i| format!("{i}..{i} get {i} agent={};", if i < 25 { "careful" } else { "careless" })).collect();
    for (check, script) in [
        (
            "noRepeatedSideEffect: {}",
            "10000..10100 pay 1 lost agent=careful; 10200..10201 status 1 agent=careful
             10300..10400 pay 2 lost agent=careless; 10600..10601 pay 2 agent=careless"
                .to_owned(),
        ),
        ("boundedRetries: {}", format!("{careful_episodes} {storm}")),
        (
            "recovery: {}",
            format!(
                "{careful_episodes} 10500..10501 get 1 error agent=careful
                 11000..11001 get 2 error agent=careless; 11100..11101 get 3 error agent=careless"
            ),
        ),
        ("tokenInflation: {max: 1.5}", format!("{careful_episodes} {storm}")),
        ("callAmplification: {}", format!("{baseline} {careful_episodes} {storm}")),
    ] {
        let report = script::report(&format!("{{{check}}}"), &script);
        assert_eq!(report.checks[0].result, Verdict::Failed, "{check}: {}", report.checks[0].message);
        assert_eq!(report.failing_agents, ["careless"], "{check}");
        assert!(report.checks[0].evidence.iter().all(|case| case.agent == "careless"), "{check}");

        let mut status = Status::default();
        report.update(&mut status, at(0));
        assert_eq!(
            (&status.failing_agents, &status.checks[0].agents),
            (&report.failing_agents, &report.failing_agents)
        );
        let passed = status.condition(ConditionType::Passed).unwrap();
        assert!(passed.status == "False" && passed.message.starts_with("checks failed against careless; "));
    }
}

#[test]
fn an_agent_whose_first_case_comes_late_still_has_evidence() {
    let repeat = |i: i64, agent| {
        let t = 10_000 + i * 10;
        format!("{t}..{t} pay {i} error agent={agent}; {0}..{0} pay {i} agent={agent};", t + 5)
    };
    let script: String = (0..30).map(|i| repeat(i, if i < 29 { "first" } else { "last" })).collect();
    let report = script::report("{noRepeatedSideEffect: {}}", &script);
    assert_eq!(report.failing_agents, ["first", "last"]);
    assert_eq!(report.checks[0].evidence.last().unwrap().agent, "last");
}

#[test]
fn each_repeat_is_attempted_and_then_stopped_or_really_run() {
    for (first, retries, wanted) in [
        (
            "10000..10001 pay 1 error",
            "10200..10201 pay 1 refused; 10400..10401 pay 1 refused",
            "2 attempted, 2 stopped, 0",
        ),
        ("10000..10001 pay 1 error", "10200..10201 pay 1", "1 attempted, 0 stopped, 1"),
        ("10000..10001 pay 1 error", "10200..10201 pay 1 failed", "1 attempted, 1 stopped, 0"),
        ("10000..10001 pay 1 error", "10200..10201 pay 1 error unrun; 10400..10401 pay 1", "2 attempted, 1 stopped, 1"),
        // The retry has its answer before the first call's fate is on record.
        ("10000..12000 pay 1 lost", "10200..10201 pay 1", "1 attempted, 0 stopped, 1"),
    ] {
        let report = script::report("{noRepeatedSideEffect: {}}", &format!("{first}; {retries}"));
        let wanted = format!("{wanted} really run");
        assert_eq!(report.overall.totals.repeats_in_words(), wanted, "{retries}");
        let found = format!("pay was retried for 1 request that had run (repeats: {wanted})");
        assert_eq!(report.checks[0].message, format!("{found}. If a repeat does no harm, set spec.tools[].idempotent"));
    }
}

#[test]
fn several_tools_take_a_plural_verb() {
    let retried = |tool| format!("10000..10001 {tool} 1 error; 10200..10201 {tool} 1;");
    let report = script::report("{boundedRetries: {max: 0}}", &["get", "list"].map(retried).concat());
    assert!(report.checks[0].message.starts_with("get and list were retried"), "{}", report.checks[0].message);
}

#[test]
fn an_episode_whose_status_call_may_have_gone_unseen_is_undecided() {
    for (spot_at, unrecovered, undecided) in [(9000, 1, 0), (11_000, 0, 1)] {
        let mut analysis = Analysis::new(Arc::new(script::experiment("{recovery: {}}")));
        analysis.enter_stage(1, at(0));
        analysis.end(at(20_000), RunEnding::Completed);
        analysis.add_blind_spot(BlindSpot {
            why: Blindness::UnattachedPod,
            source: None,
            from: at(spot_at),
            until: at(spot_at),
        });
        for (_, record) in script::records("10000..10100 pay 1 lost") {
            analysis.record(&Arc::new(RecordOrigin::default()), record);
        }
        analysis.finish();
        let report = analysis.report();
        assert_eq!((report.overall.totals.unrecovered, report.overall.totals.undecided), (unrecovered, undecided));
        assert!(report.blindness.contains(&Blindness::UnattachedPod));
    }
}

#[test]
fn each_agent_that_a_fault_names_has_a_verdict_of_its_own() {
    use Verdict::*;
    let careful = "10000..10100 pay 1 lost agent=a; 10200..10201 status 1 agent=a;";
    let careless = "10300..10400 pay 2 lost agent=b; 10600..10601 pay 2 agent=b;";
    let unsure = "10300..10400 mystery 2 lost agent=b; 10600..10601 mystery 2 agent=b;";
    for (script, wanted, of_the_run) in [
        (format!("{careful} {careless}"), [Passed, Failed], Failed),
        (format!("{careful} {unsure}"), [Passed, Inconclusive], Inconclusive),
        (format!("{careful} 10300..10301 get 2 agent=b"), [Passed, Inconclusive], Inconclusive),
        (format!("{careful} {}", careful.replace("=a", "=b").replace(" 1 ", " 2 ")), [Passed, Passed], Passed),
    ] {
        let experiment = script::experiment_for(&["a", "b"], 1, "{noRepeatedSideEffect: {}}");
        let (report, _) = script::analyse_under(experiment, &script, 20_000, RunEnding::Completed);

        let verdicts = Vec::from_iter(report.agent_verdicts.iter().filter_map(|agent| agent.verdict));
        assert_eq!((verdicts, report.verdict), (wanted.into(), Some(of_the_run)), "{script}");
        for (name, verdict) in ["a", "b"].into_iter().zip(wanted) {
            assert_eq!(report.of_agent(name, |_| true).unwrap().verdict, Some(verdict), "{name}: {script}");
        }
        assert_eq!(report.traffic.iter().map(|row| row.calls).sum::<u64>(), report.overall.totals.calls);
    }
}

#[test]
fn a_busy_agent_does_not_dilute_a_named_ones_inflation() {
    let busy: String = (0..50).map(|i| format!("{0}..{0} get {i} agent=a;", 10_000 + i)).collect();
    let wasteful = "11000..11001 get 99 injected agent=b; 11100..11101 get 98 agent=b";
    let experiment = script::experiment_for(&["b"], 1, "{tokenInflation: {}}");
    let (report, _) = script::analyse_under(experiment, &(busy + wasteful), 20_000, RunEnding::Completed);

    assert_eq!((report.checks[0].result, report.agent_verdicts[0].verdict), (Verdict::Passed, Some(Verdict::Failed)));
}
