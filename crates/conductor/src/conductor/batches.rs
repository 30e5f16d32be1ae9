//! Takes the sidecars' batches of records, analyses them in order of time, and counts the records that never came.

use std::time::Duration;

use mcpfault_protocol::{link::Batch, time::Time};

use super::{Conductor, SidecarId};
use crate::merge::MergeItem;

/// Once the run has ended, how long a sidecar may go without sending any of its last records.
const LAST_BATCH_TIMEOUT: Duration = Duration::from_secs(6);
/// A record that is older than this when its turn has passed is lost: moving it that far would invent a hasty retry.
const MAX_LATENESS: Duration = Duration::from_millis(50);
/// How often the analysis moves on while every sidecar sends one batch.
const ANALYSES_EACH_ROUND: usize = 16;

impl Conductor {
    pub(super) fn accept_batch(&mut self, id: SidecarId, batch: Batch, now: Time) {
        let Some(sidecar) = self.sidecars.get_mut(&id) else { return };
        let clock_offset = sidecar.clock_offset.unwrap_or(0);
        let accounted_for = sidecar.records_received + batch.records.len() as u64;
        let mut lost = batch.made.saturating_sub(accounted_for);
        if let Some(catch_up) = &mut self.catch_up {
            catch_up.recording_since(batch.since.shifted(clock_offset));
        }
        for mut record in batch.records {
            let on_our_clock = record.at.shifted(clock_offset);
            if self.analysis.analysed_through() - on_our_clock > MAX_LATENESS {
                lost += 1;
                continue;
            }
            // Never before the last batch, whatever the offset has done since.
            record.at = on_our_clock.max(sidecar.reported_through);
            self.merger.push(record.at, &sidecar.origin, MergeItem::Record(record));
        }
        let from = sidecar.reported_through;
        sidecar.records_received = batch.made;
        sidecar.reported_through = sidecar.reported_through.max(batch.through.shifted(clock_offset).min(now));
        sidecar.backlog = batch.backlog;
        sidecar.last_batch_at = now;
        let until = sidecar.reported_through;
        let earlier = std::mem::replace(&mut sidecar.redirect_status, batch.redirect_status);
        self.analysis.lose_records(lost, from, until);
        self.note_unseen_traffic(id, &earlier, from, until);
        self.note_bypasses(id, &earlier);
        if batch.last {
            self.note_recording_ended(id);
        }
        // Finding the slowest sidecar looks at all of them, so a large fleet's batches are taken some at a time.
        self.unanalysed_batches += 1;
        if batch.last || self.unanalysed_batches > self.sidecars.len() / ANALYSES_EACH_ROUND {
            self.analyse(now);
        }
    }

    /// Analyses as far as every sidecar has reported.
    pub(super) fn analyse(&mut self, now: Time) {
        if self.is_finished() || self.is_catching_up() {
            return;
        }
        self.unanalysed_batches = 0;
        let through = self.analysable_through();
        self.feed_records(through, now);
        self.analysis.advance(through.min(now));
        self.count_earlier_hits();
        for read in self.analysis.take_ended_reads() {
            self.counters.end_request(&read);
        }
        self.analysis.look_for_unknown_names();
        if self.analysis.has_due_spans() {
            self.abort_monitor.has_unchecked_records = true;
        }
        self.analysis.process_due_spans();
        self.abort_if_due(now);
        self.leave_stage_if_decided(now);
        self.end_if_settled();
        self.finish_if_complete(now);
    }

    fn analysable_through(&self) -> Time {
        let reporting = self.sidecars.values().filter(|sidecar| sidecar.is_reporting());
        let slowest = reporting.map(|sidecar| sidecar.reported_through).min().unwrap_or(Time::MAX);
        // A stage's end is known here only at the next tick, and the last one's is the end of the run.
        match self.next_stage_due().or(self.next_possible_end()) {
            Some(next_change) => slowest.min(next_change.shifted(-1)),
            None => slowest,
        }
    }

    fn feed_records(&mut self, through: Time, now: Time) {
        while let Some((origin, item)) = self.merger.pop(through) {
            match item {
                MergeItem::Record(record) => {
                    self.analysis.record(&origin, record);
                    self.abort_monitor.has_unchecked_records = true;
                }
                MergeItem::SidecarGone if self.has_ended() => {}
                MergeItem::SidecarGone => {
                    let unanswered = self.analysis.abandon(&origin);
                    self.analysis.lose_records(unanswered, self.analysis.analysed_through(), now);
                }
            }
        }
    }

    /// Has the verdict worked out, once the run has ended and no more records or spans are expected.
    fn finish_if_complete(&mut self, now: Time) {
        let has_every_record = self.has_ended() && self.sidecars.values().all(|sidecar| !sidecar.is_recording);
        if !has_every_record || self.analysis.awaits_spans(now) {
            return;
        }
        let never_sent = self.sidecars.values().map(|sidecar| sidecar.backlog).sum();
        self.analysis.lose_records(never_sent, self.analysis.analysed_through(), now);
        self.analysis.finish();
    }

    /// A sidecar that falls silent before its last batch has lost what it had left, which is one record at the least.
    pub(super) fn drop_silent_sidecars(&mut self, now: Time) {
        let Some(ended) = self.analysis.ended_at() else { return };
        for id in self.recording_sidecars() {
            let Some(sidecar) = self.sidecars.get_mut(&id) else { continue };
            if now - sidecar.last_batch_at.max(ended) > LAST_BATCH_TIMEOUT {
                if sidecar.sees_calls() {
                    sidecar.backlog = sidecar.backlog.max(1);
                }
                self.note_recording_ended(id);
                self.unlink(id, now);
            }
        }
    }
}
