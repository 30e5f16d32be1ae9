//! Hands a run from one operator to the next.
//!
//! The next one replays the stored trace, takes the stored tallies, and has each sidecar send again the records that came
//! after them. No fault is applied until it has caught up, so that `times` and `maxFaults` still hold.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use mcpfault_analysis::{
    Analysis, BlindSpot, Blindness, Interruption, RecordOrigin,
    checkpoint::{Checkpoint, EarlierHit, OpenCall, SavedTallies},
    trace::{RunFacts, TraceLine},
};
use mcpfault_crds::{experiment::Experiment, status::Totals};
use mcpfault_protocol::{digest::HashKey, hidden::HiddenWrite, time::Time};
use serde::{Deserialize, Serialize};

use super::{Conductor, SidecarState, guard_history::GuardHistory};
use crate::{clock::StageClock, merge::MergeItem};

/// How long the sidecars have to come back.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(8);
/// How long the catching up goes on after a selected pod was last seen to have no sidecar.
const MISSING_POD_WAIT: Duration = Duration::from_millis(250);
/// Any older writes are known only to the pods, which send them to the next operator.
const MAX_STORED_WRITES: usize = 500;

/// What must be stored beside a run's trace for it to go on.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Handover {
    run: String,
    pub facts: Box<RunFacts>,
    clock: StageClock,
    /// Every record from before this time is in the tallies.
    through: Time,
    tallies: SavedTallies,
    open: Vec<OpenCall>,
    /// How many more calls were open than `open` has room for.
    forgotten: u64,
    /// How many of each sidecar's records are in the tallies.
    sidecars: Vec<(RecordOrigin, u64)>,
    /// The latest hidden writes as of `hidden_as_of`, with no reply, for when every pod that knew of them has gone.
    #[serde(default)]
    hidden: Vec<HiddenWrite>,
    #[serde(default)]
    hidden_as_of: Time,
    /// The processes that had the guard.
    #[serde(default)]
    guarded: BTreeSet<String>,
}

/// The time after a takeover in which the sidecars come back and send their records again.
pub(super) struct CatchUp {
    /// The end of what was stored.
    stored_through: Time,
    took_over_at: Time,
    /// The sidecars that have yet to come back, each with how many of its records are in the stored totals.
    awaited: HashMap<RecordOrigin, u64>,
    /// The catching up does not end sooner.
    not_before: Time,
    has_missed_records: bool,
    /// Whether the stored trace lacked calls that were hit.
    hits_unknown: bool,
    lost_before: u64,
    /// The totals as the operator before last showed them.
    shown_totals: Totals,
}

impl CatchUp {
    /// Sets a sidecar that has joined back to where the stored totals end.
    pub fn rewind(&mut self, sidecar: &mut SidecarState) {
        sidecar.reported_through = self.stored_through;
        match self.awaited.remove(&sidecar.origin) {
            Some(records_received) => sidecar.records_received = records_received,
            None => self.has_missed_records = true,
        }
    }

    pub fn recording_since(&mut self, since: Time) {
        if since > self.stored_through {
            self.has_missed_records = true;
        }
    }

    pub fn wait_for_a_pod(&mut self, now: Time) {
        self.not_before = now + MISSING_POD_WAIT;
    }

    fn is_behind(&self, sidecar: &SidecarState) -> bool {
        !sidecar.has_rejected_its_plan && sidecar.reported_through < self.took_over_at
    }
}

impl Conductor {
    /// It goes with the trace lines that have been made so far. None before the start, and while catching up.
    pub fn handover(&self) -> Option<Handover> {
        if self.is_catching_up() {
            return None;
        }
        let Checkpoint { facts, through, tallies, open, forgotten } = self.analysis.checkpoint()?;
        let mut waiting: HashMap<&RecordOrigin, u64> = HashMap::new();
        for origin in self.merger.origins() {
            *waiting.entry(origin).or_default() += 1;
        }
        let analysed = |sidecar: &SidecarState| {
            let waiting = waiting.get(&*sidecar.origin).copied().unwrap_or(0);
            (RecordOrigin::clone(&sidecar.origin), sidecar.records_received.saturating_sub(waiting))
        };
        let known =
            self.sidecars.values().filter(|sidecar| sidecar.is_recording || waiting.contains_key(&*sidecar.origin));
        // Writes are shared sooner than their records come.
        let hidden_as_of = through.max(self.shared_facts.writes.last_updated_at());
        Some(Handover {
            run: self.run.clone(),
            facts,
            clock: self.clock,
            through,
            tallies,
            open,
            forgotten,
            sidecars: known.map(analysed).collect(),
            hidden: self.shared_facts.writes.to_store(MAX_STORED_WRITES, hidden_as_of),
            hidden_as_of,
            guarded: self.coverage.guarded.clone(),
        })
    }

    /// Goes on with a run, from its handover and the lines of its stored trace.
    pub fn take_over(
        experiment: Experiment,
        key: HashKey,
        handover: Handover,
        lines: &[TraceLine],
        now: Time,
    ) -> Conductor {
        let Handover { run, facts, clock, through, tallies, open, forgotten, sidecars, hidden, hidden_as_of, guarded } =
            handover;
        let with_stored_seed = Experiment { seed: facts.seed, ..experiment.clone() };
        let mut conductor = Conductor::new(run, Arc::new(with_stored_seed), key);
        let checkpoint = Checkpoint { facts, through, tallies, open, forgotten };
        let mut analysis = Analysis::resume(experiment, checkpoint, lines, now);
        analysis.amend(conductor.experiment());
        let is_incomplete = hidden.len() >= MAX_STORED_WRITES;
        for write in hidden.into_iter().rev() {
            conductor.shared_facts.writes.restore(write, hidden_as_of);
        }
        let pods = sidecars.iter().map(|(origin, _)| origin.clone()).collect();
        conductor.guard_history = Some(GuardHistory { guarded, pods, is_incomplete, ..GuardHistory::default() });
        conductor.catch_up = Some(CatchUp {
            shown_totals: Totals::default(),
            stored_through: through,
            took_over_at: now,
            awaited: sidecars.into_iter().collect(),
            not_before: now,
            has_missed_records: forgotten > 0,
            hits_unknown: !analysis.knows_every_hit(),
            lost_before: analysis.lost_records(),
        });
        conductor.analysis = analysis;
        conductor.clock = clock;
        conductor.copy_clock_to_analysis();
        conductor
    }

    /// After a takeover: gives the totals of the last status, so that no later status shows less.
    pub fn count_at_least(&mut self, shown_totals: Totals) {
        if let Some(catch_up) = &mut self.catch_up {
            catch_up.shown_totals = shown_totals;
        }
    }

    pub fn is_catching_up(&self) -> bool {
        self.catch_up.is_some()
    }

    fn has_waited_enough(&self, catch_up: &CatchUp, now: Time) -> bool {
        if self.has_ended() || now - catch_up.took_over_at > CATCH_UP_TIMEOUT {
            return true;
        }
        let is_one_behind = self.sidecars.values().any(|sidecar| sidecar.is_recording && catch_up.is_behind(sidecar));
        catch_up.awaited.is_empty() && !is_one_behind && now >= catch_up.not_before
    }

    fn has_every_record(&self, catch_up: &CatchUp) -> bool {
        let is_one_behind = self.sidecars.values().any(|sidecar| catch_up.is_behind(sidecar));
        let has_lost_any = catch_up.has_missed_records || self.analysis.lost_records() > catch_up.lost_before;
        catch_up.awaited.is_empty() && !is_one_behind && !has_lost_any
    }

    pub(super) fn end_catch_up_if_due(&mut self, now: Time) {
        let is_done = self.catch_up.as_ref().is_some_and(|catch_up| self.has_waited_enough(catch_up, now));
        if !is_done {
            return;
        }
        let Some(catch_up) = self.catch_up.take() else { return };
        let has_every_record = self.has_every_record(&catch_up);
        self.note_exposures_during_takeover(now);
        let from = catch_up.stored_through;
        for origin in catch_up.awaited.into_keys() {
            self.merger.push(from, &Arc::new(origin), MergeItem::SidecarGone);
        }
        self.count_earlier_hits();
        if !has_every_record || catch_up.hits_unknown {
            self.counters.exhaust_limits(self.clock.stage().unwrap_or(0));
        }
        let until = jiff::Timestamp::from(now);
        let message = if has_every_record {
            format!("another operator took over at {until:.0}, and counted every call")
        } else {
            self.analysis.add_blind_spot(BlindSpot { why: Blindness::LostRecords, source: None, from, until: now });
            let since = jiff::Timestamp::from(from);
            format!("another operator took over, and the totals may lack calls from {since:.0} to {until:.0}")
        };
        self.note_interruption(Interruption { time: until, message, whole: has_every_record });
        // The records that were sent again are counted, and the clock is put right, before any fault is leased.
        self.is_recounting = true;
        self.tick(now);
        self.is_recounting = false;
        self.analysis.count_at_least(&catch_up.shown_totals);
        self.renew_all_leases(now);
    }

    /// Counts towards `times` and `maxFaults` the calls that were hit under an earlier operator.
    pub(super) fn count_earlier_hits(&mut self) {
        for EarlierHit { call, answer } in self.analysis.take_earlier_hits() {
            let stage = self.experiment().stages.iter().position(|stage| stage.name == call.stage).unwrap_or(0);
            self.counters.count_earlier_hit(stage, &answer.faults, &call);
        }
    }
}
