//! Starts a run, and moves it from stage to stage as the stage clock says.

use mcpfault_analysis::timeline::EventKind;
use mcpfault_protocol::time::Time;

use super::Conductor;
use crate::clock::StageChange;

impl Conductor {
    pub fn start(&mut self, now: Time) {
        let was_started = self.has_started();
        let change = self.clock.start(&self.counters.experiment.stages, now);
        self.apply_stage_change(change, now);
        let pods = self.sidecars.values().filter(|sidecar| sidecar.is_recording && sidecar.pod.is_some()).count();
        if !was_started && pods > 0 {
            self.analysis.add_to_timeline(EventKind::Pod, format!("pods attached at the start: {pods}"), now);
        }
    }

    /// The index of the stage that is running.
    pub fn stage_index(&self) -> Option<usize> {
        if self.has_ended() { None } else { self.clock.stage() }
    }

    pub fn is_in_last_stage(&self) -> bool {
        self.stage_index() == self.analysis.experiment().stages.len().checked_sub(1)
    }

    pub(super) fn next_stage_due(&self) -> Option<Time> {
        if self.stages_ended_at().is_some() { None } else { self.clock.next_stage_due() }
    }

    /// A late tick may pass through several stages.
    pub(super) fn advance_stages(&mut self, now: Time) {
        while self.next_stage_due().is_some_and(|due| due <= now) {
            let change = self.clock.tick(&self.counters.experiment.stages, now);
            self.apply_stage_change(change, now);
        }
    }

    /// For `endsEarly`.
    pub(super) fn leave_stage_if_decided(&mut self, now: Time) {
        let Some(index) = self.stage_index() else { return };
        let stage = &self.experiment().stages[index];
        if stage.ends_early && !self.is_paused() && self.analysis.has_decided(stage) {
            self.clock.request_next_stage(now);
        }
    }

    fn apply_stage_change(&mut self, change: Option<StageChange>, now: Time) {
        self.copy_clock_to_analysis();
        match change {
            Some(StageChange::Entered(stage, at)) => {
                self.analysis.enter_stage(stage, at);
                self.abort_monitor.query_at_once();
                if self.stage_to_leave.as_ref() == Some(&self.experiment().stages[stage].name) {
                    self.clock.request_next_stage(at);
                }
                self.renew_all_leases(now);
            }
            Some(StageChange::StagesEnded(at)) => self.end_stages(at, now),
            None => {}
        }
    }

    pub(super) fn copy_clock_to_analysis(&mut self) {
        self.analysis.set_clock(self.clock.is_paused(), self.clock.runs_out_at());
    }
}
