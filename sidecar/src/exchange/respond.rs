//! Builds the response to a POST from the server's, from the proxy's own replies, or from both.
#![expect(clippy::vec_box, reason = "a call is large, and moves on from these lists by its box")]

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{HeaderValue, Response, StatusCode, header, response::Parts};
use hyper::body::Incoming;
use mcpfault_faults::Role;
use mcpfault_protocol::link::Unread;
use mcpfault_wire::{
    encoding::Encoding,
    envelope::{self, Message, Text},
};

use super::{
    Body, Connection, Format, Reply,
    body::{self, NotWhole, Whole},
    events::{Events, Expected, Out},
    streams::Listener,
    watcher::{Watcher, is_refusal},
};
use crate::call::{Call, Delivery};

pub const CUT: &str = "a fault cut the connection";
/// The most events that are kept back while a fault keeps a response's head from going out.
const MAX_KEPT_BACK: usize = 256;

/// The calls of one POST that have no reply yet.
pub struct Pending {
    pub batch: bool,
    /// Those that the server gets.
    pub calls: Vec<Box<Call>>,
    /// Those that it does not, each with the reply to put through its faults.
    pub own: Vec<(Box<Call>, Text)>,
    pub listener: Option<Listener>,
}

impl Pending {
    pub fn new(batch: bool) -> Pending {
        Pending { batch, calls: Vec::new(), own: Vec::new(), listener: None }
    }

    pub fn is_empty(&self) -> bool {
        self.calls.is_empty() && self.own.is_empty()
    }

    pub fn is_plain(&self) -> bool {
        self.own.is_empty() && self.calls.iter().all(|call| call.is_plain())
    }

    fn any(&self, test: impl Fn(Role) -> bool) -> bool {
        self.calls.iter().chain(self.own.iter().map(|(call, _)| call)).any(|call| call.has_role(&test))
    }
}

pub fn status(code: u16, retry_after: Option<Duration>) -> Response<Body> {
    let (mut parts, ()) = Response::new(()).into_parts();
    parts.status = StatusCode::from_u16(code).unwrap_or(StatusCode::SERVICE_UNAVAILABLE);
    parts.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    parts.headers.extend(retry_after.map(|wait| (header::RETRY_AFTER, wait.as_secs().into())));
    if parts.status == StatusCode::UNAUTHORIZED {
        parts.headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static(r#"Bearer error="invalid_token""#));
    }
    let body = Body::replacing(&mut parts.headers, parts.status.canonical_reason().unwrap_or("Error").into());
    Response::from_parts(parts, body)
}

pub fn first_half(bytes: Bytes) -> Bytes {
    bytes.slice(..bytes.len() / 2)
}

pub async fn from_proxy(connection: &Arc<Connection>, pending: Pending) -> Reply {
    from_messages(connection, Response::new(()).into_parts().0, None, Vec::new(), pending).await
}

pub async fn from_server(connection: &Arc<Connection>, response: Response<Incoming>, mut pending: Pending) -> Reply {
    let (status, format, encoding) =
        (response.status(), Format::of(response.headers()), Encoding::of(response.headers()));
    match (format, encoding) {
        _ if pending.is_empty() && pending.listener.is_none() => Ok(response.map(Body::from)),
        _ if is_refusal(status) || (pending.is_plain() && pending.listener.is_none()) => {
            Ok(watched(connection, response, pending))
        }
        // Only notifications were left of a batch.
        _ if pending.calls.is_empty() && pending.listener.is_none() => from_proxy(connection, pending).await,
        (Format::Events, Ok(encoding)) => {
            let (mut parts, body) = response.into_parts();
            let rewrite = !pending.is_plain() || (pending.listener.is_some() && encoding == Encoding::Identity);
            if rewrite {
                body::forget_body(&mut parts.headers);
            }
            let mut events = Events::new(connection.clone(), Some((body, encoding)), rewrite);
            pending.listener.take().into_iter().for_each(|listener| events.listen(listener));
            from_events(parts, events, pending).await
        }
        (Format::Json, Ok(encoding)) if !pending.is_plain() => from_json(connection, response, encoding, pending).await,
        _ => Ok(watched(connection, response, pending)),
    }
}

fn watched(connection: &Arc<Connection>, response: Response<Incoming>, pending: Pending) -> Response<Body> {
    let length = http_body::Body::size_hint(response.body()).lower();
    let watcher = Watcher::new(connection, (response.status(), response.headers(), length), pending.calls);
    response.map(|body| Body::watched(body, watcher))
}

/// Ends calls whose reply cannot be read or, with no reason, broke off.
pub fn give_up(connection: &Connection, why: Option<Unread>, calls: impl IntoIterator<Item = Box<Call>>) {
    why.inspect(|why| connection.sidecar.note_unread(*why, connection.source));
    calls.into_iter().for_each(|call| if why.is_some() { call.unread() } else { call.stream_ended(false) });
}

/// The call that a message answers. An error that names no request is about the only one.
pub fn take_call(calls: &mut Vec<Box<Call>>, message: &Message) -> Option<Box<Call>> {
    let place = match message.answers() {
        Some(id) => calls.iter().position(|call| envelope::same_id(call.reply_id.as_str(), id))?,
        None => (message.error.is_some() && calls.len() == 1).then_some(0)?,
    };
    Some(calls.remove(place))
}

async fn from_json(
    connection: &Arc<Connection>,
    response: Response<Incoming>,
    encoding: Encoding,
    pending: Pending,
) -> Reply {
    let (budget, (parts, body)) = (&connection.sidecar.budget, response.into_parts());
    let (why, body) = match Body::read(body, budget).await {
        Ok(whole) => {
            let read = encoding.decoder(budget).decode(&whole.data).and_then(Text::of).and_then(|body| {
                Ok(envelope::messages(&body)?.0.iter().map(|message| body.part(message.text)).collect())
            });
            match read {
                Ok(messages) => return from_messages(connection, parts, Some(whole), messages, pending).await,
                Err(why) => (Some(why), whole.into()),
            }
        }
        Err(NotWhole::TooLarge(body)) => (Some(Unread::TooLarge), body),
        Err(NotWhole::Broken(body)) => (None, body),
    };
    give_up(connection, why, pending.calls);
    Ok(Response::from_parts(parts, body))
}

/// Responds with the server's `messages` and the proxy's own. If no fault changes any, the `original` body goes out.
async fn from_messages(
    connection: &Arc<Connection>,
    mut parts: Parts,
    original: Option<Whole>,
    messages: Vec<Text>,
    mut pending: Pending,
) -> Reply {
    let as_events =
        pending.batch && pending.any(Role::holds) && !pending.any(|role| matches!(role, Role::Breaks { .. }));
    let mut deliveries: Vec<BoxFuture<Delivery>> = Vec::new();
    for text in messages {
        deliveries.push(match take_call(&mut pending.calls, &Message::new(text.as_str())) {
            Some(call) => call.settle(text, false).boxed(),
            None => std::future::ready(Delivery::Message { text, changed: false }).boxed(),
        });
    }
    give_up(connection, None, pending.calls);
    let original = original.filter(|_| pending.own.is_empty());
    deliveries.extend(pending.own.into_iter().map(|(call, reply)| call.settle(reply, false).boxed()));
    // One JSON body would make the whole batch wait for the call that is held.
    if as_events {
        let mut events = Events::new(connection.clone(), None, true);
        deliveries.into_iter().for_each(|delivery| events.deliver(delivery));
        body::forget_body(&mut parts.headers);
        parts.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("text/event-stream"));
        return Ok(Response::from_parts(parts, events.into_body(Vec::new())));
    }
    let (mut texts, mut any_changed, mut cut) = (Vec::new(), false, false);
    for delivery in futures::future::join_all(deliveries).await {
        let (text, changed) = match delivery {
            Delivery::Message { text, changed } => (text, changed),
            Delivery::Status { code, retry_after } => return Ok(status(code, retry_after)),
            Delivery::Cut(text) => (text.ok_or(CUT).inspect(|_| cut = true)?, true),
        };
        any_changed |= changed;
        texts.push(text);
    }
    if let Some(original) = original.filter(|_| !any_changed) {
        return Ok(Response::from_parts(parts, original.into()));
    }
    let data = match &texts[..] {
        [only] if !pending.batch => only.bytes().clone(),
        texts => format!("[{}]", texts.iter().map(Text::as_str).collect::<Vec<_>>().join(",")).into(),
    };
    parts.headers.entry(header::CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
    let body = Body::replacing(&mut parts.headers, data.clone());
    Ok(Response::from_parts(parts, if cut { Body::failing(first_half(data), CUT.into()) } else { body }))
}

async fn from_events(parts: Parts, mut events: Events, pending: Pending) -> Reply {
    let quiet = pending.calls.iter().any(|call| call.keeps_head_back(pending.batch));
    pending.calls.into_iter().for_each(|call| events.expect(Expected { call, post: None }));
    pending.own.into_iter().for_each(|(call, reply)| events.deliver(call.settle(reply, true).boxed()));
    events.begun = !quiet;
    let mut kept = Vec::new();
    while quiet && !events.is_settled() && kept.len() < MAX_KEPT_BACK {
        let Some(out) = events.next().await else { break };
        let asks = matches!(out, Out::Question(_));
        // Keep-alive comments are worth nothing late.
        if !matches!(&out, Out::Bytes(bytes) if bytes.starts_with(b":") || bytes.trim_ascii().is_empty()) {
            kept.push(out);
        }
        if asks {
            break;
        }
    }
    match kept.iter().position(|out| matches!(out, Out::Status(_))).map(|place| kept.swap_remove(place)) {
        Some(Out::Status(response)) => Ok(*response),
        _ => Ok(Response::from_parts(parts, events.into_body(kept))),
    }
}
