//! Decides what one run does next, from its resource, its surroundings and its fleet. There is no I/O here.

use kube::ResourceExt;
use mcpfault_analysis::report::Report;
use mcpfault_cluster::attach::{Obstacle, SidecarSettings, Trust, limits::Limits};
use mcpfault_conductor::Conductor;
use mcpfault_crds::{
    experiment::Experiment,
    spec::{McpFaultExperiment, Spec, Traffic},
    status::{ConditionType, Status},
    steering::{self, Steering},
};
use mcpfault_protocol::time::Time;

use super::surroundings::Change;
use crate::{
    fleet::Fleet,
    lead::{LONG_LAPSE, Lapse},
    pod_claims::{Claimant, PodClaims},
    readiness::{self, Next, Readiness},
};

/// What the operator as a whole has to say to a run just now.
pub struct OperatorState<'a> {
    pub limits: &'a Limits,
    pub claims: &'a PodClaims,
    /// While all runs are halted: a message that says so.
    pub halted: Option<String>,
    /// Whether it leads and hears from the API server, so that someone could stop the run.
    pub is_in_touch: bool,
    pub lapse: Option<Lapse>,
}

/// What came of a change to the resource.
#[derive(Debug, PartialEq)]
pub enum Edit {
    Followed,
    /// The run had not started, and is to begin anew.
    Restarts,
    Aborts,
}

pub struct RunState {
    pub fleet: Fleet,
    resource: McpFaultExperiment,
    claimant: Claimant,
    /// What could not be followed in the resource's annotations and faults.
    steering_problems: Vec<String>,
    /// Whether the namespace has opted in. None until it has been read.
    opted_in: Option<bool>,
    awaits_services: bool,
    awaits_callers: bool,
    /// When something last barred the run.
    last_barred: Time,
    /// When every target last had a ready pod.
    last_ready: Time,
    obstacle: Option<Obstacle>,
    /// Why the operator has paused the run, until the annotation that says so is on the resource.
    own_pause: Option<String>,
    /// The latest that has been taken into account.
    lapse: Option<Lapse>,
}

impl RunState {
    pub fn new(resource: McpFaultExperiment, conductor: &mut Conductor, now: Time) -> RunState {
        let mut state = RunState {
            fleet: Fleet::new(&resource.spec.targets),
            claimant: Claimant::of(&resource),
            steering_problems: Vec::new(),
            opted_in: None,
            awaits_services: true,
            awaits_callers: resource.spec.traffic.as_ref().is_some_and(Traffic::selects_callers),
            last_barred: now,
            last_ready: now,
            obstacle: None,
            own_pause: None,
            lapse: None,
            resource,
        };
        state.steer(conductor, now);
        state
    }

    pub fn claimant(&self) -> &Claimant {
        &self.claimant
    }

    pub fn resource(&self) -> &McpFaultExperiment {
        &self.resource
    }

    /// The value that the annotation which pauses the run is to be given, so that `resume` can take it off.
    pub fn pause_to_write(&self) -> Option<&str> {
        self.own_pause.as_deref()
    }

    pub fn on_change(
        &mut self,
        change: Change,
        new_sidecars: (&SidecarSettings, &Trust),
        conductor: &mut Conductor,
        now: Time,
    ) {
        match change {
            Change::OptedIn(opted_in) => self.opted_in = Some(opted_in),
            Change::Pod(target, event) => self.fleet.on_pod(target, *event, new_sidecars, conductor, now),
            Change::Services(services) => {
                self.awaits_services = false;
                self.fleet.on_services(services);
            }
            Change::Callers(addresses) => {
                self.awaits_callers = false;
                conductor.set_callers(addresses);
            }
        }
    }

    pub fn on_edit(&mut self, latest: McpFaultExperiment, conductor: &mut Conductor, now: Time) -> Edit {
        let edit = if !conductor.has_started() && latest.spec != self.resource.spec {
            Edit::Restarts
        } else if without_faults(&latest.spec) != without_faults(&self.resource.spec) {
            // Only an edit that came in the same moment as the start gets this past the API server.
            Edit::Aborts
        } else {
            Edit::Followed
        };
        if edit == Edit::Followed {
            self.resource = latest;
            self.steer(conductor, now);
        } else {
            conductor.abort("SpecEdited", "its spec was edited".into(), now);
        }
        edit
    }

    /// Attaches what can be attached, and starts or stops the run as things stand.
    pub fn reconcile(&mut self, operator: &OperatorState, conductor: &mut Conductor, now: Time) {
        self.pause_if_unattended(operator, conductor, now);
        if !self.has_read_everything() {
            return;
        }
        if !conductor.has_ended() {
            self.keep_going(operator, conductor, now);
        } else if conductor.has_writes_at_stake(now) && !self.must_let_go(operator) {
            self.fleet.guard_newcomers(operator.claims, &self.claimant.uid, conductor, now);
        }
        self.fleet.update_coverage(conductor, now);
    }

    /// Faults must not begin or come back by themselves where someone has stopped them, or may have forgotten them.
    fn pause_if_unattended(&mut self, operator: &OperatorState, conductor: &mut Conductor, now: Time) {
        if let Some(other) = operator.claims.take_abort_ahead_of(&self.claimant.uid)
            && !conductor.has_started()
        {
            let why = format!("experiment {other} was aborted while this one waited for its pods");
            self.pause(why, now, conductor, now);
        }
        let Some(lapse) = operator.lapse.filter(|lapse| Some(*lapse) != self.lapse) else { return };
        self.lapse = Some(lapse);
        let created = self.resource.creation_timestamp().map(|at| Time(at.0.as_microsecond()));
        let waits_since = lapse.since.max(created.max(self.due_at()).unwrap_or_default());
        let has_been_unattended = match conductor.started_at() {
            Some(started) => started < lapse.until,
            None => lapse.until - waits_since > LONG_LAPSE,
        };
        if has_been_unattended {
            // A run that is taken over has its clock as it was stored.
            let since =
                if conductor.is_catching_up() { lapse.since.max(conductor.analysis().analysed_through()) } else { now };
            self.pause("no operator had led for 30 s or more".into(), since, conductor, now);
        }
    }

    fn pause(&mut self, why: String, since: Time, conductor: &mut Conductor, now: Time) {
        if !conductor.is_paused() && !conductor.has_ended() {
            conductor.pause_since(since, &why, now);
            self.own_pause = Some(why);
        }
    }

    fn keep_going(&mut self, operator: &OperatorState, conductor: &mut Conductor, now: Time) {
        let started = conductor.has_started();
        let overdue = self.is_overdue(now);
        self.fleet.update_survey(conductor);
        let bar = self.bar(operator, conductor, now);
        if !started && (bar.is_some() || overdue) {
            self.last_barred = now;
            operator.claims.release(&self.claimant.uid);
            self.fleet.stand_down(conductor, now);
        } else if bar.is_none() && operator.is_in_touch {
            self.fleet.advance(operator.claims, &self.claimant, conductor, now);
        }
        self.fleet.update_survey(conductor);
        let survey = self.fleet.survey();
        conductor.analysis_mut().pods = survey.pods;
        // What is known of the pods may be out of date while the API server is out of reach.
        if survey.unready_target.is_none() || !started || !operator.is_in_touch {
            self.last_ready = now;
        }
        let readiness = Readiness {
            namespace: self.resource.metadata.namespace.as_deref().unwrap_or_default(),
            bar,
            started,
            overdue,
            waited: now - self.last_barred,
            unready_for: now - self.last_ready,
            survey,
        };
        self.obstacle = readiness.obstacle();
        match readiness.next() {
            Next::Start if operator.is_in_touch => conductor.start(now),
            Next::Start | Next::Wait => {}
            Next::MissingAPod => conductor.missing_a_pod(now),
            Next::Abort(Obstacle { reason, message }) => conductor.abort(reason, message, now),
        }
        if survey.bypass.is_some() {
            conductor.bypassed(now);
        }
    }

    /// Whether even the guards must let go of their writes.
    pub fn must_let_go(&self, operator: &OperatorState) -> bool {
        operator.halted.is_some() || self.opted_in == Some(false)
    }

    pub fn has_status(&self, conductor: &Conductor) -> bool {
        let has_looked = self.obstacle.is_some() || self.fleet.survey().pods.attached > 0;
        // The totals are behind while catching up, and must not be seen to fall.
        has_looked && !conductor.is_catching_up()
    }

    /// Brings the status up to the report, and gives the report the status's conditions.
    pub fn describe(&self, conductor: &Conductor, report: &mut Report, status: &mut Status, now: Time) {
        if conductor.stage_number().is_some() {
            let (reason, message) = self.holding_back(conductor, now).unzip();
            let is_allowed = reason.is_none();
            let message = message.unwrap_or_default();
            status.set_condition(ConditionType::FaultsAllowed, is_allowed, reason.unwrap_or("Allowed"), message, now);
        }
        readiness::describe(status, report, self.fleet.survey(), self.obstacle.as_ref(), now);
        if !self.steering_problems.is_empty() {
            status.set_condition(
                ConditionType::Steered,
                false,
                "NotUnderstood",
                self.steering_problems.join("; "),
                now,
            );
        } else if status.condition(ConditionType::Steered).is_some() {
            status.set_condition(ConditionType::Steered, true, "Followed", String::new(), now);
        }
        for condition in &mut status.conditions {
            condition.observed_generation = self.resource.metadata.generation;
        }
        report.conditions = status.conditions.clone();
    }

    /// Why faults are being held back: a condition's reason and message.
    fn holding_back(&self, conductor: &Conductor, now: Time) -> Option<(&'static str, String)> {
        if conductor.is_paused() {
            let written = steering::flag(self.resource.annotations(), steering::PAUSED);
            let why = self.own_pause.as_deref().or(written).filter(|why| !["", "true"].contains(why));
            let why = why.map(|why| format!(", since {why:.200}")).unwrap_or_default();
            let Claimant { namespace, name, .. } = &self.claimant;
            let stopped = "the faults and the stage's clock have stopped";
            return Some(("Paused", format!("{stopped}{why}. To go on: mcpfault resume -n {namespace} {name}")));
        }
        if !conductor.awaits_an_answer()
            && let Some(why) = conductor.unwatched(now)
        {
            return Some(("NoSafetyReading", format!("no fault fires while {why}")));
        }
        let pod = conductor.pod_that_bars_hiding()?;
        Some(("PodNotGuarded", format!("no write's reply is hidden until pod {pod} has the guard")))
    }

    /// Has the conductor follow the resource's faults and annotations as they are now.
    fn steer(&mut self, conductor: &mut Conductor, now: Time) {
        let Experiment { name, namespace, seed, .. } = conductor.experiment();
        let (written, problems) = Experiment::as_written(name, namespace, &self.resource.spec, *seed);
        let mut steering = Steering::read(self.resource.annotations(), &written);
        if steering.paused {
            self.own_pause = None;
        }
        steering.paused |= self.own_pause.is_some();
        conductor.steer(written, &steering, now);
        self.steering_problems = steering.problems;
        if let Err(problems) = problems.or(()) {
            self.steering_problems.push(problems.to_string());
        }
    }

    fn has_read_everything(&self) -> bool {
        self.opted_in.is_some() && self.fleet.is_listed() && !self.awaits_services && !self.awaits_callers
    }

    /// What forbids touching any pod just now.
    fn bar(&self, operator: &OperatorState, conductor: &Conductor, now: Time) -> Option<Obstacle> {
        let experiment = conductor.experiment();
        // Settling has no faults, and is not counted against a limit.
        let until = conductor.stages_ended_at().unwrap_or(now);
        let lasted = conductor.started_at().map(|at| until - at).unwrap_or_default();
        if let Some(limit) = operator.limits.broken(experiment, self.fleet.survey().pods.selected, lasted) {
            return Some(limit);
        }
        if self.opted_in != Some(true) {
            return Some(mcpfault_cluster::attach::not_opted_in(&experiment.namespace));
        }
        if let Some(message) = &operator.halted {
            return Some(Obstacle::new("Halted", message));
        }
        let start_at = self.resource.spec.start_at.as_ref()?;
        let is_early = now < Time(start_at.0.as_microsecond()) && !conductor.has_started();
        is_early.then(|| Obstacle::new("WaitingForStart", format!("it starts at {}", start_at.0)))
    }

    fn is_overdue(&self, now: Time) -> bool {
        self.due_at().zip(self.resource.spec.start_deadline).is_some_and(|(due, deadline)| now > due + deadline.0)
    }

    /// When the run is to start, or was.
    fn due_at(&self) -> Option<Time> {
        let due = self.resource.spec.start_at.as_ref().or(self.resource.metadata.creation_timestamp.as_ref())?;
        Some(Time(due.0.as_microsecond()))
    }
}

fn without_faults(spec: &Spec) -> Spec {
    let mut spec = spec.clone();
    for stage in &mut spec.stages {
        stage.faults = None;
    }
    spec
}
