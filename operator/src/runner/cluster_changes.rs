//! Watches what a run depends on: its namespace, its pods, their callers and their Services.

use std::{net::IpAddr, sync::Arc};

use anyhow::Context as _;
use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::{
    Api, ResourceExt,
    runtime::watcher::{Config, Event},
};
use mcpfault_crds::spec::Spec;

use super::{callers, namespaces};
use crate::{
    context::Context,
    watching::{states, watch},
};

pub enum ClusterChange {
    /// With its target's index in `spec.targets`.
    Pod(usize, Box<Event<Pod>>),
    /// The addresses that `traffic.from` stands for.
    Callers(Vec<IpAddr>),
    Services(Vec<Arc<Service>>),
    OptedIn(bool),
}

pub fn changes(
    context: &Arc<Context>,
    namespace: &str,
    spec: &Spec,
) -> anyhow::Result<BoxStream<'static, ClusterChange>> {
    let services = watch(&context.leadership, Api::namespaced(context.client.clone(), namespace), Config::default());
    let opted_in = namespaces::opt_in(context, namespace);
    let mut changes =
        vec![opted_in.map(ClusterChange::OptedIn).boxed(), states(services).map(ClusterChange::Services).boxed()];
    for (target_index, target) in spec.targets.iter().enumerate() {
        let selector = target.selector.parsed().context("a selector must not be empty")?;
        let api = Api::<Pod>::namespaced(context.client.clone(), namespace);
        let without_managed_fields = |event: Event<Pod>| event.modify(|pod| pod.managed_fields_mut().clear());
        let pods =
            watch(&context.leadership, api, Config::default().labels_from(&selector)).map(without_managed_fields);
        changes.push(pods.map(move |event| ClusterChange::Pod(target_index, Box::new(event))).boxed());
    }
    if let Some(traffic) = &spec.traffic
        && traffic.selects_callers()
    {
        changes.push(callers::addresses(context, namespace, traffic)?.map(ClusterChange::Callers).boxed());
    }
    Ok(futures::stream::select_all(changes).boxed())
}
