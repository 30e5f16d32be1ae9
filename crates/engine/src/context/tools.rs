//! What is known of the server's tools, from its lists and from the experiment, and which sources have listed them.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use hashlink::LruCache;
use mcpfault_crds::{matching::Method, spec::Tool};
use mcpfault_protocol::{
    digest::Digest,
    link::{ListedTool, Plan},
};
use mcpfault_wire::request::{Access, Request};
use parking_lot::Mutex;

use crate::{access::CallOperation, listing::MAX_TOOLS};

const MAX_SOURCES: usize = 10_000;

pub struct ToolCatalog {
    /// What the experiment says of each tool.
    declared: HashMap<String, Tool>,
    /// Whether any of them is known to write.
    has_a_writer: AtomicBool,
    listed: Mutex<HashMap<String, Arc<ListedTool>>>,
    sources: Mutex<LruCache<Digest, ()>>,
}

impl ToolCatalog {
    pub fn new(plan: &Plan) -> ToolCatalog {
        let tool_spec =
            |tool: &Tool| Some((tool.name.clone(), plan.experiment.tool(&plan.server, &tool.name)?.clone()));
        ToolCatalog {
            declared: plan.experiment.tools.iter().filter_map(tool_spec).collect(),
            has_a_writer: plan.experiment.tools.iter().any(|tool| tool.writes == Some(true)).into(),
            listed: Mutex::default(),
            sources: Mutex::new(LruCache::new(MAX_SOURCES)),
        }
    }

    /// Takes in a page of `tools/list`. True if the source or any of the tools was new or has changed.
    pub fn learn(&self, source: Digest, tools: &[ListedTool]) -> bool {
        let mut listed = self.listed.lock();
        let mut has_changed = self.sources.lock().insert(source, ()).is_none();
        for tool in tools {
            let should_store = match listed.get(&tool.name) {
                Some(known) => **known != *tool,
                None => listed.len() < MAX_TOOLS,
            };
            if should_store {
                self.has_a_writer.fetch_or(tool.is_taken_to_write(), Ordering::Relaxed);
                listed.insert(tool.name.clone(), Arc::new(tool.clone()));
                has_changed = true;
            }
        }
        has_changed
    }

    /// The tool that a request calls, as its server listed it. None for any other method.
    pub fn listing_for(&self, request: &Request) -> Option<Arc<ListedTool>> {
        if request.method == Method::CallTool { self.get(&request.name) } else { None }
    }

    pub fn get(&self, name: &str) -> Option<Arc<ListedTool>> {
        self.listed.lock().get(name).cloned()
    }

    /// Whether a tool writes: as the experiment says, or else as its server does.
    pub fn writes(&self, name: &str) -> Option<bool> {
        self.declared.get(name).and_then(|tool_spec| tool_spec.writes).or_else(|| self.get(name)?.writes)
    }

    /// Whether a call writes: as its arguments say if its tool can do both, or else as its tool does.
    pub fn call_writes(&self, request: &Request) -> Option<bool> {
        if request.method != Method::CallTool {
            return Some(false);
        }
        match self.writes(&request.name) {
            Some(false) => Some(false),
            of_the_tool => access(request).writes().or(of_the_tool),
        }
    }

    /// Whether a call is known to change nothing.
    pub fn only_reads(&self, request: &Request) -> bool {
        self.call_writes(request) == Some(false)
    }

    pub fn has_a_writer(&self) -> bool {
        self.has_a_writer.load(Ordering::Relaxed)
    }

    /// Whether a repeat does no harm: as the experiment says, or else as its server does.
    pub fn is_idempotent(&self, name: &str) -> bool {
        match self.declared.get(name) {
            Some(Tool { idempotent: Some(is_idempotent), .. }) => *is_idempotent,
            // `writes` in the experiment overrules a hint that is not to be trusted.
            Some(Tool { writes: Some(_), .. }) => false,
            _ => self.get(name).is_some_and(|listed| listed.idempotent),
        }
    }

    pub fn any_known(&self) -> bool {
        !self.sources.lock().is_empty()
    }

    pub fn listed_by(&self, source: Digest) -> bool {
        self.sources.lock().contains_key(&source)
    }
}

/// What a call's arguments say of whether it writes. The answer is cached in the request, since it may take parsing SQL.
pub fn access(request: &Request) -> Access {
    *request.access.get_or_init(|| access_by(CallOperation::of(&request.name, request.arguments.as_str()).as_ref()))
}

/// None unless a call's arguments say whether it writes.
pub fn operation_of(request: &Request) -> Option<CallOperation> {
    if request.access.get().is_some_and(|access| access.writes().is_none()) {
        return None;
    }
    let operation = CallOperation::of(&request.name, request.arguments.as_str());
    let access = request.access.get_or_init(|| access_by(operation.as_ref()));
    if access.writes().is_some() { operation } else { None }
}

fn access_by(operation: Option<&CallOperation>) -> Access {
    let Some(operation) = operation else { return Access::Unstated };
    match operation.writes() {
        Some(true) => Access::Writes,
        Some(false) => Access::Reads,
        None => Access::Unknown,
    }
}
