//! Watches the addresses that `traffic.from` and `traffic.fromNamespaces` stand for.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use anyhow::Context as _;
use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::{Pod, PodStatus};
use kube::{Api, api::ObjectMeta, runtime::watcher::Config};
use mcpfault_crds::spec::{Selector, Traffic};
use tokio_stream::StreamMap;

use super::namespaces;
use crate::{
    context::Context,
    watching::{states, watch},
};

type StartWatch = Box<dyn Fn(&str) -> AddressStream + Send>;
type AddressStream = BoxStream<'static, Vec<IpAddr>>;

/// All of them, in order: once every namespace's pods have been listed, and anew after each change.
pub fn addresses(context: &Arc<Context>, own_namespace: &str, traffic: &Traffic) -> anyhow::Result<AddressStream> {
    let parsed = |selector: &Selector| selector.parsed().context("a selector must not be empty");
    let pods = match &traffic.from {
        Some(from) => Config::default().labels_from(&parsed(from)?),
        None => Config::default(),
    };
    let namespaces = match &traffic.from_namespaces {
        Some(selector) => namespaces::matching(context, parsed(selector)?),
        None => futures::stream::iter([BTreeSet::from([own_namespace.to_owned()])]).boxed(),
    };
    let context = context.clone();
    Ok(watch_across(namespaces, move |namespace| watch_namespace(&context, namespace, pods.clone())))
}

/// Keeps one watch for each of the namespaces, as they come and go.
fn watch_across(
    namespaces: BoxStream<'static, BTreeSet<String>>,
    start_watch: impl Fn(&str) -> AddressStream + Send + 'static,
) -> AddressStream {
    let watches = CallerWatches {
        namespaces,
        start_watch: Box::new(start_watch),
        streams: StreamMap::new(),
        listed: BTreeMap::new(),
        has_listed_all: false,
    };
    futures::stream::unfold(watches, async |mut watches| Some((watches.next().await?, watches))).boxed()
}

struct CallerWatches {
    namespaces: BoxStream<'static, BTreeSet<String>>,
    start_watch: StartWatch,
    streams: StreamMap<String, AddressStream>,
    listed: BTreeMap<String, Vec<IpAddr>>,
    /// Whether every namespace has once been listed. From then on, a new namespace that is slow to be listed holds
    /// up no other's changes.
    has_listed_all: bool,
}

impl CallerWatches {
    async fn next(&mut self) -> Option<Vec<IpAddr>> {
        loop {
            tokio::select! {
                Some(wanted) = self.namespaces.next() => self.keep_only(&wanted),
                Some((namespace, addresses)) = self.streams.next() => drop(self.listed.insert(namespace, addresses)),
                else => return None,
            }
            if self.streams.keys().all(|namespace| self.listed.contains_key(namespace)) {
                self.has_listed_all = true;
            }
            if self.has_listed_all {
                let all: BTreeSet<_> = self.listed.values().flatten().copied().collect();
                return Some(all.into_iter().collect());
            }
        }
    }

    fn keep_only(&mut self, wanted: &BTreeSet<String>) {
        let watched: BTreeSet<String> = self.streams.keys().cloned().collect();
        for gone in watched.difference(wanted) {
            self.streams.remove(gone);
            self.listed.remove(gone);
        }
        for new in wanted.difference(&watched) {
            self.streams.insert(new.clone(), (self.start_watch)(new));
        }
    }
}

fn watch_namespace(context: &Context, namespace: &str, pods: Config) -> AddressStream {
    let events = watch(&context.leadership, Api::<Pod>::namespaced(context.client.clone(), namespace), pods);
    let all = |pods: Vec<Arc<Pod>>| pods.iter().flat_map(|pod| addresses_of(pod)).collect();
    states(events.map(|event| event.modify(keep_only_addresses))).map(all).boxed()
}

/// There may be thousands of callers, and each is kept for as long as the run lasts.
fn keep_only_addresses(pod: &mut Pod) {
    let is_on_node = pod.spec.as_ref().is_some_and(|spec| spec.host_network == Some(true));
    let status = pod.status.take().unwrap_or_default();
    let is_alive = matches!(status.phase.as_deref(), Some("Pending" | "Running"));
    // Only those that are the pod's alone: not its node's, nor one that it has given up.
    let pod_ips = if is_alive && !is_on_node { status.pod_ips } else { None };
    *pod = Pod {
        metadata: ObjectMeta { name: pod.metadata.name.take(), ..ObjectMeta::default() },
        spec: None,
        status: Some(PodStatus { pod_ips, ..PodStatus::default() }),
    };
}

fn addresses_of(pod: &Pod) -> impl Iterator<Item = IpAddr> {
    let listed = pod.status.iter().flat_map(|status| status.pod_ips.iter().flatten());
    listed.filter_map(|address| address.ip.parse().ok())
}

#[cfg(test)]
mod tests {
    use futures::{channel::mpsc, stream};

    use super::*;

    #[tokio::test]
    async fn the_callers_follow_their_namespaces_and_are_first_given_whole() {
        let (choose, namespaces) = mpsc::unbounded();
        let one_pod = |namespace: &str| {
            let address = IpAddr::from([10, 0, 0, namespace.parse().unwrap()]);
            stream::iter([vec![address]]).chain(stream::pending()).boxed()
        };
        let mut callers = watch_across(namespaces.boxed(), one_pod).map(|all| format!("{all:?}"));

        choose.unbounded_send(["2".into(), "1".into()].into()).unwrap();
        assert_eq!(callers.next().await.unwrap(), "[10.0.0.1, 10.0.0.2]");
        choose.unbounded_send(["2".into()].into()).unwrap();
        assert_eq!(callers.next().await.unwrap(), "[10.0.0.2]");
        choose.unbounded_send([].into()).unwrap();
        assert_eq!(callers.next().await.unwrap(), "[]");
    }
}
