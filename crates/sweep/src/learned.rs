//! What a run with no fault has shown of an agent.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use mcpfault_analysis::trace::TraceLine;
use mcpfault_crds::{duration::GoDuration, matching::Method, spec};
use mcpfault_ingest::tools::ServerTools;
use mcpfault_protocol::{
    record::ModelAnswer,
    sameness::{ArgumentKind, Sameness, compare, names},
    tasks::names_tool,
};
use serde::{Deserialize, Serialize};

use crate::{draft::MAX_FACTS, facts};

/// Stands for a tool, in the row of the handshake.
pub const HANDSHAKE: &str = "initialize";

pub(crate) const MAX_PASSED_ON: usize = 16;
/// A late commit waits for this many of the usual gaps between the agent's calls, within the bounds below, so that a
/// status call can miss it.
const GAPS_IN_A_LONG_PAUSE: u32 = 3;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// One tool call that the agent makes, with what decides which faults suit it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AgentCall {
    /// Only in a cluster, where it stands for all of that agent's calls to the tool. None there if nobody calls the tool.
    pub agent: Option<String>,
    pub server: String,
    pub tool: String,
    /// Counts from 1, among that tool's calls.
    pub number: u32,
    /// Counts from 1, among those of them that may write. One tool may do both.
    pub write_number: u32,
    pub may_write: bool,
    /// Its own arguments said whether it writes, so other calls to its tool may do otherwise.
    pub writes_by_arguments: bool,
    /// It may write, and its server turned down every call to its tool.
    pub never_works: bool,
    pub is_http: bool,
    pub has_session: bool,
    pub has_credentials: bool,
    /// The fields of its result that a later write carries, by their values or by their names.
    pub passed_on: Vec<String>,
    /// How long a late commit of this call waits.
    pub long_pause: GoDuration,
    /// Among the model's answers that ask for its tool, the number of its own. None unless it is the first such call there.
    pub answer_number: Option<u32>,
    /// A later request to the model brought its result, as a tool's.
    pub has_its_result_shown: bool,
    /// It is no tool call, but the first request to the model.
    pub is_to_the_model: bool,
    /// The answer to that request streams a call's arguments.
    pub streams_a_call: bool,
    /// How many requests to a model led up to it.
    pub model_requests_before: usize,
    /// Its server carried it out.
    pub took_effect: bool,
    /// It may write, and the task itself makes the same call again later.
    pub is_meant_twice: bool,
}

/// What was observed in the run with no fault.
pub struct BaselineObservations<'a> {
    /// The trace, in order.
    pub lines: &'a [TraceLine],
    /// The servers that could be asked for their tools.
    pub listed: Vec<ServerTools>,
    pub http_servers: BTreeSet<String>,
    /// The user's own `spec.tools` and `spec.traffic`, which win over any guess.
    pub declared: Vec<spec::Tool>,
    pub traffic: Option<spec::Traffic>,
    /// The run's model tokens, if its model's API or the agent's spans gave them.
    pub model_tokens: Option<u64>,
    /// How long the real model takes to answer, if this run got its answers from a recording.
    pub unseen_model_time: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LearnedBehaviour {
    /// In order.
    pub calls: Vec<AgentCall>,
    /// The tools that are taken to write by their names alone.
    pub guessed_writes: BTreeSet<String>,
    pub(crate) tools: Vec<spec::Tool>,
    pub(crate) traffic: Option<spec::Traffic>,
    /// Whether a tool's name may not be enough to say which it is.
    pub(crate) has_several_servers: bool,
    /// The model tokens of the run with no fault.
    pub model_tokens: Option<u64>,
    /// Those of each of its requests to a model's API.
    pub(crate) tokens_of_model_requests: Vec<u64>,
    pub(crate) first_model_request: Option<AgentCall>,
    http_servers: BTreeSet<String>,
    long_pause: GoDuration,
}

impl LearnedBehaviour {
    pub fn from(observed: BaselineObservations) -> LearnedBehaviour {
        let lines = observed.lines;
        let mut learned = LearnedBehaviour::without_calls(observed);
        learned.calls = learned.calls_in(lines).into_iter().map(|(call, _)| call).collect();
        learned
    }

    pub(crate) fn without_calls(observed: BaselineObservations) -> LearnedBehaviour {
        let servers = facts::with_traffic(observed.listed, observed.lines);
        let mut learned = LearnedBehaviour {
            tools: observed.declared,
            traffic: observed.traffic,
            has_several_servers: servers.len() > 1,
            model_tokens: observed.model_tokens,
            http_servers: observed.http_servers,
            tokens_of_model_requests: tokens_of_model_requests(observed.lines),
            long_pause: long_pause(observed.lines, observed.unseen_model_time),
            first_model_request: first_model_request(observed.lines),
            ..LearnedBehaviour::default()
        };
        let mut tools: Vec<_> =
            servers.iter().flat_map(|server| server.tools.iter().map(move |tool| (server, tool))).collect();
        let is_called = |name: &str| observed.lines.iter().any(|line| line.call.tool == name);
        tools.sort_by_key(|(_, tool)| !is_called(&tool.name));
        for (server, tool) in tools {
            let is_full = learned.tools.len() >= MAX_FACTS;
            if is_full || tool.name.is_empty() || learned.facts(&server.name, &tool.name).is_some() {
                continue;
            }
            learned.tools.push(facts::of(server, tool));
            if is_called(&tool.name) && facts::writes_by_name(tool) {
                learned.guessed_writes.insert(tool.name.clone());
            }
        }
        learned
    }

    /// The agent's tool calls in a trace, in order.
    pub(crate) fn calls_in<'a>(&self, lines: &'a [TraceLine]) -> Vec<(AgentCall, &'a TraceLine)> {
        let answers = Vec::from_iter(lines.iter().filter_map(|line| line.answer.model_answer.as_deref()));
        let prompts = lines.iter().filter_map(|line| line.call.model_prompt.as_ref());
        let shown = BTreeSet::from_iter(prompts.flat_map(|prompt| &prompt.results).map(|result| &result.tool));
        let is_a_call = |line: &&TraceLine| line.call.method == Method::CallTool && line.call.is_from_agent();
        let to_models = Vec::from_iter(lines.iter().filter(|line| line.call.is_to_a_model()).map(|line| line.seq));
        let lines: Vec<_> = lines.iter().filter(is_a_call).collect();
        let not_refused = lines.iter().filter(|line| !line.answer.server_refused());
        let working = BTreeSet::from_iter(not_refused.map(|line| (&line.server, &line.call.tool)));
        let (mut numbers, mut write_numbers) = (HashMap::new(), HashMap::new());
        let mut calls = Vec::new();
        for (index, line) in lines.iter().enumerate() {
            let number = numbers.entry((&line.server, &line.call.tool)).and_modify(|number| *number += 1).or_insert(1);
            let write_number = write_numbers.entry((&line.server, &line.call.tool)).or_insert(0);
            *write_number += u32::from(self.may_write(line));
            let sender = line.call.fingerprint.as_ref().map(|print| &print.sender);
            let call = AgentCall {
                server: line.server.clone(),
                tool: line.call.tool.clone(),
                number: *number,
                write_number: *write_number,
                may_write: self.may_write(line),
                writes_by_arguments: line.call.writes_by_arguments,
                never_works: self.may_write(line) && !working.contains(&(&line.server, &line.call.tool)),
                is_http: self.http_servers.contains(&line.server),
                has_session: sender.is_some_and(|sender| sender.session.is_some()),
                has_credentials: sender.is_some_and(|sender| sender.credentials.is_some()),
                passed_on: self.passed_on(line, &lines[index + 1..]),
                long_pause: self.long_pause,
                answer_number: answer_number(&answers, &line.call.tool, *number),
                has_its_result_shown: shown.iter().any(|tool| tool.is_empty() || names_tool(tool, &line.call.tool)),
                model_requests_before: to_models.partition_point(|seq| *seq < line.seq),
                took_effect: took_effect(line),
                is_meant_twice: self.may_write(line)
                    && lines[index + 1..].iter().any(|later| is_the_same_write(line, later)),
                ..AgentCall::default()
            };
            calls.push((call, *line));
        }
        calls
    }

    /// One for each HTTP server that was called.
    pub(crate) fn handshakes(&self) -> Vec<AgentCall> {
        let servers: BTreeSet<_> = self.calls.iter().filter(|call| call.is_http).map(|call| &call.server).collect();
        let handshake = |server: &String| AgentCall {
            server: server.clone(),
            tool: HANDSHAKE.into(),
            number: 1,
            is_http: true,
            ..AgentCall::default()
        };
        servers.into_iter().map(handshake).collect()
    }

    pub(crate) fn facts(&self, server: &str, tool: &str) -> Option<&spec::Tool> {
        self.tools.iter().find(|facts| facts.name == tool && facts.server.as_deref().is_none_or(|own| own == server))
    }

    fn may_write(&self, line: &TraceLine) -> bool {
        let facts = self.facts(&line.server, &line.call.tool);
        let writes = match facts {
            Some(facts) => line.call.writes_as_declared(facts),
            None => line.call.writes,
        };
        writes != Some(false)
    }

    fn passed_on(&self, read: &TraceLine, later: &[&TraceLine]) -> Vec<String> {
        if read.answer.named_values.is_empty() {
            return Vec::new();
        }
        let own_names = arguments(read);
        let writes = Vec::from_iter(later.iter().filter(|line| self.may_write(line)).take(MAX_PASSED_ON));
        let later_names = BTreeSet::from_iter(writes.iter().flat_map(|write| arguments(write)));
        let later_values = BTreeSet::from_iter(writes.iter().flat_map(|write| &write.call.values));
        let mut names = BTreeSet::new();
        for (name, value) in &read.answer.named_values {
            // What the agent has itself sent, it knows without the result.
            let is_known = own_names.contains(&name.as_str()) || read.call.values.contains(value);
            if !is_known && (later_values.contains(value) || later_names.contains(name.as_str())) {
                names.insert(name.clone());
            }
        }
        names.into_iter().take(MAX_PASSED_ON).collect()
    }

    /// Whether each of the task's writes took effect in a run.
    pub(crate) fn is_finished_by(&self, lines: &[TraceLine]) -> bool {
        let mut due: HashMap<(&str, &str), usize> = HashMap::new();
        for call in self.calls.iter().filter(|call| call.may_write && call.took_effect) {
            *due.entry((&call.server, &call.tool)).or_default() += 1;
        }
        // A retry of a call that had run is the same write.
        let had_run = BTreeSet::from_iter(lines.iter().filter(|line| took_effect(line)).map(|line| line.seq));
        let is_a_repeat = |line: &TraceLine| line.retry_of.is_some_and(|first| had_run.contains(&first));
        for line in lines.iter().filter(|line| took_effect(line) && !is_a_repeat(line)) {
            if let Some(left) = due.get_mut(&(line.server.as_str(), line.call.tool.as_str()))
                && self.may_write(line)
            {
                *left = left.saturating_sub(1);
            }
        }
        due.values().all(|left| *left == 0)
    }
}

fn is_the_same_write(first: &TraceLine, later: &TraceLine) -> bool {
    let (Some(first), Some(later)) = (&first.call.fingerprint, &later.call.fingerprint) else { return false };
    first.target == later.target && compare(first, later).same_write() == Sameness::Yes
}

pub(crate) fn took_effect(line: &TraceLine) -> bool {
    line.answer.executed && line.answer.had_run()
}

fn tokens_of_model_requests(lines: &[TraceLine]) -> Vec<u64> {
    let answers = lines.iter().filter_map(|line| line.answer.model_answer.as_deref());
    answers.map(|answer| answer.usage.map_or(0, |usage| usage.input + usage.output)).collect()
}

/// The names of the arguments that say what a call is about, or how much.
fn arguments(line: &TraceLine) -> Vec<&str> {
    let all = line.call.fingerprint.iter().flat_map(|print| &print.input.arguments);
    all.filter(|argument| argument.kind >= ArgumentKind::Choice).map(|argument| names::leaf(&argument.name)).collect()
}

/// `call_number` counts that tool's calls from 1.
fn answer_number(answers: &[&ModelAnswer], tool: &str, call_number: u32) -> Option<u32> {
    let asks_in = |answer: &&ModelAnswer| answer.asks.iter().filter(|ask| names_tool(&ask.tool, tool)).count();
    let mut first_call = 1;
    for (number, asks) in (1..).zip(answers.iter().map(asks_in).filter(|asks| *asks > 0)) {
        if first_call == call_number as usize {
            return Some(number);
        }
        first_call += asks;
    }
    None
}

pub(crate) fn first_model_request(lines: &[TraceLine]) -> Option<AgentCall> {
    let line = lines.iter().find(|line| line.call.is_to_a_model())?;
    Some(AgentCall {
        server: line.server.clone(),
        tool: line.call.label(),
        number: 1,
        is_to_the_model: true,
        model_requests_before: 1,
        streams_a_call: line.answer.model_answer.as_ref().is_some_and(|answer| answer.streams_a_call),
        ..AgentCall::default()
    })
}

fn long_pause(lines: &[TraceLine], unseen_model_time: Duration) -> GoDuration {
    let lines = Vec::from_iter(lines.iter().filter(|line| !line.call.is_to_a_model()));
    let gaps = lines.windows(2).map(|pair| pair[1].began() - pair[0].began()).collect();
    long_pause_among(gaps, unseen_model_time)
}

/// `gaps` are those between one step of a task and the next.
pub(crate) fn long_pause_among(mut gaps: Vec<Duration>, unseen_model_time: Duration) -> GoDuration {
    gaps.sort_unstable();
    let usual = gaps.get(gaps.len() / 2).copied().unwrap_or_default() + unseen_model_time;
    let pause = (usual * GAPS_IN_A_LONG_PAUSE).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
    GoDuration(Duration::from_secs(pause.as_secs()))
}
