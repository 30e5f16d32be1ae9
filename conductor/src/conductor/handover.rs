//! Hands a run from one operator to the next.
//!
//! The next one replays the stored trace, takes the stored tallies, and has each sidecar send again the records that came
//! after them. No fault is applied until it has caught up, so that `times` and `maxFaults` still hold.

use std::{collections::HashMap, sync::Arc, time::Duration};

use mcpfault_analysis::{
    Analysis, BlindSpot, Blindness, Origin,
    checkpoint::{Checkpoint, Hit, OpenCall, SavedTallies},
    trace::{Line, RunFacts},
};
use mcpfault_crds::experiment::Experiment;
use mcpfault_protocol::{digest::HashKey, time::Time};
use serde::{Deserialize, Serialize};

use super::{Conductor, Sidecar};
use crate::{clock::Clock, merge::Item};

/// How long the sidecars have to come back.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(8);

/// What must be stored beside a run's trace for it to go on.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Handover {
    run: String,
    pub facts: Box<RunFacts>,
    clock: Clock,
    /// Every record from before this time is in the tallies.
    through: Time,
    tallies: SavedTallies,
    open: Vec<OpenCall>,
    /// Open calls past the cap.
    forgotten: u64,
    /// How many of each sidecar's records that is.
    sidecars: Vec<(Origin, u64)>,
}

pub(super) struct CatchUp {
    /// The end of what was stored, and the takeover.
    gap: (Time, Time),
    awaited: HashMap<Origin, u64>,
    not_before: Time,
    missed: bool,
    /// Whether the stored trace lacked calls that were hit.
    hits_unknown: bool,
    lost_before: u64,
}

impl CatchUp {
    pub fn rewind(&mut self, sidecar: &mut Sidecar) {
        let received = self.awaited.remove(&sidecar.origin);
        self.missed |= received.is_none();
        (sidecar.through, sidecar.received) = (self.gap.0, received.unwrap_or(sidecar.received));
    }

    pub fn recording_since(&mut self, since: Time) {
        self.missed |= since > self.gap.0;
    }

    pub fn wait_for_a_pod(&mut self, now: Time) {
        self.not_before = now + Duration::from_millis(250);
    }
}

impl Conductor {
    /// It goes with the trace lines that have been made so far. None before the start, and while catching up.
    pub fn handover(&self) -> Option<Handover> {
        if self.is_catching_up() {
            return None;
        }
        let Checkpoint { facts, through, tallies, open, forgotten } = self.analysis.checkpoint()?;
        let mut waiting: HashMap<&Origin, u64> = HashMap::new();
        self.merge.origins().for_each(|origin| *waiting.entry(origin).or_default() += 1);
        let analysed = |sidecar: &Sidecar| {
            let waiting = waiting.get(&*sidecar.origin).copied().unwrap_or(0);
            (Origin::clone(&sidecar.origin), sidecar.received.saturating_sub(waiting))
        };
        let known =
            self.sidecars.values().filter(|sidecar| sidecar.connected || waiting.contains_key(&*sidecar.origin));
        Some(Handover {
            run: self.run.clone(),
            facts,
            clock: self.clock,
            through,
            tallies,
            open,
            forgotten,
            sidecars: known.map(analysed).collect(),
        })
    }

    /// Goes on with a run, from its handover and the lines of its stored trace.
    pub fn take_over(experiment: Experiment, key: HashKey, handover: Handover, lines: &[Line], now: Time) -> Conductor {
        let Handover { run, facts, clock, through, tallies, open, forgotten, sidecars } = handover;
        let mut conductor = Conductor::new(run, Arc::new(Experiment { seed: facts.seed, ..experiment.clone() }), key);
        let checkpoint = Checkpoint { facts, through, tallies, open, forgotten };
        let mut analysis = Analysis::resume(experiment, checkpoint, lines, now);
        analysis.amend(conductor.experiment());
        conductor.catch_up = Some(CatchUp {
            gap: (through, now),
            awaited: sidecars.into_iter().collect(),
            not_before: now,
            missed: forgotten > 0,
            hits_unknown: !analysis.knows_every_hit(),
            lost_before: analysis.lost_records(),
        });
        conductor.analysis = analysis;
        conductor.clock = clock;
        conductor.report_clock();
        conductor
    }

    pub fn is_catching_up(&self) -> bool {
        self.catch_up.is_some()
    }

    pub(super) fn check_caught_up(&mut self, now: Time) {
        let (ended, sidecars) = (self.has_ended(), &self.sidecars);
        let is_done = |CatchUp { gap: (_, took_over), awaited, not_before, .. }: &mut CatchUp| {
            let reported = sidecars.values().all(|sidecar| !sidecar.connected || sidecar.through >= *took_over);
            ended || now - *took_over > CATCH_UP_TIMEOUT || (awaited.is_empty() && reported && now >= *not_before)
        };
        let Some(CatchUp { gap: (from, took_over), awaited, missed, hits_unknown, lost_before, .. }) =
            self.catch_up.take_if(is_done)
        else {
            return;
        };
        let behind = self.sidecars.values().any(|sidecar| sidecar.through < took_over);
        let whole = !missed && !behind && awaited.is_empty() && self.analysis.lost_records() == lost_before;
        awaited.into_keys().for_each(|origin| self.merge.push(from, &Arc::new(origin), Item::Gone));
        self.recall_hits();
        if !whole || hits_unknown {
            self.counters.spend(self.clock.stage().unwrap_or(0));
        }
        let (since, until) = (jiff::Timestamp::from(from), jiff::Timestamp::from(now));
        if whole {
            self.interrupted(format!("another operator took over at {until:.0}, and counted every call"), true, now);
        } else {
            self.analysis.blind(BlindSpot { why: Blindness::LostRecords, source: None, from, until: now });
            let message =
                format!("another operator took over, and the totals may lack calls from {since:.0} to {until:.0}");
            self.interrupted(message, false, now);
        }
        // The records that were sent again are counted, and the clock is put right, before any fault is leased.
        let out_of_touch = self.out_of_touch.replace(now);
        self.tick(now);
        self.out_of_touch = out_of_touch;
        self.renew_all(now);
    }

    pub(super) fn recall_hits(&mut self) {
        for Hit { call, answer } in self.analysis.take_earlier_hits() {
            let stage = self.experiment().stages.iter().position(|stage| stage.name == call.stage).unwrap_or(0);
            self.counters.recall(stage, &answer.faults, &call);
        }
    }
}
