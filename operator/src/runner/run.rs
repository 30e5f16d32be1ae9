//! One run's loop: it joins the conductor to its pods, its resource and its status.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use kube::ResourceExt;
use mcpfault_analysis::{Ending, archive::Archive, report::Report};
use mcpfault_conductor::{Conductor, SidecarId};
use mcpfault_crds::{
    experiment::Experiment,
    spec::{McpFaultExperiment, Spec},
    status::{ConditionType, Status},
    steering::{self, Steering},
};
use mcpfault_protocol::time::Time;
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, MissedTickBehavior, interval, sleep},
};

use super::{
    Next,
    report_writer::ReportWriter,
    surroundings::{Change, Surroundings},
};
use crate::{
    attach::Obstacle,
    context::Context,
    fleet::{Fleet, Survey},
    link::LinkEvent,
    readiness::{self, Readiness},
    store::StoredRun,
};

const LOOK_EVERY: Duration = Duration::from_millis(100);
const REPORT_EVERY: Duration = Duration::from_millis(500);

pub struct Runner {
    context: Arc<Context>,
    resource: McpFaultExperiment,
    steering: Steering,
    conductor: mcpfault_driver::SharedConductor,
    fleet: Fleet,
    links: mpsc::Receiver<(SidecarId, LinkEvent)>,
    surroundings: Surroundings,
    changes: BoxStream<'static, Change>,
    /// The queries that are with Prometheus, by their check.
    queries: JoinSet<(String, Result<String, String>)>,
    /// When something last barred the run, and when every target last had a ready pod.
    last_barred: Instant,
    last_ready: Instant,
    survey: Survey,
    obstacle: Option<Obstacle>,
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
        left: Option<StoredRun>,
    ) -> anyhow::Result<Runner> {
        let (name, namespace, spec) = (resource.name_any(), resource.namespace().unwrap_or_default(), &resource.spec);
        let (experiment, problems) =
            Experiment::as_written(&name, &namespace, spec, drawn_seed.unwrap_or(getrandom::u32()?.into()));
        let key = context.authorities().hash_key(&resource.uid().unwrap_or_default());
        let (mut conductor, archive) = match left {
            Some(StoredRun { report, lines, handover: Some(handover) }) => {
                let toggled = Steering::read(resource.annotations(), &experiment).toggled(experiment);
                (Conductor::take_over(toggled, key, handover, &lines, Time::now()), Archive::resume(lines, &report))
            }
            _ => {
                let experiment = if is_aborted(resource) { experiment } else { problems.or(experiment)? };
                (Conductor::new(format!("{:x}", getrandom::u64()?), Arc::new(experiment), key), Archive::default())
            }
        };
        conductor.analysis_mut().keep_trace();
        let ((link_events, links), (surroundings, changes)) =
            (mpsc::channel(256), Surroundings::watch(context, &namespace, spec)?);
        let mut runner = Runner {
            context: context.clone(),
            resource: resource.clone(),
            steering: Steering::default(),
            conductor: Arc::new(Mutex::new(conductor)),
            fleet: Fleet::new(context.clone(), &namespace, spec.targets.clone(), link_events),
            links,
            surroundings,
            changes,
            queries: JoinSet::new(),
            last_barred: Instant::now(),
            last_ready: Instant::now(),
            survey: Survey::default(),
            obstacle: None,
            report_writer: ReportWriter::new(context.clone(), resource.clone(), archive),
        };
        runner.follow(resource.clone());
        context.board.show(&namespace, &name, runner.conductor.clone());
        Ok(runner)
    }

    pub async fn run(
        mut self,
        resource: &mut watch::Receiver<McpFaultExperiment>,
        status: &watch::Sender<Status>,
    ) -> Next {
        let (mut looks, mut reports) = (interval(LOOK_EVERY), interval(REPORT_EVERY));
        [&mut looks, &mut reports]
            .into_iter()
            .for_each(|ticks| ticks.set_missed_tick_behavior(MissedTickBehavior::Delay));
        // Set when the run is ended for a reason that its status is not to show.
        let (mut unreported, context) = (None, self.context.clone());
        while !self.conductor.lock().is_finished() {
            let (next_tick, started, ended) = {
                let conductor = self.conductor.lock();
                (conductor.next_tick(), conductor.has_started(), conductor.has_ended())
            };
            tokio::select! {
                Some((id, event)) = self.links.recv() => self.fleet.on_link(id, event, &mut self.conductor.lock()),
                Some(change) = self.changes.next() => self.surroundings.take(change, &mut self.fleet, &mut self.conductor.lock()),
                Some(Ok((check, answer))) = self.queries.join_next() => self.conductor.lock().take_reading(&check, answer, Time::now()),
                () = sleep(next_tick.remaining()) => self.conductor.lock().tick(Time::now()),
                _ = looks.tick() => self.look(),
                _ = reports.tick(), if unreported.is_none() => self.report(status),
                changed = resource.changed(), if !ended => {
                    let latest = resource.borrow_and_update().clone();
                    if changed.is_err() {
                        unreported = Some(Next::Done);
                        self.abort("the experiment was deleted");
                    } else if without_faults(&latest.spec) != without_faults(&self.resource.spec) || (!started && latest.spec != self.resource.spec) {
                        // After the start, only an edit that came in the same moment gets past the API server.
                        unreported = (!started).then_some(Next::Again);
                        self.abort("its spec was edited");
                    } else {
                        self.follow(latest);
                    }
                }
                () = context.stopping.cancelled(), if !ended => {
                    if started {
                        return self.hand_over(status).await;
                    }
                    unreported = Some(Next::Done);
                    self.abort("the operator was stopped");
                }
            }
            let conductor = &mut self.conductor.lock();
            conductor.set_in_touch(context.lead.is_held(), Time::now());
            self.fleet.deliver(conductor);
        }
        context.board.retire(&self.conductor);
        context.claims.claim((&self.resource.uid().unwrap_or_default(), ""), &[], false);
        if unreported.is_none() {
            // The report is stored first, so that whoever sees the verdict finds it.
            let (report, last) = self.describe(status.borrow().clone());
            let snapshot = self.report_writer.snapshot(&self.conductor.lock(), report);
            self.report_writer.store_last(snapshot).await;
            status.send_replace(last);
        }
        tokio::spawn(self.outlast_the_guards());
        unreported.unwrap_or(Next::Done)
    }

    /// Keeps the links up while a guard holds a write: the guards tell each other of retries, and a halt must reach them.
    async fn outlast_the_guards(mut self) {
        let context = self.context.clone();
        let mut looks = interval(LOOK_EVERY);
        while !self.must_let_go() && self.conductor.lock().is_guarding(Time::now()) {
            tokio::select! {
                Some((id, event)) = self.links.recv() => self.fleet.on_link(id, event, &mut self.conductor.lock()),
                Some(change) = self.changes.next() => self.surroundings.take(change, &mut self.fleet, &mut self.conductor.lock()),
                _ = looks.tick() => self.conductor.lock().tick(Time::now()),
                () = context.stopping.cancelled() => return,
            }
            self.fleet.deliver(&mut self.conductor.lock());
        }
        if self.must_let_go() {
            let conductor = &mut *self.conductor.lock();
            conductor.empty_guards();
            self.fleet.deliver(conductor);
            self.fleet.stand_down(conductor);
        }
    }

    fn must_let_go(&self) -> bool {
        self.context.halted.borrow().is_some() || self.surroundings.opted_in() == Some(false)
    }

    /// Closing the links ends the faults. The sidecars go on recording for whoever comes next.
    async fn hand_over(mut self, status: &watch::Sender<Status>) -> Next {
        let (report, _) = self.describe(status.borrow().clone());
        let snapshot = self.report_writer.snapshot(&self.conductor.lock(), report);
        drop(self.fleet);
        if snapshot.handover.is_some() {
            self.report_writer.store_last(snapshot).await;
        }
        Next::Done
    }

    fn abort(&self, why: &str) {
        self.conductor.lock().end(Ending::Aborted(why.into()), Time::now());
    }

    /// Follows the resource's faults and annotations as they are now.
    fn follow(&mut self, resource: McpFaultExperiment) {
        let (conductor, now) = (&mut *self.conductor.lock(), Time::now());
        let Experiment { name, namespace, seed, .. } = conductor.experiment();
        let (written, problems) = Experiment::as_written(name, namespace, &resource.spec, *seed);
        self.steering = Steering::read(resource.annotations(), &written);
        self.steering.problems.extend(problems.or(()).err().map(|problems| problems.to_string()));
        self.resource = resource;
        if let Some(why) = &self.steering.abort {
            return conductor.end(Ending::Aborted(why.clone()), now);
        }
        conductor.pause(self.steering.paused, now);
        conductor.edit(&self.steering.toggled(written));
        self.steering.next.iter().for_each(|stage| conductor.leave_stage(stage, now));
    }

    /// What forbids touching any pod just now.
    fn bar(&self, opted_in: bool, conductor: &Conductor, now: Time) -> Option<Obstacle> {
        let experiment = conductor.experiment();
        // Settling has no faults, and is not counted against a limit.
        let until = conductor.stages_ended_at().unwrap_or(now);
        let lasted = conductor.started_at().map(|at| until - at).unwrap_or_default();
        let early = self
            .resource
            .spec
            .start_at
            .as_ref()
            .filter(|at| now < Time(at.0.as_microsecond()) && !conductor.has_started());
        (self.context.limits.broken(experiment, self.survey.pods.selected, lasted))
            .or_else(|| (!opted_in).then(|| readiness::not_opted_in(&experiment.namespace)))
            .or_else(|| self.context.halted.borrow().as_ref().map(|message| Obstacle::new("Halted", message)))
            .or_else(|| early.map(|at| Obstacle::new("WaitingForStart", format!("it starts at {}", at.0))))
    }

    fn is_overdue(&self, now: Time) -> bool {
        let Spec { start_at, start_deadline, .. } = &self.resource.spec;
        let due = start_at.as_ref().or(self.resource.metadata.creation_timestamp.as_ref());
        due.zip(*start_deadline).is_some_and(|(due, deadline)| now > Time(due.0.as_microsecond()) + deadline.0)
    }

    /// Attaches what can be attached, and starts or stops the run as things stand.
    fn look(&mut self) {
        let shared = self.conductor.clone();
        let (conductor, now) = (&mut *shared.lock(), Time::now());
        if conductor.has_ended() || conductor.is_catching_up() {
            conductor.tick(now);
        }
        let Some(opted_in) = self.surroundings.opted_in().filter(|_| !conductor.has_ended()) else { return };
        self.survey = self.fleet.survey(conductor, &self.surroundings.services());
        let (bar, overdue, started) =
            (self.bar(opted_in, conductor, now), self.is_overdue(now), conductor.has_started());
        let (uid, name, in_touch) =
            (self.resource.uid().unwrap_or_default(), self.resource.name_any(), self.context.lead.is_held());
        if !started && (bar.is_some() || overdue) {
            self.last_barred = Instant::now();
            self.context.claims.claim((&uid, &name), &[], false);
            self.fleet.stand_down(conductor);
        } else if bar.is_none() && in_touch {
            self.fleet.advance((&uid, &name), conductor);
        }
        self.survey = self.fleet.survey(conductor, &self.surroundings.services());
        conductor.analysis_mut().pods = self.survey.pods;
        if self.survey.unready_target.is_none() || !started || !in_touch {
            self.last_ready = Instant::now();
        }
        let readiness = Readiness {
            namespace: &self.resource.namespace().unwrap_or_default(),
            bar,
            started,
            overdue,
            waited: self.last_barred.elapsed(),
            unready_for: self.last_ready.elapsed(),
            survey: &self.survey,
            empty_target: (0..self.resource.spec.targets.len()).find(|target| !self.fleet.selects_any(*target)),
        };
        self.obstacle = readiness.obstacle();
        match readiness.next() {
            readiness::Next::Start if in_touch => conductor.start(now),
            readiness::Next::Start | readiness::Next::Wait => {}
            readiness::Next::MissingAPod => conductor.missing_a_pod(now),
            readiness::Next::Abort(why) => conductor.end(Ending::Aborted(why), now),
        }
        if self.survey.bypass.is_some() {
            conductor.bypassed(now);
        }
        self.steering.next.iter().for_each(|stage| conductor.leave_stage(stage, now));
        for (check, query) in conductor.take_queries(now) {
            let context = self.context.clone();
            self.queries.spawn(async move {
                (check, context.prometheus.ask(&query).await.map_err(|error| format!("{error:#}")))
            });
        }
    }

    fn report(&mut self, status: &watch::Sender<Status>) {
        // The totals are behind while catching up, and must not be seen to fall.
        if (self.obstacle.is_none() && self.survey.pods.attached == 0) || self.conductor.lock().is_catching_up() {
            return;
        }
        let (report, next) = self.describe(status.borrow().clone());
        self.report_writer.store_if_due(&self.conductor.lock(), report, &next);
        status.send_if_modified(|status| std::mem::replace(status, next) != *status);
    }

    /// The report as things stand, and the status that follows from it.
    fn describe(&mut self, mut status: Status) -> (Report, Status) {
        let (mut conductor, now) = (self.conductor.lock(), Time::now());
        let mut report = conductor.analysis().report();
        self.report_writer.add(conductor.analysis_mut().take_trace(), &report);
        readiness::describe(&mut status, &report, &self.survey, self.obstacle.as_ref(), now);
        let problems = &self.steering.problems;
        if !problems.is_empty() || status.condition(ConditionType::Steered).is_some() {
            let reason = if problems.is_empty() { "Followed" } else { "NotUnderstood" };
            status.set_condition(ConditionType::Steered, problems.is_empty(), reason, problems.join("; "), now);
        }
        status
            .conditions
            .iter_mut()
            .for_each(|condition| condition.observed_generation = self.resource.metadata.generation);
        report.conditions = status.conditions.clone();
        (report, status)
    }
}

fn without_faults(spec: &Spec) -> Spec {
    let mut spec = spec.clone();
    spec.stages.iter_mut().for_each(|stage| stage.faults = None);
    spec
}
