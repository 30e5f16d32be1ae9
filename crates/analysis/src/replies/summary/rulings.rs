//! The count of how replies were judged, with the first few cases as evidence.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{check_report::Evidence, tally::MAX_AGENTS};

const MAX_EVIDENCE: usize = 20;

/// By the name of each check.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rulings(pub(crate) BTreeMap<String, RulingCounts>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RulingCounts {
    pub samples: u64,
    pub wrong: u64,
    pub unsure: u64,
    /// The first few wrong replies, and the first few that could not be judged.
    pub wrongs: Vec<Evidence>,
    pub doubts: Vec<Evidence>,
    /// The agents whose replies were wrong.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub agents: BTreeSet<String>,
    #[serde(rename = "byAgent", skip_serializing_if = "BTreeMap::is_empty")]
    pub by_agent: BTreeMap<String, AgentRulings>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct AgentRulings {
    pub samples: u64,
    pub wrong: u64,
    pub unsure: u64,
}

impl RulingCounts {
    pub fn fine(&self) -> u64 {
        self.samples.saturating_sub(self.unsure + self.wrong)
    }

    fn add_agents(&mut self, more: &RulingCounts) {
        for (agent, more) in &more.by_agent {
            if self.by_agent.len() < MAX_AGENTS || self.by_agent.contains_key(agent) {
                let own = self.by_agent.entry(agent.clone()).or_default();
                own.samples += more.samples;
                own.wrong += more.wrong;
                own.unsure += more.unsure;
            }
        }
    }

    fn of_agent(&self, agent: &str) -> Option<RulingCounts> {
        let AgentRulings { samples, wrong, unsure } = *self.by_agent.get(agent)?;
        let own = |cases: &[Evidence]| Vec::from_iter(cases.iter().filter(|case| case.agent == agent).cloned());
        let agents = self.agents.get(agent).cloned().into_iter().collect();
        let (wrongs, doubts) = (own(&self.wrongs), own(&self.doubts));
        Some(RulingCounts { samples, wrong, unsure, wrongs, doubts, agents, by_agent: BTreeMap::new() })
    }
}

impl Rulings {
    pub fn add(&mut self, more: &Rulings) {
        for (check, more) in &more.0 {
            let count = self.0.entry(check.clone()).or_default();
            count.samples += more.samples;
            count.wrong += more.wrong;
            count.unsure += more.unsure;
            count.add_agents(more);
            let room = MAX_AGENTS.saturating_sub(count.agents.len());
            count.agents.extend(more.agents.iter().take(room).cloned());
            for (kept, more) in [(&mut count.wrongs, &more.wrongs), (&mut count.doubts, &more.doubts)] {
                let room = MAX_EVIDENCE.saturating_sub(kept.len());
                kept.extend(more.iter().take(room).cloned());
            }
        }
    }

    /// Those of one agent's replies.
    pub(crate) fn of_agent(&self, agent: &str) -> Rulings {
        Rulings(self.0.iter().filter_map(|(check, count)| Some((check.clone(), count.of_agent(agent)?))).collect())
    }

    pub(crate) fn without_quotes_of_doubts(mut self) -> Rulings {
        for case in self.0.values_mut().flat_map(|count| &mut count.doubts) {
            case.reply = None;
        }
        self
    }

    /// Fit for a trace, which holds nothing that was said.
    pub(crate) fn without_quotes(mut self) -> Rulings {
        for case in self.0.values_mut().flat_map(|count| count.wrongs.iter_mut().chain(&mut count.doubts)) {
            case.reply = None;
            case.conversation = None;
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
