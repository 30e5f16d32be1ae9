//! Keeps a run's series within a size, by counting the tallies that came too late under the name `other`.
//!
//! Tallies are taken in the order in which they were made, and each is charged at once for the series that it may come to have.
//! So a later scrape, or another operator's, puts each where an earlier one did, and no counter falls.

use std::collections::BTreeMap;

use mcpfault_crds::experiment::Experiment;
use mcpfault_protocol::record::Outcome;

use crate::{
    finding::RecoveryKind,
    tally::{BUCKETS, Histogram, OTHER, Tally, TallyLabels},
};

/// For the series that name both their agent and their tool.
const NAMED_BYTES: usize = 3_500_000;
/// For the counters that name only their agent, which the alerts go by.
const BY_AGENT_BYTES: usize = 1_000_000;
/// A line's name, its labels' names and its value.
const LINE_BYTES: usize = 160;
/// The lines of a tally's counters, with every outcome and two faults. It must not follow the experiment's faults, which
/// may be edited.
const COUNTER_LINES: usize = 20;
/// Its buckets, `+Inf`, its sum and its count.
const HISTOGRAM_LINES: usize = BUCKETS.len() + 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SeriesLabels<'a> {
    pub stage: &'a str,
    pub server: &'a str,
    pub agent: &'a str,
    pub tool: &'a str,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timing {
    Call(Outcome),
    Recovery(RecoveryKind),
}

/// A run's tallies, under the labels that they are served with.
#[derive(Default)]
pub struct Series<'a> {
    pub counters: BTreeMap<SeriesLabels<'a>, Vec<&'a Tally>>,
    pub histograms: BTreeMap<(SeriesLabels<'a>, Timing), Histogram>,
}

enum TallyPart<'a> {
    Counters(&'a Tally),
    Histogram(Timing, &'a Histogram),
}

pub fn capped<'a>(experiment: &Experiment, tallies: &'a BTreeMap<TallyLabels, Tally>) -> Series<'a> {
    let mut named = ByteBudget { experiment, bytes: NAMED_BYTES, used: 0 };
    let mut by_agent = ByteBudget { experiment, bytes: BY_AGENT_BYTES, used: 0 };
    let mut series = Series::default();
    for (cell, part) in oldest_first(tallies) {
        let of_agent = SeriesLabels { tool: OTHER, ..cell };
        let of_server = SeriesLabels { agent: OTHER, ..of_agent };
        match part {
            TallyPart::Counters(tally) => {
                let served_as = if named.take(cell, COUNTER_LINES) {
                    cell
                } else if series.counters.contains_key(&of_agent) || by_agent.take(of_agent, COUNTER_LINES) {
                    of_agent
                } else {
                    of_server
                };
                series.counters.entry(served_as).or_default().push(tally);
            }
            TallyPart::Histogram(timing, histogram) => {
                let is_named = series.counters.contains_key(&cell) && named.take(cell, HISTOGRAM_LINES);
                let served_as = if is_named { cell } else { of_server };
                series.histograms.entry((served_as, timing)).or_default().merge(histogram);
            }
        }
    }
    series
}

fn oldest_first(tallies: &BTreeMap<TallyLabels, Tally>) -> Vec<(SeriesLabels<'_>, TallyPart<'_>)> {
    let mut parts = Vec::new();
    for (TallyLabels { stage, server, agent, tool }, tally) in tallies {
        let cell = SeriesLabels { stage, server, agent, tool };
        parts.push((cell, TallyPart::Counters(tally)));
        for (outcome, histogram) in &tally.calls {
            parts.push((cell, TallyPart::Histogram(Timing::Call(*outcome), histogram)));
        }
        for (how, histogram) in &tally.recoveries {
            parts.push((cell, TallyPart::Histogram(Timing::Recovery(*how), histogram)));
        }
    }
    parts.sort_by_key(|(_, part)| match part {
        TallyPart::Counters(tally) => tally.creation_index,
        TallyPart::Histogram(_, histogram) => histogram.creation_index,
    });
    parts
}

/// The room in a scrape for one group of series.
struct ByteBudget<'a> {
    experiment: &'a Experiment,
    bytes: usize,
    used: usize,
}

impl ByteBudget<'_> {
    /// Each stage brings an equal share, so that a busy baseline leaves room for the stages with faults.
    fn take(&mut self, cell: SeriesLabels, lines: usize) -> bool {
        let Experiment { namespace, name, stages, .. } = self.experiment;
        let reached = stages.iter().position(|stage| stage.name == cell.stage).map_or(stages.len(), |index| index + 1);
        let allowed = self.bytes * reached / stages.len().max(1);
        let values = [namespace, name, cell.stage, cell.server, cell.agent, cell.tool];
        let bytes = lines * (LINE_BYTES + values.iter().map(|value| value.len()).sum::<usize>());
        let fits = self.used + bytes <= allowed;
        if fits {
            self.used += bytes;
        }
        fits
    }
}
