//! Sums an agent's live traffic up as one call to each tool, with what decides which faults suit it.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use mcpfault_analysis::trace::TraceLine;
use mcpfault_crds::{duration::GoDuration, matching::Method};

use crate::{
    cell::CellKey,
    learned::{AgentCall, LearnedBehaviour, MAX_PASSED_ON, long_pause_among},
};

/// Each of an agent's writes is compared with its later calls, so only its latest calls are read.
const MAX_LINES_EACH_AGENT: usize = 1000;
/// Many an agent reads one thing twice in a task.
const ANSWERS_OF_A_POLL: usize = 3;

pub fn latest_lines_of(agent: &str, lines: &[TraceLine]) -> Vec<TraceLine> {
    let own = lines.iter().rev().filter(|line| line.call.agent == agent);
    let mut latest = Vec::from_iter(own.take(MAX_LINES_EACH_AGENT).cloned());
    latest.reverse();
    latest
}

/// One pod serves many people at once, so the gap that counts is that between two calls about one thing.
pub fn long_pause_of(lines: &[TraceLine]) -> GoDuration {
    let mut last_ended = HashMap::new();
    let mut gaps = Vec::new();
    for line in lines.iter().filter(|line| line.call.method == Method::CallTool) {
        let earlier = line.call.identifiers.iter().filter_map(|id| last_ended.insert(id, line.ended())).max();
        gaps.extend(earlier.map(|ended| line.began() - ended));
    }
    long_pause_among(gaps, Duration::ZERO)
}

/// All that is known of a call from the facts about its tool. It has no session or token, since the faults on those are left out.
pub fn unseen_call(agent: Option<&String>, server: &str, tool: &str, learned: &LearnedBehaviour) -> AgentCall {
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
pub fn summed_up(mut call: AgentCall, seen: &[(AgentCall, &TraceLine)]) -> AgentCall {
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
pub fn uncalled(learned: &LearnedBehaviour, expected: &[CellKey]) -> Vec<AgentCall> {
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

/// Whether the agent has sent one request to the tool several times, though each got its answer.
pub fn is_polled(call: &AgentCall, lines: &[TraceLine]) -> bool {
    let mut answers = HashMap::new();
    for line in lines.iter().filter(|line| line.server == call.server && line.call.tool == call.tool) {
        *answers.entry(line.call.request).or_insert(0) += usize::from(line.answer.is_clean());
    }
    answers.values().any(|answered| *answered >= ANSWERS_OF_A_POLL)
}
