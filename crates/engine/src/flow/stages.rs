//! A run's leases and stages: when its faults start and end, and what is let go then.

use std::{sync::Arc, time::Duration};

use mcpfault_crds::matching::Method;
use mcpfault_protocol::{
    link::{Fact, Lease, Plan},
    time::Time,
};

use super::Flow;
use crate::{
    action::{ChannelStep, EngineAction, RecorderEvent},
    armed::{ArmedFault, ArmedPlan},
    call::{StageId, background::BackgroundRequest, phase::CallPhase},
    run::{RecordingState, RunLifecycle, stage::ActiveStage, waiting::NO_DEADLINE},
};

/// How long the calls that were let go have to end, once the run has.
const GRACE_FOR_CALLS: Duration = Duration::from_millis(300);
/// The same for late commits, which the server gets only then.
const GRACE_FOR_COMMITS: Duration = Duration::from_secs(5);
/// The same for a client in the middle of a list, whose next cursor only we understand, and for one that has half a call.
const GRACE_FOR_NEXT_CALL: Duration = Duration::from_secs(10);

/// How soon a run that is over stops taking calls.
#[derive(Clone, Copy, PartialEq)]
pub enum WindDown {
    /// Once no retry and no cursor of ours can still come.
    WhenDue,
    /// Now, because another run has taken its place.
    Replaced,
}

impl Flow<'_> {
    pub fn start(&mut self) {
        self.shared.actions.push_back(EngineAction::RunStarted(self.run.id, self.run.context.clone()));
        let widening: Vec<_> = self.run.armed_plan.widening().cloned().collect();
        self.notify_lists_changed(&widening);
    }

    pub fn renew(&mut self, lease: Lease) {
        self.run.lifecycle = RunLifecycle::Leased(lease);
        // A stage whose faults had ended, as in a pause, has them again.
        let resumes = |stage: &ActiveStage| !stage.is_on && self.shared.now < lease.faults_end;
        if self.run.stage.as_ref().is_none_or(|stage| Some(stage.id.index) != lease.stage || resumes(stage)) {
            self.enter_stage();
        }
        self.enforce_lease();
    }

    /// Takes another plan of the same run. If that changes the stage's faults, their held calls are let go.
    pub fn amend(&mut self, plan: &Plan) {
        let armed_plan = ArmedPlan::new(plan, &self.run.context.tools);
        let earlier = std::mem::replace(&mut self.run.armed_plan, armed_plan);
        let stage = self.run.stage.as_ref().map(|stage| stage.id.index);
        self.record(RecorderEvent::Amended {
            experiment: self.run.armed_plan.experiment.clone(),
            stage: stage.unwrap_or(0),
        });
        if stage.is_some_and(|stage| earlier.experiment.stages.get(stage) != plan.experiment.stages.get(stage)) {
            self.enter_stage();
        }
        let widening =
            |armed_plan: &ArmedPlan| armed_plan.widening().map(|armed| armed.settings.clone()).collect::<Vec<_>>();
        if widening(&earlier) != widening(&self.run.armed_plan) {
            let both: Vec<_> = earlier.widening().chain(self.run.armed_plan.widening()).cloned().collect();
            self.notify_lists_changed(&both);
        }
    }

    /// Ends the faults until the next lease. Without the conductor, the guard could not stop a retry on another pod.
    pub fn lose_conductor(&mut self) {
        if let RunLifecycle::Leased(lease) = &mut self.run.lifecycle {
            lease.faults_end = Time::default();
        }
        self.end_faults();
        self.change_guard(|guard, now| guard.lose_peers(now));
    }

    /// Ends the faults and the run on time, whatever has become of the conductor.
    pub(super) fn enforce_lease(&mut self) {
        let RunLifecycle::Leased(lease) = self.run.lifecycle else { return };
        if self.shared.now >= lease.expires {
            self.end();
        } else if self.shared.now >= lease.faults_end {
            self.end_faults();
        }
    }

    pub fn end(&mut self) {
        if !self.run.is_leased() {
            return;
        }
        let expects_a_call =
            self.run.armed_plan.gives_cursors() || self.run.known_tasks.expects_half_a_call(self.shared.now);
        let grace = if expects_a_call { GRACE_FOR_NEXT_CALL } else { Duration::ZERO };
        self.run.lifecycle = RunLifecycle::Guarding { at_least_until: self.shared.now + grace };
        self.run.records.state = RecordingState::Closing(self.shared.now);
        self.end_faults();
        self.run.stage = None;
        self.change_guard(|guard, now| guard.run_ended(now));
        self.abandon_parked_calls();
        let widening: Vec<_> = self.run.armed_plan.widening().cloned().collect();
        self.notify_lists_changed(&widening);
    }

    /// Holds nothing back any more, and no longer needs new connections.
    pub fn empty_guard(&mut self) {
        self.change_guard(|guard, _| guard.clear());
        if let RunLifecycle::Guarding { at_least_until } = &mut self.run.lifecycle {
            *at_least_until = self.shared.now;
        }
    }

    /// Takes a run that is over as far as it can go now.
    pub fn wind_down(&mut self, how: WindDown) {
        let is_replaced = how == WindDown::Replaced;
        let now = self.shared.now;
        if now >= self.records_deadline() {
            self.run.records.state = RecordingState::Closed;
            self.shared.actions.push_back(EngineAction::RecordingDone(self.run.id));
        }
        if let RunLifecycle::Guarding { at_least_until } = self.run.lifecycle
            && (is_replaced || (now >= at_least_until && !self.is_guarding()))
        {
            let linger = if self.run.armed_plan.gives_cursors() {
                self.run.context.experiment().retry_window
            } else {
                Duration::ZERO
            };
            self.run.lifecycle = RunLifecycle::Lingering { until: now + linger };
            self.shared.actions.push_back(EngineAction::RunGone(self.run.id));
        }
        if matches!(self.run.lifecycle, RunLifecycle::Lingering { until } if is_replaced || now >= until) {
            self.run.lifecycle = RunLifecycle::Finished;
        }
    }

    pub fn next_deadline(&self) -> Time {
        let of_lifecycle = match self.run.lifecycle {
            RunLifecycle::Leased(lease) if self.run.faulting_stage().is_some() => lease.faults_end.min(lease.expires),
            RunLifecycle::Leased(lease) => lease.expires,
            RunLifecycle::Lingering { until } => until,
            RunLifecycle::Guarding { at_least_until } if at_least_until > self.shared.now => at_least_until,
            RunLifecycle::Guarding { .. } | RunLifecycle::Finished => NO_DEADLINE,
        };
        let of_guard = if self.run.guard.is_empty() { NO_DEADLINE } else { self.run.next_prune };
        let of_calls = self
            .run
            .calls
            .next_deadline()
            .min(self.run.background_requests.next_deadline())
            .min(self.run.model_calls.next_deadline());
        of_lifecycle.min(of_guard).min(of_calls).min(self.records_deadline())
    }

    fn records_deadline(&self) -> Time {
        let RecordingState::Closing(ended) = self.run.records.state else { return NO_DEADLINE };
        if self.run.background_requests.any(|background| background.late_write().is_some()) {
            ended + GRACE_FOR_COMMITS
        } else if self.run.records.open > 0 {
            ended + GRACE_FOR_CALLS
        } else {
            ended
        }
    }

    /// Takes in what another pod shared. False if it is a hidden write for which there is no room.
    pub fn learn(&mut self, fact: Fact) -> bool {
        match fact {
            Fact::HiddenWrite(write) => return self.change_guard(|guard, now| guard.learn(write, now)),
            Fact::Guard { write, event } => {
                self.change_guard(|guard, now| guard.apply(write, event, now));
                for earlier in self.earlier.iter_mut() {
                    earlier.guard.apply(write, event, self.shared.now);
                }
            }
            Fact::Banned { stage, credential, caller } => self.learn_of_ban(stage, credential, caller),
            Fact::Listed { source, tools, .. } => _ = self.run.context.tools.learn(source, &tools),
            Fact::Task(news) => self.learn_of_task(news),
        }
        true
    }

    fn enter_stage(&mut self) {
        let RunLifecycle::Leased(Lease { stage: Some(index), faults_end, .. }) = self.run.lifecycle else { return };
        self.end_faults();
        let is_on = self.shared.now < faults_end;
        let faults = match self.run.armed_plan.stages.get(index) {
            Some(faults) if is_on => faults.clone(),
            _ => Vec::new(),
        };
        self.notify_list_edits(&faults);
        let id = StageId { index, start: self.shared.next_id() };
        self.run.context.note_stage(id.index);
        self.run.stage = Some(ActiveStage::new(id, faults, is_on, self.run.context.plan.key));
    }

    /// Lets go of everything that the stage's faults hold.
    fn end_faults(&mut self) {
        let Some(stage) = self.run.stage.as_mut().filter(|stage| stage.is_on) else { return };
        stage.is_on = false;
        let faults = std::mem::take(&mut stage.faults);
        self.notify_list_edits(&faults);
        for id in self.run.calls.ids_where(|phase| matches!(phase, CallPhase::Holding(_))) {
            self.release(id);
        }
        self.release_model_calls();
        for id in self
            .run
            .background_requests
            .ids_where(|background| matches!(background, BackgroundRequest::WithheldQuestion(_)))
        {
            if let Some(BackgroundRequest::WithheldQuestion(question)) = self.run.background_requests.take(id) {
                self.pass_question_on(id, question);
            }
        }
        self.commit_all();
    }

    fn notify_list_edits(&mut self, faults: &[Arc<ArmedFault>]) {
        let editing: Vec<_> = faults.iter().filter(|armed| armed.traits.edits_lists).cloned().collect();
        self.notify_lists_changed(&editing);
    }

    /// Tells the clients whom these faults concern that the lists which they edit have changed.
    fn notify_lists_changed(&mut self, faults: &[Arc<ArmedFault>]) {
        if self.run.context.experiment().dry_run {
            return;
        }
        for list in [Method::ListTools, Method::ListPrompts, Method::ListResources] {
            let edits_it = |armed: &&Arc<ArmedFault>| {
                if armed.widens_schemas() { list == Method::ListTools } else { armed.selects(list, "") }
            };
            let editing: Vec<_> = faults.iter().filter(edits_it).collect();
            for (id, channel) in &self.shared.channels {
                let is_concerned = editing.iter().any(|armed| armed.matches_headers(&channel.client.headers));
                if is_concerned
                    && self.run.covers(&channel.client)
                    && let Some(notice) = channel.list_changed(list)
                {
                    self.shared.actions.push_back(EngineAction::Step(*id, ChannelStep::Notify(notice)));
                }
            }
        }
    }
}
