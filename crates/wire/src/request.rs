//! What is read of an MCP request.

use std::sync::{Arc, OnceLock};

use mcpfault_crds::{
    matching::Method,
    spec::{Conversation, Traffic},
};
use mcpfault_protocol::{sameness::Fingerprint, tasks::TaskId, time::Time};

use crate::{
    client::{self, Client, label, trace_id},
    envelope::{Message, Text},
    headers::Headers,
    json,
};

#[derive(Debug)]
pub struct Request {
    pub client: Arc<Client>,
    pub message: Text,
    pub id: Text,
    pub method: Method,
    /// The tool's or prompt's name, or the resource's URI. Empty for a list.
    pub name: String,
    /// For a list, its cursor. Empty if there are none.
    pub arguments: Text,
    pub meta: Text,
    /// Whether the client speaks revision 2026-07-28 or later.
    pub modern: bool,
    pub wants_task: bool,
    /// The name that its client gave in `initialize`.
    pub introduced_as: Option<Arc<str>>,
    /// The requests of a batch all have the same time.
    pub arrived: Time,
    /// The task whose model asked for it, where that is known for sure.
    pub task: Option<TaskId>,
    /// Made by whoever needs it first, which is the recorder unless the guard or a count does.
    pub fingerprint: OnceLock<Arc<Fingerprint>>,
    /// Set when the arguments are first read to tell whether the call writes.
    pub access: OnceLock<Access>,
}

/// What a call's arguments say that it does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    /// They say nothing, since the tool does one thing whatever they are.
    Unstated,
    /// They name an action, but its name does not show whether it writes.
    Unknown,
    Reads,
    Writes,
}

impl Access {
    pub fn writes(self) -> Option<bool> {
        match self {
            Access::Reads => Some(false),
            Access::Writes => Some(true),
            Access::Unstated | Access::Unknown => None,
        }
    }
}

impl Request {
    /// `message` must lie within `body`.
    pub fn read(body: &Text, message: &Message, method: Method, client: Arc<Client>, arrived: Time) -> Option<Request> {
        let [name, uri, arguments, cursor, meta, task] =
            json::pick(message.params.unwrap_or_default(), ["name", "uri", "arguments", "cursor", "_meta", "task"]);
        let (name, arguments) = match method {
            Method::CallTool | Method::GetPrompt => (json::string(name?)?, arguments),
            Method::ReadResource => (json::string(uri?)?, None),
            _ => ("".into(), cursor),
        };
        let text =
            |part: Option<&str>| part.filter(|part| *part != "null").map(|part| body.part(part)).unwrap_or_default();
        Some(Request {
            client,
            message: text(Some(message.text)),
            id: text(Some(message.id?)),
            method,
            name: name.into_owned(),
            arguments: text(arguments),
            meta: text(meta),
            modern: meta.is_some_and(|meta| json::get(meta, "io.modelcontextprotocol/protocolVersion").is_some()),
            wants_task: task.is_some_and(json::is_object),
            introduced_as: None,
            arrived,
            task: None,
            fingerprint: OnceLock::new(),
            access: OnceLock::new(),
        })
    }

    pub fn is_list(&self) -> bool {
        self.method.list_key().is_some()
    }

    pub fn is_cacheable(&self) -> bool {
        self.is_list() || self.method == Method::ReadResource
    }

    /// From 2026-07-28 a trace may be carried in `_meta` and not in a header.
    pub fn conversation(&self, traffic: &Traffic) -> Option<String> {
        match &traffic.conversation {
            Some(Conversation::Header(name)) if name.eq_ignore_ascii_case("traceparent") => self.trace_id(),
            _ => self.client.conversation(traffic),
        }
    }

    /// From the `traceparent` in `_meta`, or else from that header.
    pub fn trace_id(&self) -> Option<String> {
        let in_meta = json::get(self.meta.as_str(), "traceparent").and_then(json::string);
        let in_header = || trace_id(&self.client.headers.text("traceparent")?);
        in_meta.and_then(|traceparent| trace_id(&traceparent)).or_else(in_header)
    }

    /// As JSON. A client gives one to ask for notices of the request's progress.
    pub fn progress_token(&self) -> Option<&str> {
        json::get(self.meta.as_str(), "progressToken").filter(|token| *token != "null")
    }

    pub fn client_name(&self) -> Option<String> {
        let info = json::get(self.meta.as_str(), "io.modelcontextprotocol/clientInfo");
        info.and_then(client::name_in).or_else(|| self.introduced_as.as_deref().map(String::from))
    }

    /// The name as it may be stored. A URI can hold credentials, before its host or after its path.
    pub fn public_name(&self) -> String {
        if self.method != Method::ReadResource {
            return label(&self.name);
        }
        let uri = self.name.split(['?', '#']).next().unwrap_or_default();
        let (scheme, rest) = uri.split_at(uri.find("://").map_or(0, |at| at + 3));
        let authority = rest.split('/').next().unwrap_or_default();
        let host_at = authority.rfind('@').map_or(0, |at| at + 1);
        label(&format!("{scheme}{}", &rest[host_at..]))
    }

    /// A request from a client on this machine that sent these headers. For tests, here and in other crates.
    pub fn example(message: &serde_json::Value, headers: Headers) -> Option<Request> {
        let client = Client::new([127, 0, 0, 1].into(), "/mcp".into(), headers, Arc::new(()));
        let body = Text::from(message.to_string());
        let message = Message::new(body.as_str());
        Request::read(&body, &message, Method::parse(&message.method()?)?, Arc::new(client), Time::default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_uri_has_no_credentials() {
        for (uri, stored) in
            [("db://me:secret@host/a@b?key=secret", "db://host/a@b"), ("file:///a#b", "file:///a"), ("urn:x", "urn:x")]
        {
            let message = serde_json::json!({"id": 1, "method": "resources/read", "params": {"uri": uri}});
            let request = Request::example(&message, Headers::default()).unwrap();
            assert_eq!(request.public_name(), stored);
        }
    }
}
