//! Which calls a fault's `match` selects.

use mcpfault_crds::matching::{Globs, Method};

type ToolWrites = dyn Fn(&str) -> Option<bool> + Send + Sync;

/// A fault's `match.methods`, `match.tools` and `match.writes`.
pub struct CallSelection {
    pub methods: Vec<Method>,
    pub names: Globs,
    pub writes: Option<bool>,
    /// Whether the tool of this name writes, as far as is known just now.
    pub tool_writes: Box<ToolWrites>,
}

impl CallSelection {
    /// Whether it includes the tool, prompt or resource of this name.
    pub fn includes(&self, name: &str) -> bool {
        self.includes_call(name, || self.only_reads(name))
    }

    /// Whether it includes one call, which may only read though its tool can write.
    pub fn includes_call(&self, name: &str, only_reads: impl FnOnce() -> bool) -> bool {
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
            Method::CallTool | Method::ReadResource | Method::GetPrompt | Method::Initialize | Method::Model => {
                return false;
            }
        };
        self.methods.contains(&list) || self.methods.contains(&item)
    }
}
