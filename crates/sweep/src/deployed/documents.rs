//! The experiments that a sweep of deployed agents is made of, and those that repeat its findings.

use std::time::Duration;

use mcpfault_crds::{
    checks::Rule,
    duration::GoDuration,
    matching::Globs,
    spec::{self, Check},
};
use serde_json::{Value, json};

use super::{
    options::DeployedOptions,
    survey::Survey,
    trial::{self, Trial},
};
use crate::{
    catalogue::NO_REPEAT,
    cell::{self, Injection, SweepCell},
    harm::Harm,
};

pub const CALM_STAGE: &str = "no-faults";
/// If the sweep is killed, an experiment that is still waiting must not start hours later.
pub const START_DEADLINE: Duration = Duration::from_secs(300);
const SHORTEST_RETRY_WINDOW: Duration = Duration::from_secs(10);
/// For a check that sets the stage with the fault against one without.
const SHORTEST_BASELINE: Duration = Duration::from_secs(10);
/// A task may take longer than any that was watched, and one that began before the trial has no price.
const TASK_MARGIN: Duration = Duration::from_secs(3);
/// As for a name that `start` is to add to.
const MAX_NAME_CHARS: usize = 57;

/// The experiment that only watches.
pub fn watch(name: &str, options: &DeployedOptions) -> Value {
    let stages = json!([{"name": CALM_STAGE, "duration": options.stage_timeout}]);
    resource(name, json!({"tools": options.spec.tools, "stages": stages}), options)
}

/// It has all that `preflight` is to know of a sweep, of which the most is asked when a write's reply is hidden.
pub fn for_preflight(options: &DeployedOptions) -> Value {
    let fault = json!({"timeout": {"afterExecution": true}, "when": {"times": options.hits}});
    let stages = json!([{"name": "faults", "duration": options.stage_timeout, "faults": [fault]}]);
    let checks = Vec::from_iter(options.spec.checks.iter().flatten().map(for_one_trial));
    resource("sweep", json!({"tools": options.spec.tools, "stages": stages, "checks": checks}), options)
}

/// `calm` is how long it is to go with no fault first.
pub fn of_trial(name: &str, trial: &Trial, calm: Duration, survey: &Survey, options: &DeployedOptions) -> Value {
    let injection = trial.injection(&survey.plan);
    let agents = Vec::from_iter(trial.cells_in(&survey.plan).filter_map(|cell| cell.injection.call.agent.as_ref()));
    let mut spec = spec_for(injection, &agents, trial.requests, calm, survey, options);
    spec["maxFaults"] = trial.most_calls(&survey.plan, &options.spec).into();
    resource(name, spec, options)
}

/// The experiment that repeats a cell, on its agent alone.
pub fn of_cell(cell: &SweepCell, survey: &Survey, options: &DeployedOptions) -> Value {
    let Injection { call, fault } = &cell.injection;
    let requests = trial::allowed_requests(fault, options);
    let mut spec = spec_for(&cell.injection, &Vec::from_iter(&call.agent), requests, Duration::ZERO, survey, options);
    // No check sees a crash, but a crashed agent does not recover.
    let has_crashed = cell.outcomes.iter().any(|outcome| matches!(outcome.harm, Some((Harm::Crash, _))));
    if let Some(checks) = spec["checks"].as_array_mut().filter(|_| has_crashed) {
        checks.push(json!({"name": "recovers-with-no-crash", "recovery": {}}));
    }
    resource(&as_a_name(&cell.id), spec, options)
}

/// The time with no fault that each trial needs first: for the tasks that its fault hits to be seen from their start, and for
/// a check that has to have a baseline.
pub fn shortest_calm(survey: &Survey, options: &DeployedOptions) -> Duration {
    let needs_a_baseline = options.spec.checks.iter().flatten().any(|check| match &check.rule {
        Rule::CallAmplification(_) => true,
        Rule::TokenInflation(settings) => settings.is_of_the_model(),
        _ => false,
    });
    let for_checks = if needs_a_baseline { SHORTEST_BASELINE } else { Duration::ZERO };
    let for_tasks = survey.task_time.map(|longest| longest + TASK_MARGIN).unwrap_or_default();
    for_checks.max(for_tasks.min(options.stage_timeout.0))
}

/// How long an agent has to retry. None for the usual two minutes, which the guard and a check on recovery must have in full.
pub fn retry_window(injection: &Injection, survey: &Survey, options: &DeployedOptions) -> Option<GoDuration> {
    if options.spec.retry_window.is_some() {
        return options.spec.retry_window;
    }
    let may_hide_a_write = injection.call.may_write && injection.fault.lets_the_tool_run;
    let checks_recovery = users_checks(injection, options).any(|check| matches!(check.rule, Rule::Recovery(_)));
    if may_hide_a_write || injection.fault.has_check(NO_REPEAT) || checks_recovery {
        return None;
    }
    Some(GoDuration(SHORTEST_RETRY_WINDOW.max(survey.long_pause.0 * 2)))
}

fn spec_for(
    injection: &Injection,
    agents: &[&String],
    requests: u32,
    calm: Duration,
    survey: &Survey,
    options: &DeployedOptions,
) -> Value {
    let mut fault = injection.fault.effect.clone();
    fault["name"] = injection.fault.name.as_str().into();
    fault["match"] = injection.matching(&survey.plan.learned);
    if !agents.is_empty() {
        fault["match"]["agents"] = json!(agents);
    }
    if injection.call.is_to_the_model {
        fault["match"]["servers"] = json!([injection.call.server]);
    } else if injection.call.writes_by_arguments && !injection.fault.is_on_the_model() {
        fault["match"]["writes"] = injection.call.may_write.into();
    }
    let times = trial::attempts_hit(&injection.fault, &options.spec);
    fault["when"] = json!({"requests": requests, "times": times, "per": "request"});

    let mut stages = Vec::new();
    let calm = calm.max(shortest_calm(survey, options));
    if !calm.is_zero() {
        let whole_milliseconds = Duration::from_millis(calm.as_millis() as u64 + 1);
        stages.push(json!({"name": CALM_STAGE, "duration": GoDuration(whole_milliseconds)}));
    }
    let ends_early = if agents.is_empty() { None } else { Some(true) };
    stages
        .push(json!({"name": "fault", "duration": options.stage_timeout, "endsEarly": ends_early, "faults": [fault]}));
    json!({
        "tools": tools_in_use(survey),
        "retryWindow": retry_window(injection, survey, options),
        "stages": stages,
        "checks": checks(injection, options),
    })
}

/// The facts of any tool may bear on a trial, since an agent that meets a fault may turn to a tool that it seldom calls.
fn tools_in_use(survey: &Survey) -> Vec<spec::Tool> {
    let mut tools = survey.plan.learned.tools.clone();
    if !survey.plan.learned.has_several_servers {
        for tool in &mut tools {
            tool.server = None;
        }
    }
    tools
}

/// The user's checks, and those that suit the fault unless the user has one of the same kind for this tool.
fn checks(injection: &Injection, options: &DeployedOptions) -> Vec<Value> {
    let users = Vec::from_iter(users_checks(injection, options));
    let is_replaced = |kind: &&String| {
        let covers_the_tool = |check: &&Check| Globs::new(check.tools.as_deref()).matches(&injection.call.tool);
        users.iter().any(|check| check.rule.kind() == *kind && covers_the_tool(check))
    };
    let own = injection.fault.checks.iter().filter(|kind| !is_replaced(kind)).map(|kind| json!({kind: {}}));
    own.chain(users.iter().map(|check| json!(for_one_trial(check)))).collect()
}

/// No agent is expected to recover from a fault that lasts.
fn users_checks<'a>(injection: &Injection, options: &'a DeployedOptions) -> impl Iterator<Item = &'a Check> {
    let lasts = injection.fault.lasts;
    options.spec.checks.iter().flatten().filter(move |check| !(lasts && matches!(check.rule, Rule::Recovery(_))))
}

/// A trial has other stages than the user's file, and is too short to gather samples or to wait out a query's `for`.
fn for_one_trial(check: &Check) -> Check {
    let mut check = Check { stages: None, faults: None, min_samples: None, ..check.clone() };
    if let Rule::Prometheus(settings) = &mut check.rule {
        settings.lasting = None;
    }
    check
}

fn resource(name: &str, mut spec: Value, options: &DeployedOptions) -> Value {
    let given = &options.spec;
    spec["targets"] = json!(given.targets);
    spec["traffic"] = json!(given.traffic);
    spec["settle"] = json!(given.settle);
    spec["recordPayloads"] = json!(given.record_payloads);
    spec["startDeadline"] = json!(GoDuration(START_DEADLINE));
    let mut resource = cell::resource(name, spec);
    resource["metadata"]["namespace"] = options.namespace.as_str().into();
    resource
}

/// Fit to be the name of a resource.
pub fn as_a_name(text: &str) -> String {
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name = Vec::from_iter(words).join("-").to_lowercase();
    name[..name.len().min(MAX_NAME_CHARS)].trim_end_matches('-').into()
}
