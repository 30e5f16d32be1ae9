//! Who sent a message, as far as its transport can say.

use std::{
    any::Any,
    net::{IpAddr, Ipv4Addr},
    sync::Arc,
};

use mcpfault_crds::spec::{Conversation, Traffic};
use mcpfault_protocol::{digest::HashKey, sameness::Sender};
use parking_lot::Mutex;

use crate::{headers::Headers, json};

pub const SESSION_HEADER: &str = "mcp-session-id";
const MAX_LABEL_CHARS: usize = 128;

/// The sender of a request. Requests that differ only in their bodies may share one `Client`.
#[derive(Debug)]
pub struct Client {
    pub address: IpAddr,
    /// The path and the query.
    pub url: String,
    pub headers: Headers,
    pub session: Option<String>,
    /// Whether it speaks HTTP+SSE, on which the URL names the session.
    pub is_legacy: bool,
    /// Whether it speaks through the server's standard input and output, where there are no headers and no statuses.
    pub is_stdio: bool,
    /// What its transport needs to send the server a message in this client's name. Nothing else looks inside.
    pub transport: Arc<dyn Any + Send + Sync>,
    /// The cached result of `Client::sender`, with the key that its hashes were made with.
    sender: Mutex<Option<(HashKey, Sender)>>,
}

impl Client {
    pub fn new(address: IpAddr, url: String, headers: Headers, transport: Arc<dyn Any + Send + Sync>) -> Client {
        let session = headers.text(SESSION_HEADER).map(String::from);
        Client {
            address,
            url,
            headers,
            session,
            is_legacy: false,
            is_stdio: false,
            transport,
            sender: Mutex::default(),
        }
    }

    /// Each process of the server is a session.
    pub fn on_stdio(session: String, transport: Arc<dyn Any + Send + Sync>) -> Client {
        let client = Client::new(Ipv4Addr::LOCALHOST.into(), String::new(), Headers::default(), transport);
        Client { session: Some(session), is_stdio: true, ..client }
    }

    /// The same client, now known to speak HTTP+SSE.
    pub fn in_legacy_session(&self, session: &str) -> Client {
        let copy = Client::new(self.address, self.url.clone(), self.headers.clone(), self.transport.clone());
        Client { session: Some(session.into()), is_legacy: true, ..copy }
    }

    /// Who the headers and URL say that the client is. `read` is called only for the first request, and again when a
    /// new run brings a new key.
    pub fn sender(&self, key: HashKey, read: impl FnOnce() -> Sender) -> Sender {
        let mut cached = self.sender.lock();
        cached.take_if(|(cached_key, _)| *cached_key != key);
        let (_, sender) = cached.get_or_insert_with(|| (key, read()));
        sender.clone()
    }

    /// The id of the client's conversation, read from where `traffic.conversation` says.
    pub fn conversation(&self, traffic: &Traffic) -> Option<String> {
        match traffic.conversation.as_ref()? {
            Conversation::Header(name) => {
                let value = self.headers.text(name).filter(|value| !value.is_empty())?;
                if name.eq_ignore_ascii_case("traceparent") { trace_id(&value) } else { Some(value.into()) }
            }
            Conversation::Session {} => self.session.clone(),
            Conversation::Source {} => Some(self.address.to_string()),
        }
    }

    /// The agent's name, read from the header that `traffic.agentHeader` names.
    pub fn agent(&self, traffic: &Traffic) -> Option<String> {
        let agent = self.headers.text(traffic.agent_header.as_deref()?)?;
        if agent.is_empty() { None } else { Some(label(&agent)) }
    }

    pub fn accepts_events(&self) -> bool {
        let allows = |accept: &[u8]| {
            [&b"event-stream"[..], b"*/*"].iter().any(|sign| memchr::memmem::find(accept, sign).is_some())
        };
        self.headers.all("accept").any(allows)
    }

    /// Names one of this client's calls by its JSON-RPC id.
    pub fn key(&self, id: &str) -> CallKey {
        let scope = self.session.clone().unwrap_or_else(|| self.address.to_string());
        CallKey { scope, id: json::canonical(id) }
    }

    /// Whether a JSON-RPC id means the same call to both.
    pub fn shares_ids_with(&self, other: &Client) -> bool {
        self.session == other.session && (self.session.is_some() || self.address == other.address)
    }
}

/// A JSON-RPC id, with the session (or else the address) in which it means something.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallKey {
    scope: String,
    id: String,
}

/// The name in a `clientInfo`.
pub fn name_in(info: &str) -> Option<String> {
    json::string(json::get(info, "name")?).map(|name| label(&name)).filter(|name| !name.is_empty())
}

pub(crate) fn trace_id(traceparent: &str) -> Option<String> {
    traceparent.split('-').nth(1).map(String::from)
}

/// A name from traffic, fit to be a label.
pub fn label(name: &str) -> String {
    if name.len() <= MAX_LABEL_CHARS && !name.contains(char::is_control) {
        return name.into();
    }
    name.chars().take(MAX_LABEL_CHARS).map(|c| if c.is_control() { '\u{fffd}' } else { c }).collect()
}
