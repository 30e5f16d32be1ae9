//! Chooses the trace lines to keep where there is no room for all: evidence first, then calls that met trouble.

use std::collections::{BTreeMap, BTreeSet};

use mcpfault_protocol::record::Outcome;

use crate::{
    report::Report,
    trace::{RunFacts, TraceLine},
};

/// Lines as JSON, by `seq`, from the most worth keeping to the least.
#[derive(Clone, Default)]
pub struct Archive {
    /// The lines that the report's evidence names.
    evidence: Tier,
    /// The calls that were hit, were retries or failed.
    troubled: Tier,
    clean: Tier,
    /// How many lines have been added, whether they were kept or not.
    lines: u64,
}

#[derive(Clone, Default)]
struct Tier {
    lines: BTreeMap<u64, std::sync::Arc<str>>,
    bytes: usize,
}

impl Tier {
    fn insert(&mut self, seq: u64, text: String) {
        self.bytes += text.len();
        self.lines.insert(seq, text.into());
    }

    fn drop_oldest_beyond(&mut self, room: usize) {
        while self.bytes > room {
            self.bytes -= self.lines.pop_first().map_or(self.bytes, |(_, text)| text.len());
        }
    }
}

impl Archive {
    /// Goes on from a stored trace and its report.
    pub fn resume(mut lines: Vec<TraceLine>, report: &Report) -> Archive {
        for line in &mut lines {
            line.run = None;
        }
        let mut archive = Archive { lines: report.trace_left_out, ..Archive::default() };
        archive.add(lines, report, usize::MAX);
        archive
    }

    /// Adds lines, and moves to safety those that the report's evidence names. Then the oldest of the rest make room,
    /// until each of the two lower tiers takes `room` bytes at most.
    pub fn add(&mut self, lines: Vec<TraceLine>, report: &Report, room: usize) {
        let cases = report.checks.iter().flat_map(|check| &check.evidence);
        let named: BTreeSet<u64> = cases.flat_map(|case| &case.calls).copied().collect();
        let mut troubled_bytes = 0;
        let mut clean_bytes = 0;
        self.lines += lines.len() as u64;
        for line in lines.into_iter().rev() {
            let troubled =
                !line.answer.faults.is_empty() || line.retry_of.is_some() || line.answer.outcome != Outcome::Ok;
            let (tier, added) =
                if troubled { (&mut self.troubled, &mut troubled_bytes) } else { (&mut self.clean, &mut clean_bytes) };
            // A line that later lines would push out at once is not worth serializing.
            if *added <= room || named.contains(&line.seq) {
                let text = serde_json::to_string(&line).unwrap_or_default();
                *added += text.len();
                tier.insert(line.seq, text);
            }
        }
        for tier in [&mut self.troubled, &mut self.clean] {
            for seq in &named {
                if let Some(text) = tier.lines.remove(seq) {
                    tier.bytes -= text.len();
                    self.evidence.lines.insert(*seq, text);
                }
            }
            tier.drop_oldest_beyond(room);
        }
    }

    fn tiers(&self) -> [&Tier; 3] {
        [&self.evidence, &self.troubled, &self.clean]
    }

    pub fn len(&self) -> usize {
        self.tiers().iter().map(|tier| tier.lines.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A trace of at most this many lines, and how many calls it leaves out.
    pub fn trace(&self, most: usize, facts: Box<RunFacts>) -> (String, u64) {
        let kept: BTreeMap<_, _> =
            self.tiers().into_iter().flat_map(|tier| tier.lines.iter().rev()).take(most).collect();
        let left_out = self.lines - kept.len() as u64;
        let mut lines = kept.into_values();
        let last = lines.next_back().and_then(|text| serde_json::from_str::<TraceLine>(text).ok());
        let last = last.and_then(|line| serde_json::to_string(&TraceLine { run: Some(facts), ..line }).ok());
        let all = lines.map(|text| &**text).chain(last.as_deref());
        (all.flat_map(|text| [text, "\n"]).collect(), left_out)
    }
}
