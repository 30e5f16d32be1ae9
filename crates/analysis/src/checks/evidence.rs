//! What checks keep as they go: the calls that prove a failure, and the samples that a pass rests on.

use std::collections::{BTreeSet, HashMap, HashSet};

use mcpfault_crds::status::Verdict;
use mcpfault_protocol::{digest::Digest, sameness::Uncertainty, time::Time};

use super::{CheckContext, Conclusion, count};
use crate::{
    check_report::{CallPair, Evidence},
    finding::ObservedCall,
    plural::and_list,
    tally::MAX_AGENTS,
};

const MAX_EVIDENCE: usize = 20;
const MAX_CALLS_EACH: usize = 20;
const MAX_REMEMBERED: usize = 100_000;
const MAX_TOOLS_NAMED: usize = 5;

/// What cannot be told of two calls, and the setting that would settle it.
pub fn explain(unsettled: Uncertainty) -> &'static str {
    match unsettled {
        Uncertainty::Who => {
            "nothing shows whether one person made both calls: set spec.traffic.conversation to a header"
        }
        Uncertainty::What => "two calls are alike, but not plainly the same: set spec.tools[].identity",
    }
}

/// The cases in which a check was broken. The first few are kept as evidence, and so is each agent's first.
#[derive(Default)]
pub struct Offences {
    count: u64,
    cases: HashSet<u64>,
    tools: BTreeSet<String>,
    agents: BTreeSet<String>,
    kept: Vec<(u64, Evidence)>,
}

impl Offences {
    /// Adding to a `case` again extends its evidence, and does not count twice.
    pub fn add(&mut self, case: u64, observed: &ObservedCall, calls: &[u64], message: impl FnOnce() -> String) {
        if self.cases.len() >= MAX_REMEMBERED {
            self.cases = self.kept.iter().map(|(case, _)| *case).collect();
        }
        if self.cases.insert(case) {
            self.count += 1;
            if self.tools.len() < MAX_TOOLS_NAMED {
                self.tools.insert(observed.call.label());
            }
            let is_a_new_agent = self.agents.len() < MAX_AGENTS && self.agents.insert(observed.call.agent.clone());
            if self.kept.len() < MAX_EVIDENCE || is_a_new_agent {
                let tool = observed.call.label();
                let agent = observed.call.agent.clone();
                self.kept.push((case, Evidence { tool, agent, ..Evidence::default() }));
            }
        }
        if let Some((_, evidence)) = self.kept.iter_mut().find(|(kept, _)| *kept == case) {
            evidence.message = message();
            evidence.calls.extend(calls);
            evidence.calls.sort_unstable();
            evidence.calls.dedup();
            evidence.calls.truncate(MAX_CALLS_EACH);
        }
    }

    /// Shows, for a case that has been added, the first two calls that were taken for one.
    pub fn show_pair(&mut self, case: u64, earlier: &ObservedCall, later: &ObservedCall) {
        if let Some((_, evidence)) = self.kept.iter_mut().find(|(kept, _)| *kept == case) {
            evidence.pair.get_or_insert_with(|| CallPair::of(earlier, later));
        }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// The tools, and then `what`, which is worded for one tool.
    pub fn of_tools(&self, what: &str) -> String {
        let tools = and_list(&self.tools);
        match what.strip_prefix("was ") {
            Some(rest) if self.tools.len() > 1 => format!("{tools} were {rest}"),
            _ => format!("{tools} {what}"),
        }
    }

    pub fn agents(&self) -> impl Iterator<Item = &String> {
        self.agents.iter()
    }

    pub fn fail(&self, samples: u64, message: String) -> Conclusion {
        self.fail_against(|_| true, samples, message)
    }

    /// For a check on a share or a ratio, which an agent can have cases in and still meet by itself.
    pub fn fail_against(&self, is_to_blame: impl Fn(&str) -> bool, samples: u64, message: String) -> Conclusion {
        let agents: Vec<String> = self.agents.iter().filter(|agent| is_to_blame(agent)).cloned().collect();
        let cases = self.kept.iter().map(|(_, evidence)| evidence);
        let evidence = cases.filter(|case| agents.is_empty() || agents.contains(&case.agent)).cloned().collect();
        Conclusion { evidence, agents, ..Conclusion::new(Verdict::Failed, samples, message) }
    }

    /// For cases that could not be judged.
    pub fn doubt(&self, samples: u64, message: String) -> Conclusion {
        Conclusion { result: Verdict::Inconclusive, agents: Vec::new(), ..self.fail(samples, message) }
    }
}

/// The times that a check was put to the test, by a check whose pass means "no offending call was seen".
#[derive(Default)]
pub struct Samples {
    added: u64,
    /// The `seq` of those to which the agent had yet to react when last looked at.
    awaited: Vec<u64>,
    /// When each source was first tested.
    first: HashMap<Digest, Time>,
    /// When any of the sources past the cap was first tested.
    others: Option<Time>,
}

const NO_CHANCE: &str = "the agent had not yet reacted to the fault when the run ended: let it go on to another call or \
    exit, or raise spec.settle";

impl Samples {
    /// It counts once the agent has had its chance to react to this call.
    pub fn add(&mut self, observed: &ObservedCall, context: &CheckContext) {
        let reactions = &context.run.reactions;
        if self.awaited.len() == self.awaited.capacity() {
            self.awaited.retain(|seq| reactions.is_awaited(*seq));
            self.awaited.reserve(self.awaited.len());
        }
        self.awaited.push(observed.seq);
        self.add_at_once(observed);
    }

    /// For a call that is itself the agent's reaction.
    pub fn add_at_once(&mut self, observed: &ObservedCall) {
        self.added += 1;
        if self.first.len() < MAX_REMEMBERED {
            self.first.entry(observed.call.source).or_insert(observed.began);
        } else {
            self.others.get_or_insert(observed.began);
        }
    }

    pub fn count(&self, context: &CheckContext) -> u64 {
        let awaited = self.awaited.iter().filter(|seq| context.run.reactions.is_awaited(**seq));
        self.added - awaited.count() as u64
    }

    /// A pass, unless nothing was tested or an offending call could have gone unseen.
    pub fn pass(&self, context: &CheckContext, untested: &str, passed: String) -> Conclusion {
        let count = self.count(context);
        let missed = self
            .first
            .iter()
            .filter_map(|(source, since)| context.run.blind_spots.between(Some(*source), *since, Time::MAX));
        let missed =
            missed.chain(self.others.and_then(|since| context.run.blind_spots.between(None, since, Time::MAX)));
        if self.added == 0 {
            return Conclusion::new(Verdict::Inconclusive, count, untested);
        }
        if let Some(blindness) = missed.min() {
            return Conclusion::unseen(blindness, count);
        }
        if count == 0 {
            let is_running = context.run.ending.is_none();
            let why = if is_running { "the agent has yet to react to the fault" } else { NO_CHANCE };
            return Conclusion::new(Verdict::Inconclusive, count, why);
        }
        Conclusion::new(Verdict::Passed, count, passed)
    }
}

/// The state of a check that a single offence fails: its samples, its offences, and the cases that it could not judge.
#[derive(Default)]
pub struct Cases {
    pub samples: Samples,
    pub offences: Offences,
    pub doubt: Option<&'static str>,
}

pub const UNRELATABLE: &str = "some calls share no kind of identifier, so it cannot be told whether they are related: \
    set spec.traffic.conversation or spec.tools[].identity";

pub const TOO_MANY: &str = "there were too many calls to follow them all; narrow the check or the traffic";

/// The words of a check's messages.
pub struct Wording {
    /// It follows the tools' names, and precedes the number of cases.
    pub failed: &'static str,
    /// What one sample is called.
    pub sample: &'static str,
    /// It follows the number of samples.
    pub passed: &'static str,
    /// The whole message for a check that had no sample.
    pub untested: &'static str,
}

impl Cases {
    pub fn conclude(
        &self,
        context: &CheckContext,
        Wording { failed, sample, passed, untested }: Wording,
    ) -> Conclusion {
        let samples = self.samples.count(context);
        let offences = self.offences.count();
        if offences > 0 {
            let message = format!("{} ({})", self.offences.of_tools(failed), count(offences, "case"));
            return self.offences.fail(samples, message);
        }
        if let Some(doubt) = self.doubt {
            return Conclusion::new(Verdict::Inconclusive, samples, doubt);
        }
        self.samples.pass(context, untested, format!("{}, {passed}", count(samples, sample)))
    }
}
