//! How far a sweep of deployed agents has got, as it is saved, and what it comes to so far.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use mcpfault_analysis::{and_list, report::divide};
use mcpfault_crds::status::Verdict;
use mcpfault_local::reproduce;
use mcpfault_protocol::{digest::Digest, time::Time};
use serde::{Deserialize, Serialize};

use super::{
    options::DeployedOptions,
    pacing::CallCounts,
    survey::Survey,
    trial::{HitCounts, Trial},
};
use crate::{
    cell::SweepCell,
    cell_result::CellResult,
    results::{LiveTraffic, Mode, SweepResults},
};

/// After this, what it had learned and found is taken to be out of date.
pub const RESUMED_WITHIN: Duration = Duration::from_secs(12 * 3600);
const MAX_TOOLS_NAMED: usize = 20;

#[derive(Serialize, Deserialize)]
pub struct DeployedProgress {
    pub fingerprint: Digest,
    /// In the names and labels of its experiments.
    pub id: String,
    pub saved_at: Time,
    /// From `--baseline`, whose file the sweep itself may since have replaced.
    pub baseline: Option<Vec<CellResult>>,
    pub experiments_made: u32,
    /// It is saved before it is made, so that no hit is ever forgotten.
    pub under_way: Option<ExperimentUnderWay>,
    /// None until it has watched.
    pub trials: Option<TrialsProgress>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ExperimentUnderWay {
    pub name: String,
    /// None for the one that watches.
    pub trial: Option<Trial>,
}

#[derive(Serialize, Deserialize)]
pub struct TrialsProgress {
    pub survey: Survey,
    /// By agent, as it watched.
    pub images: BTreeMap<String, BTreeSet<String>>,
    /// The agents whose pods crashed while it watched.
    pub crashing_anyway: BTreeSet<String>,
    pub planned_requests: u64,
    pub hit: HitCounts,
    pub calls: CallCounts,
    /// The kinds of the checks that have had something to judge.
    pub tested_checks: BTreeSet<String>,
    /// What the run that watched had to say.
    pub warnings: Vec<String>,
}

/// Why a sweep ends before its last trial has.
#[derive(Clone, Debug, PartialEq)]
pub enum Stop {
    Interrupted,
    /// Someone or something has stopped an experiment, or keeps it from starting. This says what.
    Stopped(String),
    /// The experiment of this name has an exposed write.
    Exposed(String),
}

impl Stop {
    pub fn in_words(&self, namespace: &str) -> String {
        match self {
            Stop::Interrupted => "The sweep was interrupted.".into(),
            Stop::Stopped(why) => format!("The sweep has stopped, since {why}."),
            Stop::Exposed(name) => format!(
                "The sweep has ended, since a hidden write was exposed and may have run twice. To see which: mcpfault report -n {namespace} {name}"
            ),
        }
    }
}

impl DeployedProgress {
    pub fn results(&self, stop: Option<&Stop>, options: &DeployedOptions) -> SweepResults {
        let mut results = match &self.trials {
            Some(trials) => trials.results(options),
            None => SweepResults::inconclusive(String::new()),
        };
        results.mode = Mode::Deployed;
        if let Some(stop) = stop {
            let why = stop.in_words(&options.namespace);
            results.complete = false;
            if results.findings.is_empty() {
                results.verdict = Verdict::Inconclusive;
                results.summary = why;
            } else {
                results.notes.insert(0, why);
            }
        }
        if let (Some(Stop::Exposed(name)), Some(traffic)) = (stop, &mut results.traffic) {
            traffic.exposed_in = Some(name.clone());
        }
        if let Some(baseline) = &self.baseline {
            results.compare_with(baseline);
        }
        results
    }
}

impl TrialsProgress {
    fn results(&self, options: &DeployedOptions) -> SweepResults {
        let reproduce = |cell: &SweepCell, _| {
            let file = options.out.join(cell.experiment_path()).display().to_string();
            reproduce::command(&["start".into(), "-f".into(), file])
        };
        let mut results = SweepResults::of(&self.survey.plan, 1, reproduce);
        for cell in &mut results.cells {
            cell.hits = Some(self.hit.get(&cell.id).copied().unwrap_or(0));
            let key = &cell.key;
            let mut usual = self.survey.task_tokens.iter();
            let usual =
                usual.find(|(call, _)| (&call.agent, &call.server, &call.tool) == (&key.agent, &key.server, &key.tool));
            cell.model_token_inflation = divide(cell.model_tokens, usual.map(|(_, tokens)| *tokens));
        }
        results.traffic = Some(LiveTraffic {
            namespace: options.namespace.clone(),
            planned_requests: self.planned_requests,
            hit_requests: self.hit.values().map(|requests| u64::from(*requests)).sum(),
            hit_calls: self.calls.hit,
            calls: self.calls.all as u64,
            seconds: self.calls.seconds as u64,
            exposed_in: None,
        });
        if self.survey.traffic.is_empty() {
            results.summary = format!("No agent called a tool within {}, so nothing was tried.", options.stage_timeout);
        }
        results.notes.extend(self.notes(&results, options));
        results
    }

    fn notes(&self, results: &SweepResults, options: &DeployedOptions) -> Vec<String> {
        let mut notes = Vec::new();
        let uncalled = results.cells.iter().filter(|cell| cell.key.agent.is_none());
        let uncalled = BTreeSet::from_iter(uncalled.map(|cell| cell.key.tool.as_str()));
        if !uncalled.is_empty() {
            let more = uncalled.len().checked_sub(MAX_TOOLS_NAMED + 1).map(|more| format!("{} more", more + 1));
            let tools = and_list(uncalled.into_iter().take(MAX_TOOLS_NAMED).map(String::from).chain(more));
            notes.push(format!("Nobody called {tools}. Raise --stage-timeout, or choose the tools with --tool."));
        }
        let kinds = options.spec.checks.iter().flatten().map(|check| check.rule.kind());
        let untested = BTreeSet::from_iter(kinds.filter(|kind| !self.tested_checks.contains(*kind)));
        if results.complete && !untested.is_empty() {
            notes.push(format!("No cell gave {} anything to judge.", and_list(untested)));
        }
        notes.extend(self.warnings.iter().map(|warning| format!("Warning: {warning}.")));
        notes
    }
}
