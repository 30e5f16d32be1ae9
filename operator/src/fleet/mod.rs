//! The selected pods of one run, and the work of getting a linked sidecar into each.

mod faulty;
mod sidecar;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1::{Pod, Service};
use kube::{Api, ResourceExt, api::Patch};
use mcpfault_analysis::Origin;
use mcpfault_conductor::{Conductor, SidecarId};
use mcpfault_crds::{ADMIN_PORT, spec::Target, status::Pods};
use mcpfault_protocol::{
    link::{Order, PodPlan, Redirect},
    pin::Pin,
    time::Time,
};
use serde_json::{Value, json};
use tokio::{task::JoinSet, time::Instant};

use self::sidecar::Sidecar;
use crate::{
    attach::{self, Obstacle, Running, Step, Trust},
    context::Context,
    link::{self, Link, LinkEvent, Peer},
};

const REINJECT_AFTER: Duration = Duration::from_secs(5);
/// Each one stays in the pod's spec for good.
const MAX_SIDECARS_EACH_RUN: u32 = 3;

pub struct Fleet {
    context: Arc<Context>,
    api: Api<Pod>,
    targets: Vec<Target>,
    /// Each target's name, fixed when its first pod is seen.
    servers: Vec<Option<String>>,
    /// By target and pod UID.
    members: BTreeMap<(usize, String), Member>,
    by_sidecar: HashMap<SidecarId, (usize, String)>,
    last_id: u64,
    events: link::Events,
    injections: JoinSet<((usize, String), Result<(), String>)>,
}

struct Member {
    pod: Pod,
    step: Result<Step, Obstacle>,
    sidecar: Option<Sidecar>,
    faulty: bool,
    /// The names of the containers that have been asked for, and when the next may be.
    injected: Vec<String>,
    next_injection: Instant,
    refusal: Option<Obstacle>,
    obstacle: Option<Obstacle>,
}

/// The fleet as a status shows it.
#[derive(Default)]
pub struct Survey {
    pub pods: Pods,
    /// What keeps serving pods from being attached.
    pub obstacles: Vec<Obstacle>,
    /// The places of the targets that have no attached pod.
    pub bare_targets: Vec<usize>,
    /// The place of a target that has no ready pod.
    pub unready_target: Option<usize>,
    /// What to change, if a Service leads past a resident sidecar.
    pub bypass: Option<String>,
}

impl Fleet {
    pub fn new(context: Arc<Context>, namespace: &str, targets: Vec<Target>, events: link::Events) -> Fleet {
        Fleet {
            api: Api::namespaced(context.client.clone(), namespace),
            context,
            servers: targets.iter().map(|target| target.name.clone()).collect(),
            targets,
            members: BTreeMap::new(),
            by_sidecar: HashMap::new(),
            last_id: 0,
            events,
            injections: JoinSet::new(),
        }
    }

    pub fn selects_any(&self, target: usize) -> bool {
        self.members.keys().any(|(place, _)| *place == target)
    }

    pub fn update(&mut self, target: usize, pod: Pod) {
        self.servers[target].get_or_insert_with(|| mcpfault_crds::workload::name_of(&pod));
        let authorities = self.context.authorities();
        let trust = Trust { current: authorities.current(), known: &authorities.certificates() };
        let step = attach::next(&pod, &self.targets[target], target, &self.context.sidecar, &trust);
        let key = (target, pod.uid().unwrap_or_default());
        match self.members.get_mut(&key) {
            Some(member) => (member.pod, member.step) = (pod, step),
            None => {
                let member = Member {
                    pod,
                    step,
                    sidecar: None,
                    faulty: self.targets[target].faulty_pods.is_none(),
                    injected: Vec::new(),
                    next_injection: Instant::now(),
                    refusal: None,
                    obstacle: None,
                };
                self.members.insert(key, member);
            }
        }
    }

    /// Drops the target's pods that `gone` names. One that has only left the selection is told to let go first.
    pub fn remove(&mut self, target: usize, gone: impl Fn(&str) -> bool, conductor: &mut Conductor) {
        let keys: Vec<_> = self.members.keys().filter(|(place, uid)| *place == target && gone(uid)).cloned().collect();
        for sidecar in keys.iter().filter_map(|key| self.members.remove(key)?.sidecar) {
            self.by_sidecar.remove(&sidecar.peer.id);
            conductor.leave(sidecar.peer.id, Time::now());
            sidecar.link.into_iter().for_each(Link::release);
        }
    }

    pub fn on_link(&mut self, id: SidecarId, event: LinkEvent, conductor: &mut Conductor) {
        let Some(sidecar) = self.sidecar(id).filter(|sidecar| sidecar.link.is_some()) else { return };
        match event {
            LinkEvent::Up => sidecar.up = true,
            LinkEvent::Notice(notice) => conductor.receive(id, notice, Time::now()),
            LinkEvent::Down(why) => {
                sidecar.hang_up(why);
                conductor.leave(id, Time::now());
            }
        }
    }

    pub fn deliver(&mut self, conductor: &mut Conductor) {
        for (id, order) in conductor.take_orders() {
            self.sidecar(id).and_then(|sidecar| sidecar.link.as_ref()).inspect(|link| link.send(order));
        }
    }

    /// Lets go of every pod.
    pub fn stand_down(&mut self, conductor: &mut Conductor) {
        self.members
            .values_mut()
            .filter_map(|member| member.sidecar.as_mut())
            .for_each(|sidecar| sidecar.stand_down(conductor));
    }

    /// Takes each pod one step further. `experiment` is its UID and name.
    pub fn advance(&mut self, experiment: (&str, &str), conductor: &mut Conductor) {
        while let Some(Ok((key, outcome))) = self.injections.try_join_next() {
            if let Some(member) = self.members.get_mut(&key) {
                member.refusal = outcome.err().map(|message| attach::refusal(&member.pod, &message));
            }
        }
        self.choose_faulty(conductor);
        let keys: Vec<_> = self
            .members
            .iter()
            .filter(|(_, member)| attach::is_running(&member.pod))
            .map(|(key, _)| key.clone())
            .collect();
        let uids: Vec<&str> = keys.iter().map(|(_, uid)| uid.as_str()).collect();
        // No pod is touched for a run that cannot start.
        let started = conductor.has_started();
        let blocked =
            !started && self.members.values().any(|member| attach::is_serving(&member.pod) && member.is_unfit());
        let busy = self.context.claims.claim(experiment, if blocked { &[] } else { &uids }, !started);
        for key in &keys {
            let Some(mut member) = self.members.remove(key) else { continue };
            let name = member.pod.name_any();
            member.obstacle = if let Some(other) = busy.get(&key.1) {
                Some(Obstacle::new(
                    "PodBusy",
                    format!("pod {name} is serving experiment {other}; this one starts when that has ended"),
                ))
            } else if let Some(first) = (0..key.0).find(|target| self.members.contains_key(&(*target, key.1.clone()))) {
                Some(Obstacle::new(
                    "OverlappingTargets",
                    format!("pod {name} is selected by spec.targets[{first}] and [{}]: narrow one selector", key.0),
                ))
            } else if !started && (blocked || !busy.is_empty()) {
                member.sidecar.iter_mut().for_each(|sidecar| sidecar.stand_down(conductor));
                member.step.clone().err().or_else(|| Some(Obstacle::starting(&name)))
            } else {
                self.attach(key, &mut member, conductor).err()
            };
            self.members.insert(key.clone(), member);
        }
    }

    pub fn survey(&self, conductor: &Conductor, services: &[&Service]) -> Survey {
        let mut survey = Survey { bare_targets: (0..self.targets.len()).collect(), ..Survey::default() };
        for ((target, _), member) in self.members.iter().filter(|(_, member)| attach::is_running(&member.pod)) {
            let redirect_status = member
                .sidecar
                .as_ref()
                .and_then(|sidecar| conductor.redirect_status(sidecar.peer.id))
                .filter(|_| member.obstacle.is_none());
            if let Some(redirect_status) = redirect_status {
                survey.pods.attached += 1;
                survey.pods.faulty += u32::from(member.faulty);
                survey.bypass = survey
                    .bypass
                    .or_else(|| services.iter().find_map(|service| attach::resident::bypass(&member.pod, service)));
                survey.pods.bypassing_connections += redirect_status.bypassing_connections;
                survey.bare_targets.retain(|bare| bare != target);
            } else if attach::is_serving(&member.pod) {
                survey
                    .obstacles
                    .push(member.obstacle.clone().unwrap_or_else(|| Obstacle::starting(&member.pod.name_any())));
            }
            survey.pods.selected +=
                u32::from(redirect_status.is_some() || member.pod.metadata.deletion_timestamp.is_none());
        }
        survey.obstacles.sort_by_key(|obstacle| obstacle.reason == "Starting");
        let is_ready = |target: &usize| {
            self.members.iter().any(|((own, _), member)| own == target && attach::is_serving(&member.pod))
        };
        survey.unready_target = (0..self.targets.len()).find(|target| !is_ready(target));
        survey
    }

    fn choose_faulty(&mut self, conductor: &mut Conductor) {
        for (place, wanted) in
            self.targets.iter().enumerate().filter_map(|(place, target)| Some((place, target.faulty_pods.as_ref()?)))
        {
            let own = self.members.iter_mut().filter(|((target, _), _)| *target == place);
            let members: Vec<&mut Member> = own.map(|(_, member)| member).collect();
            let candidates: Vec<_> = members.iter().map(|member| member.candidate()).collect();
            let chosen = faulty::choose(wanted, &candidates, conductor.experiment().seed);
            for (member, faulty) in members.into_iter().zip(chosen) {
                member.faulty = faulty;
                member.sidecar.iter().for_each(|sidecar| conductor.spare(sidecar.peer.id, !faulty, Time::now()));
            }
        }
    }

    fn attach(
        &mut self,
        key: &(usize, String),
        member: &mut Member,
        conductor: &mut Conductor,
    ) -> Result<(), Obstacle> {
        let name = member.pod.name_any();
        match member.step.clone()? {
            Step::Inject { container, after } => self.inject(key, member, container, after),
            Step::Retire { sidecar, successor } => {
                let sidecar = self.know(key, member, sidecar, conductor);
                if !sidecar.retired {
                    sidecar.reach(&name, &self.context, &self.events)?.send(Order::Retire);
                    sidecar.retired = true;
                }
                self.inject(key, member, successor, None)
            }
            Step::Connect { sidecar, plan } => {
                let (server, port) = (self.servers[key.0].clone().unwrap_or_default(), plan.port);
                let terminating = member.pod.metadata.deletion_timestamp.is_some();
                let sidecar = self.know(key, member, sidecar, conductor);
                if terminating && conductor.redirect_status(sidecar.peer.id).is_none() {
                    return Err(Obstacle::starting(&name));
                }
                sidecar.reach(&name, &self.context, &self.events)?;
                match join(sidecar.peer.id, Origin { server, pod: name.clone() }, plan, conductor) {
                    Redirect::Active => Ok(()),
                    Redirect::Starting => Err(Obstacle::starting(&name)),
                    Redirect::ServerNotListening => Err(Obstacle::new(
                        "ServerNotListening",
                        format!("nothing in pod {name} listens on port {port}: check spec.targets[{}].port", key.0),
                    )),
                    Redirect::Failed(why) => {
                        Err(Obstacle::new("RedirectFailed", format!("the sidecar in pod {name} cannot attach: {why}")))
                    }
                }
            }
        }
    }

    /// The member's record of the sidecar in this container.
    fn know<'a>(
        &mut self,
        key: &(usize, String),
        member: &'a mut Member,
        Running { container, address, authority }: Running,
        conductor: &mut Conductor,
    ) -> &'a mut Sidecar {
        if let Some(earlier) = member.sidecar.take_if(|sidecar| sidecar.container != container) {
            self.by_sidecar.remove(&earlier.peer.id);
            conductor.leave(earlier.peer.id, Time::now());
        }
        member.sidecar.get_or_insert_with(|| {
            self.last_id += 1;
            let peer = Peer {
                id: SidecarId(self.last_id),
                address: (address, ADMIN_PORT).into(),
                pod_uid: key.1.clone(),
                authority,
                pin: Arc::new(Pin::to_first_seen()),
            };
            self.by_sidecar.insert(peer.id, key.clone());
            conductor.spare(peer.id, !member.faulty, Time::now());
            Sidecar::new(container, peer)
        })
    }

    fn inject(
        &mut self,
        key: &(usize, String),
        member: &mut Member,
        container: Value,
        after: Option<String>,
    ) -> Result<(), Obstacle> {
        let (name, container_name) = (member.pod.name_any(), container["name"].as_str().unwrap_or_default().to_owned());
        let again = member.injected.contains(&container_name);
        if !again && member.injected.len() >= MAX_SIDECARS_EACH_RUN as usize {
            let message = format!(
                "the sidecar in pod {name} keeps ending ({}): see its log, then apply the experiment anew",
                after.unwrap_or_default()
            );
            return Err(Obstacle::new("SidecarFailed", message));
        }
        if member.pod.metadata.deletion_timestamp.is_none() && (!again || Instant::now() >= member.next_injection) {
            member.injected.extend((!again).then_some(container_name));
            member.next_injection = Instant::now() + REINJECT_AFTER;
            let (api, key, name) = (self.api.clone(), key.clone(), name.clone());
            // Only our own container is sent, so that fields newer than our types stay as they are.
            let patch =
                Patch::Strategic(json!({"metadata": {"uid": key.1}, "spec": {"ephemeralContainers": [container]}}));
            self.injections.spawn(async move {
                let patched = api.patch_ephemeral_containers(&name, &Default::default(), &patch).await;
                (
                    key,
                    patched.map(drop).map_err(|error| {
                        if let kube::Error::Api(refusal) = error { refusal.message } else { error.to_string() }
                    }),
                )
            });
        }
        Err(member.refusal.clone().unwrap_or_else(|| Obstacle::starting(&name)))
    }

    fn sidecar(&mut self, id: SidecarId) -> Option<&mut Sidecar> {
        self.members.get_mut(self.by_sidecar.get(&id)?)?.sidecar.as_mut()
    }
}

/// Hands a linked sidecar the plan, unless it has it, and says how far it has got.
fn join(id: SidecarId, origin: Origin, plan: PodPlan, conductor: &mut Conductor) -> Redirect {
    if conductor.redirect_status(id).is_none() {
        conductor.join(id, origin, Some(plan), Time::now());
    }
    conductor.redirect_status(id).map(|redirect_status| redirect_status.redirect.clone()).unwrap_or_default()
}

impl Member {
    fn candidate(&self) -> faulty::Candidate<'_> {
        faulty::Candidate {
            name: self.pod.metadata.name.as_deref().unwrap_or_default(),
            ready: attach::is_serving(&self.pod),
            terminating: self.pod.metadata.deletion_timestamp.is_some() || !attach::is_running(&self.pod),
            faulty: self.faulty,
        }
    }

    /// Whether the pod can never be attached as it and the experiment stand.
    fn is_unfit(&self) -> bool {
        self.step.as_ref().is_err_and(|obstacle| !["Starting", "SidecarNotStarted"].contains(&obstacle.reason))
    }
}
