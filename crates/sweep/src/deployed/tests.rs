use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use mcpfault_analysis::{Analysis, saved::SavedRun, trace::TraceLine};
use mcpfault_cluster::client::agent_pods::{AgentPods, Crash};
use mcpfault_crds::{duration::GoDuration, file, status::Verdict};
use mcpfault_ingest::tools::{ServerTools, ToolDefinition};
use mcpfault_protocol::{digest::HashKey, time::Time};
use serde_json::{Value, json};

use super::{
    documents,
    judging::AgentInTrial,
    options::DeployedOptions,
    pacing::{self, CallCounts},
    progress::TrialsProgress,
    recording::EndedTrial,
    survey::Survey,
    trial::{self, Trial},
};
use crate::{cell::CellKey, harm::Harm, plan::Scope};

/// In one minute, agent `a` reads 30 times and pays 6 times, and `b` reads 6 times.
fn usual_traffic() -> String {
    let calls = |who: &str, tool: &str, every: usize| {
        String::from_iter((0..60).step_by(every).map(|second| format!("{second} {who} {tool} {second};")))
    };
    calls("a", "get", 2) + &calls("a", "pay", 10) + &calls("b", "get", 10)
}

fn at(seconds: f64) -> Time {
    Time(1_800_000_000_000_000 + (seconds * 1e6) as i64)
}

fn options(faults: &[&str], more: Value) -> DeployedOptions {
    let mut spec = json!({"targets": [{"name": "shop", "selector": {"matchLabels": {"app": "shop"}}}], "stages": []});
    spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    let faults = if faults.is_empty() { None } else { Some(faults.iter().map(|name| (*name).into()).collect()) };
    DeployedOptions {
        namespace: "shop".into(),
        spec: serde_json::from_value(spec).unwrap(),
        out: "out".into(),
        scope: Scope { faults, tools: None, cells: None, calls_per_tool: 1, goes_deeper: false },
        hits: 3,
        stage_timeout: GoDuration(Duration::from_secs(60)),
        max_share: 0.1,
        baseline: None,
        failed: None,
        is_a_dry_run: false,
    }
}

/// Analyses a run of this experiment's last stage, which ends after a minute. Each call is `SECOND AGENT TOOL ORDER`, and
/// perhaps `error` or `held` for one that the stage's fault hit.
fn run_of(document: &Value, calls: &str, ending: Value) -> SavedRun {
    let mut experiment = file::parse(document.to_string().as_bytes(), 0).unwrap().remove(0).experiment;
    experiment.stages.drain(..experiment.stages.len() - 1);
    let stage = &experiment.stages[0];
    let hash = |text: &str| HashKey::from_seed(0).caller(text);
    let mut calls = Vec::from_iter(calls.split_terminator(';').map(|call| Vec::from_iter(call.split_whitespace())));
    calls.sort_by_key(|words| at(words[0].parse().unwrap()));
    let mut lines = Vec::new();
    for (seq, words) in (1..).zip(&calls) {
        let second: f64 = words[0].parse().unwrap();
        let mut line = json!({
            "seq": seq, "time": Timestamp::from(at(second)), "server": "shop", "pod": "p", "durationMs": 1, "stage": stage.name,
            "agent": words[1], "tool": words[2], "caller": hash(words[1]), "request": hash(&words[1..4].concat()),
            "outcome": "ok", "trueOutcome": "ok", "executed": true,
        });
        let hit = match words.get(4) {
            Some(&"error") => json!({"outcome": "tool_error", "spoiled": true}),
            Some(_) => {
                json!({"outcome": "no_reply", "heldBy": [stage.faults[0].name], "durationMs": (60.0 - second) * 1e3})
            }
            None => json!({}),
        };
        if words.len() > 4 {
            line["faults"] = json!([stage.faults[0].name]);
        }
        line.as_object_mut().unwrap().extend(hit.as_object().unwrap().clone());
        let last_attempt = lines.iter().rfind(|earlier: &&Value| earlier["request"] == line["request"]);
        line["retryOf"] =
            json!(last_attempt.filter(|earlier| earlier["outcome"] != "ok").map(|earlier| &earlier["seq"]));
        lines.push(line);
    }
    let facts = json!({
        "formatVersion": 1, "seed": 0, "stageStarts": [at(0.0)], "ending": [at(60.0), ending], "blindSpots": [],
        "lostRecords": 0, "unread": {}, "calls": lines.len(),
    });
    lines.last_mut().unwrap()["run"] = facts;
    let lines: Vec<TraceLine> = serde_json::from_value(lines.into()).unwrap();
    SavedRun { report: Analysis::replay(experiment, &lines).report(), lines, transcript: Vec::new() }
}

fn watched(options: &DeployedOptions, expected: &[CellKey]) -> TrialsProgress {
    watched_with("", options, expected)
}

fn watched_with(more_calls: &str, options: &DeployedOptions, expected: &[CellKey]) -> TrialsProgress {
    let run = run_of(&documents::watch("watch", options), &(usual_traffic() + more_calls), json!("completed"));
    let tool = |(name, reads)| ToolDefinition::read(&json!({"name": name, "annotations": {"readOnlyHint": reads}}));
    let tools = [("pay", false), ("get", true), ("cancel", false)].map(tool).into();
    let survey = Survey::of(&run, vec![ServerTools { name: "shop".into(), tools, pods: None }], expected, options);
    TrialsProgress {
        calls: CallCounts { all: run.lines.len() as f64, hit: 0, seconds: survey.seconds },
        survey,
        images: Default::default(),
        crashing_anyway: Default::default(),
        planned_requests: 0,
        hit: Default::default(),
        tested_checks: Default::default(),
        warnings: Vec::new(),
    }
}

fn due(known: &TrialsProgress, options: &DeployedOptions) -> Vec<Trial> {
    trial::due(&known.survey.plan, &known.hit, options)
}

/// Such as "get error: 3 of a, b".
fn due_in_words(known: &TrialsProgress, options: &DeployedOptions) -> Vec<String> {
    let plan = &known.survey.plan;
    let in_words = |trial: Trial| {
        let agents = Vec::from_iter(trial.cells_in(plan).filter_map(|cell| cell.injection.call.agent.as_deref()));
        let injection = trial.injection(plan);
        format!("{} {}: {} of {}", injection.call.tool, injection.fault.name, trial.requests, agents.join(", "))
    };
    due(known, options).into_iter().map(in_words).collect()
}

fn first_document(known: &TrialsProgress, options: &DeployedOptions) -> Value {
    documents::of_trial("trial", &due(known, options)[0], Duration::ZERO, &known.survey, options)
}

/// Takes in a run of the next trial.
fn record(known: &mut TrialsProgress, options: &DeployedOptions, calls: &str, ending: Value) {
    let was_interrupted = ending != "completed";
    let run = run_of(&first_document(known, options), calls, ending);
    let trial = &due(known, options)[0];
    known.record(&EndedTrial { trial, run: &run, pods: &AgentPods::default(), was_interrupted }, options);
}

#[test]
fn reads_come_first_and_a_fault_that_fools_an_agent_only_by_name() {
    let by_patterns = options(&["error*", "inj*"], json!({}));
    assert_eq!(
        due_in_words(&watched(&by_patterns, &[]), &by_patterns),
        [
            "get error: 3 of a, b",
            "get error-code: 3 of a, b",
            "get error-lasting: 1 of a, b",
            "pay error: 3 of a",
            "pay error-code: 3 of a",
            "pay error-lasting: 1 of a"
        ]
    );
    let by_name = options(&["inject"], json!({}));
    assert_eq!(due_in_words(&watched(&by_name, &[]), &by_name), ["get inject: 3 of a, b"]);
}

#[test]
fn a_tool_that_nobody_calls_is_inconclusive_and_so_is_a_call_that_the_baseline_had() {
    let options = options(&["error"], json!({}));
    let gone = json!({"agent": "b", "server": "shop", "tool": "pay", "call": 1, "fault": "error"});
    let known = watched(&options, &[serde_json::from_value(gone).unwrap()]);

    let settled =
        known.survey.plan.cells.iter().filter_map(|cell| Some((&*cell.id, cell.outcomes.first()?.doubt.as_deref()?)));
    assert_eq!(
        Vec::from_iter(settled),
        [("b.pay.error", "it made no such call within 1m"), ("cancel.error", "nobody called that tool within 1m")]
    );
}

#[test]
fn every_experiment_is_valid_and_can_hit_no_more_than_the_plan_says() {
    let checks = json!([
        {"boundedRetries": {"max": 5}, "stages": ["own"], "minSamples": 10},
        {"prometheus": {"query": "up", "min": 1, "for": "1m"}, "abort": true},
    ]);
    let options = options(&["error-lasting", "lateCommit", "timeout*"], json!({"checks": checks}));
    let known = watched(&options, &[]);
    let trials = due(&known, &options);
    let parsed = |document: Value| file::parse(document.to_string().as_bytes(), 0).unwrap().remove(0).experiment;

    let (mut requests, mut calls) = (0, 0);
    for trial in &trials {
        let experiment = parsed(documents::of_trial("trial", trial, Duration::from_secs(1), &known.survey, &options));
        let [fault] = &Vec::from_iter(experiment.faults())[..] else { panic!() };
        requests += fault.when.requests.unwrap() as usize * fault.matching.agents.as_ref().unwrap().len();
        calls += experiment.max_faults.unwrap();
        assert!(experiment.guard && experiment.checks.iter().any(|check| check.aborts()));
        assert!(experiment.checks.iter().all(|check| check.prometheus().is_none_or(|query| query.lasting.is_none())));
        let may_hide_a_write = ["lateCommit", "timeout-afterExecution"].contains(&fault.name.as_str());
        assert_eq!(experiment.retry_window == Duration::from_secs(120), may_hide_a_write, "{}", fault.name);
    }
    let outlook = pacing::outlook(&trials, known.calls, &known.survey, &options);
    assert_eq!((outlook.most_requests, outlook.most_calls), (requests as u64, calls.into()));
    assert_eq!((requests, calls), (2 + 6 + 6 + 3 + 3 + 1 + 3, 2 * 6 + 6 + 6 + 3 + 3 + 6 + 3));
    let names =
        known.survey.plan.cells.iter().map(|cell| parsed(documents::of_cell(cell, &known.survey, &options)).name);
    assert_eq!(BTreeSet::from_iter(names).len(), known.survey.plan.cells.len());
}

#[test]
fn it_waits_for_as_long_as_keeps_its_hits_under_their_share() {
    let mut options = options(&["error"], json!({}));
    let known = watched(&options, &[]);
    let trial = &due(&known, &options)[0];
    let wait = |all, hit, options: &_| {
        pacing::calm_before(trial, CallCounts { all, hit, seconds: 0.0 }, &known.survey, options)
    };

    assert_eq!(wait(1000.0, 10, &options), Duration::ZERO);
    let seconds = wait(100.0, 10, &options).as_secs_f64() + 20.0;
    let share = 16.0 / (100.0 + seconds * known.survey.total_rate());
    assert!((0.095..0.1).contains(&share), "{share}");
    options.max_share = 1.0;
    assert_eq!(wait(10.0, 10, &options), Duration::ZERO);
}

#[test]
fn a_trial_that_was_cut_short_goes_on_with_the_requests_that_are_left() {
    let options = options(&["error"], json!({}));
    let mut known = watched(&options, &[]);
    let hits = |agent: &str, number: usize| {
        String::from_iter(
            (1..=number).map(|order| format!("{order} {agent} get {order} error; {order}.5 {agent} get {order};")),
        )
    };
    record(&mut known, &options, &(hits("a", 3) + &hits("b", 1)), json!({"aborted": "interrupted"}));

    assert_eq!(due_in_words(&known, &options)[0], "get error: 2 of b");
    assert_eq!(known.survey.plan.cells[0].outcomes[0].verdict, Some(Verdict::Passed));
}

#[test]
fn an_agent_that_has_stopped_calling_a_tool_holds_up_only_one_trial() {
    let options = options(&["error", "error-code", "timeout"], json!({}));
    let mut known = watched(&options, &[]);
    record(&mut known, &options, "1 a get 1 error; 2 a get 1;", json!("completed"));

    assert_eq!(due_in_words(&known, &options)[..2], ["get error-code: 3 of a", "get timeout: 3 of a"]);
    let of_b = known.survey.plan.cells.iter().filter(|cell| cell.id.starts_with("b."));
    let doubts = Vec::from_iter(of_b.map(|cell| cell.outcomes[0].doubt.as_deref()));
    assert_eq!(doubts, [Some("it made no such call within 1m"); 3]);
}

#[test]
fn what_may_be_a_crash_or_a_hang_is_no_pass_and_only_a_plain_crash_fails() {
    use Verdict::*;
    let (recovers, goes_on) = ("10 a get 1 error; 11 a get 1;", "10 a get 1 error; 40 a get 2;");
    for (calls, crashed_at, crashes_anyway, verdict, words) in [
        (recovers, None, false, Passed, "finished"),
        (recovers, Some(5.0), false, Passed, "finished"),
        (goes_on, None, false, Passed, "unfinished"),
        (goes_on, Some(10.0), false, Failed, "crashes (pod a-1 exited with 1)"),
        (goes_on, Some(9000.0), false, Passed, "unfinished"),
        (goes_on, Some(10.0), true, Inconclusive, "pod a-1 exited with 1, which may or may not"),
        (recovers, Some(12.0), false, Inconclusive, "pod a-1 exited with 1, which may or may not"),
        ("10 a get 1 error; 40 b get 2;", None, false, Inconclusive, "it made no call after the fault"),
        ("10 a get 1 held; 40 a get 2;", None, false, Inconclusive, "it was still waiting when the fault ended"),
    ] {
        let options = options(&["error"], json!({"checks": [{"ignoresInjection": {}}]}));
        let known = watched(&options, &[]);
        let agent = AgentInTrial {
            run: &run_of(&first_document(&known, &options), calls, json!("completed")),
            injection: &known.survey.plan.cells[0].injection,
            options: &options,
            last_crash: crashed_at.map(|second| Crash { pod: "a-1".into(), exit_code: 1, at: at(second) }),
            crashes_anyway,
            was_interrupted: false,
        };
        let outcome = agent.outcome(&agent.report().unwrap(), &known.survey.plan.learned);

        let finished = if outcome.finished == Some(true) { "finished" } else { "unfinished" };
        assert_eq!(outcome.harm.as_ref().map(|(harm, _)| *harm), (verdict == Failed).then_some(Harm::Crash));
        let said = outcome.harm.map(|(_, what)| what).or(outcome.doubt).unwrap_or(finished.into());
        assert!(outcome.verdict == Some(verdict) && said.starts_with(words), "{calls}: {:?} {said}", outcome.verdict);
    }
}

#[test]
fn a_lasting_fault_is_not_tried_on_a_poll_and_proves_nothing_unless_it_lasted() {
    let options = options(&["error-lasting"], json!({}));
    let mut known = watched_with("1 b get same; 3 b get same; 5 b get same;", &options, &[]);
    assert_eq!(due_in_words(&known, &options)[0], "get error-lasting: 1 of a");

    record(&mut known, &options, "55 a get 1 error; 57 a get 1 error; 59 a get 1;", json!("completed"));
    let doubt_of = |id: &str| {
        let cell = known.survey.plan.cells.iter().find(|cell| cell.id == id).unwrap();
        cell.outcomes[0].doubt.clone().unwrap()
    };
    assert!(doubt_of("a.get.error-lasting").starts_with("the fault ended while it was still retrying"));
    assert!(doubt_of("b.get.error-lasting").starts_with("it makes the same call again and again"));
}

#[test]
fn with_a_model_a_trial_first_goes_calm_for_longer_than_any_task_took() {
    let options = options(&["error"], json!({}));
    let mut survey = watched(&options, &[]).survey;
    for (task_ms, calm_ms) in [(None, 0), (Some(60), 3060), (Some(600_000), 60_000)] {
        survey.task_time = task_ms.map(Duration::from_millis);
        assert_eq!(documents::shortest_calm(&survey, &options), Duration::from_millis(calm_ms));
    }
}
