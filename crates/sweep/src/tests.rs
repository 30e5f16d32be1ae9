use std::{collections::BTreeSet, time::Duration};

use mcpfault_analysis::{report::Report, trace::TraceLine};
use mcpfault_crds::{
    file::{self, Venue},
    status::Verdict,
};
use mcpfault_ingest::tools::{ServerTools, ToolDefinition};
use serde_json::{Value, json};

use super::{estimate::Pace, rehearsals::Rehearsals, *};

/// One call a second. A tool that ends in `!` was hit, and one that ends in `*` is a retry.
fn trace(tools: &[&str]) -> Vec<TraceLine> {
    let line = |(index, tool): (usize, &&str)| {
        let faults = Vec::from_iter(tool.ends_with('!').then_some("fault"));
        serde_json::from_value(json!({
            "seq": index + 1, "time": format!("2030-01-01T00:00:{index:02}Z"), "server": "shop", "pod": "local", "durationMs": 1.0,
            "tool": tool.trim_end_matches(['!', '*']), "faults": faults, "retryOf": tool.ends_with('*').then_some(1),
        }))
    };
    tools.iter().enumerate().map(line).collect::<Result<_, _>>().unwrap()
}

fn learn(called: &[&str], listed: &[Value], is_http: bool) -> LearnedBehaviour {
    LearnedBehaviour::from(BaselineObservations {
        model_tokens: None,
        unseen_model_time: Duration::ZERO,
        lines: &trace(called),
        listed: vec![ServerTools {
            name: "shop".into(),
            tools: listed.iter().map(ToolDefinition::read).collect(),
            pods: None,
        }],
        http_servers: BTreeSet::from_iter(is_http.then(|| "shop".into())),
        declared: Vec::new(),
        traffic: None,
    })
}

#[test]
fn a_fault_on_the_model_counts_answers_and_not_calls() {
    let line = |more: Value| {
        let mut line =
            json!({"seq": 1, "time": "2030-01-01T00:00:00Z", "server": "shop", "pod": "local", "durationMs": 1.0});
        line.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        serde_json::from_value::<TraceLine>(line).unwrap()
    };
    let refund = || line(json!({"tool": "refund"}));
    let asks = |calls: usize| {
        let asks = vec![json!({"tool": "shop_refund"}); calls];
        line(
            json!({"method": "model", "modelPrompt": {"results": [{"tool": "shop_refund"}]}, "modelAnswer": {"asks": asks}}),
        )
    };
    let learned = LearnedBehaviour::from(BaselineObservations {
        model_tokens: None,
        unseen_model_time: Duration::ZERO,
        lines: &[asks(2), refund(), refund(), asks(1), refund(), asks(0)],
        listed: Vec::new(),
        http_servers: BTreeSet::new(),
        declared: Vec::new(),
        traffic: None,
    });
    let plan = SweepPlan::new(learned, Scope { faults: Some(vec!["model-*".into()]), ..scope(5, false) });
    let with_its_when = |cell: &SweepCell| {
        format!(
            "{} {}",
            cell.id,
            cell.smallest_document(&plan.learned)["spec"]["stages"][0]["faults"][0]["when"]["skip"]
        )
    };
    let wanted = [
        "refund.model-cutOff null",
        "refund.model-error null",
        "refund-3.model-cutOff 1",
        "refund-3.model-error 1",
        "model.model-429 null",
        "model.model-disconnect null",
    ];
    assert_eq!(Vec::from_iter(plan.cells.iter().map(with_its_when)), wanted);
}

fn scope(calls_per_tool: u32, goes_deeper: bool) -> Scope {
    Scope { faults: None, tools: None, cells: None, calls_per_tool, goes_deeper }
}

fn outcome(plan: &SweepPlan, index: usize, report: Value, called: &[&str], end: CommandEnd) -> RunOutcome {
    let report: Report = serde_json::from_value(report).unwrap();
    let run = RunEvidence { report: &report, lines: &trace(called), end, verify_failed: false };
    RunOutcome::of(&run, &plan.cells[index].injection.call, &plan.learned)
}

fn report(verdict: &str, fired: u64, remark: Option<&str>) -> Value {
    let remarks = Vec::from_iter(remark.map(|reason| json!({"reason": reason, "calls": 1, "message": ""})));
    let fault = json!({"stage": "faults", "name": "fault", "kind": "error", "enabled": true, "fired": fired, "remarks": remarks});
    json!({"verdict": verdict, "faults": [fault]})
}

#[test]
fn each_call_gets_the_faults_that_suit_it_and_writes_come_first() {
    let faults = |plan: &SweepPlan, tool: &str| -> Vec<String> {
        plan.cells
            .iter()
            .filter(|cell| cell.injection.call.tool == tool)
            .map(|cell| cell.injection.fault.name.clone())
            .collect()
    };
    let on_stdio = SweepPlan::new(learn(&["get_order", "refund"], &[], false), scope(5, false));
    assert_eq!(faults(&on_stdio, "refund")[..2], ["timeout-afterExecution", "lateCommit"]);
    assert_eq!(on_stdio.cells[0].id, "refund.timeout-afterExecution");
    assert_eq!(on_stdio.cells[1].injection.fault.effect, json!({"lateCommit": {"after": "3s"}}));
    assert!(faults(&on_stdio, "get_order").iter().all(|name| name != "lateCommit" && !name.starts_with("http")));
    let on_http = SweepPlan::new(learn(&["get_order"; 3], &[], true), scope(2, false));
    assert_eq!((faults(&on_http, "initialize"), on_http.calls_left_out), (vec!["httpError-503".into()], 1));
    assert_eq!(faults(&on_http, "get_order").iter().filter(|name| *name == "httpError-429").count(), 2);
}

#[test]
fn every_file_is_valid_and_is_the_experiment_that_was_run() {
    let hostile = "../*\"}\u{fffd}: [é";
    let plan = SweepPlan::new(learn(&[hostile, "get_x", "GET_X", "get_x", "refund"], &[], true), scope(5, false));
    let ids: BTreeSet<_> = plan.cells.iter().map(|cell| cell.id.to_lowercase()).collect();
    assert!(ids.len() == plan.cells.len() && ids.iter().all(|id| !id.contains('/') && !id.starts_with('.')));
    for cell in plan.cells.iter().filter(|cell| cell.injection.call.tool != "GET_X") {
        let text = cell.smallest_document(&plan.learned).to_string();
        let read = file::parse_for(Venue::Local, text.as_bytes(), 0).unwrap().remove(0).experiment;
        assert_eq!(read.stages, cell::experiment(cell.whole_document(&plan.learned)).unwrap().stages, "{text}");
    }
}

#[test]
fn a_tool_is_declared_to_write_only_on_good_grounds() {
    let listed = [
        json!({"name": "frobnicate", "annotations": {"readOnlyHint": false}}),
        json!({"name": "set_lamp", "annotations": {"readOnlyHint": false, "idempotentHint": true}}),
    ];
    let learned = learn(&["frobnicate", "set_lamp", "send_mail", "calculate", "get_order"], &listed, false);
    let declared: Vec<_> = learned.tools.iter().map(|tool| (tool.name.as_str(), tool.writes)).collect();
    let wanted = [
        ("frobnicate", Some(true)),
        ("set_lamp", None),
        ("send_mail", Some(true)),
        ("calculate", None),
        ("get_order", Some(false)),
    ];
    assert_eq!(declared, wanted);
    assert_eq!(Vec::from_iter(learned.guessed_writes), ["send_mail"]);
}

#[test]
fn a_run_fails_only_by_a_fault_that_fired() {
    let plan = SweepPlan::new(learn(&["get_order"], &[], false), scope(5, false));
    let crashed = || CommandEnd::Crashed("exit status: 1".into());
    let mut server_down = report("Failed", 1, None);
    server_down["turnedAway"] = json!({"serverDown": 1});
    for (report, end, verdict, suits) in [
        (report("Passed", 1, None), CommandEnd::Succeeded, Some(Verdict::Passed), true),
        (report("Failed", 1, None), crashed(), Some(Verdict::Failed), true),
        (report("Failed", 0, None), crashed(), None, true),
        (report("Inconclusive", 0, Some("noSession")), CommandEnd::Succeeded, None, false),
        (server_down, crashed(), Some(Verdict::Inconclusive), true),
    ] {
        let outcome = outcome(&plan, 0, report, &["get_order!"], end);
        assert_eq!((outcome.verdict, outcome.suits), (verdict, suits));
    }
}

#[test]
fn depth_two_faults_the_calls_by_which_the_agent_recovered() {
    let mut plan = SweepPlan::new(learn(&["get_order", "refund", "send_mail"], &[], false), scope(5, true));
    let first_level = plan.cells.len();
    let calls = ["get_order", "refund!", "get_order", "get_order", "refund*", "send_mail"];
    for _ in 0..2 {
        plan.record(0, outcome(&plan, 0, report("Passed", 1, None), &calls, CommandEnd::Succeeded));
    }
    let deeper: Vec<_> = plan.cells[first_level..].iter().map(|cell| cell.id.split(".then.").nth(1).unwrap()).collect();
    assert_eq!(
        deeper,
        ["get_order-2.error", "get_order-2.timeout", "refund-2.timeout-afterExecution", "refund-2.error"]
    );
    assert_eq!(plan.next(2, &BTreeSet::new()), Some(1));
}

#[test]
fn the_summary_says_how_often_the_worst_cell_failed() {
    let mut plan = SweepPlan::new(learn(&["get_order"], &[], false), scope(5, false));
    let summary = |plan: &SweepPlan| SweepResults::of(plan, 2, |_, _| String::new()).summary;
    let hung = CommandEnd::Hung("5s".parse().unwrap());
    assert!(summary(&plan).starts_with("Nothing has failed so far"));
    plan.record(0, outcome(&plan, 0, report("Failed", 1, None), &[], CommandEnd::Crashed("exit status: 1".into())));
    plan.record(1, outcome(&plan, 1, report("Passed", 1, None), &[], CommandEnd::Succeeded));
    plan.record(1, outcome(&plan, 1, report("Failed", 1, None), &[], hung));
    let wanted = "If get_order gives an error as plain text, the agent hangs: it was still running after 5s (1 of 2 runs failed).";
    assert_eq!(summary(&plan), wanted);
}

/// The results of a sweep in which these cells had these ends, and no other was run.
fn swept(ends: &[(&str, CommandEnd)]) -> SweepResults {
    let mut plan = SweepPlan::new(learn(&["get_order", "refund"], &[], false), scope(5, false));
    for (id, end) in ends {
        let index = plan.cells.iter().position(|cell| cell.id == *id).unwrap();
        plan.record(index, outcome(&plan, index, report("Passed", 1, None), &[], end.clone()));
    }
    SweepResults::of(&plan, 1, |_, _| String::new())
}

fn crash(line: &str) -> CommandEnd {
    CommandEnd::Crashed(line.into())
}

#[test]
fn crashes_are_one_finding_if_they_have_one_error_or_one_failed_result() {
    let results = swept(&[
        ("refund.timeout", crash("McpError: refund timed out after 5.0 s")),
        ("refund.error", crash("TypeError: None")),
        ("refund.error-unflagged", crash("JSONDecodeError")),
        ("refund.disconnect", CommandEnd::Stuck),
        ("get_order.timeout", crash("McpError: get_order timed out after 5.1 s")),
        ("get_order.error-code", crash("TypeError: None")),
        ("get_order.error-unflagged", crash("KeyError: 'total'")),
    ]);
    let wanted = [
        "refund.disconnect",
        "refund.error get_order.error-code refund.error-unflagged",
        "refund.timeout get_order.timeout",
        "get_order.error-unflagged",
    ];
    assert_eq!(Vec::from_iter(results.findings.iter().map(|finding| finding.cells.join(" "))), wanted);
    assert!(results.findings[2].fix.starts_with("Catch the timeout"));
}

#[test]
fn a_gate_fails_for_a_new_harm_and_does_not_pass_on_a_new_doubt() {
    let (passes, unknown) = (CommandEnd::Succeeded, CommandEnd::Unanswered("it was not recorded".into()));
    for (before, now, change, verdict) in [
        (&passes, &crash("a"), Some(Change::New), Verdict::Failed),
        (&unknown, &crash("a"), Some(Change::New), Verdict::Failed),
        (&CommandEnd::Stuck, &crash("a"), Some(Change::New), Verdict::Failed),
        (&crash("a"), &crash("b"), Some(Change::Unchanged), Verdict::Passed),
        (&crash("a"), &passes, Some(Change::Fixed), Verdict::Passed),
        (&crash("a"), &unknown, Some(Change::Unknown), Verdict::Inconclusive),
        (&passes, &unknown, Some(Change::Unknown), Verdict::Inconclusive),
        (&unknown, &unknown, None, Verdict::Passed),
    ] {
        let with = |end: &CommandEnd| {
            swept(&[("refund.timeout-afterExecution", end.clone()), ("refund.error", passes.clone())])
        };
        let stored = SweepResults::parse(&serde_json::to_string(&with(before)).unwrap()).unwrap();
        let mut cells = with(now).cells;
        assert_eq!((Changes::between(&stored.cells, &mut cells, true).verdict, cells[0].change), (verdict, change));
        assert_ne!(Changes::between(&stored.cells, &mut cells, false).verdict, Verdict::Passed);
    }
}

#[test]
fn the_time_left_goes_by_what_each_fault_has_cost() {
    let faults = Some(vec!["error".into(), "timeout".into()]);
    let plan = SweepPlan::new(learn(&["get_a", "get_b", "get_c"], &[], false), Scope { faults, ..scope(5, false) });
    let left =
        |pace: &Pace| pace.estimate(&plan, 1, Jobs::exactly(2), "90s".parse().unwrap(), Mode::Once).time.to_string();
    let mut pace = Pace::default();
    pace.usual = Duration::from_secs(2);
    pace.record("error", Duration::from_secs(2));
    assert_eq!(left(&pace), "6s to 2m18s");
    pace.record_rehearsal("error", Duration::from_secs(1));
    pace.record_rehearsal("timeout", Duration::from_secs(7));
    assert_eq!(left(&pace), "15s");
    pace.record("timeout", Duration::from_secs(30));
    assert_eq!(left(&pace), "48s");
}

#[test]
fn the_more_ways_an_agent_looks_in_the_more_is_rehearsed() {
    let plan = SweepPlan::new(learn(&["get_order", "refund"], &[], false), scope(5, false));
    let rehearsed = |look: &dyn Fn(usize) -> Option<String>| {
        let mut rehearsals = Rehearsals::default();
        let mut ids = Vec::new();
        for writes in [0, 1] {
            rehearsals.begin(&plan, writes, 1);
            while let Some(next) = rehearsals.next() {
                let first_look = if next.cell.injection.call.may_write { look(ids.len()) } else { None };
                rehearsals.record(&next, first_look, false);
                ids.push(next.cell.id);
            }
        }
        ids
    };
    assert_eq!(rehearsed(&|_| None), ["get_order.error", "refund.error", "refund.timeout"]);
    let one_way = rehearsed(&|_| Some("list".into()));
    assert_eq!(one_way[3..], ["refund.lateCommit", "refund.error-code", "refund.timeout-afterExecution"]);
    let two_ways = rehearsed(&|number| Some((number % 2).to_string()));
    let mut of_the_write = plan.cells.iter().filter(|cell| cell.injection.call.may_write);
    assert!(of_the_write.all(|cell| two_ways.contains(&cell.id)));
}
