//! After the last stage, faults stop and recording goes on until the agent has reacted to them, for at most `settle`.

use mcpfault_protocol::time::Time;

use super::Conductor;
use crate::Ending;

impl Conductor {
    pub(super) fn end_stages(&mut self, at: Time, now: Time) {
        if self.experiment().settle.is_zero() {
            return self.end(Ending::Completed, at);
        }
        self.analysis.run.stages_over = Some(at);
        self.renew_all(now);
    }

    /// When the run ends at the latest, once its stages are over.
    pub(super) fn settles_by(&self) -> Option<Time> {
        let over = self.analysis.run.stages_over.filter(|_| !self.has_ended())?;
        Some(over + self.experiment().settle)
    }

    /// Analysis stops short of this time, so that a run with nothing open ends with its last stage.
    pub(super) fn may_end_at(&self) -> Option<Time> {
        let deadline = self.settles_by()?;
        if self.is_settling { Some(deadline) } else { self.analysis.run.stages_over }
    }

    pub(super) fn end_if_settled(&mut self) {
        let run = &self.analysis.run;
        let next = run.now.shifted(1);
        if self.has_ended() || !run.is_settling_at(next) {
            return;
        }
        if run.reactions.is_settled() {
            self.end(Ending::Completed, next);
        } else {
            self.is_settling = true;
        }
    }
}
