//! What can be changed while a run goes on. Saying the same again changes nothing.

use std::{net::IpAddr, sync::Arc};

use mcpfault_analysis::{Interruption, timeline::EventKind};
use mcpfault_crds::{experiment::Experiment, steering::Steering};
use mcpfault_protocol::time::Time;

use super::{Conductor, SidecarId};

impl Conductor {
    /// Follows an experiment as it is now written and steered.
    pub fn steer(&mut self, written: Experiment, steering: &Steering, now: Time) {
        if let Some(why) = &steering.abort {
            self.abort("Requested", why.clone(), now);
            return;
        }
        self.pause(steering.paused, now);
        self.edit(&steering.toggled(written), now);
        self.stage_to_leave.clone_from(&steering.next);
        if let Some(stage) = &steering.next {
            self.leave_stage(stage, now);
        }
    }

    /// Ends the stage of this name now, if it is the one that is running.
    pub fn leave_stage(&mut self, name: &str, now: Time) {
        let is_current = self.stage_index().is_some_and(|stage| self.experiment().stages[stage].name == name);
        if !is_current || self.stages_ended_at().is_some() {
            return;
        }
        self.analysis.add_to_timeline(EventKind::Steering, format!("the run was moved on from stage {name}"), now);
        self.clock.request_next_stage(now);
        self.tick(now);
    }

    pub fn is_paused(&self) -> bool {
        self.clock.is_paused()
    }

    pub fn pause(&mut self, paused: bool, now: Time) {
        if paused != self.is_paused() && !self.has_ended() {
            self.tick(now);
            let message = if paused { "the run was paused" } else { "the run was resumed" };
            self.analysis.add_to_timeline(EventKind::Steering, message.into(), now);
            self.clock.pause(paused, now);
            self.copy_clock_to_analysis();
            self.renew_all_leases(now);
        }
    }

    /// Pauses a run that has been unattended since this time, so that its stage keeps what it had left then.
    pub fn pause_since(&mut self, since: Time, why: &str, now: Time) {
        if self.is_paused() || self.has_ended() {
            return;
        }
        self.analysis.add_to_timeline(EventKind::Steering, format!("the run was paused: {why}"), now);
        self.clock.pause(true, since);
        self.copy_clock_to_analysis();
        self.renew_all_leases(now);
    }

    /// Takes the faults of `edited`, and nothing else of it.
    pub fn edit(&mut self, edited: &Experiment, now: Time) {
        let mut experiment = self.experiment().clone();
        for (stage, edited) in experiment.stages.iter_mut().zip(&edited.stages) {
            stage.faults.clone_from(&edited.faults);
        }
        if experiment != *self.experiment() && !self.has_ended() {
            for change in describe_edits(self.experiment(), &experiment) {
                self.analysis.add_to_timeline(EventKind::Steering, change, now);
            }
            self.analysis.amend(&experiment);
            self.counters.experiment = Arc::new(experiment);
            // A new fault may turn a safety check on, so the lease that waits for its reading goes first.
            self.abort_monitor.query_at_once();
            self.renew_all_leases(now);
            self.send_plans();
        }
    }

    /// Gives the addresses that `traffic.from` stands for.
    pub fn set_callers(&mut self, callers: Vec<IpAddr>) {
        if callers != self.callers && !self.has_ended() {
            self.callers = callers;
            self.send_plans();
        }
    }

    /// Has a sidecar only record, or apply faults again. It need not have joined yet.
    pub fn set_record_only(&mut self, id: SidecarId, is_record_only: bool, now: Time) {
        let has_changed = if is_record_only { self.record_only.insert(id) } else { self.record_only.remove(&id) };
        if has_changed {
            self.renew_lease(id, now);
        }
    }

    /// Says whether anyone could stop the run just now. While nobody could, calls are recorded and none is faulted.
    pub fn set_in_touch(&mut self, in_touch: bool, now: Time) {
        let was_in_touch = self.out_of_touch_since.is_none();
        if in_touch == was_in_touch {
            return;
        }
        if let Some(since) = self.out_of_touch_since.take() {
            let seconds = (now - since).as_secs();
            let message =
                format!("faults were off for {seconds} s, while the operator was out of touch with the API server");
            self.note_interruption(Interruption { time: since.into(), message, whole: true });
        } else {
            self.out_of_touch_since = Some(now);
        }
        self.renew_all_leases(now);
    }

    pub(super) fn note_interruption(&mut self, interruption: Interruption) {
        if self.has_started() {
            self.analysis.add_interruption(interruption);
        }
    }
}

/// What an edit has done to each fault, in words.
fn describe_edits(before: &Experiment, after: &Experiment) -> Vec<String> {
    let mut changes = Vec::new();
    for (old_stage, new_stage) in before.stages.iter().zip(&after.stages) {
        let mut add =
            |fault: &str, what: &str| changes.push(format!("fault {fault} in stage {} was {what}", new_stage.name));
        for fault in &new_stage.faults {
            match old_stage.faults.iter().find(|earlier| earlier.name == fault.name) {
                None => add(&fault.name, "added"),
                Some(earlier) if earlier == fault => {}
                Some(earlier) if earlier.enabled == fault.enabled => add(&fault.name, "edited"),
                Some(_) => add(&fault.name, if fault.enabled { "turned on" } else { "turned off" }),
            }
        }
        for removed in
            old_stage.faults.iter().filter(|earlier| new_stage.faults.iter().all(|fault| fault.name != earlier.name))
        {
            add(&removed.name, "taken out");
        }
    }
    changes
}
