//! Starts a run, and moves it from stage to stage as the stage clock says.

use mcpfault_analysis::timeline::EventKind;
use mcpfault_protocol::time::Time;

use super::Conductor;
use crate::clock::StageChange;

impl Conductor {
    pub fn start(&mut self, now: Time) {
        let tick = self.clock.start(&self.counters.experiment.stages, now);
        let is_new = !self.has_started();
        self.apply_stage_change(tick, now);
        let pods = self.sidecars.values().filter(|sidecar| sidecar.is_recording && sidecar.pod.is_some()).count();
        if is_new && pods > 0 {
            self.analysis.add_to_timeline(EventKind::Pod, format!("pods attached at the start: {pods}"), now);
        }
    }

    /// The place of the stage that is running.
    pub fn stage_number(&self) -> Option<usize> {
        self.clock.stage().filter(|_| !self.has_ended())
    }

    pub fn is_in_last_stage(&self) -> bool {
        self.stage_number() == self.analysis.experiment().stages.len().checked_sub(1)
    }

    pub(super) fn next_stage_due(&self) -> Option<Time> {
        self.clock.next_stage_due().filter(|_| self.analysis.stages_ended_at().is_none())
    }

    pub(super) fn apply_stage_change(&mut self, tick: Option<StageChange>, now: Time) {
        self.copy_clock_to_analysis();
        match tick {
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
