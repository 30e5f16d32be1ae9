//! What is known of the server's tools, from its lists and from the experiment, and which sources have listed them.

use std::{collections::HashMap, sync::Arc};

use hashlink::LruCache;
use mcpfault_protocol::{
    digest::Digest,
    link::{ListedTool, Plan},
};
use parking_lot::Mutex;

use crate::listing::MAX_TOOLS;

const MAX_SOURCES: usize = 10_000;

pub struct Tools {
    /// Whether each tool writes, where the experiment says.
    declared: HashMap<String, bool>,
    listed: Mutex<HashMap<String, Arc<ListedTool>>>,
    sources: Mutex<LruCache<Digest, ()>>,
}

impl Tools {
    pub fn new(plan: &Plan) -> Tools {
        let writes = |name: &String| Some((name.clone(), plan.experiment.tool(&plan.server, name)?.writes?));
        Tools {
            declared: plan.experiment.tools.iter().filter_map(|tool| writes(&tool.name)).collect(),
            listed: Mutex::default(),
            sources: Mutex::new(LruCache::new(MAX_SOURCES)),
        }
    }

    /// True if any of this was news.
    pub fn learn(&self, source: Digest, tools: &[ListedTool]) -> bool {
        let (mut listed, mut news) = (self.listed.lock(), self.sources.lock().insert(source, ()).is_none());
        for tool in tools {
            if listed.get(&tool.name).map_or(listed.len() < MAX_TOOLS, |known| **known != *tool) {
                listed.insert(tool.name.clone(), Arc::new(tool.clone()));
                news = true;
            }
        }
        news
    }

    pub fn get(&self, name: &str) -> Option<Arc<ListedTool>> {
        self.listed.lock().get(name).cloned()
    }

    /// Whether a tool writes: as the experiment says, or else as its server does.
    pub fn writes(&self, name: &str) -> Option<bool> {
        self.declared.get(name).copied().or_else(|| self.get(name)?.writes)
    }

    /// Whether its server says that a repeat does no harm.
    pub fn is_idempotent(&self, name: &str) -> bool {
        // `writes` in the experiment is how a user overrules a hint that is not to be trusted.
        !self.declared.contains_key(name) && self.get(name).is_some_and(|listed| listed.idempotent)
    }

    pub fn any_known(&self) -> bool {
        !self.sources.lock().is_empty()
    }

    pub fn listed_by(&self, source: Digest) -> bool {
        self.sources.lock().contains_key(&source)
    }
}
