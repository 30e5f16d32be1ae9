//! The guard's reading of a server's tool calls, for whoever has to judge calls outside a run, as a recording does.

use std::sync::Arc;

use mcpfault_crds::{experiment::Experiment, matching::Method, spec::Protocol};
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    link::Plan,
    sameness::Fingerprint,
    time::Time,
};
use mcpfault_wire::{
    client::Client,
    envelope::{self, Message, Text},
    request::Request,
};

use crate::{context::RunContext, listing};

/// It takes every call for one person's.
pub struct CallReader {
    context: RunContext,
    client: Arc<Client>,
}

impl CallReader {
    /// Only the experiment's `tools` count.
    pub fn new(experiment: Experiment, server: &str) -> CallReader {
        let plan = Plan {
            run: String::new(),
            experiment,
            key: HashKey::from_seed(0),
            server: server.into(),
            protocol: Protocol::Mcp,
            pod: None,
            callers: Vec::new(),
        };
        CallReader { context: RunContext::new(plan), client: Arc::new(Client::on_stdio(String::new(), Arc::new(()))) }
    }

    /// Takes in a result of `tools/list`.
    pub fn learn_tools(&self, result: &str) {
        self.context.tools.learn(Digest::default(), &listing::tools(result));
    }

    /// Takes in a tool's result. A value that a result supplied names an object, and is not the model's own wording.
    pub fn learn_result(&self, params: &str, result: &str) {
        let request = self.request(params);
        let Some(Request { name, arguments, .. }) = &request else { return };
        self.context.recent_results.add(name, arguments.as_str(), &envelope::result("0", result), Time::default());
    }

    /// `params`, here and below, are those of a `tools/call`. What cannot be told is a write.
    pub fn only_reads(&self, params: &str) -> bool {
        self.request(params).is_some_and(|request| self.context.only_reads(&request))
    }

    pub fn is_idempotent(&self, tool: &str) -> bool {
        self.context.tools.is_idempotent(tool)
    }

    /// None if the call names no tool.
    pub fn fingerprint(&self, params: &str) -> Option<Fingerprint> {
        Some(self.context.read_fingerprint(&self.request(params)?))
    }

    fn request(&self, params: &str) -> Option<Request> {
        let body = Text::from(format!(r#"{{"id":0,"params":{params}}}"#));
        Request::read(&body, &Message::new(body.as_str()), Method::CallTool, self.client.clone(), Time::default())
    }
}
