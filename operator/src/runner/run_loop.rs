//! One run's loop: it joins the run's decisions to its conductor, its pods, its resource and its status.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use kube::ResourceExt;
use mcpfault_analysis::{archive::Archive, report::Report, spans::Listening};
use mcpfault_attach::Trust;
use mcpfault_conductor::Conductor;
use mcpfault_crds::{
    experiment::Experiment,
    spec::McpFaultExperiment,
    status::Status,
    steering::{self, Steering},
};
use mcpfault_driver::{Driver, SharedConductor};
use mcpfault_protocol::time::Time;
use tokio::{
    sync::watch,
    time::{Interval, MissedTickBehavior, interval},
};

use super::{
    connections::Connections,
    report_writer::ReportWriter,
    run_state::{Edit, OperatorState, RunState},
    surroundings::{self, Change},
};
use crate::{context::Context, store::StoredRun};

/// It bounds how long a halt, or the loss of the namespace's label, takes to be followed. It costs little while no pod changes.
const RECONCILE_EVERY: Duration = Duration::from_millis(100);
const REPORT_EVERY: Duration = Duration::from_millis(500);

/// What is to follow a run's loop.
pub enum Afterwards {
    BeginAnew,
    Nothing,
}

pub struct Runner {
    context: Arc<Context>,
    state: RunState,
    driver: Driver,
    conductor: SharedConductor,
    connections: Connections,
    changes: BoxStream<'static, Change>,
    report_writer: ReportWriter,
}

pub fn is_aborted(resource: &McpFaultExperiment) -> bool {
    steering::flag(resource.annotations(), steering::ABORT).is_some()
}

impl Runner {
    pub fn new(
        context: &Arc<Context>,
        resource: &McpFaultExperiment,
        drawn_seed: Option<u64>,
        stored: Option<StoredRun>,
    ) -> anyhow::Result<Runner> {
        let namespace = resource.namespace().unwrap_or_default();
        let (mut conductor, archive) = conductor_of(context, resource, drawn_seed, stored)?;
        conductor.analysis_mut().keep_trace();
        if context.takes_spans {
            conductor.listen_for_spans(Listening { judges_replies: true, ..Listening::default() });
        }
        let changes = surroundings::changes(context, &namespace, &resource.spec)?;
        let state = RunState::new(resource.clone(), &mut conductor, Time::now());
        let driver = Driver::new(conductor, context.prometheus.clone());
        context.board.show(&namespace, &resource.name_any(), driver.conductor().clone());
        Ok(Runner {
            context: context.clone(),
            state,
            conductor: driver.conductor().clone(),
            driver,
            connections: Connections::new(context.clone(), &namespace),
            changes,
            report_writer: ReportWriter::new(context.clone(), resource.clone(), archive),
        })
    }

    pub async fn run(
        mut self,
        resource: &mut watch::Receiver<McpFaultExperiment>,
        status: &watch::Sender<Status>,
    ) -> Afterwards {
        let context = self.context.clone();
        let mut reconciliations = every(RECONCILE_EVERY);
        let mut reports = every(REPORT_EVERY);
        // Set when the run is ended for a reason that its status is not to show.
        let mut unreported = None;
        while !self.conductor.lock().is_finished() {
            let has_ended = self.conductor.lock().has_ended();
            let mut links = self.connections.of(&mut self.state.fleet);
            tokio::select! {
                () = self.driver.step(&mut links) => {}
                Some(change) = self.changes.next() => self.on_change(change),
                _ = reconciliations.tick() => {
                    self.state.reconcile(&operator_state(&context), &mut self.conductor.lock(), Time::now());
                }
                _ = reports.tick(), if unreported.is_none() => self.report(status),
                changed = resource.changed(), if !has_ended => {
                    let latest = resource.borrow_and_update().clone();
                    if changed.is_err() {
                        self.abort("Deleted", "the experiment was deleted");
                        unreported = Some(Afterwards::Nothing);
                    } else if self.state.on_edit(latest, &mut self.conductor.lock(), Time::now()) == Edit::Restarts {
                        unreported = Some(Afterwards::BeginAnew);
                    }
                }
                () = context.stopping.cancelled(), if !has_ended => {
                    if self.conductor.lock().has_started() {
                        self.hand_over(status).await;
                        return Afterwards::Nothing;
                    }
                    self.abort("OperatorStopped", "the operator was stopped");
                    unreported = Some(Afterwards::Nothing);
                }
            }
            self.conductor.lock().set_in_touch(context.lead.is_held(), Time::now());
            self.act();
        }
        context.board.retire(&self.conductor);
        context.claims.release(self.state.uid());
        if unreported.is_none() {
            self.report_verdict(status).await;
        }
        tokio::spawn(self.outlast_the_guards());
        unreported.unwrap_or(Afterwards::Nothing)
    }

    /// Keeps the links up while a guard holds a write: the guards tell each other of retries, and a halt must reach them.
    async fn outlast_the_guards(mut self) {
        let context = self.context.clone();
        let mut checks = every(RECONCILE_EVERY);
        while !self.state.must_let_go(&operator_state(&context)) {
            if !self.conductor.lock().is_guarding(Time::now()) {
                return;
            }
            let mut links = self.connections.of(&mut self.state.fleet);
            tokio::select! {
                () = self.driver.step(&mut links) => {}
                Some(change) = self.changes.next() => self.on_change(change),
                _ = checks.tick() => {}
                () = context.stopping.cancelled() => return,
            }
            self.act();
        }
        self.conductor.lock().empty_guards();
        self.act();
        self.state.fleet.stand_down(&mut self.conductor.lock(), Time::now());
        self.act();
    }

    /// Carries out what the fleet and the conductor have decided.
    fn act(&mut self) {
        for task in self.state.fleet.take_tasks() {
            self.connections.carry_out(task);
        }
        self.driver.deliver(&mut self.connections.of(&mut self.state.fleet));
    }

    fn on_change(&mut self, change: Change) {
        let authorities = self.context.authorities();
        let trust = Trust { current: authorities.current(), known: &authorities.certificates() };
        self.state.on_change(change, (&self.context.install.sidecar, &trust), &mut self.conductor.lock(), Time::now());
    }

    fn abort(&self, reason: &'static str, why: &str) {
        self.conductor.lock().abort(reason, why.into(), Time::now());
    }

    /// Closing the links ends the faults. The sidecars go on recording for whoever comes next.
    async fn hand_over(mut self, status: &watch::Sender<Status>) {
        let (report, _) = self.describe(status);
        let snapshot = self.report_writer.snapshot(&self.conductor.lock(), report);
        drop(self.connections);
        if snapshot.handover.is_some() {
            self.report_writer.store_last(snapshot).await;
        }
    }

    fn report(&mut self, status: &watch::Sender<Status>) {
        if !self.state.has_status(&self.conductor.lock()) {
            return;
        }
        let (report, next) = self.describe(status);
        self.report_writer.store_if_due(&self.conductor.lock(), report, &next);
        if *status.borrow() != next {
            status.send_replace(next);
        }
    }

    /// The report is stored first, so that whoever sees the verdict finds it.
    async fn report_verdict(&mut self, status: &watch::Sender<Status>) {
        let (report, last) = self.describe(status);
        let snapshot = self.report_writer.snapshot(&self.conductor.lock(), report);
        self.report_writer.store_last(snapshot).await;
        status.send_replace(last);
    }

    /// The report as things stand, and the status that follows from it.
    fn describe(&mut self, status: &watch::Sender<Status>) -> (Report, Status) {
        let mut conductor = self.conductor.lock();
        let mut report = conductor.analysis().report();
        self.report_writer.add(conductor.analysis_mut().take_trace(), &report);
        let mut status = status.borrow().clone();
        self.state.describe(&mut report, &mut status, Time::now());
        (report, status)
    }
}

/// A new conductor, or one that goes on from what another operator stored, and the trace so far.
fn conductor_of(
    context: &Context,
    resource: &McpFaultExperiment,
    drawn_seed: Option<u64>,
    stored: Option<StoredRun>,
) -> anyhow::Result<(Conductor, Archive)> {
    let namespace = resource.namespace().unwrap_or_default();
    let seed = drawn_seed.unwrap_or(getrandom::u32()?.into());
    let (experiment, problems) = Experiment::as_written(&resource.name_any(), &namespace, &resource.spec, seed);
    let key = context.authorities().hash_key(&resource.uid().unwrap_or_default());
    if let Some(StoredRun { report, lines, handover: Some(handover) }) = stored {
        let toggled = Steering::read(resource.annotations(), &experiment).toggled(experiment);
        let conductor = Conductor::take_over(toggled, key, handover, &lines, Time::now());
        return Ok((conductor, Archive::resume(lines, &report)));
    }
    // Even an experiment that is not valid can be aborted.
    if !is_aborted(resource) {
        problems.or(())?;
    }
    let run = format!("{:x}", getrandom::u64()?);
    Ok((Conductor::new(run, Arc::new(experiment), key), Archive::default()))
}

fn operator_state(context: &Context) -> OperatorState<'_> {
    OperatorState {
        limits: &context.install.limits,
        claims: &context.claims,
        halted: context.halted.borrow().clone(),
        is_in_touch: context.lead.is_held(),
    }
}

fn every(period: Duration) -> Interval {
    let mut ticks = interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
