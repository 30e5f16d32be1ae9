//! Watches what a run depends on: its namespace, its pods, their callers and their Services.

use std::{collections::HashSet, net::IpAddr, time::Duration};

use anyhow::Context as _;
use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::{Namespace, Pod, Service};
use kube::{
    Api, ResourceExt,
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
    watching::{Mirror, watch},
};

pub enum Change {
    Pod(usize, Box<Event<Pod>>),
    Caller(Box<Event<Pod>>),
    Service(Box<Event<Service>>),
    OptedIn(bool),
}

#[derive(Default)]
pub struct Surroundings {
    opted_in: Option<bool>,
    /// For each target: the pods seen so far in a list that is under way, and whether one has ever finished.
    listing: Vec<(HashSet<String>, bool)>,
    callers: Option<Mirror<Vec<IpAddr>>>,
    services: Mirror<Service>,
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
            let slim = |event: Event<Pod>| Box::new(event.modify(|pod| pod.managed_fields_mut().clear()));
            anyhow::Ok(watch(&context.lead, api, Config::default().labels_from(&selector)).map(slim))
        };
        let services = watch(&context.lead, Api::namespaced(context.client.clone(), namespace), Config::default());
        let mut changes =
            vec![opt_in(context, namespace), services.map(|event| Change::Service(Box::new(event))).boxed()];
        for (place, target) in spec.targets.iter().enumerate() {
            changes.push(pods(&target.selector)?.map(move |event| Change::Pod(place, event)).boxed());
        }
        let from = spec.traffic.as_ref().and_then(|traffic| traffic.from.as_ref());
        changes.extend(from.map(pods).transpose()?.map(|events| events.map(Change::Caller).boxed()));
        let (listing, callers) = (vec![Default::default(); spec.targets.len()], from.map(|_| Mirror::default()));
        Ok((Surroundings { listing, callers, ..Surroundings::default() }, futures::stream::select_all(changes).boxed()))
    }

    /// Whether the namespace has opted in. None until everything has been read once.
    pub fn opted_in(&self) -> Option<bool> {
        let listed = self.listing.iter().all(|(_, complete)| *complete) && self.services.all().is_some();
        self.opted_in.filter(|_| listed && self.callers.as_ref().is_none_or(|callers| callers.all().is_some()))
    }

    pub fn services(&self) -> Vec<&Service> {
        self.services.all().into_iter().flatten().collect()
    }

    pub fn take(&mut self, change: Change, fleet: &mut Fleet, conductor: &mut Conductor) {
        match change {
            Change::OptedIn(opted_in) => self.opted_in = Some(opted_in),
            Change::Service(event) => self.services.follow(*event, |service| service),
            Change::Caller(event) => {
                let callers = self.callers.get_or_insert_default();
                callers.follow(*event, addresses);
                let mut addresses: Vec<IpAddr> = callers.all().into_iter().flatten().flatten().copied().collect();
                addresses.sort_unstable();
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

/// Those that are the pod's alone: not its node's, nor one that it has given up.
fn addresses(pod: Pod) -> Vec<IpAddr> {
    let on_node = pod.spec.is_some_and(|spec| spec.host_network == Some(true));
    let status = pod.status.filter(|status| !on_node && matches!(status.phase.as_deref(), Some("Pending" | "Running")));
    status
        .and_then(|status| status.pod_ips)
        .into_iter()
        .flatten()
        .filter_map(|address| address.ip.parse().ok())
        .collect()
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
