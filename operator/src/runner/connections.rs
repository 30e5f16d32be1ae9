//! Carries out a fleet's tasks: it holds the links to the sidecars, and asks the API server for new ones.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::Patch};
use mcpfault_conductor::{Conductor, SidecarId, driver::Links};
use mcpfault_crds::spec::McpFaultExperiment;
use mcpfault_protocol::{
    link::{Fact, Notice, Order},
    time::Time,
};
use tokio::{sync::mpsc, task::JoinSet};

use super::journal::Journal;
use crate::{
    context::Context,
    fleet::{Fleet, FleetTask, MemberId, SidecarInjection},
    link::{Dialler, LinkEvent, SidecarLink},
};

const MAX_WAITING_EVENTS: usize = 256;

/// Dropping it closes every link, which ends the faults.
pub struct Connections {
    pub journal: Journal,
    dialler: Dialler,
    pods: Api<Pod>,
    links: HashMap<SidecarId, SidecarLink>,
    events: mpsc::Receiver<(SidecarId, LinkEvent)>,
    injections: JoinSet<(MemberId, Result<(), String>)>,
}

impl Connections {
    pub fn new(context: Arc<Context>, experiment: &McpFaultExperiment) -> Connections {
        let (event_sender, events) = mpsc::channel(MAX_WAITING_EVENTS);
        let pods = Api::namespaced(context.client.clone(), &experiment.namespace().unwrap_or_default());
        let journal = Journal::new(context.client.clone(), experiment.clone());
        let dialler = Dialler::new(context, event_sender);
        Connections { journal, dialler, pods, links: HashMap::new(), events, injections: JoinSet::new() }
    }

    pub fn of<'a>(&'a mut self, fleet: &'a mut Fleet) -> FleetLinks<'a> {
        FleetLinks { connections: self, fleet }
    }

    pub fn carry_out(&mut self, task: FleetTask) {
        match task {
            FleetTask::Inject(injection) => {
                self.injections.spawn(inject(self.pods.clone(), injection));
            }
            FleetTask::Dial(endpoint) => {
                let id = endpoint.id;
                self.links.insert(id, self.dialler.open(endpoint));
            }
            FleetTask::Send(id, order) => self.send(id, order),
            FleetTask::Retire(id) => self.send(id, Order::Retire),
            FleetTask::Release(id) => {
                if let Some(link) = self.links.remove(&id) {
                    link.release();
                }
            }
            FleetTask::Close(id) => {
                self.links.remove(&id);
            }
        }
    }

    /// A sidecar is told that it may hide a reply only once the journal has the write.
    fn send(&self, id: SidecarId, order: Order) {
        let mut journal_write = None;
        if let Order::ShareAnswered { id: share_id, no_room } = order {
            if no_room {
                self.journal.withdraw((id, share_id));
            } else {
                journal_write = self.journal.until_written((id, share_id));
            }
        }
        let Some(link) = self.links.get(&id) else { return };
        match journal_write {
            Some(written) => link.send_after(written, order),
            None => link.send(order),
        }
    }
}

async fn inject(
    pods: Api<Pod>,
    SidecarInjection { member, pod_name, container }: SidecarInjection,
) -> (MemberId, Result<(), String>) {
    let patch = mcpfault_cluster::attach::injection_patch(&member.pod_uid, &container);
    let patched = pods.patch_ephemeral_containers(&pod_name, &Default::default(), &Patch::Strategic(patch)).await;
    let outcome = match patched {
        Ok(_) => Ok(()),
        Err(kube::Error::Api(refusal)) => Err(refusal.message),
        Err(error) => Err(error.to_string()),
    };
    (member, outcome)
}

/// The connections, joined to the fleet that is told what comes of them.
pub struct FleetLinks<'a> {
    connections: &'a mut Connections,
    fleet: &'a mut Fleet,
}

pub enum ConnectionEvent {
    Link(SidecarId, LinkEvent),
    Injected(MemberId, Result<(), String>),
}

impl Links for FleetLinks<'_> {
    type TransportEvent = ConnectionEvent;

    async fn next(&mut self) -> ConnectionEvent {
        tokio::select! {
            Some((id, event)) = self.connections.events.recv() => ConnectionEvent::Link(id, event),
            Some(Ok((member, outcome))) = self.connections.injections.join_next() => ConnectionEvent::Injected(member, outcome),
            else => std::future::pending().await,
        }
    }

    fn handle(&mut self, event: ConnectionEvent, conductor: &mut Conductor, now: Time) {
        if let ConnectionEvent::Link(sidecar, LinkEvent::Notice(notice)) = &event
            && let Notice::Share { id: share_id, fact: Fact::HiddenWrite(write) } = &**notice
            && *share_id != 0
            && write.is_at_stake()
        {
            self.connections.journal.add((*sidecar, *share_id), write, now);
        }
        match event {
            ConnectionEvent::Link(id, event) => self.fleet.on_link(id, event, conductor, now),
            ConnectionEvent::Injected(member, outcome) => self.fleet.on_injected(&member, outcome),
        }
    }

    fn send(&mut self, id: SidecarId, order: Order) {
        self.connections.send(id, order);
    }
}
