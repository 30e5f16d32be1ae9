//! The guard's reading of a server's tool calls, for whoever has to judge calls outside a run, as a recording does.

use std::sync::Arc;

use mcpfault_crds::{experiment::Experiment, matching::Method, spec::Protocol};
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    link::Plan,
    sameness::{Fingerprint, names::ToolName},
    time::Time,
};
use mcpfault_wire::{
    client::Client,
    envelope::{self, Message, Text},
    request::Request,
};

use crate::{context::RunContext, listing};

/// It takes every call for one person's. In place of the time, each call and result has a `step`, in any unit.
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
        CallReader {
            context: RunContext::new(plan, Arc::default()),
            client: Arc::new(Client::on_stdio(String::new(), Arc::new(()))),
        }
    }

    /// Takes in a result of `tools/list`.
    pub fn learn_tools(&self, result: &str) {
        self.context.tools.learn(Digest::default(), &listing::tools(result));
    }

    /// Takes in a tool's result. A value that a result supplied by a call's step names an object in that call, and is
    /// not the model's own wording.
    pub fn learn_result(&self, params: &str, result: &str, step: usize) {
        let request = self.request(params, step);
        let Some(Request { name, arguments, arrived, .. }) = &request else { return };
        self.context.recent_results.add(name, arguments.as_str(), &envelope::result("0", result), *arrived);
    }

    /// `params`, here and below, are those of a `tools/call`. What cannot be told is a write.
    pub fn only_reads(&self, params: &str) -> bool {
        self.request(params, 0).is_some_and(|request| self.context.only_reads(&request))
    }

    /// Whether the experiment, the server, its arguments or its name say that it writes.
    pub fn plainly_writes(&self, params: &str) -> bool {
        let Some(request) = self.request(params, 0) else { return false };
        self.context.tools.call_writes(&request).unwrap_or_else(|| ToolName::new(&request.name).plainly_writes())
    }

    pub fn is_idempotent(&self, tool: &str) -> bool {
        self.context.tools.is_idempotent(tool)
    }

    /// None if the call names no tool.
    pub fn fingerprint(&self, params: &str, step: usize) -> Option<Fingerprint> {
        Some(self.context.read_fingerprint(&self.request(params, step)?))
    }

    fn request(&self, params: &str, step: usize) -> Option<Request> {
        let body = Text::from(format!(r#"{{"id":0,"params":{params}}}"#));
        Request::read(&body, &Message::new(body.as_str()), Method::CallTool, self.client.clone(), Time(step as i64))
    }
}
