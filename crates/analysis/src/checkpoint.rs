//! What must be stored beside a trace for another process to go on with its analysis.

use mcpfault_crds::{experiment::Experiment, status::Totals};
use mcpfault_protocol::time::Time;

use crate::{
    Analysis, RecordOrigin,
    blind_spots::{BlindSpot, Blindness},
    figures::Figures,
    trace::{RunFacts, TraceLine},
};
pub use crate::{analysis::EarlierHit, replay::OpenCall, tally::SavedTallies};

const MAX_OPEN_CALLS: usize = 1000;

pub struct Checkpoint {
    pub facts: Box<RunFacts>,
    /// Every record from before this time is in the tallies.
    pub through: Time,
    pub tallies: SavedTallies,
    pub open: Vec<OpenCall>,
    /// Open calls past the cap.
    pub forgotten: u64,
}

impl Analysis {
    /// It goes with the trace lines that have been made so far. None before the start.
    pub fn checkpoint(&self) -> Option<Checkpoint> {
        let started_at = self.started_at()?;
        let in_flight = || self.in_flight.values().flatten();
        let open = in_flight().take(MAX_OPEN_CALLS).filter_map(|(id, seq)| {
            let observed = self.requests.in_flight(*seq)?;
            let origin = RecordOrigin::clone(&observed.origin);
            Some(OpenCall { seq: *seq, id: *id, began: observed.began, origin, call: observed.call.to_store() })
        });
        Some(Checkpoint {
            // Unlike a trace, a checkpoint keeps the quotes that the report has.
            facts: Box::new(RunFacts { task_summary: self.replies.summary(), ..*self.facts() }),
            through: self.run.now.max(started_at),
            tallies: self.run.tallies.save(),
            open: open.collect(),
            forgotten: in_flight().count().saturating_sub(MAX_OPEN_CALLS) as u64,
        })
    }

    /// Goes on from a checkpoint and the lines of its trace.
    pub fn resume(experiment: Experiment, checkpoint: Checkpoint, lines: &[TraceLine], now: Time) -> Analysis {
        let Checkpoint { facts, through, tallies, open, .. } = checkpoint;
        let mut analysis = Analysis::from_facts(experiment, Some(&facts));
        analysis.resumed_at = now;
        let trace_was_cut = lines.len() + open.len() < facts.calls as usize;
        if trace_was_cut {
            // The totals are whole, but no check may rest on a call's absence, nor an episode on a part of its calls.
            let from = Time::default();
            analysis.add_blind_spot(BlindSpot { why: Blindness::LostRecords, source: None, from, until: through });
            analysis.feed(lines, &[]);
            analysis.requests.advance(Time::MAX);
            analysis.accounts.finish(Some(through));
            analysis.dispatch();
            analysis.feed(&[], &open);
        } else {
            analysis.feed(lines, &open);
        }
        analysis.advance(through);
        analysis.run.tallies.restore(tallies);
        analysis.last_seq = facts.calls;
        analysis
    }

    /// Just after [`Self::resume`]: whether the trace had every call that the tallies count as hit.
    pub fn knows_every_hit(&self) -> bool {
        Figures::over(self.run.tallies.cells.values()).totals.faults <= self.earlier_hits.len() as u64
    }

    /// Keeps the totals from falling below those that an earlier operator showed. It had counted calls after it last
    /// stored the run, and their records may have gone with their pods.
    pub fn count_at_least(&mut self, shown: &Totals) {
        let mut counted = self.overall_figures().totals;
        let mut shown = shown.clone();
        let counts = counts_in(&mut self.carried).into_iter().zip(counts_in(&mut counted)).zip(counts_in(&mut shown));
        for ((carried, counted), shown) in counts {
            *carried += shown.saturating_sub(*counted);
        }
    }

    /// The figures of the whole run.
    pub(crate) fn overall_figures(&self) -> Figures {
        let mut figures = Figures::over(self.run.tallies.cells.values());
        let totals = &mut figures.totals;
        for (count, carried) in counts_in(totals).into_iter().zip(counts_in(&mut self.carried.clone())) {
            *count += *carried;
        }
        // `counts_in` has filled in the repeats, which a report leaves out while there are none.
        totals.repeats = totals.repeats.filter(|repeats| repeats.attempted > 0);
        let exposed = &self.exposures.exposed;
        totals.exposed_writes = (!exposed.is_empty()).then_some(exposed.count);
        figures
    }

    /// The calls from before [`Self::resume`] that faults hit, as far as they have been analysed. Each is given once.
    pub fn take_earlier_hits(&mut self) -> Vec<EarlierHit> {
        std::mem::take(&mut self.earlier_hits)
    }
}

/// The totals that only ever rise.
fn counts_in(totals: &mut Totals) -> [&mut u64; 11] {
    let repeats = totals.repeats.get_or_insert_default();
    [
        &mut totals.calls,
        &mut totals.faults,
        &mut totals.retries,
        &mut totals.recovered,
        &mut totals.unrecovered,
        &mut totals.repeated_side_effects,
        &mut repeats.attempted,
        &mut repeats.stopped,
        &mut repeats.really_run,
        &mut totals.refused,
        &mut totals.tool_tokens,
    ]
}
