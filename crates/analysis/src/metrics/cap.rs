//! Keeps a run's series within a size, by counting the tallies that came too late under the name `other`.
//!
//! Tallies are taken in the order in which they were made, and each is charged at once for the series that it may come to have.
//! So a later scrape, or another operator's, puts each where an earlier one did, and no counter falls.

use std::collections::BTreeMap;

use mcpfault_crds::experiment::Experiment;
use mcpfault_protocol::record::Outcome;

use crate::{
    finding::Recovery,
    tally::{BUCKETS, Histogram, Labels, OTHER, Tally},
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
pub struct Cell<'a> {
    pub stage: &'a str,
    pub server: &'a str,
    pub agent: &'a str,
    pub tool: &'a str,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timing {
    Call(Outcome),
    Recovery(Recovery),
}

/// A run's tallies, under the labels that they are served with.
#[derive(Default)]
pub struct Series<'a> {
    pub counters: BTreeMap<Cell<'a>, Vec<&'a Tally>>,
    pub histograms: BTreeMap<(Cell<'a>, Timing), Histogram>,
}

enum Part<'a> {
    Counters(&'a Tally),
    Histogram(Timing, &'a Histogram),
}

pub fn capped<'a>(experiment: &Experiment, tallies: &'a BTreeMap<Labels, Tally>) -> Series<'a> {
    let mut named = Budget { experiment, bytes: NAMED_BYTES, used: 0 };
    let mut by_agent = Budget { experiment, bytes: BY_AGENT_BYTES, used: 0 };
    let mut series = Series::default();
    for (cell, part) in oldest_first(tallies) {
        let of_agent = Cell { tool: OTHER, ..cell };
        let of_server = Cell { agent: OTHER, ..of_agent };
        match part {
            Part::Counters(tally) => {
                let place = if named.take(cell, COUNTER_LINES) {
                    cell
                } else if series.counters.contains_key(&of_agent) || by_agent.take(of_agent, COUNTER_LINES) {
                    of_agent
                } else {
                    of_server
                };
                series.counters.entry(place).or_default().push(tally);
            }
            Part::Histogram(timing, histogram) => {
                let is_named = series.counters.contains_key(&cell) && named.take(cell, HISTOGRAM_LINES);
                let place = if is_named { cell } else { of_server };
                series.histograms.entry((place, timing)).or_default().merge(histogram);
            }
        }
    }
    series
}

fn oldest_first(tallies: &BTreeMap<Labels, Tally>) -> Vec<(Cell<'_>, Part<'_>)> {
    let mut parts = Vec::new();
    for (Labels { stage, server, agent, tool }, tally) in tallies {
        let cell = Cell { stage, server, agent, tool };
        parts.push((cell, Part::Counters(tally)));
        for (outcome, histogram) in &tally.calls {
            parts.push((cell, Part::Histogram(Timing::Call(*outcome), histogram)));
        }
        for (how, histogram) in &tally.recoveries {
            parts.push((cell, Part::Histogram(Timing::Recovery(*how), histogram)));
        }
    }
    parts.sort_by_key(|(_, part)| match part {
        Part::Counters(tally) => tally.born,
        Part::Histogram(_, histogram) => histogram.born,
    });
    parts
}

struct Budget<'a> {
    experiment: &'a Experiment,
    bytes: usize,
    used: usize,
}

impl Budget<'_> {
    /// Each stage brings an equal share, so that a busy baseline leaves room for the stages with faults.
    fn take(&mut self, cell: Cell, lines: usize) -> bool {
        let Experiment { namespace, name, stages, .. } = self.experiment;
        let reached = stages.iter().position(|stage| stage.name == cell.stage).map_or(stages.len(), |place| place + 1);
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
