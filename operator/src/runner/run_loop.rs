//! One run's loop: it joins the run's decisions to its conductor, its pods, its resource and its status.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, future::OptionFuture, stream::BoxStream};
use kube::ResourceExt;
use mcpfault_analysis::{replies::SpanOptions, report::Report};
use mcpfault_cluster::attach::TrustedAuthorities;
use mcpfault_conductor::driver::{Driver, SharedConductor};
use mcpfault_crds::{spec::McpFaultExperiment, status::Status, steering};
use mcpfault_protocol::time::Time;
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::JoinHandle,
    time::{Interval, MissedTickBehavior, interval, sleep, timeout},
};

use super::{
    cluster_changes::{self, ClusterChange},
    conductor_setup::build_conductor,
    connections::Connections,
    reconciler::{EditOutcome, OperatorState, Reconciler},
    report_writer::ReportWriter,
};
use crate::{
    admissions::PodAdmission,
    context::Context,
    experiment_api::{self, API_TIMEOUT},
    report_store::StoredRun,
};

/// It bounds how long a halt, or the loss of the namespace's label, takes to be followed. It costs little while no pod changes.
const RECONCILE_EVERY: Duration = Duration::from_millis(100);
const RECONCILE_CHANGE_AFTER: Duration = Duration::from_millis(5);
const REPORT_EVERY: Duration = Duration::from_millis(500);
/// For the watch to bring an annotation back, before it is written again.
const ANNOTATION_SHOWS_WITHIN: Duration = Duration::from_secs(2);

/// What is to follow a run's loop.
pub enum AfterAttempt {
    Restart,
    Stop,
}

pub struct Runner {
    context: Arc<Context>,
    reconciler: Reconciler,
    driver: Driver,
    conductor: SharedConductor,
    connections: Connections,
    changes: BoxStream<'static, ClusterChange>,
    admissions: mpsc::Receiver<PodAdmission>,
    /// The pods whose deletion waits for their late commits, by name.
    pending_deletions: Vec<(String, oneshot::Sender<()>)>,
    reconciliations: Interval,
    is_reconcile_brought_forward: bool,
    writing_pause: Option<JoinHandle<()>>,
    report_writer: ReportWriter,
}

impl Runner {
    pub fn new(
        context: &Arc<Context>,
        resource: &McpFaultExperiment,
        drawn_seed: Option<u64>,
        stored: Option<StoredRun>,
    ) -> anyhow::Result<Runner> {
        let namespace = resource.namespace().unwrap_or_default();
        let (mut conductor, archive) = build_conductor(context, resource, drawn_seed, stored)?;
        conductor.analysis_mut().keep_trace();
        if conductor.experiment().sees_a_model {
            conductor.listen_to_models(true);
        }
        if context.accepts_spans {
            conductor.listen_for_spans(SpanOptions { judges_replies: true, ..SpanOptions::default() });
        }
        let changes = cluster_changes::changes(context, &namespace, &resource.spec)?;
        let reconciler = Reconciler::new(resource.clone(), &mut conductor, Time::now());
        let driver = Driver::new(conductor, context.prometheus.clone());
        context.runs.register(&namespace, &resource.name_any(), driver.conductor().clone());
        Ok(Runner {
            context: context.clone(),
            reconciler,
            conductor: driver.conductor().clone(),
            driver,
            connections: Connections::new(context.clone(), resource),
            changes,
            admissions: context.admissions.subscribe(&namespace),
            pending_deletions: Vec::new(),
            reconciliations: every(RECONCILE_EVERY),
            is_reconcile_brought_forward: false,
            writing_pause: None,
            report_writer: ReportWriter::new(context.clone(), resource.clone(), archive),
        })
    }

    pub async fn run(
        mut self,
        resource: &mut watch::Receiver<McpFaultExperiment>,
        status: &watch::Sender<Status>,
    ) -> AfterAttempt {
        let context = self.context.clone();
        let mut reports = every(REPORT_EVERY);
        // Set when the run is ended for a reason that its status is not to show.
        let mut unreported = None;
        let mut has_noted_abort = false;
        while !self.conductor.lock().is_finished() {
            let has_ended = self.conductor.lock().has_ended();
            tokio::select! {
                () = self.step() => {}
                _ = reports.tick(), if unreported.is_none() => self.report(status),
                changed = resource.changed(), if !has_ended => {
                    let latest = resource.borrow_and_update().clone();
                    if changed.is_err() {
                        self.abort("Deleted", "the experiment was deleted");
                        unreported = Some(AfterAttempt::Stop);
                    } else {
                        let outcome = self.reconciler.on_edit(latest, &mut self.conductor.lock(), Time::now());
                        if outcome == EditOutcome::Restart {
                            unreported = Some(AfterAttempt::Restart);
                        }
                    }
                }
                () = context.stopping.cancelled(), if !has_ended => {
                    if self.conductor.lock().has_started() {
                        self.hand_over(status).await;
                        return AfterAttempt::Stop;
                    }
                    self.abort("OperatorStopped", "the operator was stopped");
                    unreported = Some(AfterAttempt::Stop);
                }
            }
            self.conductor.lock().set_in_touch(context.leadership.is_held(), Time::now());
            if unreported.is_none() && !has_noted_abort && self.conductor.lock().analysis().was_aborted() {
                context.claims.note_abort(self.reconciler.claimant());
                has_noted_abort = true;
            }
            self.write_pause();
            self.carry_out_decisions();
        }
        context.runs.mark_ended(&self.conductor);
        context.claims.release(&self.reconciler.claimant().uid);
        self.connections.journal.forget_before(Time::MAX);
        let status_for_verdict = if unreported.is_none() { Some(status) } else { None };
        self.report_and_keep_guarding(resource, status_for_verdict).await;
        unreported.unwrap_or(AfterAttempt::Stop)
    }

    /// Gives the verdict, if there is a `status` to give it in. Meanwhile and afterwards, while a guard holds a write, it keeps
    /// the links up: the guards tell each other of retries, a new pod needs the guard too, and a halt must reach them.
    async fn report_and_keep_guarding(
        mut self,
        resource: &watch::Receiver<McpFaultExperiment>,
        status: Option<&watch::Sender<Status>>,
    ) {
        let context = self.context.clone();
        let mut reported_exposures = None;
        let mut reporting = None;
        loop {
            let exposures = self.conductor.lock().analysis().exposure_count();
            let is_deleted = resource.has_changed().is_err();
            let must_report = reported_exposures != Some(exposures) && reporting.is_none() && !is_deleted;
            if must_report && let Some(status) = status {
                reported_exposures = Some(exposures);
                reporting = Some(Box::pin(self.report_verdict(status)));
            }
            if self.reconciler.must_empty_guards(&operator_state(&context)) {
                self.empty_guards_and_release_pods();
                break;
            }
            if context.stopping.is_cancelled() || !self.conductor.lock().is_guarding(Time::now()) {
                break;
            }
            tokio::select! {
                () = self.step() => {}
                Some(()) = OptionFuture::from(reporting.as_mut()) => reporting = None,
            }
            self.carry_out_decisions();
        }
        drop(self);
        OptionFuture::from(reporting).await;
    }

    /// Waits for something to happen to the sidecars or the pods, and follows it. It may be dropped while it waits.
    async fn step(&mut self) {
        let mut links = self.connections.of(&mut self.reconciler.fleet);
        tokio::select! {
            () = self.driver.step(&mut links) => {}
            Some(change) = self.changes.next() => self.on_change(change),
            Some(admission) = self.admissions.recv() => self.on_admission(admission),
            _ = self.reconciliations.tick() => {
                self.is_reconcile_brought_forward = false;
                self.reconciler.reconcile(&operator_state(&self.context), &mut self.conductor.lock(), Time::now());
            }
        }
    }

    fn empty_guards_and_release_pods(&mut self) {
        self.conductor.lock().empty_guards();
        self.carry_out_decisions();
        self.reconciler.fleet.release_all(&mut self.conductor.lock(), Time::now());
        self.carry_out_decisions();
    }

    /// Carries out what the fleet and the conductor have decided.
    fn carry_out_decisions(&mut self) {
        for task in self.reconciler.fleet.take_tasks() {
            self.connections.carry_out(task);
        }
        self.driver.send_orders(&mut self.connections.of(&mut self.reconciler.fleet));
        let conductor = self.conductor.lock();
        let may_go = |(pod, answer): &mut (String, oneshot::Sender<()>)| {
            answer.is_closed() || !self.reconciler.fleet.has_late_commits(pod, &conductor)
        };
        for (_, answer) in self.pending_deletions.extract_if(.., may_go) {
            _ = answer.send(());
        }
        // A new pod may be in a race with its first call.
        let has_fleet_changed = self.reconciler.fleet.take_changed();
        if has_fleet_changed && conductor.has_started() && !self.is_reconcile_brought_forward {
            self.is_reconcile_brought_forward = true;
            self.reconciliations.reset_after(RECONCILE_CHANGE_AFTER);
        }
    }

    fn on_admission(&mut self, admission: PodAdmission) {
        let conductor = &mut self.conductor.lock();
        match admission {
            PodAdmission::Creation { pod, is_dry_run, answer } => {
                let changes = self.reconciler.fleet.admit(&pod, is_dry_run, conductor, Time::now());
                drop(answer.send(changes));
            }
            PodAdmission::Deletion { pod_name, answer } => {
                self.reconciler.fleet.prepare_for_deletion(&pod_name, conductor, Time::now());
                self.pending_deletions.push((pod_name, answer));
            }
        }
    }

    fn on_change(&mut self, change: ClusterChange) {
        let authorities = self.context.authorities();
        let trust = TrustedAuthorities { current: authorities.current(), known: &authorities.certificates() };
        self.reconciler.on_change(
            change,
            (&self.context.install.sidecar, &trust),
            &mut self.conductor.lock(),
            Time::now(),
        );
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

    /// Puts a pause of the operator's own on the resource, where `resume` can end it and the next operator sees it.
    fn write_pause(&mut self) {
        let Some(why) = self.reconciler.pause_to_write().map(String::from) else { return };
        if self.writing_pause.as_ref().is_some_and(|writing| !writing.is_finished()) {
            return;
        }
        let context = self.context.clone();
        let resource = self.reconciler.resource().clone();
        self.writing_pause = Some(tokio::spawn(async move {
            let written = timeout(
                API_TIMEOUT,
                experiment_api::annotate(&context.client, &resource, steering::PAUSED, Some(&why)),
            );
            if let Ok(Err(error)) = written.await {
                tracing::warn!(name = resource.name_any(), %error, "cannot write that the run is paused");
            }
            sleep(ANNOTATION_SHOWS_WITHIN).await;
        }));
    }

    fn report(&mut self, status: &watch::Sender<Status>) {
        self.connections.journal.forget_before(self.report_writer.stored_as_of);
        if !self.reconciler.has_status(&self.conductor.lock()) {
            return;
        }
        let (report, next) = self.describe(status);
        self.report_writer.store_if_due(&self.conductor.lock(), report, &next);
        if *status.borrow() != next {
            status.send_replace(next);
        }
    }

    /// The report is stored first, so that whoever sees the verdict finds it.
    fn report_verdict<'a>(&mut self, status: &'a watch::Sender<Status>) -> impl Future<Output = ()> + use<'a> {
        let (report, last) = self.describe(status);
        let snapshot = self.report_writer.snapshot(&self.conductor.lock(), report);
        let storing = self.report_writer.store_last(snapshot);
        async move {
            storing.await;
            status.send_replace(last);
        }
    }

    /// The report as things stand, and the status that follows from it.
    fn describe(&mut self, status: &watch::Sender<Status>) -> (Report, Status) {
        let mut conductor = self.conductor.lock();
        let mut report = conductor.analysis().report();
        self.report_writer.add(conductor.analysis_mut().take_trace(), &report);
        let mut status = status.borrow().clone();
        self.reconciler.describe(&conductor, &mut report, &mut status, Time::now());
        (report, status)
    }
}

fn operator_state(context: &Context) -> OperatorState<'_> {
    OperatorState {
        limits: &context.install.limits,
        claims: &context.claims,
        halted: context.halted.borrow().clone(),
        is_leading: context.leadership.is_held(),
        leader_gap: context.leadership.leader_gap(),
    }
}

fn every(period: Duration) -> Interval {
    let mut ticks = interval(period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}
