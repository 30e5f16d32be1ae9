//! Watches that can be trusted again after the API server has been out of reach.

use std::{fmt::Debug, sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream::BoxStream};
use kube::{
    Api, Resource,
    runtime::{
        reflector,
        watcher::{self, Event},
    },
};
use serde::de::DeserializeOwned;

use crate::leader_election::Leadership;

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// It lists anew whenever the API server is back, since the old connection may stay silent for minutes.
pub fn watch<K>(leadership: &Leadership, api: Api<K>, config: watcher::Config) -> BoxStream<'static, Event<K>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let mut acquisitions = leadership.acquired.subscribe();
    let watches = futures::stream::repeat_with(move || {
        acquisitions.mark_unchanged();
        let mut acquisitions = acquisitions.clone();
        watcher::watcher(api.clone(), config.clone()).take_until(async move { acquisitions.changed().await.ok() })
    });
    let without_errors = |event: watcher::Result<Event<K>>| async move {
        if let Err(error) = &event {
            tracing::warn!(%error, "a watch failed");
            tokio::time::sleep(RETRY_AFTER).await;
        }
        event.ok()
    };
    watches.flatten().filter_map(without_errors).boxed()
}

/// All of the watched objects: once they have been listed, and anew after each change.
pub fn states<K>(events: impl Stream<Item = Event<K>> + Send + 'static) -> BoxStream<'static, Vec<Arc<K>>>
where
    K: Resource<DynamicType = ()> + Clone + Send + Sync + 'static,
{
    let (store, writer) = reflector::store();
    let state_after = move |event| {
        let is_listing = matches!(event, Ok(Event::Init | Event::InitApply(_)));
        let state = if is_listing { None } else { Some(store.state()) };
        std::future::ready(state)
    };
    reflector::reflector(writer, events.map(Ok)).filter_map(state_after).boxed()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;
    use kube::{ResourceExt, api::ObjectMeta};

    use super::*;

    #[tokio::test]
    async fn a_list_is_shown_only_when_whole_and_replaces_what_was_known() {
        let named = |name: &str| ConfigMap {
            metadata: ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() },
            ..ConfigMap::default()
        };
        let events = [
            Event::Init,
            Event::InitApply(named("a")),
            Event::InitDone,
            Event::Init,
            Event::InitApply(named("b")),
            Event::InitDone,
            Event::Delete(named("b")),
        ];
        let names = |state: Vec<Arc<ConfigMap>>| state.iter().map(|map| map.name_any()).collect::<String>();
        let seen: Vec<_> = states(futures::stream::iter(events)).map(names).collect().await;
        assert_eq!(seen, ["a", "b", ""]);
    }
}
