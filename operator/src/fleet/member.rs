//! One selected pod, and its way from no sidecar to one that sees its calls.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use mcpfault_analysis::RecordOrigin;
use mcpfault_cluster::attach::{self as attach, AttachStep, Obstacle, RunningSidecar};
use mcpfault_conductor::{Conductor, SidecarId};
use mcpfault_protocol::{link::Redirect, time::Time};
use serde_json::Value;

use super::{
    faulty::PodCandidate,
    guard_state::GuardState,
    sidecars::{MemberId, SidecarInjection, Sidecars},
};
use crate::pod_claims::PodClaims;

const REINJECT_AFTER: Duration = Duration::from_secs(5);
/// Each one stays in the pod's spec for good.
const MAX_SIDECARS_EACH_RUN: usize = 3;

pub struct Member {
    pub pod: Pod,
    /// What it takes next to attach the pod, as its spec and status stand.
    pub step: Result<AttachStep, Obstacle>,
    pub sidecar: Option<SidecarId>,
    pub is_faulty: bool,
    /// Why the API server would not add the last container that was asked for.
    pub refusal: Option<Obstacle>,
    /// What kept it from being attached at the last try.
    pub obstacle: Option<Obstacle>,
    pub guard: GuardState,
    /// The names of the containers that have been asked for.
    injected: Vec<String>,
    /// When one of those may be asked for again.
    next_injection: Time,
}

impl Member {
    pub fn new(pod: Pod, step: Result<AttachStep, Obstacle>, is_faulty: bool) -> Member {
        Member {
            pod,
            step,
            sidecar: None,
            is_faulty,
            refusal: None,
            obstacle: None,
            guard: GuardState::default(),
            injected: Vec::new(),
            next_injection: Time::default(),
        }
    }

    pub fn is_terminating(&self) -> bool {
        self.pod.metadata.deletion_timestamp.is_some()
    }

    /// Tells the sidecar's process from any other, in this pod or elsewhere. None while there is none.
    pub fn process(&self) -> Option<String> {
        let Ok(AttachStep::Connect { sidecar, .. }) = &self.step else { return None };
        Some(format!("{}/{}", self.pod.uid().unwrap_or_default(), sidecar.container))
    }

    /// Whether this sidecar is in the container that runs now.
    pub fn is_current(&self, id: SidecarId, sidecars: &Sidecars) -> bool {
        matches!(&self.step, Ok(AttachStep::Connect { sidecar, .. }) if sidecars.is_in_container(id, &sidecar.container))
    }

    /// Whether it takes calls, and can never be attached as it and the experiment stand.
    pub fn blocks_the_start(&self) -> bool {
        let is_lasting = |obstacle: &Obstacle| !["Starting", "SidecarNotStarted"].contains(&obstacle.reason);
        attach::is_serving(&self.pod) && self.step.as_ref().is_err_and(is_lasting)
    }

    pub fn candidate(&self) -> PodCandidate<'_> {
        PodCandidate {
            name: self.pod.metadata.name.as_deref().unwrap_or_default(),
            is_ready: attach::is_serving(&self.pod),
            is_terminating: self.is_terminating() || !attach::is_running(&self.pod),
            is_faulty: self.is_faulty,
        }
    }

    /// Leaves the pod alone while the run cannot start, and says what is in its own way.
    pub fn wait(&self, sidecars: &mut Sidecars, conductor: &mut Conductor, now: Time) -> Obstacle {
        if let Some(id) = self.sidecar {
            sidecars.release(id, conductor, now);
        }
        match &self.step {
            Ok(_) => Obstacle::starting(&self.pod.name_any()),
            Err(obstacle) => obstacle.clone(),
        }
    }

    /// Takes the next step. It succeeds once the sidecar sees the pod's calls.
    pub fn attach(
        &mut self,
        id: &MemberId,
        server: &str,
        claims: &PodClaims,
        sidecars: &mut Sidecars,
        conductor: &mut Conductor,
        now: Time,
    ) -> Result<(), Obstacle> {
        let name = self.pod.name_any();
        match self.step.clone()? {
            AttachStep::Inject { container, previous_failure } => {
                Err(self.inject(id, container, previous_failure, sidecars, now))
            }
            AttachStep::Retire { sidecar, successor } => {
                let sidecar = self.sidecar_in(id, &sidecar, sidecars, conductor, now);
                sidecars.retire(sidecar, &name, now)?;
                Err(self.inject(id, successor, None, sidecars, now))
            }
            AttachStep::Connect { sidecar, plan, successor } => {
                // Replacing one that this run added would only bring another like it.
                let may_be_replaced = !self.injected.contains(&sidecar.container);
                // Only a run that is under way dials a sidecar before the pod's status shows it running.
                let is_unconfirmed = sidecar.is_unconfirmed;
                if is_unconfirmed && !conductor.has_started() {
                    return Err(Obstacle::starting(&name));
                }
                let sidecar = self.sidecar_in(id, &sidecar, sidecars, conductor, now);
                if is_unconfirmed {
                    sidecars.expect_soon(sidecar, now);
                }
                if let Some(successor) = successor
                    && may_be_replaced
                    && sidecars.is_of_another_version(sidecar)
                {
                    sidecars.retire(sidecar, &name, now)?;
                    return Err(self.inject(id, successor, None, sidecars, now));
                }
                let is_recording = conductor.redirect_status(sidecar).is_some();
                let has_joined = is_recording || (conductor.has_ended() && conductor.is_linked(sidecar));
                if self.is_terminating() && !has_joined {
                    return Err(Obstacle::starting(&name));
                }
                sidecars.connect(sidecar, &name, now)?;
                let port = plan.port;
                if !has_joined {
                    sidecars.send(sidecar, claims.take_guards(&id.pod_uid));
                    conductor.join(sidecar, RecordOrigin { server: server.into(), pod: name.clone() }, Some(plan), now);
                }
                match conductor.redirect_status(sidecar) {
                    Some(status) => check_redirect(&status.redirect, &name, port, id.target),
                    None => Err(Obstacle::starting(&name)),
                }
            }
        }
    }

    /// The id of the sidecar in this container. One in an earlier container is forgotten.
    fn sidecar_in(
        &mut self,
        id: &MemberId,
        running: &RunningSidecar,
        sidecars: &mut Sidecars,
        conductor: &mut Conductor,
        now: Time,
    ) -> SidecarId {
        if let Some(known) = self.sidecar {
            if sidecars.is_in_container(known, &running.container) {
                return known;
            }
            sidecars.forget(known);
            conductor.leave(known, now);
        }
        let sidecar = sidecars.add(running, &id.pod_uid, now);
        conductor.set_record_only(sidecar, !self.is_faulty, now);
        self.sidecar = Some(sidecar);
        sidecar
    }

    /// Asks for the container if that is due, and says what the pod waits for. `after`: how the sidecar before it failed.
    fn inject(
        &mut self,
        id: &MemberId,
        container: Value,
        after: Option<String>,
        sidecars: &mut Sidecars,
        now: Time,
    ) -> Obstacle {
        let pod_name = self.pod.name_any();
        let container_name = container["name"].as_str().unwrap_or_default().to_owned();
        let is_new = !self.injected.contains(&container_name);
        if is_new && self.injected.len() >= MAX_SIDECARS_EACH_RUN {
            let how = after.unwrap_or_default();
            let remedy = "see its log, then run the experiment again";
            return Obstacle::new(
                "SidecarFailed",
                format!("the sidecar in pod {pod_name} keeps ending ({how}): {remedy}"),
            );
        }
        let is_due = is_new || now >= self.next_injection;
        if is_due && !self.is_terminating() {
            if is_new {
                self.injected.push(container_name);
            }
            self.next_injection = now + REINJECT_AFTER;
            sidecars.inject(SidecarInjection { member: id.clone(), pod_name: pod_name.clone(), container });
        }
        self.refusal.clone().unwrap_or_else(|| Obstacle::starting(&pod_name))
    }
}

/// Succeeds if the sidecar sees the calls.
fn check_redirect(redirect: &Redirect, pod: &str, port: u16, target: usize) -> Result<(), Obstacle> {
    match redirect {
        Redirect::Active => Ok(()),
        Redirect::Starting => Err(Obstacle::starting(pod)),
        Redirect::ServerNotListening => Err(Obstacle::not_listening(pod, port, target)),
        Redirect::Failed(why) => {
            Err(Obstacle::new("RedirectFailed", format!("the sidecar in pod {pod} cannot attach: {why}")))
        }
    }
}
