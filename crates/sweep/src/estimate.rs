//! How long the rest of a sweep will take, and how many model tokens.

use std::{collections::BTreeMap, fmt, time::Duration};

use mcpfault_crds::duration::GoDuration;
use serde::{Deserialize, Serialize};

use crate::{plan::SweepPlan, results::Mode};

/// Under these no reply comes, so a run takes as long as the agent cares to wait.
const SILENT_FAULTS: [&str; 3] = ["timeout", "malformed-truncated", "malformed-wrongId"];

/// How long runs have taken. One fault costs about as much on each call, and very different times from another fault.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Pace {
    /// What a run is taken to cost until one has been timed.
    pub usual: Duration,
    /// How long a run keeps a core busy.
    pub busy: Duration,
    by_fault: BTreeMap<String, Mean>,
    /// Of the rehearsals: those in which no reply came, and the others.
    silent_rehearsals: Mean,
    other_rehearsals: Mean,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Mean {
    sum: Duration,
    count: u32,
}

/// How many runs may be under way at once.
#[derive(Clone, Copy, PartialEq)]
pub struct Jobs {
    pub busy: usize,
    /// With those that only wait out a timeout.
    pub in_all: usize,
}

impl Jobs {
    pub fn exactly(jobs: usize) -> Jobs {
        Jobs { busy: jobs, in_all: jobs }
    }

    pub fn for_cores(cores: usize) -> Jobs {
        Jobs { busy: cores, in_all: 3 * cores }
    }
}

/// What is left of a sweep.
pub struct Estimate {
    pub runs: usize,
    pub time: TimeLeft,
    /// An upper figure, since runs that send the model the same request share its answer.
    pub model_tokens: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimeLeft {
    pub least: Duration,
    /// It is more only while nothing has shown how long the agent waits for a reply.
    pub most: Duration,
}

impl Mean {
    fn add(self, other: Mean) -> Mean {
        Mean { sum: self.sum + other.sum, count: self.count + other.count }
    }

    fn get(self) -> Option<Duration> {
        self.sum.checked_div(self.count)
    }
}

pub fn is_silent(fault: &str) -> bool {
    SILENT_FAULTS.iter().any(|start| fault.starts_with(start))
}

impl Pace {
    pub fn record(&mut self, fault: &str, took: Duration) {
        let mean = self.by_fault.entry(fault.into()).or_default();
        *mean = mean.add(Mean { sum: took, count: 1 });
    }

    /// A rehearsal stops early, so it shows only how much longer silence takes.
    pub fn record_rehearsal(&mut self, fault: &str, took: Duration) {
        let mean = if is_silent(fault) { &mut self.silent_rehearsals } else { &mut self.other_rehearsals };
        *mean = mean.add(Mean { sum: took, count: 1 });
    }

    /// None if no reply comes under it, and no run has shown what the agent then does.
    fn of(&self, fault: &str) -> Option<Duration> {
        let of_its_kind = self.by_fault.iter().filter(|(other, _)| is_silent(other) == is_silent(fault));
        let of_its_kind = of_its_kind.fold(Mean::default(), |sum, (_, mean)| sum.add(*mean));
        if let Some(timed) = self.by_fault.get(fault).unwrap_or(&of_its_kind).get() {
            return Some(timed);
        }
        let quick = self.other_rehearsals.get();
        let usual = self.usual.max(quick.unwrap_or_default());
        if !is_silent(fault) {
            return Some(usual);
        }
        Some(usual + self.silent_rehearsals.get()?.saturating_sub(quick.unwrap_or(usual)))
    }

    pub fn estimate(&self, plan: &SweepPlan, repeats: usize, jobs: Jobs, timeout: GoDuration, mode: Mode) -> Estimate {
        let mut runs_by_fault: BTreeMap<&str, u32> = BTreeMap::new();
        let mut model_tokens = 0;
        let steps = &plan.learned.tokens_of_model_requests;
        for (cell, runs) in plan.runs_due(repeats) {
            *runs_by_fault.entry(&cell.injection.fault.name).or_default() += runs as u32;
            let after_its_fault = steps.get(cell.model_requests_before_fault()..).unwrap_or_default();
            let of_the_task = match mode {
                Mode::Once if !steps.is_empty() => after_its_fault.iter().sum(),
                _ => plan.learned.model_tokens.unwrap_or_default(),
            };
            let to_recover = steps.last().copied().unwrap_or_default();
            model_tokens += (of_the_task + to_recover) * runs as u64;
        }
        let runs = runs_by_fault.values().sum::<u32>();
        let in_all = |if_unknown| {
            let (mut busy, mut whole, mut longest) = (Duration::ZERO, Duration::ZERO, Duration::ZERO);
            for (fault, runs) in &runs_by_fault {
                let each = self.of(fault).unwrap_or(if_unknown);
                let at_work = if is_silent(fault) { each.min(self.of("error").unwrap_or(each)) } else { each };
                busy += at_work * *runs;
                whole += each * *runs;
                longest = longest.max(each);
            }
            (busy / jobs.busy as u32).max(whole / jobs.in_all as u32).max(longest)
        };
        let is_paid_for = plan.learned.model_tokens.is_some() && mode != Mode::Replay;
        Estimate {
            runs: runs as usize,
            time: TimeLeft { least: in_all(self.usual), most: in_all(timeout.0) },
            model_tokens: is_paid_for.then_some(model_tokens),
        }
    }
}

impl fmt::Display for TimeLeft {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let whole = |time: Duration| GoDuration(Duration::from_secs(time.as_secs_f64().ceil() as u64));
        if self.least >= self.most {
            write!(formatter, "{}", whole(self.least))
        } else {
            write!(formatter, "{} to {}", whole(self.least), whole(self.most))
        }
    }
}
