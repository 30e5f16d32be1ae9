//! One HTTP request and its response. Whatever is not an MCP message of a running experiment is only relayed.

mod body;
mod client_names;
mod events;
pub mod lane;
mod post;
mod respond;
mod streams;
mod watcher;

use std::{net::IpAddr, sync::Arc};

use http::{HeaderMap, Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use mcpfault_protocol::link::Unread;
use parking_lot::Mutex;

use self::events::Events;
pub use self::{body::Body, client_names::ClientNames, streams::Streams};
use mcpfault_wire::encoding::Encoding;

use crate::{BoxError, Sidecar, net::Upstream, run::Run};

const SESSION: &str = "mcp-session-id";

type Reply = Result<Response<Body>, BoxError>;

/// A client's connection, and ours to the server on its behalf.
pub struct Connection {
    pub sidecar: Arc<Sidecar>,
    pub source: IpAddr,
    pub upstream: Upstream,
    /// The request with which the lane handed the connection over, if it had been admitted by then.
    admitted: Mutex<Option<Box<post::Admitted>>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Json,
    Events,
    Other,
}

impl Format {
    pub fn of(headers: &HeaderMap) -> Format {
        let value = headers.get(header::CONTENT_TYPE).map_or(&[][..], |value| value.as_bytes());
        let media = value.split(|byte| *byte == b';').next().unwrap_or_default().trim_ascii();
        if media.eq_ignore_ascii_case(b"application/json") {
            Format::Json
        } else if media.eq_ignore_ascii_case(b"text/event-stream") {
            Format::Events
        } else {
            Format::Other
        }
    }
}

impl Connection {
    pub fn new(sidecar: Arc<Sidecar>, source: IpAddr, upstream: Upstream) -> Arc<Connection> {
        Arc::new(Connection { sidecar, source, upstream, admitted: Mutex::default() })
    }

    pub async fn exchange(self: Arc<Self>, request: Request<Incoming>) -> Reply {
        self.upstream.converge();
        let admitted = self.admitted.lock().take();
        if let Some(admitted) = admitted {
            let (parts, body) = request.into_parts();
            body.collect().await?;
            return admitted.send(&self, parts, None).await;
        }
        let headers = request.headers();
        let run = self.sidecar.run.load_full().filter(|run| run.covers(self.source, headers));
        match (request.method(), run) {
            (&Method::POST, Some(run)) if may_be_json(headers) => post::handle(self, run, request).await,
            (_, Some(run)) if session_of(headers).is_some_and(|session| run.has_expired(&session)) => {
                Ok(respond::status(404, None))
            }
            (&Method::DELETE, Some(run)) => self.end_session(&run, request).await,
            (&Method::GET, _) => self.listen(request).await,
            _ => self.relay(request.map(Body::from)).await,
        }
    }

    async fn relay(&self, request: Request<Body>) -> Reply {
        Ok(self.forward(request).await?.map(Body::from))
    }

    /// A late commit needs its session. Some clients end theirs after every call, so the server is told only afterwards.
    async fn end_session(&self, run: &Run, request: Request<Incoming>) -> Reply {
        let commits =
            session_of(request.headers()).map(|session| run.late_commits.in_session(&session)).unwrap_or_default();
        if commits.is_empty() {
            return self.relay(request.map(Body::from)).await;
        }
        let (mut parts, _) = request.into_parts();
        let body = Body::replacing(&mut parts.headers, Default::default());
        let upstream = self.upstream.another();
        self.sidecar.connections.spawn(async move {
            for done in commits {
                done.cancelled().await;
            }
            drop(upstream.send(Request::from_parts(parts, body)).await);
        });
        Ok(respond::status(200, None))
    }

    async fn forward(&self, mut request: Request<Body>) -> Result<Response<Incoming>, BoxError> {
        let client = request.headers().contains_key(header::UPGRADE).then(|| hyper::upgrade::on(&mut request));
        let mut response = self.upstream.send(request).await?;
        if let Some(client) = client.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS) {
            self.sidecar.note_unread(Unread::Upgraded, self.source);
            let server = hyper::upgrade::on(&mut response);
            self.sidecar.connections.spawn(async move {
                if let Ok((client, server)) = tokio::try_join!(client, server) {
                    drop(tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await);
                }
            });
        }
        Ok(response)
    }

    /// A GET may open a stream that outlasts runs, so it is followed even when there is none.
    async fn listen(self: Arc<Self>, request: Request<Incoming>) -> Reply {
        let wants_events = request.headers().get_all(header::ACCEPT).iter().any(|accept| {
            [&b"event-stream"[..], b"*/*"].iter().any(|sign| memchr::memmem::find(accept.as_bytes(), sign).is_some())
        });
        let asked = wants_events.then(|| (request.uri().clone(), request.headers().clone()));
        let response = self.forward(request.map(Body::from)).await?;
        let is_stream = response.status() == StatusCode::OK && Format::of(response.headers()) == Format::Events;
        let (Some((uri, headers)), Ok(encoding), true) = (asked, Encoding::of(response.headers()), is_stream) else {
            return Ok(response.map(Body::from));
        };
        let (mut parts, body) = response.into_parts();
        // A compressed stream can be changed later only if it goes out plain from its start.
        let may_fault =
            self.sidecar.run.load().as_ref().is_some_and(|run| run.may_fault() && run.covers(self.source, &headers));
        let rewrite =
            !parts.headers.contains_key(header::CONTENT_LENGTH) && (encoding == Encoding::Identity || may_fault);
        if rewrite && encoding != Encoding::Identity {
            body::forget_body(&mut parts.headers);
        }
        let mut events = Events::new(self.clone(), Some((body, encoding)), rewrite);
        events.listen(streams::Listener::for_get(&self, &uri, headers));
        Ok(Response::from_parts(parts, events.into_body(Vec::new())))
    }
}

fn may_be_json(headers: &HeaderMap) -> bool {
    Format::of(headers) == Format::Json || !headers.contains_key(header::CONTENT_TYPE)
}

fn session_of(headers: &HeaderMap) -> Option<String> {
    headers.get(SESSION).map(|session| String::from_utf8_lossy(session.as_bytes()).into_owned())
}

fn client_of(source: IpAddr, uri: &http::Uri, headers: &HeaderMap) -> crate::call::Client {
    let url = uri.path_and_query().map_or("", |url| url.as_str());
    let headers = headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    crate::call::Client::new(source, url.into(), headers.collect(), Arc::new(()))
}
