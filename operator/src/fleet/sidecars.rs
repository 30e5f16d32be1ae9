//! The sidecar processes of a fleet, the state of the link to each, and the tasks that change it.

use std::{collections::HashMap, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use mcpfault_cluster::attach::{Obstacle, RunningSidecar};
use mcpfault_conductor::{Conductor, SidecarId};
use mcpfault_protocol::{
    link::{ADMIN_PORT, Order},
    time::Time,
};
use serde_json::Value;

use crate::link::SidecarEndpoint;

const REDIAL_AFTER: Duration = Duration::from_millis(250);
/// For one in a new pod, which may be ready for calls at any moment.
const REDIAL_UNCONFIRMED_AFTER: Duration = Duration::from_millis(20);
/// A sidecar is running a moment before it listens.
const UNREACHABLE_AFTER: Duration = Duration::from_secs(3);

/// A pod, as one target selects it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MemberId {
    /// An index into `spec.targets`.
    pub target: usize,
    pub pod_uid: String,
}

impl MemberId {
    pub fn of(target: usize, pod: &Pod) -> MemberId {
        MemberId { target, pod_uid: pod.uid().unwrap_or_default() }
    }
}

pub enum FleetTask {
    Inject(SidecarInjection),
    Dial(SidecarEndpoint),
    Send(SidecarId, Order),
    /// Have the sidecar make room for another.
    Retire(SidecarId),
    /// Tell the sidecar to let go, and then close its link.
    Release(SidecarId),
    Close(SidecarId),
}

/// An ephemeral container to add to a pod.
pub struct SidecarInjection {
    pub member: MemberId,
    pub pod_name: String,
    pub container: Value,
}

#[derive(Default)]
pub struct Sidecars {
    by_id: HashMap<SidecarId, TrackedSidecar>,
    last_id: u64,
    tasks: Vec<FleetTask>,
}

struct TrackedSidecar {
    container: String,
    endpoint: SidecarEndpoint,
    link: LinkState,
    was_retired: bool,
}

enum LinkState {
    Down {
        outage: LinkOutage,
        next_dial: Time,
    },
    Dialling(LinkOutage),
    Up,
    /// It has answered, in another version of the link.
    OtherVersion,
}

#[derive(Clone)]
struct LinkOutage {
    since: Time,
    why: String,
}

impl Sidecars {
    pub fn take_tasks(&mut self) -> Vec<FleetTask> {
        std::mem::take(&mut self.tasks)
    }

    pub fn inject(&mut self, injection: SidecarInjection) {
        self.tasks.push(FleetTask::Inject(injection));
    }

    pub fn add(&mut self, running: &RunningSidecar, pod_uid: &str, now: Time) -> SidecarId {
        self.last_id += 1;
        let id = SidecarId(self.last_id);
        let endpoint = SidecarEndpoint::new(id, running, pod_uid);
        let link = LinkState::Down { outage: LinkOutage { since: now, why: "no answer".into() }, next_dial: now };
        self.by_id
            .insert(id, TrackedSidecar { container: running.container.clone(), endpoint, link, was_retired: false });
        id
    }

    pub fn forget(&mut self, id: SidecarId) {
        if self.has_link(id) {
            self.tasks.push(FleetTask::Close(id));
        }
        self.by_id.remove(&id);
    }

    pub fn is_in_container(&self, id: SidecarId, container: &str) -> bool {
        self.by_id.get(&id).is_some_and(|sidecar| sidecar.container == container)
    }

    /// Whether its link is up or being dialled.
    pub fn has_link(&self, id: SidecarId) -> bool {
        self.by_id.get(&id).is_some_and(|sidecar| !matches!(sidecar.link, LinkState::Down { .. }))
    }

    /// Succeeds if its link is up. Otherwise it dials, when that is due.
    pub fn connect(&mut self, id: SidecarId, pod: &str, now: Time) -> Result<(), Obstacle> {
        let Some(sidecar) = self.by_id.get_mut(&id) else { return Err(Obstacle::starting(pod)) };
        if let LinkState::Down { outage, next_dial } = &sidecar.link
            && now >= *next_dial
        {
            sidecar.link = LinkState::Dialling(outage.clone());
            self.tasks.push(FleetTask::Dial(sidecar.endpoint.clone()));
        }
        match &sidecar.link {
            LinkState::Up => Ok(()),
            LinkState::OtherVersion => Err(version_mismatch(pod)),
            LinkState::Down { outage, .. } | LinkState::Dialling(outage) => Err(outage.obstacle(pod, now)),
        }
    }

    /// For one that may not be running yet: it is dialled again soon, and its silence does not count against it.
    pub fn expect_soon(&mut self, id: SidecarId, now: Time) {
        match self.by_id.get_mut(&id).map(|sidecar| &mut sidecar.link) {
            Some(LinkState::Down { outage, next_dial }) => {
                outage.since = now;
                *next_dial = (*next_dial).min(now + REDIAL_UNCONFIRMED_AFTER);
            }
            Some(LinkState::Dialling(outage)) => outage.since = now,
            Some(LinkState::Up | LinkState::OtherVersion) | None => {}
        }
    }

    pub fn send(&mut self, id: SidecarId, orders: Vec<Order>) {
        self.tasks.extend(orders.into_iter().map(|order| FleetTask::Send(id, order)));
    }

    /// Succeeds once it has been told to make room.
    pub fn retire(&mut self, id: SidecarId, pod: &str, now: Time) -> Result<(), Obstacle> {
        if self.by_id.get(&id).is_some_and(|sidecar| sidecar.was_retired) {
            return Ok(());
        }
        if !self.is_of_another_version(id) {
            self.connect(id, pod, now)?;
        }
        self.tasks.push(FleetTask::Retire(id));
        if let Some(sidecar) = self.by_id.get_mut(&id) {
            sidecar.was_retired = true;
        }
        Ok(())
    }

    pub fn mark_up(&mut self, id: SidecarId) {
        if let Some(sidecar) = self.by_id.get_mut(&id) {
            sidecar.link = LinkState::Up;
        }
    }

    pub fn mark_other_version(&mut self, id: SidecarId) {
        if let Some(sidecar) = self.by_id.get_mut(&id) {
            sidecar.link = LinkState::OtherVersion;
        }
    }

    pub fn is_of_another_version(&self, id: SidecarId) -> bool {
        self.by_id.get(&id).is_some_and(|sidecar| matches!(sidecar.link, LinkState::OtherVersion))
    }

    pub fn on_link_down(&mut self, id: SidecarId, why: String, now: Time) {
        let since = match self.by_id.get(&id).map(|sidecar| &sidecar.link) {
            Some(LinkState::Dialling(outage)) => outage.since,
            _ => now,
        };
        self.tasks.push(FleetTask::Close(id));
        self.mark_down(id, LinkOutage { since, why }, now);
    }

    /// Lets the pod go, for another experiment to use.
    pub fn release(&mut self, id: SidecarId, conductor: &mut Conductor, now: Time) {
        if self.has_link(id) {
            self.tasks.push(FleetTask::Release(id));
        }
        self.mark_down(id, LinkOutage { since: now, why: "released".into() }, now);
        conductor.leave(id, now);
    }

    fn mark_down(&mut self, id: SidecarId, outage: LinkOutage, now: Time) {
        if let Some(sidecar) = self.by_id.get_mut(&id) {
            sidecar.link = LinkState::Down { outage, next_dial: now + REDIAL_AFTER };
        }
    }
}

fn version_mismatch(pod: &str) -> Obstacle {
    let remedy = "restart the pod or, for a gateway, print its manifests again and apply them";
    Obstacle::new("SidecarVersion", format!("the sidecar in pod {pod} is from another release of mcpfault: {remedy}"))
}

impl LinkOutage {
    fn obstacle(&self, pod: &str, now: Time) -> Obstacle {
        if now - self.since < UNREACHABLE_AFTER {
            return Obstacle::starting(pod);
        }
        let remedy = format!("let the operator reach its port {ADMIN_PORT}, past any NetworkPolicy or mesh");
        Obstacle::new("SidecarUnreachable", format!("cannot reach the sidecar in pod {pod} ({}): {remedy}", self.why))
    }
}
