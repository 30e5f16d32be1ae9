//! How far a run has got: what its conductor tells the analysis besides records, and asks of it.

use std::sync::Arc;

use mcpfault_crds::{
    experiment::{Experiment, Stage},
    status::Verdict,
};
use mcpfault_protocol::{link::UnreadReason, record::Call, time::Time};

use crate::{
    AbortCause, Analysis, Bypasses, Exposures, Interruption, RunEnding, query_readings::QueryReadings,
    timeline::EventKind,
};

const MAX_INTERRUPTIONS: usize = 20;

impl Analysis {
    /// With every fault that has been on, whatever was edited since.
    pub fn experiment(&self) -> &Arc<Experiment> {
        &self.run.experiment
    }

    /// Every record from before this time has been analysed.
    pub fn analysed_through(&self) -> Time {
        self.run.now
    }

    pub fn started_at(&self) -> Option<Time> {
        self.run.stage_starts.first().copied()
    }

    /// When the last stage ran out, for a run that has gone on recording after it.
    pub fn settling_since(&self) -> Option<Time> {
        self.run.stages_over
    }

    /// When the last stage that was reached ended, in whatever way.
    pub fn stages_ended_at(&self) -> Option<Time> {
        self.run.stages_end()
    }

    pub fn ended_at(&self) -> Option<Time> {
        self.run.ending.as_ref().map(|(at, _)| *at)
    }

    pub fn was_aborted(&self) -> bool {
        matches!(self.run.ending, Some((_, RunEnding::Aborted(_))))
    }

    /// Whether the verdict is in.
    pub fn is_finished(&self) -> bool {
        self.finished
    }

    /// Whether more recording could change no result.
    pub fn is_settled(&self) -> bool {
        let now = self.run.now;
        self.run.reactions.is_settled() && !self.awaits_spans(now) && !self.tasks.awaits_a_reply(now)
    }

    /// Whether the stage's faults have hit every request that they may, and the agents have reacted to each.
    pub fn has_decided(&self, stage: &Stage) -> bool {
        let now = self.run.now;
        let mut faults = stage.faults.iter().filter(|fault| fault.enabled).peekable();
        faults.peek().is_some()
            && faults.all(|fault| self.hit_requests.are_all_hit(&stage.name, fault))
            && self.run.reactions.have_all_come()
            && now >= self.hit_requests.repeats_may_come_until
            && !self.tasks.awaits_a_reply(now)
    }

    /// The reads that a fault with `when.requests` may have hit, and that are over. Each is given once.
    pub fn take_ended_reads(&mut self) -> Vec<Arc<Call>> {
        std::mem::take(&mut self.hit_requests.ended_reads)
    }

    pub fn lost_records(&self) -> u64 {
        self.lost_records
    }

    /// Gives the state of the stage clock, for the report.
    pub fn set_clock(&mut self, is_paused: bool, stage_runs_out: Option<Time>) {
        self.run.is_paused = is_paused;
        self.run.stage_runs_out = stage_runs_out;
    }

    /// Says that the last stage ran out, and that recording goes on.
    pub fn begin_settling(&mut self, at: Time) {
        self.run.stages_over = Some(at);
    }

    pub fn count_unread(&mut self, reason: UnreadReason, count: u64) {
        *self.unread.entry(reason).or_default() += count;
    }

    /// Counts requests that were relayed unread while the guard held a write.
    pub fn count_unguarded(&mut self, requests: u64) {
        self.unguarded += requests;
    }

    pub fn set_abort_cause(&mut self, cause: AbortCause) {
        self.run.abort_cause = Some(cause);
    }

    /// Adds to the timeline, while the run goes on.
    pub fn add_to_timeline(&mut self, kind: EventKind, message: String, at: Time) {
        if self.started_at().is_some() && self.ended_at().is_none() {
            self.run.notes.add(kind, message, at);
        }
    }

    /// For adding an exposed write. It notes whether that came before the verdict.
    pub fn exposures_mut(&mut self) -> &mut Exposures {
        self.exposures.exposed.is_before_verdict |= !self.finished;
        &mut self.exposures
    }

    /// It changes whenever there is more to report.
    pub fn exposure_count(&self) -> u64 {
        let exposed = &self.exposures.exposed;
        exposed.count + u64::from(exposed.may_be_more)
    }

    pub fn bypasses_mut(&mut self) -> &mut Bypasses {
        &mut self.run.bypasses
    }

    /// Past the cap, one that lost no call makes room. If there is none such, the first and the latest are kept.
    pub fn add_interruption(&mut self, interruption: Interruption) {
        let interruptions = &mut self.run.interruptions;
        if interruptions.len() >= MAX_INTERRUPTIONS {
            let harmless = interruptions.iter().position(|gap| gap.whole);
            interruptions.remove(harmless.unwrap_or(1));
        }
        interruptions.push(interruption);
    }

    /// `check` is an index into the experiment's checks, here and below.
    pub fn check_has_failed(&self, check: usize) -> bool {
        let listed = &self.run.experiment.checks[check];
        if listed.settings.rule.reads_replies()
            && let Some(summary) = self.replies.summary()
        {
            let on_replies = self.replies.conclude(&summary, &self.run.experiment);
            if on_replies.iter().any(|report| report.name == listed.name && report.result == Verdict::Failed) {
                return true;
            }
        }
        self.checks[check].conclude(&self.run, self.replies.closed_summary()).result == Verdict::Failed
    }

    pub fn check_covers(&self, check: usize, stage: &Stage) -> bool {
        self.checks[check].covers_stage(stage)
    }

    /// None until a check's query has been asked for.
    pub fn readings(&self, check: usize) -> Option<&QueryReadings> {
        self.run.readings.get(&self.run.experiment.checks[check].name)
    }

    /// None for a check that has no query.
    pub fn readings_mut(&mut self, check: usize, now: Time) -> Option<&mut QueryReadings> {
        let check = &self.run.experiment.checks[check];
        let settings = check.prometheus()?;
        Some(self.run.readings.entry(check.name.clone()).or_insert_with(|| QueryReadings::new(settings, now)))
    }
}
