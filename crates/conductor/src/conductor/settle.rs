//! After the last stage, faults stop and recording goes on until the agent has reacted to them, for at most `settle`.

use mcpfault_analysis::RunEnding;
use mcpfault_protocol::time::Time;

use super::Conductor;

impl Conductor {
    pub(super) fn end_stages(&mut self, at: Time, now: Time) {
        if self.experiment().settle.is_zero() {
            self.end(RunEnding::Completed, at);
            return;
        }
        self.analysis.begin_settling(at);
        self.renew_all_leases(now);
    }

    /// When the run ends at the latest, once its stages are over.
    pub(super) fn settle_deadline(&self) -> Option<Time> {
        if self.has_ended() {
            return None;
        }
        Some(self.analysis.settling_since()? + self.experiment().settle)
    }

    pub(super) fn end_if_past_settle_deadline(&mut self, now: Time) {
        if let Some(deadline) = self.settle_deadline()
            && deadline <= now
        {
            self.end(RunEnding::Completed, deadline);
        }
    }

    /// Analysis stops short of this time, so that a run with nothing open ends with its last stage.
    pub(super) fn next_possible_end(&self) -> Option<Time> {
        let deadline = self.settle_deadline()?;
        if self.is_settling { Some(deadline) } else { self.analysis.settling_since() }
    }

    pub(super) fn end_if_settled(&mut self) {
        let next = self.analysis.analysed_through().shifted(1);
        let is_past_the_stages = self.analysis.settling_since().is_some_and(|since| next >= since);
        if self.has_ended() || !is_past_the_stages {
            return;
        }
        if self.analysis.is_settled() {
            self.end(RunEnding::Completed, next);
        } else {
            self.is_settling = true;
        }
    }
}
