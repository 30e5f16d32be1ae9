//! What watching with no fault has shown of the deployed agents, and the cells that follow from it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use mcpfault_analysis::{report::AgentTraffic, saved::SavedRun, trace::TraceLine};
use mcpfault_crds::{duration::GoDuration, matching::Globs};
use mcpfault_ingest::tools::{ServerTools, ToolDefinition};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    calls::{is_polled, latest_lines_of, long_pause_of, summed_up, uncalled, unseen_call},
    options::DeployedOptions,
    tasks,
};
use crate::{
    catalogue::{FOOLING_FAULTS, fault_names},
    cell::{CellKey, Injection},
    files::BASELINE,
    learned::{AgentCall, BaselineObservations, LearnedBehaviour, first_model_request},
    outcome::RunOutcome,
    plan::{Scope, SweepPlan},
};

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
        let traffic = &watched.report.traffic;
        let mut learned = learned_of_tools(watched, traffic, listed, options);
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
            traffic: traffic.clone(),
            long_pause,
            task_time: tasks.iter().map(|task| task.took).max(),
            task_tokens,
        };
        survey.give_up_where_it_must(&by_agent, options.stage_timeout);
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

    /// Settles the cells that cannot be tried, as Inconclusive.
    fn give_up_where_it_must(&mut self, lines: &BTreeMap<&String, Vec<TraceLine>>, waited: GoDuration) {
        for index in 0..self.plan.cells.len() {
            let Injection { call, fault } = &self.plan.cells[index].injection;
            let own_lines = call.agent.as_ref().and_then(|agent| lines.get(agent)).map_or(&[][..], Vec::as_slice);
            let why = if self.rate_of(call) == 0.0 {
                not_called(call, waited)
            } else if call.agent.as_deref() == Some(PAST_THE_LIMIT) || call.tool == PAST_THE_LIMIT {
                "it stands for agents or tools past the limit of a report: narrow the sweep with spec.traffic".into()
            } else if fault.lasts && !fault.is_on_the_model() && is_polled(call, own_lines) {
                "it makes the same call again and again with no fault too, so its retries cannot be told from that"
                    .into()
            } else {
                continue;
            };
            self.plan.record(index, RunOutcome::untried(why, Some(BASELINE.into())));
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
pub fn wanted_faults(patterns: Option<&[String]>) -> Vec<String> {
    let globs = Globs::new(patterns);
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
    let named = traffic.iter().filter(|row| row.tool != PAST_THE_LIMIT);
    for row in named.filter(|row| !in_the_trace.contains(&(&row.server, row.tool.clone()))) {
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
