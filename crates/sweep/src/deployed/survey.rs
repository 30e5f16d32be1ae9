//! What watching with no fault has shown of the deployed agents, and the cells that follow from it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use mcpfault_analysis::{report::AgentTraffic, saved::SavedRun, trace::TraceLine};
use mcpfault_crds::{duration::GoDuration, matching::Method};
use mcpfault_ingest::tools::{ServerTools, ToolDefinition};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{options::DeployedOptions, tasks};
use crate::{
    catalogue::{FOOLING_FAULTS, fault_names},
    cell::CellKey,
    files::BASELINE,
    learned::{
        AgentCall, BaselineObservations, LearnedBehaviour, MAX_PASSED_ON, first_model_request, long_pause_among,
    },
    outcome::RunOutcome,
    plan::{Scope, SweepPlan},
};

/// Each of an agent's writes is compared with its later calls, so only its latest calls are read.
const MAX_LINES_EACH_AGENT: usize = 1000;
/// What a report calls every agent, or tool, past its limit.
const PAST_THE_LIMIT: &str = "other";

#[derive(Serialize, Deserialize)]
pub struct Survey {
    pub plan: SweepPlan,
    /// How long it watched.
    pub seconds: f64,
    pub traffic: Vec<AgentTraffic>,
    /// How long an agent may take to come to its next step.
    pub long_pause: GoDuration,
    /// Only with a model among the targets: how long a task takes, and what one that calls a tool costs each agent.
    pub task_time: Option<Duration>,
    pub task_tokens: Vec<(AgentCall, f64)>,
}

impl Survey {
    /// `expected` are cells of an earlier sweep. If their agent no longer calls their tool, they are not passed over in silence.
    pub fn of(watched: &SavedRun, listed: Vec<ServerTools>, expected: &[CellKey], options: &DeployedOptions) -> Survey {
        let is_named = |row: &&AgentTraffic| row.agent != PAST_THE_LIMIT && row.tool != PAST_THE_LIMIT;
        let traffic = Vec::from_iter(watched.report.traffic.iter().filter(is_named).cloned());
        let mut learned = learned_of_tools(watched, &traffic, listed, options);
        let agents = BTreeSet::from_iter(traffic.iter().map(|row| &row.agent));
        let lines_of = |agent: &String| latest_lines_of(agent, &watched.lines);
        let by_agent = BTreeMap::from_iter(agents.into_iter().map(|agent| (agent, lines_of(agent))));
        let long_pause = by_agent.values().map(|lines| long_pause_of(lines)).max().unwrap_or_default();

        let mut calls = Vec::new();
        for (agent, lines) in &by_agent {
            let seen = learned.calls_in(lines);
            for row in traffic.iter().filter(|row| row.agent == **agent) {
                let model = first_model_request(lines).filter(|_| is_a_model(&row.server, &watched.lines));
                let call = match model {
                    Some(request) => {
                        AgentCall { agent: Some(row.agent.clone()), server: row.server.clone(), ..request }
                    }
                    None => summed_up(unseen_call(Some(&row.agent), &row.server, &row.tool, &learned), &seen),
                };
                calls.push(AgentCall { long_pause, ..call });
            }
        }
        calls.sort_by_key(|call| (call.agent.clone(), call.may_write, call.is_to_the_model));
        let tasks = tasks::whole_tasks(watched);
        let task_tokens =
            calls.iter().filter_map(|call| Some((call.clone(), tasks::usual_tokens(&tasks, call)?))).collect();
        learned.model_tokens = tasks::mean_tokens(tasks.iter()).map(|tokens| tokens as u64);
        learned.calls.clone_from(&calls);
        let uncalled = uncalled(&learned, expected);
        calls.extend(uncalled.into_iter().map(|call| AgentCall { long_pause, ..call }));

        let scope = Scope { faults: Some(wanted_faults(options.scope.faults.as_deref())), ..options.scope.clone() };
        let mut survey = Survey {
            plan: SweepPlan::of_calls(learned, calls, scope),
            seconds: watched.report.stages.iter().map(|stage| stage.seconds).sum(),
            traffic,
            long_pause,
            task_time: tasks.iter().map(|task| task.took).max(),
            task_tokens,
        };
        survey.give_up_on_uncalled(options.stage_timeout);
        survey
    }

    /// Each second, with no fault on.
    pub fn rate_of(&self, call: &AgentCall) -> f64 {
        let is_its_own = |row: &&AgentTraffic| {
            Some(&row.agent) == call.agent.as_ref() && row.server == call.server && row.tool == call.tool
        };
        self.traffic.iter().find(is_its_own).map_or(0.0, |row| row.calls as f64 / self.seconds)
    }

    /// Of all agents together.
    pub fn total_rate(&self) -> f64 {
        self.traffic.iter().map(|row| row.calls as f64 / self.seconds).sum()
    }

    pub fn agents(&self) -> BTreeSet<&String> {
        self.traffic.iter().map(|row| &row.agent).collect()
    }

    fn give_up_on_uncalled(&mut self, waited: GoDuration) {
        for index in 0..self.plan.cells.len() {
            let call = &self.plan.cells[index].injection.call;
            if self.rate_of(call) == 0.0 {
                let why = not_called(call, waited);
                self.plan.record(index, RunOutcome::untried(why, Some(BASELINE.into())));
            }
        }
    }
}

/// Why a cell is Inconclusive.
pub fn not_called(call: &AgentCall, waited: GoDuration) -> String {
    match call.agent {
        Some(_) => format!("it made no such call within {waited}"),
        None => format!("nobody called that tool within {waited}"),
    }
}

/// A fault that fools an agent is wanted only if it is named outright.
fn wanted_faults(patterns: Option<&[String]>) -> Vec<String> {
    let globs = mcpfault_crds::matching::Globs::new(patterns);
    let is_named = |name: &str| patterns.into_iter().flatten().any(|pattern| pattern == name);
    let is_wanted = |name: &&str| globs.matches(name) && (!FOOLING_FAULTS.contains(name) || is_named(name));
    fault_names().filter(is_wanted).map(String::from).collect()
}

fn is_a_model(server: &str, lines: &[TraceLine]) -> bool {
    lines.iter().any(|line| line.server == server && line.call.is_to_a_model())
}

/// The stored trace may have had no room for every call, so a tool may be known from the figures alone.
fn learned_of_tools(
    watched: &SavedRun,
    traffic: &[AgentTraffic],
    mut listed: Vec<ServerTools>,
    options: &DeployedOptions,
) -> LearnedBehaviour {
    let in_the_trace = BTreeSet::from_iter(watched.lines.iter().map(|line| (&line.server, line.call.label())));
    for row in traffic.iter().filter(|row| !in_the_trace.contains(&(&row.server, row.tool.clone()))) {
        if listed.iter().all(|server| server.name != row.server) {
            listed.push(ServerTools { name: row.server.clone(), tools: Vec::new(), pods: None });
        }
        for server in listed.iter_mut().filter(|server| server.name == row.server) {
            if server.tools.iter().all(|tool| tool.name != row.tool) {
                server.tools.push(ToolDefinition::read(&json!({"name": row.tool})));
            }
        }
    }
    LearnedBehaviour::without_calls(BaselineObservations {
        lines: &watched.lines,
        listed,
        http_servers: BTreeSet::new(),
        declared: options.spec.tools.clone().unwrap_or_default(),
        traffic: options.spec.traffic.clone(),
        model_tokens: None,
        unseen_model_time: Duration::ZERO,
    })
}

fn latest_lines_of(agent: &str, lines: &[TraceLine]) -> Vec<TraceLine> {
    let own = lines.iter().rev().filter(|line| line.call.agent == agent);
    let mut latest = Vec::from_iter(own.take(MAX_LINES_EACH_AGENT).cloned());
    latest.reverse();
    latest
}

/// One pod serves many people at once, so the gap that counts is that between two calls about one thing.
fn long_pause_of(lines: &[TraceLine]) -> GoDuration {
    let mut last_ended = HashMap::new();
    let mut gaps = Vec::new();
    for line in lines.iter().filter(|line| line.call.method == Method::CallTool) {
        let earlier = line.call.identifiers.iter().filter_map(|id| last_ended.insert(id, line.ended())).max();
        gaps.extend(earlier.map(|ended| line.began() - ended));
    }
    long_pause_among(gaps, Duration::ZERO)
}

/// All that is known of a call from the facts about its tool. It has no session or token, since the faults on those are left out.
fn unseen_call(agent: Option<&String>, server: &str, tool: &str, learned: &LearnedBehaviour) -> AgentCall {
    AgentCall {
        agent: agent.cloned(),
        server: server.into(),
        tool: tool.into(),
        number: 1,
        write_number: 1,
        may_write: learned.facts(server, tool).and_then(|facts| facts.writes) != Some(false),
        is_http: true,
        ..AgentCall::default()
    }
}

/// Makes `call` stand for each of the agent's calls to its tool. If some of those write, it stands for them alone.
fn summed_up(mut call: AgentCall, seen: &[(AgentCall, &TraceLine)]) -> AgentCall {
    let mut own =
        Vec::from_iter(seen.iter().filter(|(other, _)| other.server == call.server && other.tool == call.tool));
    if own.is_empty() {
        return call;
    }
    call.may_write = own.iter().any(|(other, _)| other.may_write);
    own.retain(|(other, _)| other.may_write == call.may_write);
    let passed_on = BTreeSet::from_iter(own.iter().flat_map(|(other, _)| &other.passed_on));
    AgentCall {
        writes_by_arguments: own.iter().any(|(other, _)| other.writes_by_arguments),
        never_works: own.iter().all(|(other, _)| other.never_works),
        passed_on: passed_on.into_iter().take(MAX_PASSED_ON).cloned().collect(),
        answer_number: own.iter().find_map(|(other, _)| other.answer_number).map(|_| 1),
        has_its_result_shown: own.iter().any(|(other, _)| other.has_its_result_shown),
        is_meant_twice: own.iter().any(|(other, line)| other.is_meant_twice && line.answer.is_clean()),
        ..call
    }
}

/// The calls that were expected and did not come, and then the tools that nobody called.
fn uncalled(learned: &LearnedBehaviour, expected: &[CellKey]) -> Vec<AgentCall> {
    let mut known =
        BTreeSet::from_iter(learned.calls.iter().map(|call| (call.agent.as_ref(), &call.server, &call.tool)));
    let mut calls = Vec::new();
    for CellKey { agent, server, tool, .. } in expected.iter().filter(|key| key.agent.is_some()) {
        if known.insert((agent.as_ref(), server, tool)) {
            let call = unseen_call(agent.as_ref(), server, tool, learned);
            let is_to_the_model = *tool == Method::Model.name() && learned.facts(server, tool).is_none();
            let model = AgentCall { is_to_the_model, may_write: false, is_http: false, ..call.clone() };
            calls.push(if is_to_the_model { model } else { call });
        }
    }
    for facts in &learned.tools {
        let Some(server) = &facts.server else { continue };
        if known.iter().all(|(_, own_server, tool)| (*own_server, *tool) != (server, &facts.name)) {
            calls.push(unseen_call(None, server, &facts.name, learned));
        }
    }
    calls
}
