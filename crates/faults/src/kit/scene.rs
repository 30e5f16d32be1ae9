//! What a fault may know of a call, and which calls its `match` takes in.

use mcpfault_crds::matching::{Globs, Method};
use mcpfault_protocol::{digest::Digest, link::ListedTool, record::Remark};
use mcpfault_wire::request::Request;
use serde_json::Value;

use super::role::Role;

type ToolWrites = dyn Fn(&str) -> Option<bool> + Send + Sync;

/// A fault's `match.methods`, `match.tools` and `match.writes`.
pub struct Selection {
    pub methods: Vec<Method>,
    pub names: Globs,
    pub writes: Option<bool>,
    /// Whether the tool of this name writes, as far as is known just now.
    pub tool_writes: Box<ToolWrites>,
}

impl Selection {
    /// Whether it takes in the tool, prompt or resource of this name.
    pub fn takes(&self, name: &str) -> bool {
        self.takes_call(name, || self.only_reads(name))
    }

    /// The same for one call, which may only read though its tool can write.
    pub fn takes_call(&self, name: &str, only_reads: impl FnOnce() -> bool) -> bool {
        self.names.matches(name) && self.writes.is_none_or(|writes| writes != only_reads())
    }

    /// A tool with no annotations may write. Nothing but a tool does.
    fn only_reads(&self, name: &str) -> bool {
        let is_about_tools = self.methods.iter().any(|method| matches!(method, Method::CallTool | Method::ListTools));
        !is_about_tools || name.is_empty() || (self.tool_writes)(name) == Some(false)
    }

    /// Whether `list` is selected, or lists the things that a selected method calls.
    pub fn covers_list(&self, list: Method) -> bool {
        let item = match list {
            Method::ListTools => Method::CallTool,
            Method::ListResources => Method::ReadResource,
            Method::ListPrompts => Method::GetPrompt,
            Method::ListResourceTemplates => list,
            Method::CallTool | Method::ReadResource | Method::GetPrompt | Method::Initialize => return false,
        };
        self.methods.contains(&list) || self.methods.contains(&item)
    }
}

/// All that a fault may know of a call.
pub struct Scene<'a> {
    pub request: &'a Request,
    pub selection: &'a Selection,
    /// The tool as its server listed it. None if no list has shown it.
    pub listed: Option<&'a ListedTool>,
    /// Whether the call is known to change nothing.
    pub only_reads: bool,
    /// Whether any list of the server's tools has been seen.
    pub tools_known: bool,
    /// The last true result of the same request and credentials, kept only for a fault that `needs_earlier_result`.
    pub earlier: Option<&'a str>,
    /// Seeds the fault's random choices.
    pub draw: Digest,
    /// The experiment's.
    pub seed: u64,
}

impl Scene<'_> {
    pub(crate) fn rng(&self) -> fastrand::Rng {
        fastrand::Rng::with_seed(self.draw.0)
    }

    pub(crate) fn output_schema(&self) -> Option<Value> {
        serde_json::from_str(self.listed?.output_schema.as_ref()?).ok()
    }

    /// The role of a fault that answers with a result of its own making.
    pub(crate) fn answer_in_place(&self) -> Result<Role, Remark> {
        if self.request.wants_task { Err(Remark::TaskRequested) } else { Ok(Role::Answers { runs: false }) }
    }
}
