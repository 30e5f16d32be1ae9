//! The long-lived streams that clients listen on: for list-changed notices, and for every reply of legacy HTTP+SSE.

use std::{
    collections::HashMap,
    net::IpAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{HeaderMap, Uri, header};
use mcpfault_crds::matching::Method;
use mcpfault_wire::{
    envelope::{Message, Text},
    json,
    sse::Event,
};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{Connection, events::Expected, session_of};
use crate::call::{Delivery, Refusal};

const MAILBOX: usize = 1024;

/// Work for a stream, from another request.
pub enum Mail {
    /// The server has been sent this call, and will answer on the stream.
    Expect(Expected),
    /// The server turned down the call with this id.
    Refused(Text, Option<Refusal>),
    /// A reply of the proxy's own.
    Deliver(BoxFuture<'static, Delivery>),
    ListChanged(Method),
}

type Listening = (mpsc::Sender<Mail>, IpAddr, HeaderMap);

#[derive(Default)]
pub struct Streams {
    listening: Mutex<HashMap<u64, Listening>>,
    /// By session.
    legacy: Mutex<HashMap<String, Mailbox>>,
    last_id: AtomicU64,
}

#[derive(Clone)]
pub struct Mailbox {
    pub sender: mpsc::Sender<Mail>,
    /// False for a compressed stream that opened before the run: no fault could reach its calls.
    pub changeable: bool,
}

pub enum Legacy {
    No,
    Session(String, Mailbox),
    /// The reply will come on a stream that does not pass through this proxy.
    Unknown,
}

impl Streams {
    pub fn announce(&self, list: Method, concerns: impl Fn(IpAddr, &HeaderMap) -> bool) {
        for (mailbox, ..) in self.listening.lock().values().filter(|(_, source, headers)| concerns(*source, headers)) {
            drop(mailbox.try_send(Mail::ListChanged(list)));
        }
    }

    /// Whether a POST belongs to a legacy session, whose id is in the URL.
    pub fn legacy(&self, uri: &Uri, headers: &HeaderMap) -> Legacy {
        let session = legacy_session(uri.path_and_query().map_or("", |url| url.as_str()));
        if let Some(mailbox) = self.legacy.lock().get(session) {
            return Legacy::Session(session.into(), mailbox.clone());
        }
        let names_session =
            uri.query().is_some_and(|query| query.to_ascii_lowercase().replace('_', "").contains("sessionid="));
        if names_session && session_of(headers).is_none() { Legacy::Unknown } else { Legacy::No }
    }
}

/// The part of an endpoint URL that survives any rewriting of its path on the way here.
fn legacy_session(url: &str) -> &str {
    url.split_once('?').map_or_else(|| url.trim_end_matches('/').rsplit('/').next().unwrap_or(url), |(_, query)| query)
}

/// A stream's end of its mailbox, and what kind of stream it is.
pub struct Listener {
    connection: Arc<Connection>,
    id: u64,
    kind: Kind,
    sender: mpsc::Sender<Mail>,
    pub mailbox: mpsc::Receiver<Mail>,
    /// The request's, until the stream is ready for notices.
    headers: Option<HeaderMap>,
    pub session: Option<String>,
}

enum Kind {
    /// A GET with no sign of MCP. It is a legacy stream if it opens with `endpoint`. This is the client's `Host`.
    Unknown(String),
    Legacy,
    Standalone,
    Resumed,
    /// `subscriptions/listen`, with its id and the notifications that it asked for.
    Subscription {
        id: String,
        filter: String,
    },
}

impl Listener {
    pub fn for_get(connection: &Arc<Connection>, uri: &Uri, headers: HeaderMap) -> Listener {
        let host =
            uri.authority().map(|host| host.as_str()).or(headers.get(header::HOST).and_then(|host| host.to_str().ok()));
        let kind = match headers.contains_key(super::SESSION) || headers.contains_key("mcp-protocol-version") {
            true if headers.contains_key("last-event-id") => Kind::Resumed,
            true => Kind::Standalone,
            false => Kind::Unknown(host.unwrap_or_default().into()),
        };
        let mut listener = Listener::new(connection, kind, headers);
        if !listener.is_unknown() {
            listener.open_to_notices();
        }
        listener
    }

    pub fn for_subscription(connection: &Arc<Connection>, request: &Message, headers: HeaderMap) -> Option<Listener> {
        let kind = Kind::Subscription { id: request.id?.into(), filter: request.param("notifications")?.into() };
        Some(Listener::new(connection, kind, headers))
    }

    fn new(connection: &Arc<Connection>, kind: Kind, headers: HeaderMap) -> Listener {
        let (sender, mailbox) = mpsc::channel(MAILBOX);
        let id = connection.sidecar.streams.last_id.fetch_add(1, Relaxed);
        Listener {
            connection: connection.clone(),
            id,
            kind,
            sender,
            mailbox,
            session: session_of(&headers),
            headers: Some(headers),
        }
    }

    pub fn is_unknown(&self) -> bool {
        matches!(self.kind, Kind::Unknown(_))
    }

    pub fn is_resumed(&self) -> bool {
        matches!(self.kind, Kind::Resumed)
    }

    /// A subscription takes no notice before the server's acknowledgement, which is its first message.
    pub fn open_to_notices(&mut self) {
        if let Some(headers) = self.headers.take() {
            self.connection
                .sidecar
                .streams
                .listening
                .lock()
                .insert(self.id, (self.sender.clone(), self.connection.source, headers));
        }
    }

    /// Takes the `endpoint` event of a legacy stream. Returns another event if the client is to get that instead.
    pub fn open_legacy(&mut self, endpoint: &Event, changeable: bool) -> Option<Bytes> {
        let url = String::from_utf8_lossy(&endpoint.data()).trim().to_owned();
        let kind = std::mem::replace(&mut self.kind, Kind::Legacy);
        self.session = Some(legacy_session(&url).into());
        self.connection
            .sidecar
            .streams
            .legacy
            .lock()
            .insert(legacy_session(&url).into(), Mailbox { sender: self.sender.clone(), changeable });
        self.open_to_notices();
        let Kind::Unknown(host) = kind else { return None };
        self.connection.upstream.through_proxy(&url, &host).map(|url| endpoint.with_data(url.as_bytes()))
    }

    /// The notice that a list has changed, if this stream takes such notices.
    pub fn list_changed(&self, list: Method) -> Option<Bytes> {
        let name = list.list_key()?;
        let params = match &self.kind {
            Kind::Subscription { id, filter } => {
                json::get(filter, &format!("{name}ListChanged")).filter(|wanted| *wanted == "true")?;
                format!(r#","params":{{"_meta":{{"io.modelcontextprotocol/subscriptionId":{id}}}}}"#)
            }
            _ => String::new(),
        };
        Some(Event::message(
            format!(r#"{{"jsonrpc":"2.0","method":"notifications/{name}/list_changed"{params}}}"#).as_bytes(),
        ))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let streams = &self.connection.sidecar.streams;
        streams.listening.lock().remove(&self.id);
        if let Some(session) = self.session.as_ref().filter(|_| matches!(self.kind, Kind::Legacy)) {
            let mut legacy = streams.legacy.lock();
            if legacy.get(session).is_some_and(|mailbox| mailbox.sender.same_channel(&self.sender)) {
                legacy.remove(session);
            }
        }
    }
}
