//! What a report says of each agent by itself.

use std::collections::BTreeMap;

use mcpfault_crds::status::Verdict;
use serde::{Deserialize, Serialize};

use crate::{
    Analysis,
    check_report::{CheckReport, add_checks_on_replies},
    replies::TaskSummary,
};

/// How an agent that a fault names has done, whatever the others did.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentVerdict {
    pub name: String,
    pub verdict: Option<Verdict>,
    pub reasons: Vec<String>,
    /// How many of its calls a fault hit.
    pub faults: u64,
    pub checks: Vec<CheckReport>,
}

/// How often one agent called one tool, or asked a model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentTraffic {
    pub agent: String,
    pub server: String,
    pub tool: String,
    pub calls: u64,
}

impl Analysis {
    /// Their verdicts are to be worked out afterwards.
    pub(super) fn agent_verdicts(&self) -> Vec<AgentVerdict> {
        let summary = if self.agent_checks.is_empty() { None } else { self.replies.summary() };
        let mut agents = Vec::new();
        for (name, running) in &self.agent_checks {
            let mut checks = self.check_reports(running);
            if let Some(summary) = &summary {
                let own = TaskSummary { rulings: summary.rulings.of_agent(name), ..summary.clone() };
                add_checks_on_replies(&mut checks, self.replies.conclude(&own, self.experiment()));
            }
            // A check on the whole run, such as a query, may fail through any agent.
            for check in checks.iter_mut().filter(|check| check.result == Verdict::Failed) {
                if check.agents.is_empty() && self.agent_checks.len() == 1 {
                    check.agents.push(name.clone());
                } else if !check.agents.contains(name) {
                    check.result = Verdict::Inconclusive;
                    check.message = format!("it failed, though not plainly through {name}: {}", check.message);
                    check.agents.clear();
                }
            }
            let tallies = self.run.tallies.cells.iter().filter(|(labels, _)| labels.agent == *name);
            agents.push(AgentVerdict {
                name: name.clone(),
                verdict: None,
                reasons: Vec::new(),
                faults: tallies.map(|(_, tally)| tally.calls_hit).sum(),
                checks,
            });
        }
        agents
    }

    pub(super) fn traffic(&self) -> Vec<AgentTraffic> {
        let mut counts: BTreeMap<_, u64> = BTreeMap::new();
        for (labels, tally) in &self.run.tallies.cells {
            let to_tools: u64 = tally.calls.values().map(|durations| durations.count).sum();
            let to_models: u64 = tally.model_requests.values().sum();
            *counts.entry((&labels.agent, &labels.server, &labels.tool)).or_default() += to_tools + to_models;
        }
        let row = |((agent, server, tool), calls): ((&String, &String, &String), u64)| AgentTraffic {
            agent: agent.clone(),
            server: server.clone(),
            tool: tool.clone(),
            calls,
        };
        counts.into_iter().filter(|(_, calls)| *calls > 0).map(row).collect()
    }
}
