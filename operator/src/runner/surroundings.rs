//! Watches what a run depends on: its namespace, its pods, their callers and their Services.

use std::{net::IpAddr, sync::Arc, time::Duration};

use anyhow::Context as _;
use futures::{Stream, StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::{Namespace, Pod, PodStatus, Service};
use kube::{
    Api, ResourceExt,
    api::ObjectMeta,
    runtime::watcher::{Config, Event},
};
use mcpfault_crds::{
    OPT_IN_LABEL,
    spec::{Selector, Spec},
};

use crate::{
    context::Context,
    watching::{states, watch},
};

pub enum Change {
    /// With its target's place.
    Pod(usize, Box<Event<Pod>>),
    /// The addresses that `traffic.from` stands for.
    Callers(Vec<IpAddr>),
    Services(Vec<Arc<Service>>),
    OptedIn(bool),
}

pub fn changes(context: &Context, namespace: &str, spec: &Spec) -> anyhow::Result<BoxStream<'static, Change>> {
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
    if let Some(from) = callers_selector(spec) {
        changes.push(callers(pods(from)?));
    }
    Ok(futures::stream::select_all(changes).boxed())
}

pub fn callers_selector(spec: &Spec) -> Option<&Selector> {
    spec.traffic.as_ref()?.from.as_ref()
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
        let api = api.clone();
        let namespace = namespace.clone();
        async move {
            tokio::time::sleep(pause).await;
            tokio::time::timeout(Duration::from_secs(2), api.get(&namespace)).await.ok()?.ok().map(read)
        }
    };
    futures::stream::iter(pauses).filter_map(poll).boxed()
}
