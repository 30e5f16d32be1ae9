//! Follows the labels of namespaces. An operator that has only Roles cannot watch them, and polls its own.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, future::try_join_all, stream::BoxStream};
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, ResourceExt,
    core::{Selector, SelectorExt},
    runtime::watcher::{Config, Event},
};
use mcpfault_cluster::attach::is_opted_in;
use tokio::time::{sleep, timeout};

use crate::{
    context::Context,
    watching::{states, watch},
};

const ASK_EVERY: Duration = Duration::from_millis(500);
const ASK_TIMEOUT: Duration = Duration::from_secs(2);

/// Whether the namespace has opted in to experiments, each time that it is read.
pub fn opt_in(context: &Context, namespace: &str) -> BoxStream<'static, bool> {
    let api = Api::<Namespace>::all(context.client.clone());
    if !context.install.namespaces.is_empty() {
        return polled(api, vec![namespace.into()]).map(|own| own.iter().all(is_opted_in)).boxed();
    }
    let events = watch(&context.leadership, api, Config::default().fields(&format!("metadata.name={namespace}")));
    let opt_in_after = |event| match event {
        Event::Apply(namespace) | Event::InitApply(namespace) => Some(is_opted_in(&namespace)),
        _ => None,
    };
    events.filter_map(move |event| std::future::ready(opt_in_after(event))).boxed()
}

/// The names of those that match, of the ones that this operator works in.
pub fn matching(context: &Context, selector: Selector) -> BoxStream<'static, BTreeSet<String>> {
    let api = Api::<Namespace>::all(context.client.clone());
    if context.install.namespaces.is_empty() {
        let names = |all: Vec<Arc<Namespace>>| all.iter().map(|namespace| namespace.name_any()).collect();
        return states(watch(&context.leadership, api, Config::default().labels_from(&selector))).map(names).boxed();
    }
    let names = move |all: Vec<Namespace>| {
        all.iter().filter(|namespace| selector.matches(namespace.labels())).map(ResourceExt::name_any).collect()
    };
    polled(api, context.install.namespaces.clone()).map(names).boxed()
}

/// A round in which one cannot be read gives nothing.
fn polled(api: Api<Namespace>, names: Vec<String>) -> impl Stream<Item = Vec<Namespace>> {
    let pauses = std::iter::once(Duration::ZERO).chain(std::iter::repeat(ASK_EVERY));
    futures::stream::iter(pauses).filter_map(move |pause| {
        let (api, names) = (api.clone(), names.clone());
        async move {
            sleep(pause).await;
            let reading = try_join_all(names.iter().map(|name| api.get(name)));
            timeout(ASK_TIMEOUT, reading).await.ok()?.ok()
        }
    })
}
