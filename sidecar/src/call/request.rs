//! What is read of an MCP request, and of the client that sent it.

use std::{
    net::IpAddr,
    sync::{Arc, OnceLock},
};

use http::request::Parts;
use mcpfault_crds::{
    matching::Method,
    spec::{Conversation, Traffic},
};
use mcpfault_protocol::{sameness::Fingerprint, time::Time};
use mcpfault_wire::{
    envelope::{Message, Text},
    json,
};

use crate::fingerprint::{Envelope, Origin};

const MAX_NAME_CHARS: usize = 128;

#[derive(Debug)]
pub struct Client {
    pub address: IpAddr,
    pub session: Option<String>,
    pub conversation: Option<String>,
    /// From `traffic.agentHeader`.
    pub agent: Option<String>,
    /// From `initialize`.
    pub name: Option<Arc<str>>,
    /// Whether it speaks HTTP+SSE.
    pub is_legacy: bool,
    pub envelope: Envelope,
}

impl Client {
    pub fn new(
        address: IpAddr,
        session: Option<String>,
        name: Option<Arc<str>>,
        parts: &Parts,
        is_legacy: bool,
        traffic: &Traffic,
    ) -> Client {
        let headers = &parts.headers;
        let header = |name: &str| {
            headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes())).filter(|value| !value.is_empty())
        };
        let conversation = match &traffic.conversation {
            Some(Conversation::Header(name)) if name.eq_ignore_ascii_case("traceparent") => {
                header(name).and_then(|value| trace_id(&value))
            }
            Some(Conversation::Header(name)) => header(name).map(String::from),
            Some(Conversation::Session {}) => session.clone(),
            Some(Conversation::Source {}) => Some(address.to_string()),
            None => None,
        };
        let agent = traffic.agent_header.as_deref().and_then(header).map(|agent| short(&agent));
        let envelope = Envelope::copy(&parts.uri, headers, is_legacy);
        Client { address, session, conversation, agent, name, is_legacy, envelope }
    }

    /// Names one of this client's calls by its JSON-RPC id.
    pub fn key(&self, id: &str) -> CallKey {
        CallKey::new(self.address, self.session.as_deref(), id)
    }
}

/// A JSON-RPC id, with the session (or else the address) in which it means something.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallKey(String, String);

impl CallKey {
    pub fn new(address: IpAddr, session: Option<&str>, id: &str) -> CallKey {
        CallKey(session.map_or_else(|| address.to_string(), String::from), json::canonical(id))
    }
}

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
    pub arrived: Time,
    /// Made by whoever needs it first, which is the recorder unless the guard or a count does.
    pub fingerprint: OnceLock<Arc<Fingerprint>>,
}

impl Request {
    /// `message` must lie within `body`.
    pub fn read(body: &Text, message: &Message, method: Method, client: Arc<Client>) -> Option<Request> {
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
            arrived: Time::now(),
            fingerprint: OnceLock::new(),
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
        let by_trace = matches!(&traffic.conversation, Some(Conversation::Header(name)) if name.eq_ignore_ascii_case("traceparent"));
        let in_meta = || trace_id(&json::string(json::get(self.meta.as_str(), "traceparent")?)?);
        by_trace.then(in_meta).flatten().or_else(|| self.client.conversation.clone())
    }

    pub fn with_origin<T>(&self, traffic: &Traffic, read: impl FnOnce(Origin) -> T) -> T {
        let conversation = self.conversation(traffic);
        read(Origin {
            envelope: &self.client.envelope,
            address: self.client.address,
            session: self.client.session.as_deref(),
            conversation: conversation.as_deref(),
            meta: self.meta.as_str(),
        })
    }

    pub fn client_name(&self) -> Option<String> {
        let info = json::get(self.meta.as_str(), "io.modelcontextprotocol/clientInfo");
        info.and_then(client_name).or_else(|| self.client.name.as_deref().map(String::from))
    }

    /// The name as it may be stored. A URI can hold credentials, before its host or after its path.
    pub fn public_name(&self) -> String {
        if self.method != Method::ReadResource {
            return short(&self.name);
        }
        let uri = self.name.split(['?', '#']).next().unwrap_or_default();
        let (scheme, rest) = uri.split_at(uri.find("://").map_or(0, |at| at + 3));
        let user = rest.split('/').next().and_then(|host| host.rfind('@')).map_or(0, |at| at + 1);
        short(&format!("{scheme}{}", &rest[user..]))
    }

    #[cfg(test)]
    pub fn for_test(message: &serde_json::Value) -> Request {
        let (parts, ()) = http::Request::new(()).into_parts();
        let client = Client::new([127, 0, 0, 1].into(), None, None, &parts, false, &Traffic::default());
        let body = Text::from(message.to_string());
        let message = Message::new(body.as_str());
        Request::read(&body, &message, Method::parse(&message.method().unwrap()).unwrap(), Arc::new(client)).unwrap()
    }
}

/// The name in a `clientInfo`.
pub fn client_name(info: &str) -> Option<String> {
    json::string(json::get(info, "name")?).map(|name| short(&name)).filter(|name| !name.is_empty())
}

fn trace_id(traceparent: &str) -> Option<String> {
    traceparent.split('-').nth(1).map(String::from)
}

/// A name from traffic, fit to be a label.
fn short(name: &str) -> String {
    if name.len() <= MAX_NAME_CHARS && !name.contains(char::is_control) {
        return name.into();
    }
    name.chars().take(MAX_NAME_CHARS).map(|c| if c.is_control() { '\u{fffd}' } else { c }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_uri_has_no_credentials() {
        for (uri, stored) in
            [("db://me:secret@host/a@b?key=secret", "db://host/a@b"), ("file:///a#b", "file:///a"), ("urn:x", "urn:x")]
        {
            let request =
                Request::for_test(&serde_json::json!({"id": 1, "method": "resources/read", "params": {"uri": uri}}));
            assert_eq!(request.public_name(), stored);
        }
    }
}
