//! Starts a run, and moves it from stage to stage as the stage clock says.

use mcpfault_analysis::timeline::EventKind;
use mcpfault_protocol::time::Time;

use super::Conductor;
use crate::clock::Tick;

impl Conductor {
    pub fn start(&mut self, now: Time) {
        let tick = self.clock.start(&self.counters.experiment.stages, now);
        let is_new = !self.has_started();
        self.follow(tick, now);
        let pods = self.sidecars.values().filter(|sidecar| sidecar.connected && sidecar.pod.is_some()).count();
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

    pub(super) fn moves_on(&self) -> Option<Time> {
        self.clock.moves_on().filter(|_| self.analysis.stages_ended_at().is_none())
    }

    pub(super) fn follow(&mut self, tick: Option<Tick>, now: Time) {
        self.report_clock();
        match tick {
            Some(Tick::Entered(stage, at)) => {
                self.analysis.enter_stage(stage, at);
                self.abort_monitor.ask_at_once();
                if self.stage_to_leave.as_ref() == Some(&self.experiment().stages[stage].name) {
                    self.clock.leave(at);
                }
                self.renew_all(now);
            }
            Some(Tick::RanOut(at)) => self.end_stages(at, now),
            None => {}
        }
    }

    pub(super) fn report_clock(&mut self) {
        self.analysis.set_clock(self.clock.is_paused(), self.clock.runs_out());
    }
}
