//! The requests of each named agent that faults have hit, for a stage that ends as soon as those are decided.

use std::{collections::HashMap, sync::Arc};

use mcpfault_crds::experiment::{Experiment, Fault};
use mcpfault_protocol::{record::Call, time::Time};

use crate::finding::{EpisodeEnd, Finding, ObservedCall, RecoveryKind};

/// An agent that has found its write may still send it again. It is given this many times as long as it took to look.
const LOOKS_TO_WAIT: u32 = 2;
/// An analysis of a stored trace has nobody to take them.
const MAX_ENDED_READS: usize = 10_000;

#[derive(Default)]
pub struct HitRequests {
    /// By the names of the stage, the fault and the agent.
    counts: HashMap<(String, String, String), u32>,
    /// Until when an agent may yet repeat a write that it has found.
    pub repeats_may_come_until: Time,
    /// The reads that were hit and are now over, until they are taken.
    pub ended_reads: Vec<Arc<Call>>,
}

impl HitRequests {
    pub fn observe(&mut self, finding: &Finding, experiment: &Experiment, now: Time) {
        match finding {
            Finding::Setback { setback, previous } if previous.as_ref().is_none_or(|last| last.faults.is_empty()) => {
                self.count(&setback.observed, &setback.faults, experiment);
            }
            Finding::Answered { observed, answer, was_awaited: true, .. }
                if answer.is_clean() && observed.retry_of.is_none() =>
            {
                self.count(observed, &answer.faults, experiment);
                if !answer.faults.is_empty() {
                    self.end(observed, experiment);
                }
            }
            Finding::EpisodeEnded(opened, EpisodeEnd::Recovered { how: RecoveryKind::StatusCheck, .. }) => {
                let wait = ((now - opened.at) * LOOKS_TO_WAIT).min(experiment.settle);
                self.repeats_may_come_until = self.repeats_may_come_until.max(now + wait);
            }
            Finding::EpisodeEnded(opened, _) => self.end(&opened.observed, experiment),
            _ => {}
        }
    }

    /// Whether the fault has hit all the requests that it may.
    pub fn are_all_hit(&self, stage: &str, fault: &Fault) -> bool {
        let (Some(agents), Some(requests)) = (&fault.matching.agents, fault.when.requests) else { return false };
        let hit = |agent: &String| self.counts.get(&(stage.into(), fault.name.clone(), agent.clone())).copied();
        agents.iter().all(|agent| hit(agent).unwrap_or(0) >= requests)
    }

    fn end(&mut self, observed: &ObservedCall, experiment: &Experiment) {
        let is_wanted =
            self.ended_reads.len() < MAX_ENDED_READS && experiment.faults().any(|fault| fault.when.requests.is_some());
        if is_wanted && !observed.call.may_write() {
            self.ended_reads.push(observed.call.clone());
        }
    }

    fn count(&mut self, observed: &ObservedCall, faults: &[String], experiment: &Experiment) {
        let call = &observed.call;
        if faults.is_empty() || !experiment.named_agents().contains(&call.agent) {
            return;
        }
        for fault in faults {
            *self.counts.entry((call.stage.clone(), fault.clone(), call.agent.clone())).or_default() += 1;
        }
    }
}
