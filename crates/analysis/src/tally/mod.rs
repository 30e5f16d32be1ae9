//! Running counts by stage, server, agent and tool. Status, report and metrics are all read from these.

mod histogram;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use mcpfault_crds::experiment::Experiment;
use mcpfault_protocol::{
    record::{Answer, GuardAction, Outcome, Remark},
    time::Time,
};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

pub use self::histogram::{BUCKETS, Histogram};
use crate::finding::{EpisodeEnd, Finding, ObservedCall, RecoveryKind};

const MAX_TOOLS: usize = 200;
pub const MAX_AGENTS: usize = 50;
/// Stands for every tool, or agent, past a cap.
pub const OTHER: &str = "other";
/// Stands for the stage of the calls that come after the last one, unless a fault caused them. No stage can have this name.
pub const SETTLING: &str = "(settle)";

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TallyLabels {
    pub stage: String,
    pub server: String,
    pub agent: String,
    pub tool: String,
}

/// Episodes count under the labels of the call that opened them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// Its place in the order of creation, as for a histogram.
    #[serde(rename = "born")]
    pub creation_index: u64,
    pub calls: BTreeMap<Outcome, Histogram>,
    /// By what the agent got.
    pub model_requests: BTreeMap<String, u64>,
    pub calls_hit: u64,
    pub hits: BTreeMap<String, u64>,
    pub retries: u64,
    /// Only where it is known when the agent gave up.
    pub retry_gaps: Histogram,
    pub episodes: u64,
    pub recoveries: BTreeMap<RecoveryKind, Histogram>,
    pub unrecovered: u64,
    /// Those of `recoveries` that a repeat then undid. They are among `unrecovered` too.
    pub undone: u64,
    /// The repeats that were attempted, and those of them that were stopped and that really ran.
    pub repeated_side_effects: u64,
    pub repeats_stopped: u64,
    pub repeats_run: u64,
    /// Retries and looks whose replies could not be read.
    pub unread_extras: u64,
    pub guarded: u64,
    pub refused: u64,
    pub forwarded_in_doubt: u64,
    /// Writes that `lateCommit` kept back, and those of them that the server then took.
    pub deferred: u64,
    pub committed: u64,
    /// Those that found their stdio server ended, as a slow write would have.
    pub too_late: u64,
    pub normal_tokens: u64,
    pub retry_tokens: u64,
    pub injected_tokens: u64,
    pub expected_tokens: u64,
    /// Calls whose expected size waits for the tool's first true result, and the tokens that they really got.
    pub unsized_calls: u64,
    pub unsized_tokens: u64,
    pub tokens_estimated: bool,
}

impl Tally {
    fn latest_creation_index(&self) -> u64 {
        let histograms = self.calls.values().chain(self.recoveries.values());
        histograms.map(|histogram| histogram.creation_index).fold(self.creation_index, u64::max)
    }
}

pub struct Tallies {
    pub experiment: Arc<Experiment>,
    pub cells: BTreeMap<TallyLabels, Tally>,
    /// By stage and fault.
    pub remarks: BTreeMap<(String, String, Remark), u64>,
    /// The latest `creation_index`.
    last_creation_index: u64,
    tools: FxHashSet<String>,
    agents: FxHashSet<String>,
    /// The number and total size of each tool's true results, by server and tool.
    true_results: BTreeMap<(String, String), (u64, u64)>,
    /// The labels of the call being counted, and its server and tool. They are fields so that their strings are reused.
    labels: TallyLabels,
    tool: (String, String),
}

/// Tallies as they are handed from one operator to the next.
#[derive(Clone, Serialize, Deserialize)]
pub struct SavedTallies {
    cells: Vec<(TallyLabels, Tally)>,
    remarks: Vec<((String, String, Remark), u64)>,
    true_results: Vec<((String, String), (u64, u64))>,
}

impl Tallies {
    pub fn save(&self) -> SavedTallies {
        SavedTallies {
            cells: self.cells.clone().into_iter().collect(),
            remarks: self.remarks.clone().into_iter().collect(),
            true_results: self.true_results.clone().into_iter().collect(),
        }
    }

    pub fn restore(&mut self, SavedTallies { cells, remarks, true_results }: SavedTallies) {
        let named = |name: fn(&TallyLabels) -> &String| {
            cells.iter().map(|(labels, _)| name(labels).clone()).filter(|name| name != OTHER).collect()
        };
        self.tools = named(|labels| &labels.tool);
        self.agents = named(|labels| &labels.agent);
        self.last_creation_index = cells.iter().map(|(_, tally)| tally.latest_creation_index()).max().unwrap_or(0);
        self.cells = cells.into_iter().collect();
        self.remarks = remarks.into_iter().collect();
        self.true_results = true_results.into_iter().collect();
    }

    pub fn new(experiment: Arc<Experiment>) -> Tallies {
        Tallies {
            experiment,
            cells: BTreeMap::new(),
            remarks: BTreeMap::new(),
            last_creation_index: 0,
            tools: FxHashSet::default(),
            agents: FxHashSet::default(),
            true_results: BTreeMap::new(),
            labels: TallyLabels::default(),
            tool: Default::default(),
        }
    }

    /// `stages_over` is when the last stage ended, if it has.
    pub fn observe(&mut self, finding: &Finding, stages_over: Option<Time>) {
        match finding {
            Finding::Retry { after, retry, .. } => {
                let tally = self.cell(retry);
                tally.retries += 1;
                if !after.inferred {
                    tally.retry_gaps.observe(retry.began - after.at);
                }
            }
            Finding::EpisodeOpened(opened) => self.cell(&opened.observed).episodes += 1,
            Finding::EpisodeEnded(opened, EpisodeEnd::Recovered { how, took, .. }) => {
                self.set_labels_for(&opened.observed);
                let tally = tally_of(&mut self.cells, &self.labels, &mut self.last_creation_index);
                histogram_of(&mut tally.recoveries, *how, &mut self.last_creation_index).observe(*took);
            }
            Finding::EpisodeEnded(opened, EpisodeEnd::Unrecovered(_)) => self.cell(&opened.observed).unrecovered += 1,
            Finding::RecoveryUndone(opened, _) => {
                let tally = self.cell(&opened.observed);
                tally.undone += 1;
                tally.unrecovered += 1;
            }
            Finding::RepeatCounted { retry, more, .. } => {
                let tally = self.cell(retry);
                tally.repeated_side_effects += more.attempted;
                tally.repeats_stopped += more.stopped;
                tally.repeats_run += more.really_run;
            }
            Finding::Answered { observed, answer, at, is_follow_up, .. } => {
                self.set_labels_for(observed);
                // Calls that come after the last stage must not dilute the last stage's figures.
                if !is_follow_up && stages_over.is_some_and(|over| observed.began >= over) {
                    SETTLING.clone_into(&mut self.labels.stage);
                }
                self.count_call(observed, answer, *at - observed.began);
                if observed.call.is_to_a_model() {
                    return;
                }
                self.count_tokens(observed, answer, *is_follow_up);
                if *is_follow_up && answer.unread && answer.outcome == Outcome::Ok {
                    self.cell(observed).unread_extras += 1;
                }
            }
            Finding::LateCommit { observed, answer, .. } => {
                let was_taken = !matches!(answer.outcome, Outcome::NoReply | Outcome::HttpError);
                let tally = self.cell(observed);
                tally.committed += u64::from(was_taken);
                tally.too_late += u64::from(answer.server_had_left);
            }
            _ => {}
        }
    }

    pub fn was_called(&self, tool: &str) -> bool {
        self.cells.keys().any(|labels| labels.tool == tool)
    }

    /// Whether a call to it was hit, or failed by itself.
    pub fn met_trouble(&self, tool: &str) -> bool {
        let has_trouble =
            |tally: &Tally| tally.calls_hit > 0 || tally.calls.keys().any(|outcome| *outcome != Outcome::Ok);
        self.cells.iter().any(|(labels, tally)| labels.tool == tool && has_trouble(tally))
    }

    /// Writes that `lateCommit` kept back, and that the server is not known to have taken.
    pub fn uncommitted(&self) -> u64 {
        self.sum(|tally| tally.deferred).saturating_sub(self.sum(|tally| tally.committed + tally.too_late))
    }

    pub fn sum(&self, count: fn(&Tally) -> u64) -> u64 {
        self.cells.values().map(count).sum()
    }

    /// Calls of a tool that never gave a true result are expected at the size that they had.
    pub fn finish(&mut self) {
        for tally in self.cells.values_mut() {
            tally.expected_tokens += std::mem::take(&mut tally.unsized_tokens);
            tally.unsized_calls = 0;
        }
    }

    fn count_call(&mut self, observed: &ObservedCall, answer: &Answer, took: Duration) {
        for note in &answer.notes {
            *self.remarks.entry((observed.call.stage.clone(), note.fault.clone(), note.remark)).or_default() += 1;
        }
        let tally = tally_of(&mut self.cells, &self.labels, &mut self.last_creation_index);
        if observed.call.is_to_a_model() {
            *tally.model_requests.entry(model_outcome(answer).into()).or_default() += 1;
        } else if !observed.call.resumed {
            histogram_of(&mut tally.calls, answer.outcome, &mut self.last_creation_index).observe(took);
        }
        tally.calls_hit += u64::from(!answer.faults.is_empty());
        tally.guarded += u64::from(answer.guarded);
        tally.refused += u64::from(answer.guard.is_some_and(|action| action != GuardAction::Replayed));
        tally.forwarded_in_doubt += u64::from(answer.forwarded_in_doubt);
        tally.deferred += u64::from(answer.deferred);
        for fault in &answer.faults {
            *tally.hits.entry(fault.clone()).or_default() += 1;
        }
    }

    fn count_tokens(&mut self, observed: &ObservedCall, answer: &Answer, is_follow_up: bool) {
        let sent = u64::from(observed.call.request_tokens);
        let got = u64::from(answer.response_tokens);
        let true_result = if answer.true_outcome == Some(Outcome::Ok) { answer.true_tokens } else { None };
        let typical = self.mean_true_size(true_result);
        let true_size = answer.true_tokens.map(u64::from);
        let was_padded = mcpfault_faults::any_named(&self.experiment, &observed.call.stage, &answer.faults, |fault| {
            fault.adds_tokens
        });
        let injected = if was_padded { got.saturating_sub(true_size.unwrap_or(got)) } else { 0 };
        let tally = tally_of(&mut self.cells, &self.labels, &mut self.last_creation_index);
        tally.tokens_estimated |= answer.tokens_estimated;
        tally.injected_tokens += injected;
        let own = sent + got - injected;
        if is_follow_up {
            tally.retry_tokens += own;
        } else {
            tally.normal_tokens += own;
        }
        if is_follow_up || observed.call.resumed {
            return;
        }
        tally.expected_tokens += sent;
        match true_size.or(typical) {
            Some(size) => tally.expected_tokens += size,
            None => {
                tally.unsized_calls += 1;
                tally.unsized_tokens += got;
            }
        }
    }

    /// The mean size of the tool's true results, `latest` included.
    fn mean_true_size(&mut self, latest: Option<u32>) -> Option<u64> {
        let (count, total) = entry(&mut self.true_results, &self.tool, Default::default);
        let labels = &self.labels;
        if let Some(size) = latest.map(u64::from) {
            *count += 1;
            *total += size;
            if *count == 1 {
                let same_tool =
                    self.cells.iter_mut().filter(|(cell, _)| cell.server == labels.server && cell.tool == labels.tool);
                for (_, tally) in same_tool {
                    tally.expected_tokens += std::mem::take(&mut tally.unsized_calls) * size;
                    tally.unsized_tokens = 0;
                }
            }
        }
        (*total + *count / 2).checked_div(*count)
    }

    fn cell(&mut self, observed: &ObservedCall) -> &mut Tally {
        self.set_labels_for(observed);
        tally_of(&mut self.cells, &self.labels, &mut self.last_creation_index)
    }

    fn set_labels_for(&mut self, ObservedCall { call, origin, .. }: &ObservedCall) {
        let labels = &mut self.labels;
        let list = call.tool.is_empty().then(|| call.label());
        labels.stage.clone_from(&call.stage);
        labels.server.clone_from(&origin.server);
        name_or_other(&mut self.agents, MAX_AGENTS, &call.agent).clone_into(&mut labels.agent);
        name_or_other(&mut self.tools, MAX_TOOLS, list.as_ref().unwrap_or(&call.tool)).clone_into(&mut labels.tool);
        self.tool.0.clone_from(&labels.server);
        self.tool.1.clone_from(&labels.tool);
    }
}

fn model_outcome(answer: &Answer) -> &'static str {
    match answer.outcome {
        Outcome::Ok if answer.spoiled => "cut_off",
        Outcome::RpcError | Outcome::ToolError => "stream_error",
        outcome => outcome.label(),
    }
}

fn tally_of<'a>(
    cells: &'a mut BTreeMap<TallyLabels, Tally>,
    labels: &TallyLabels,
    last_creation_index: &mut u64,
) -> &'a mut Tally {
    entry(cells, labels, || {
        *last_creation_index += 1;
        Tally { creation_index: *last_creation_index, ..Tally::default() }
    })
}

fn histogram_of<'a, K: Ord>(
    histograms: &'a mut BTreeMap<K, Histogram>,
    key: K,
    last_creation_index: &mut u64,
) -> &'a mut Histogram {
    histograms.entry(key).or_insert_with(|| {
        *last_creation_index += 1;
        Histogram { creation_index: *last_creation_index, ..Histogram::default() }
    })
}

/// Copies the key only if it is new.
fn entry<'a, K: Clone + Ord, V>(map: &'a mut BTreeMap<K, V>, key: &K, new: impl FnOnce() -> V) -> &'a mut V {
    if !map.contains_key(key) {
        map.insert(key.clone(), new());
    }
    map.get_mut(key).expect("it is there by now")
}

fn name_or_other<'a>(known: &mut FxHashSet<String>, most: usize, value: &'a str) -> &'a str {
    if !known.contains(value) {
        if known.len() >= most {
            return OTHER;
        }
        known.insert(value.into());
    }
    value
}
