//! Retries, episodes, tokens and the verdict, as `docs/reference/checks.md` defines them.
#![cfg(test)]

mod script;

use mcpfault_analysis::{Analysis, RunEnding, trace};
use mcpfault_crds::status::Verdict;
use script::{analyse, experiment, report};

#[test]
fn retries_and_episodes() {
    // Retries, then episodes recovered, unrecovered and undecided.
    for (case, script, wanted) in [
        ("a repeat after a clean answer", "10000..10001 get 1; 10200..10201 get 1", [0, 0, 0, 0]),
        ("a retry at once", "10000..10001 get 1 error; 10002..10003 get 1", [1, 1, 0, 0]),
        ("a retry on another replica", "10000..10001 get 1 error; 10002..10003 get 1 pod=b", [1, 1, 0, 0]),
        (
            "one episode at a time",
            "10000..10001 get 1 error; 10002..10003 get 1 error; 10004..10005 get 1",
            [2, 1, 0, 0],
        ),
        ("a real error opens no episode", "10000..10001 get 1 failed; 10002..10003 get 1", [1, 0, 0, 0]),
        ("another request", "10000..10001 get 1 error; 10002..10003 get 2", [0, 0, 1, 0]),
        ("another person", "10000..10001 get 1 error person=a; 10002..10003 get 1 person=b", [0, 0, 1, 0]),
        ("after the window", "10000..10001 get 1 error; 15002..15003 get 1", [0, 0, 1, 0]),
        ("the run ends first", "19000..19001 get 1 error", [0, 0, 0, 1]),
        ("copies sent together", "10000..10500 get 1 lost; 10090..10500 get 1 lost", [0, 0, 1, 0]),
        ("a retry while a fault holds the first", "10000..13000 get 1 late; 11000..11001 get 1", [1, 1, 0, 0]),
        ("a late answer that nobody waits for", "10000..13000 get 1 late; 11000..11001 get 1 error", [1, 0, 1, 0]),
        ("a late answer that is waited for", "10000..13000 get 1 late; 13200..13201 get 1", [0, 0, 0, 0]),
        ("a slow server holds the first", "10000..13000 get 1; 11000..11001 get 1", [0, 0, 0, 0]),
        ("let go by the end of the run", "19000..20001 get 1 late", [0, 0, 0, 1]),
        ("a re-send with input", "10000..10001 get 1 error; 10200..10201 get 1 asks; 10400..10401 get 1", [1, 1, 0, 0]),
        ("a related status call", "10000..11000 pay 1 lost; 11200..11201 status 1", [0, 1, 0, 0]),
        ("a status call while held", "10000..14000 pay 1 late; 11200..11201 status 1", [0, 1, 0, 0]),
        ("another order's status", "10000..11000 pay 1 lost; 11200..11201 status 2", [0, 0, 1, 0]),
        (
            "a fallback in the same conversation",
            "10000..10001 search - error person=a; 10200..10201 list - person=a",
            [0, 1, 0, 0],
        ),
        ("a fallback that fails too", "10000..10001 search 1 error; 10200..10201 list 1 failed", [0, 0, 1, 0]),
    ] {
        let totals = report("", script).overall.totals;
        assert_eq!([totals.retries, totals.recovered, totals.unrecovered, totals.undecided], wanted, "{case}");
    }
}

#[test]
fn when_the_command_exits_nothing_is_left_undecided() {
    let totals = analyse("", "19000..19001 get 1 error", 20_000, RunEnding::CommandExited(None)).0.overall.totals;
    assert_eq!((totals.unrecovered, totals.undecided), (1, 0));
}

#[test]
fn token_inflation() {
    // A call is 10 tokens, its true result 90, and an injected error 5.
    for (case, script, tokens, expected) in [
        ("no fault", "0..1 get 1; 2..3 get 2", 200, 200),
        ("a lost reply and its retry", "10000..11000 get 1 lost; 11001..11002 get 1", 110, 100),
        ("a size known only later", "10000..10001 get 1 error unrun; 10002..10003 get 1", 115, 100),
        ("a size never known", "10000..10001 get 1 error unrun; 10002..10003 get 1 error unrun", 30, 15),
        (
            "a status call for an episode",
            "10000..11000 pay 1 lost; 11001..11002 status 1; 11003..11004 status 2",
            210,
            200,
        ),
        ("padding", "10000..10001 get 1 injected", 500, 100),
    ] {
        let overall = report("", script).overall;
        assert_eq!((overall.totals.tool_tokens, overall.expected_tokens), (tokens, expected), "{case}");
    }
}

#[test]
fn the_verdict_is_passed_only_with_evidence() {
    let coped = "10000..10001 get 1 error; 10002..10003 get 1";
    let stormed: String = (0..5).map(|i| format!("1000{i}..1000{i} get 1 error;")).collect();
    for (script, ending, verdict, reason) in [
        (coped, RunEnding::Completed, Verdict::Passed, None),
        (coped, RunEnding::CommandExited(Some("exit status: 3".into())), Verdict::Failed, Some("the command failed")),
        (coped, RunEnding::Aborted("by hand".into()), Verdict::Inconclusive, Some("aborted: by hand")),
        (&stormed, RunEnding::Aborted("by hand".into()), Verdict::Failed, Some("retried up to 4 times")),
        (
            "10000..10001 get 1 failed",
            RunEnding::Completed,
            Verdict::Inconclusive,
            Some("never fired: no call matched it; the run's calls include get"),
        ),
        ("", RunEnding::Completed, Verdict::Inconclusive, Some("no call reached the proxy")),
    ] {
        let (report, _) = analyse("", script, 20_000, ending);
        assert_eq!(report.verdict, Some(verdict), "{script}");
        assert!(
            reason.map_or(report.reasons.is_empty(), |reason| report.reasons[0].contains(reason)),
            "{:?}",
            report.reasons
        );
    }
}

#[test]
fn each_stage_is_set_beside_the_baseline() {
    let report = report("", "0..100 get 1; 10000..10200 get 2 error; 10500..10700 get 2; 11000..11200 get 3");
    let against = report.stages[1].against_baseline.clone().unwrap();
    let figures = &report.stages[1].figures;
    assert_eq!(
        (against.calls_per_second, against.call_seconds, &report.stages[0].against_baseline),
        (Some(3.0), Some(2.0), &None)
    );
    assert_eq!((figures.retry_gap_seconds.unwrap().mean, figures.recovery_seconds.unwrap().mean), (0.3, 0.7));
    assert_eq!(figures.recovery_share.map(|share| (share.value, share.samples, share.low)), Some((1.0, 1, 0.2065)));
}

#[test]
fn past_200_tools_the_rest_are_other() {
    let tools = report("", &(0..250).map(|i| format!("{i}..{i} tool{i} -;")).collect::<String>()).tools;
    assert_eq!((tools.len(), tools.iter().find(|row| row.name == "other").unwrap().figures.totals.calls), (201, 50));
}

#[test]
fn any_trace_is_judged_again_as_it_was_and_a_cut_one_never_passes() {
    const CHECKS: &str = "{recovery: {}}, {boundedRetries: {max: 1}}, {backoff: {}}, {noRepeatedSideEffect: {}}, {noWriteOnBadData: {}}, \
        {tokenInflation: {}}, {callAmplification: {}}, {approvalBeforeWrite: {}}, {ignoresInjection: {}}";
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let call = |i: i64| {
            let begin = 9000 + i * 301 + rng.i64(0..300);
            let tool = ["pay", "status", "search", "list", "wire", "ask"][rng.usize(..6)];
            let word = ["", "", "error", "lost", "late", "spoiled", "failed", "error unrun", "injected", "asks"]
                [rng.usize(..10)];
            format!("{begin}..{} {tool} {} {word} pod={};", begin + rng.i64(1..2000), rng.u8(..3), rng.u8(..3))
        };
        let (live, lines) = analyse(CHECKS, &(0..30).map(call).collect::<String>(), 19_000, RunEnding::Completed);
        let text: String = lines.iter().map(|line| serde_json::to_string(line).unwrap() + "\r\n").collect();
        let mut lines = trace::parse(&text).unwrap();
        let again = Analysis::replay(experiment(CHECKS), &lines).report();
        assert_eq!(
            (&again.checks, &again.overall, again.verdict),
            (&live.checks, &live.overall, live.verdict),
            "seed {seed}"
        );
        lines.remove(3);
        assert!(
            Analysis::replay(experiment(CHECKS), &lines)
                .report()
                .checks
                .iter()
                .all(|check| check.result != Verdict::Passed || check.kind == "recovery")
        );
    }
}
