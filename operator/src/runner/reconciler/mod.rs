//! Decides what one run does next, from its resource, the cluster and its fleet. There is no I/O here.

mod status;

use kube::ResourceExt;
use mcpfault_cluster::attach::{Obstacle, SidecarSettings, TrustedAuthorities, limits::Limits};
use mcpfault_conductor::Conductor;
use mcpfault_crds::{
    experiment::Experiment,
    spec::{McpFaultExperiment, Spec, Traffic},
    steering::Steering,
};
use mcpfault_protocol::time::Time;

use super::{
    cluster_changes::ClusterChange,
    readiness::{Readiness, ReadinessDecision},
};
use crate::{
    fleet::Fleet,
    leader_election::{LONG_LEADER_GAP, LeaderGap},
    pod_claims::{Claimant, PodClaims},
};

/// The state of the operator as a whole, as far as it bears on a run.
pub struct OperatorState<'a> {
    pub limits: &'a Limits,
    pub claims: &'a PodClaims,
    /// While all runs are halted: a message that says so.
    pub halted: Option<String>,
    /// Whether it leads and reaches the API server, so that someone could stop the run.
    pub is_leading: bool,
    pub leader_gap: Option<LeaderGap>,
}

/// What came of a change to the resource.
#[derive(Debug, PartialEq)]
pub enum EditOutcome {
    Applied,
    /// The run had not started, and is to begin anew.
    Restart,
    Abort,
}

pub struct Reconciler {
    pub fleet: Fleet,
    resource: McpFaultExperiment,
    claimant: Claimant,
    /// What could not be followed in the resource's annotations and faults.
    steering_problems: Vec<String>,
    /// Whether the namespace has opted in. None until it has been read.
    opted_in: Option<bool>,
    awaits_services: bool,
    awaits_callers: bool,
    /// When something last blocked the run.
    last_blocked: Time,
    /// When every target last had a ready pod.
    last_ready: Time,
    obstacle: Option<Obstacle>,
    /// Why the operator has paused the run, until the annotation that says so is on the resource.
    own_pause: Option<String>,
    /// The latest gap that has been taken into account.
    leader_gap: Option<LeaderGap>,
}

impl Reconciler {
    pub fn new(resource: McpFaultExperiment, conductor: &mut Conductor, now: Time) -> Reconciler {
        let mut reconciler = Reconciler {
            fleet: Fleet::new(&resource.spec.targets),
            claimant: Claimant::of(&resource),
            steering_problems: Vec::new(),
            opted_in: None,
            awaits_services: true,
            awaits_callers: resource.spec.traffic.as_ref().is_some_and(Traffic::selects_callers),
            last_blocked: now,
            last_ready: now,
            obstacle: None,
            own_pause: None,
            leader_gap: None,
            resource,
        };
        reconciler.steer(conductor, now);
        reconciler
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
        change: ClusterChange,
        new_sidecars: (&SidecarSettings, &TrustedAuthorities),
        conductor: &mut Conductor,
        now: Time,
    ) {
        match change {
            ClusterChange::OptedIn(opted_in) => self.opted_in = Some(opted_in),
            ClusterChange::Pod(target, event) => self.fleet.on_pod(target, *event, new_sidecars, conductor, now),
            ClusterChange::Services(services) => {
                self.awaits_services = false;
                self.fleet.on_services(services);
            }
            ClusterChange::Callers(addresses) => {
                self.awaits_callers = false;
                conductor.set_callers(addresses);
            }
        }
    }

    pub fn on_edit(&mut self, latest: McpFaultExperiment, conductor: &mut Conductor, now: Time) -> EditOutcome {
        let edit = if !conductor.has_started() && latest.spec != self.resource.spec {
            EditOutcome::Restart
        } else if without_faults(&latest.spec) != without_faults(&self.resource.spec) {
            // Only an edit that came in the same moment as the start gets this past the API server.
            EditOutcome::Abort
        } else {
            EditOutcome::Applied
        };
        if edit == EditOutcome::Applied {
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
        if !self.has_synced() {
            return;
        }
        if !conductor.has_ended() {
            self.advance_run(operator, conductor, now);
        } else if conductor.has_writes_at_stake(now) && !self.must_empty_guards(operator) {
            self.fleet.guard_new_pods(operator.claims, &self.claimant.uid, conductor, now);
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
        let Some(leader_gap) = operator.leader_gap else { return };
        if self.leader_gap == Some(leader_gap) {
            return;
        }
        self.leader_gap = Some(leader_gap);
        let created = self.resource.creation_timestamp().map(|at| Time(at.0.as_microsecond()));
        let could_start_at = created.max(self.due_at()).unwrap_or_default();
        let waits_since = leader_gap.since.max(could_start_at);
        let has_been_unattended = match conductor.started_at() {
            Some(started_at) => started_at < leader_gap.until,
            None => leader_gap.until - waits_since > LONG_LEADER_GAP,
        };
        if has_been_unattended {
            // A run that is taken over has its clock as it was stored.
            let since = if conductor.is_catching_up() {
                leader_gap.since.max(conductor.analysis().analysed_through())
            } else {
                now
            };
            self.pause("no operator had led for 30 s or more".into(), since, conductor, now);
        }
    }

    fn pause(&mut self, why: String, since: Time, conductor: &mut Conductor, now: Time) {
        if !conductor.is_paused() && !conductor.has_ended() {
            conductor.pause_since(since, &why, now);
            self.own_pause = Some(why);
        }
    }

    fn advance_run(&mut self, operator: &OperatorState, conductor: &mut Conductor, now: Time) {
        let has_started = conductor.has_started();
        let is_overdue = self.is_overdue(now);
        self.fleet.update_summary(conductor);
        let blocker = self.blocker(operator, conductor, now);
        if !has_started && (blocker.is_some() || is_overdue) {
            self.last_blocked = now;
            operator.claims.release(&self.claimant.uid);
            self.fleet.release_all(conductor, now);
        } else if blocker.is_none() && operator.is_leading {
            self.fleet.advance(operator.claims, &self.claimant, conductor, now);
        }
        self.fleet.update_summary(conductor);
        let summary = self.fleet.summary();
        conductor.analysis_mut().pods = summary.pods;
        // What is known of the pods may be out of date while the API server is out of reach.
        if summary.unready_target.is_none() || !has_started || !operator.is_leading {
            self.last_ready = now;
        }
        let readiness = Readiness {
            namespace: self.resource.metadata.namespace.as_deref().unwrap_or_default(),
            blocker,
            has_started,
            is_overdue,
            unblocked_for: now - self.last_blocked,
            unready_for: now - self.last_ready,
            summary,
        };
        self.obstacle = readiness.obstacle();
        match readiness.next() {
            ReadinessDecision::Start if operator.is_leading => conductor.start(now),
            ReadinessDecision::Start | ReadinessDecision::Wait => {}
            ReadinessDecision::MissingAPod => conductor.note_unattached_pod(now),
            ReadinessDecision::Abort(Obstacle { reason, message }) => conductor.abort(reason, message, now),
        }
        if summary.bypass.is_some() {
            conductor.note_bypass(now);
        }
    }

    /// Whether even the guards must let go of their writes.
    pub fn must_empty_guards(&self, operator: &OperatorState) -> bool {
        operator.halted.is_some() || self.opted_in == Some(false)
    }

    /// Has the conductor follow the resource's faults and annotations as they are now.
    fn steer(&mut self, conductor: &mut Conductor, now: Time) {
        let Experiment { name, namespace, seed, .. } = conductor.experiment();
        let (written, problems) = Experiment::as_written(name, namespace, &self.resource.spec, *seed);
        let mut steering = Steering::read(self.resource.annotations(), &written);
        if steering.paused {
            self.own_pause = None;
        } else if self.own_pause.is_some() {
            steering.paused = true;
        }
        conductor.steer(written, &steering, now);
        self.steering_problems = steering.problems;
        if let Err(problems) = problems.or(()) {
            self.steering_problems.push(problems.to_string());
        }
    }

    fn has_synced(&self) -> bool {
        self.opted_in.is_some() && self.fleet.is_listed() && !self.awaits_services && !self.awaits_callers
    }

    /// What forbids touching any pod just now.
    fn blocker(&self, operator: &OperatorState, conductor: &Conductor, now: Time) -> Option<Obstacle> {
        let experiment = conductor.experiment();
        // Settling has no faults, and is not counted against a limit.
        let until = conductor.stages_ended_at().unwrap_or(now);
        let lasted = conductor.started_at().map(|at| until - at).unwrap_or_default();
        if let Some(limit) = operator.limits.first_violation(experiment, self.fleet.summary().pods.selected, lasted) {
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
        if is_early {
            return Some(Obstacle::new("WaitingForStart", format!("it starts at {}", start_at.0)));
        }
        None
    }

    fn is_overdue(&self, now: Time) -> bool {
        let Some(due) = self.due_at() else { return false };
        self.resource.spec.start_deadline.is_some_and(|deadline| now > due + deadline.0)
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
