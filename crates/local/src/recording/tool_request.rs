//! What an agent asks of an MCP server, without what changes from one sending to the next.

use mcpfault_wire::{client::label, json};
use serde::{Deserialize, Serialize};

use super::JsonText;
use crate::secrets;

const CALL: &str = "tools/call";
const LIST_TOOLS: &str = "tools/list";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ToolRequest {
    pub method: String,
    /// In canonical form, with no `_meta` and no secret.
    pub params: JsonText,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RequestKind {
    /// It opens a connection, and says only what the client is.
    Greeting,
    /// It is about the server itself, as its list of tools is, and not about its data.
    AboutTheServer,
    Read,
    /// It reads or writes, as its tool and its arguments say.
    ToolCall,
    /// What cannot be told is a write.
    Unknown,
}

impl ToolRequest {
    pub fn new(method: &str, params: Option<&str>) -> ToolRequest {
        let mut request = ToolRequest { method: method.into(), params: JsonText::of("{}") };
        if let Some(params) = params.filter(|params| json::is_object(params))
            && request.kind() != RequestKind::Greeting
        {
            let params = json::canonical(&json::remove(params, "_meta"));
            secrets::learn_from_data(&params);
            request.params = JsonText::of(&secrets::hide(&params));
        }
        request
    }

    pub fn list_of_tools(cursor: Option<&str>) -> ToolRequest {
        ToolRequest::new(LIST_TOOLS, cursor.map(|cursor| format!(r#"{{"cursor":{cursor}}}"#)).as_deref())
    }

    pub fn lists_tools(&self) -> bool {
        self.method == LIST_TOOLS
    }

    pub fn kind(&self) -> RequestKind {
        match self.method.as_str() {
            CALL => RequestKind::ToolCall,
            "initialize" | "server/discover" => RequestKind::Greeting,
            LIST_TOOLS | "prompts/list" | "resources/templates/list" | "logging/setLevel" => {
                RequestKind::AboutTheServer
            }
            "resources/subscribe" | "resources/unsubscribe" => RequestKind::AboutTheServer,
            "resources/read" | "resources/list" | "prompts/get" | "completion/complete" => RequestKind::Read,
            "tasks/get" | "tasks/result" | "tasks/list" => RequestKind::Read,
            _ => RequestKind::Unknown,
        }
    }

    /// Its tool, prompt or resource.
    pub fn name(&self) -> Option<String> {
        let [name, uri] = json::pick(self.params.as_str(), ["name", "uri"]);
        json::string(name.or(uri)?).map(String::from)
    }

    /// What a message calls it: its tool, or else its method.
    pub fn label(&self) -> String {
        match self.name() {
            Some(tool) if self.kind() == RequestKind::ToolCall => label(&tool),
            _ => label(&self.method),
        }
    }

    /// A tool's arguments, or else all of its parameters.
    pub fn arguments(&self) -> &str {
        let params = self.params.as_str();
        if self.kind() == RequestKind::ToolCall { json::get(params, "arguments").unwrap_or("{}") } else { params }
    }

    /// Whether the two are equal in all but a tool's arguments.
    pub fn has_the_target_of(&self, other: &ToolRequest) -> bool {
        let target = |request: &ToolRequest| json::remove(request.params.as_str(), "arguments");
        self.method == other.method && target(self) == target(other)
    }
}
