//! Watches that can be trusted again after the API server has been out of reach.

use std::{collections::HashMap, fmt::Debug, time::Duration};

use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Resource, ResourceExt,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;

use crate::lead::Leadership;

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// It lists anew whenever the API server is back, since the old connection may stay silent for minutes.
pub fn watch<K>(lead: &Leadership, api: Api<K>, config: watcher::Config) -> BoxStream<'static, Event<K>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let mut renewals = lead.renewed.subscribe();
    let watches = futures::stream::repeat_with(move || {
        renewals.mark_unchanged();
        let mut renewals = renewals.clone();
        watcher::watcher(api.clone(), config.clone()).take_until(async move { renewals.changed().await.ok() })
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

/// What is wanted of each watched object, by its UID.
pub struct Mirror<T> {
    /// None until they have been listed.
    known: Option<HashMap<String, T>>,
    listed: HashMap<String, T>,
}

impl<T> Default for Mirror<T> {
    fn default() -> Self {
        Mirror { known: None, listed: HashMap::new() }
    }
}

impl<T> Mirror<T> {
    pub fn follow<K: Resource>(&mut self, event: Event<K>, wanted: impl Fn(K) -> T) {
        let uid = |object: &K| object.uid().unwrap_or_default();
        match event {
            Event::Init => self.listed.clear(),
            Event::InitApply(object) => drop(self.listed.insert(uid(&object), wanted(object))),
            Event::InitDone => self.known = Some(std::mem::take(&mut self.listed)),
            Event::Apply(object) => drop(self.known.get_or_insert_default().insert(uid(&object), wanted(object))),
            Event::Delete(object) => drop(self.known.get_or_insert_default().remove(&uid(&object))),
        }
    }

    pub fn all(&self) -> Option<impl Iterator<Item = &T>> {
        self.known.as_ref().map(HashMap::values)
    }
}
