//! What a run makes of a request, with all that it knows of the tool. The recorder's thread reads this too.

pub mod copied;
pub mod recent;
pub mod tools;

use std::{
    fmt,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use mcpfault_crds::{
    experiment::{Experiment, Fault},
    matching::{Globs, Method},
};
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    hidden::WriteStatus,
    link::{CallingAgent, Plan},
    record::{Call, Outcome},
    sameness::Fingerprint,
    time::Time,
};
use mcpfault_wire::{
    client::Client,
    envelope::{Message, ReplyKind},
    request::Request,
};

use self::{
    copied::CopiedArguments,
    recent::{RecentResult, RecentResults},
    tools::ToolCatalog,
};
use crate::{
    access::CallOperation,
    failure,
    fingerprint::{self, FingerprintInput, NameHints, RequestOrigin},
};

pub struct RunContext {
    /// As it first came. Its faults and callers may have been edited since.
    pub plan: Plan,
    pub(crate) tools: Arc<ToolCatalog>,
    pub(crate) recent_results: RecentResults,
    copied_arguments: Arc<CopiedArguments>,
    /// For each stage, the tools that each of its faults names.
    faulted_tools: Vec<Vec<Globs>>,
    stages_begun: AtomicUsize,
}

impl fmt::Debug for RunContext {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.plan.run)
    }
}

impl RunContext {
    pub(crate) fn new(plan: Plan, copied_arguments: Arc<CopiedArguments>) -> RunContext {
        let tools_of = |fault: &Fault| Globs::new(fault.matching.tools.as_deref());
        let stages = plan.experiment.stages.iter();
        RunContext {
            tools: Arc::new(ToolCatalog::new(&plan)),
            recent_results: RecentResults::default(),
            copied_arguments,
            faulted_tools: stages.map(|stage| stage.faults.iter().map(tools_of).collect()).collect(),
            stages_begun: AtomicUsize::new(0),
            plan,
        }
    }

    pub(crate) fn note_stage(&self, index: usize) {
        self.stages_begun.fetch_max(index + 1, Ordering::Relaxed);
    }

    pub fn experiment(&self) -> &Experiment {
        &self.plan.experiment
    }

    /// An address as records name it.
    pub fn source(&self, address: IpAddr) -> Digest {
        self.plan.key.digest(&[b"source", address.to_string().as_bytes()])
    }

    /// `client_name` is the MCP client's own.
    pub(crate) fn agent(&self, client: &Client, client_name: impl FnOnce() -> Option<String>) -> CallingAgent {
        if let Some(name) = client.agent(&self.experiment().traffic) {
            return CallingAgent { name, address: None };
        }
        let name = client_name().unwrap_or_else(|| Call::UNKNOWN_AGENT.into());
        CallingAgent { name, address: self.plan.pod.is_some().then_some(client.address) }
    }

    /// It is made once, so that the guard, the counters and the record all have the same.
    pub(crate) fn fingerprint(&self, request: &Request) -> Arc<Fingerprint> {
        let counting = |argument: &str, id: &str| {
            self.count_value(request, argument, id);
            self.was_given(request, argument, id)
        };
        request.fingerprint.get_or_init(|| Arc::new(self.read_with(request, &counting))).clone()
    }

    /// Bypasses the request's cached fingerprint, which may have been made with a later run's key.
    pub(crate) fn read_fingerprint(&self, request: &Request) -> Fingerprint {
        self.read_with(request, &|argument, id| self.was_given(request, argument, id))
    }

    fn read_with(&self, request: &Request, was_given: &dyn Fn(&str, &str) -> bool) -> Fingerprint {
        let is_tool = request.method == Method::CallTool;
        let listed = self.tools.listing_for(request);
        let operation = if is_tool { tools::operation_of(request) } else { None };
        let may_write = !self.only_reads(request);
        let was_supplied = |string: &str| may_write && self.a_read_supplied(string, request.arrived);
        let conversation = request.conversation(&self.experiment().traffic);
        let input = FingerprintInput {
            server: &self.plan.server,
            method: request.method,
            name: &request.name,
            arguments: request.arguments.as_str(),
            origin: origin_of(request, conversation.as_deref()),
            listed: listed.as_deref(),
            may_write,
            reads_by_arguments: operation.as_ref().is_some_and(|operation| operation.writes() == Some(false)),
            sql: match &operation {
                Some(CallOperation::Sql(sql)) => Some(sql),
                _ => None,
            },
            was_supplied: &was_supplied,
            was_given,
        };
        let mut fingerprint = fingerprint::read(&input, self.experiment(), self.plan.key);
        fingerprint.sender.task = request.task.map(Digest);
        fingerprint
    }

    /// Whether the agent got the id in this argument from a result, here or perhaps on another pod.
    fn was_given(&self, write: &Request, argument: &str, id: &str) -> bool {
        self.copied_arguments.includes(&write.name, argument)
            || self.recent_results.latest_mention(id, write.arrived).is_some()
    }

    /// Learns whether agents copy this argument from reads. A local run sees all its server's results, and need not.
    fn count_value(&self, write: &Request, argument: &str, id: &str) {
        // After a fault, an agent may look for an id of its own making, and then send that id again.
        if self.plan.pod.is_none() || self.may_have_faulted(&write.name) {
            return;
        }
        let mention = self.recent_results.latest_mention(id, write.arrived);
        let was_read = mention.is_some_and(|recent| self.is_of_a_read(&recent));
        self.copied_arguments.count(&write.name, argument, was_read);
    }

    fn may_have_faulted(&self, tool: &str) -> bool {
        let begun = self.faulted_tools.iter().take(self.stages_begun.load(Ordering::Relaxed));
        begun.flatten().any(|tools| tools.matches(tool))
    }

    /// Only reads count, because a write's result may just echo a value that the model made up.
    fn a_read_supplied(&self, string: &str, until: Time) -> bool {
        self.recent_results.supplying(string, until).iter().any(|recent| self.is_of_a_read(recent))
    }

    fn is_of_a_read(&self, recent: &RecentResult) -> bool {
        let operation = CallOperation::of(recent.tool(), recent.arguments());
        let by_arguments = operation.and_then(|operation| operation.writes());
        seems_to_read(recent.tool(), by_arguments.or_else(|| self.tools.writes(recent.tool())))
    }

    pub(crate) fn caller(&self, request: &Request, key: HashKey) -> Digest {
        let traffic = &self.experiment().traffic;
        let conversation = request.conversation(traffic);
        let sender = origin_of(request, conversation.as_deref()).sender(&self.plan.server, traffic, key);
        fingerprint::caller(&sender, conversation.as_deref(), request.client.address, key)
    }

    /// An agent's key to its model says nothing of whom it is serving, so only a conversation or the address counts.
    pub(crate) fn model_caller(&self, client: &Client, key: HashKey) -> Digest {
        key.caller(&client.conversation(&self.experiment().traffic).unwrap_or_else(|| client.address.to_string()))
    }

    /// The digest that a call's record has as its `request`.
    pub(crate) fn request_digest(&self, request: &Request) -> Digest {
        fingerprint::request(&self.fingerprint(request), self.caller(request, self.plan.key), self.plan.key)
    }

    /// Whether a call only reads: as far as that is known, or else by its tool's name.
    pub(crate) fn only_reads(&self, request: &Request) -> bool {
        seems_to_read(&request.name, self.tools.call_writes(request))
    }

    pub(crate) fn is_status_tool(&self, name: &str) -> bool {
        self.experiment().tools.iter().flat_map(|tool| tool.status_tools.iter().flatten()).any(|status| status == name)
    }

    /// What a tool's reply says became of its call.
    pub(crate) fn fate_of(&self, request: &Request, message: &str) -> WriteStatus {
        let reply = Some(Arc::from(message));
        let message = Message::new(message);
        let tool_spec = self.experiment().tool(&self.plan.server, &request.name);
        let only_reads = self.only_reads(request);
        match message.kind() {
            ReplyKind::Final(Outcome::Ok) => {
                let has_failed = failure::says_it_failed(message.result.unwrap_or_default(), tool_spec, only_reads);
                if !has_failed {
                    WriteStatus::Ran { reply }
                } else if failure::is_a_guess(tool_spec) {
                    WriteStatus::SeemsFailed { reply }
                } else {
                    WriteStatus::Failed { reply }
                }
            }
            ReplyKind::Final(_) => WriteStatus::Failed { reply },
            ReplyKind::InputRequired => WriteStatus::Failed { reply: None },
            ReplyKind::Task(_) => WriteStatus::Unknown,
        }
    }
}

pub(crate) fn seems_to_read(tool: &str, writes: Option<bool>) -> bool {
    match writes {
        Some(writes) => !writes,
        None => NameHints::for_tool(tool).plainly_reads,
    }
}

fn origin_of<'a>(request: &'a Request, conversation: Option<&'a str>) -> RequestOrigin<'a> {
    RequestOrigin { client: &request.client, conversation, meta: request.meta.as_str() }
}
