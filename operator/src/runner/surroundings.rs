//! Watches what a run depends on: its namespace, its pods, their callers and their Services.

use std::{collections::HashSet, net::IpAddr, sync::Arc, time::Duration};

use anyhow::Context as _;
use futures::{Stream, StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::{Namespace, Pod, PodStatus, Service};
use kube::{
    Api, ResourceExt,
    api::ObjectMeta,
    runtime::watcher::{Config, Event},
};
use mcpfault_conductor::Conductor;
use mcpfault_crds::{
    OPT_IN_LABEL,
    spec::{Selector, Spec},
};

use crate::{
    context::Context,
    fleet::Fleet,
    watching::{states, watch},
};

pub enum Change {
    Pod(usize, Box<Event<Pod>>),
    Callers(Vec<IpAddr>),
    Services(Vec<Arc<Service>>),
    OptedIn(bool),
}

#[derive(Default)]
pub struct Surroundings {
    opted_in: Option<bool>,
    /// For each target: the pods seen so far in a list that is under way, and whether one has ever finished.
    listing: Vec<(HashSet<String>, bool)>,
    awaits_callers: bool,
    services: Option<Vec<Arc<Service>>>,
}

impl Surroundings {
    pub fn watch(
        context: &Context,
        namespace: &str,
        spec: &Spec,
    ) -> anyhow::Result<(Surroundings, BoxStream<'static, Change>)> {
        let pods = |selector: &Selector| {
            let selector = selector.parsed().context("a selector must not be empty")?;
            let api = Api::<Pod>::namespaced(context.client.clone(), namespace);
            let slim = |event: Event<Pod>| event.modify(|pod| pod.managed_fields_mut().clear());
            anyhow::Ok(watch(&context.lead, api, Config::default().labels_from(&selector)).map(slim))
        };
        let services = watch(&context.lead, Api::namespaced(context.client.clone(), namespace), Config::default());
        let mut changes = vec![opt_in(context, namespace), states(services).map(Change::Services).boxed()];
        for (place, target) in spec.targets.iter().enumerate() {
            changes.push(pods(&target.selector)?.map(move |event| Change::Pod(place, Box::new(event))).boxed());
        }
        let from = spec.traffic.as_ref().and_then(|traffic| traffic.from.as_ref());
        changes.extend(from.map(pods).transpose()?.map(|events| callers(events)));
        let listing = vec![Default::default(); spec.targets.len()];
        Ok((
            Surroundings { listing, awaits_callers: from.is_some(), ..Surroundings::default() },
            futures::stream::select_all(changes).boxed(),
        ))
    }

    /// Whether the namespace has opted in. None until everything has been read once.
    pub fn opted_in(&self) -> Option<bool> {
        let listed = self.listing.iter().all(|(_, complete)| *complete) && self.services.is_some();
        self.opted_in.filter(|_| listed && !self.awaits_callers)
    }

    pub fn services(&self) -> Vec<&Service> {
        self.services.iter().flatten().map(|service| &**service).collect()
    }

    pub fn take(&mut self, change: Change, fleet: &mut Fleet, conductor: &mut Conductor) {
        match change {
            Change::OptedIn(opted_in) => self.opted_in = Some(opted_in),
            Change::Services(services) => self.services = Some(services),
            Change::Callers(addresses) => {
                self.awaits_callers = false;
                conductor.set_callers(addresses);
            }
            Change::Pod(target, event) => {
                let (listed, complete) = &mut self.listing[target];
                match *event {
                    Event::Init => listed.clear(),
                    Event::InitApply(pod) => {
                        listed.extend(pod.uid());
                        fleet.update(target, pod);
                    }
                    Event::InitDone => {
                        *complete = true;
                        fleet.remove(target, |uid| !listed.contains(uid), conductor);
                    }
                    Event::Apply(pod) => fleet.update(target, pod),
                    Event::Delete(pod) => {
                        fleet.remove(target, |uid| pod.metadata.uid.as_deref() == Some(uid), conductor)
                    }
                }
            }
        }
    }
}

fn callers(events: impl Stream<Item = Event<Pod>> + Send + 'static) -> BoxStream<'static, Change> {
    let all_addresses = |pods: Vec<Arc<Pod>>| {
        let mut all: Vec<IpAddr> = pods.iter().flat_map(|pod| addresses(pod)).collect();
        all.sort_unstable();
        Change::Callers(all)
    };
    states(events.map(|event| event.modify(keep_only_addresses))).map(all_addresses).boxed()
}

/// There may be thousands of callers, and each is kept for as long as the run lasts.
fn keep_only_addresses(pod: &mut Pod) {
    let is_on_node = pod.spec.as_ref().is_some_and(|spec| spec.host_network == Some(true));
    let status = pod.status.take().unwrap_or_default();
    let is_alive = matches!(status.phase.as_deref(), Some("Pending" | "Running"));
    // Only those that are the pod's alone: not its node's, nor one that it has given up.
    let pod_ips = status.pod_ips.filter(|_| is_alive && !is_on_node);
    *pod = Pod {
        metadata: ObjectMeta { name: pod.metadata.name.take(), ..ObjectMeta::default() },
        spec: None,
        status: Some(PodStatus { pod_ips, ..PodStatus::default() }),
    };
}

fn addresses(pod: &Pod) -> impl Iterator<Item = IpAddr> {
    let listed = pod.status.iter().flat_map(|status| status.pod_ips.iter().flatten());
    listed.filter_map(|address| address.ip.parse().ok())
}

fn opt_in(context: &Context, namespace: &str) -> BoxStream<'static, Change> {
    let api = Api::<Namespace>::all(context.client.clone());
    let read = |namespace: Namespace| {
        Change::OptedIn(namespace.labels().get(OPT_IN_LABEL).is_some_and(|value| value == "true"))
    };
    if context.namespaces.is_empty() {
        let events = watch(&context.lead, api, Config::default().fields(&format!("metadata.name={namespace}")));
        let applied = |event| if let Event::Apply(own) | Event::InitApply(own) = event { Some(own) } else { None };
        return events.filter_map(move |event| std::future::ready(applied(event).map(read))).boxed();
    }
    // A Role can grant `get` on its own namespace, but not `watch`.
    let pauses = std::iter::once(Duration::ZERO).chain(std::iter::repeat(Duration::from_millis(500)));
    let namespace = namespace.to_owned();
    let poll = move |pause| {
        let (api, namespace) = (api.clone(), namespace.clone());
        async move {
            tokio::time::sleep(pause).await;
            tokio::time::timeout(Duration::from_secs(2), api.get(&namespace)).await.ok()?.ok().map(read)
        }
    };
    futures::stream::iter(pauses).filter_map(poll).boxed()
}
