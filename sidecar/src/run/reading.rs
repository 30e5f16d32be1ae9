//! What a run makes of a request, with all that it knows of the tool.

use std::sync::Arc;

use mcpfault_crds::matching::Method;
use mcpfault_engine::fingerprint::{self, Reading};
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    sameness::{Fingerprint, names::ToolName},
};

use super::Run;
use crate::call::Request;

impl Run {
    /// It is made once, so that the guard, the counters and the record all have the same.
    pub fn fingerprint(&self, request: &Request) -> Arc<Fingerprint> {
        request.fingerprint.get_or_init(|| Arc::new(self.read_fingerprint(request))).clone()
    }

    /// Afresh, for a request that belongs to a later run.
    pub fn read_fingerprint(&self, request: &Request) -> Fingerprint {
        let is_tool = request.method == Method::CallTool;
        let listed = self.tools.get(&request.name).filter(|_| is_tool);
        let may_write = is_tool && self.tools.writes(&request.name) != Some(false);
        let was_supplied = |string: &str| may_write && self.recent_results.supplied(string, request.arrived);
        let conversation = request.conversation(&self.experiment().traffic);
        {
            let origin = origin_of(request, conversation.as_deref());
            let reading = Reading {
                server: &self.plan.server,
                method: request.method,
                name: &request.name,
                arguments: request.arguments.as_str(),
                origin,
                listed: listed.as_deref(),
                was_supplied: &was_supplied,
            };
            fingerprint::read(&reading, self.experiment(), self.plan.key)
        }
    }

    pub fn caller(&self, request: &Request, key: HashKey) -> Digest {
        let traffic = &self.experiment().traffic;
        let conversation = request.conversation(traffic);
        let sender = origin_of(request, conversation.as_deref()).sender(&self.plan.server, traffic, key);
        fingerprint::caller(&sender, conversation.as_deref(), request.client.address, key)
    }

    /// Whether a tool only reads: as the experiment or its server says, or else by its name.
    pub fn only_reads(&self, tool: &str) -> bool {
        self.tools.writes(tool).map_or_else(|| ToolName::new(tool).plainly_reads(), |writes| !writes)
    }

    pub fn is_status_tool(&self, name: &str) -> bool {
        self.experiment().tools.iter().flat_map(|tool| tool.status_tools.iter().flatten()).any(|status| status == name)
    }
}

fn origin_of<'a>(request: &'a Request, conversation: Option<&'a str>) -> fingerprint::Origin<'a> {
    fingerprint::Origin { client: &request.client, conversation, meta: request.meta.as_str() }
}
