//! A POST during a run: reads its messages, and sends the server those that no fault keeps from it.

use std::{borrow::Cow, sync::Arc};

use bytes::Bytes;
use futures::FutureExt;
use http::{HeaderMap, request::Parts};
use hyper::body::Incoming;
use mcpfault_crds::matching::Method;
use mcpfault_faults::{Role, cursor};
use mcpfault_protocol::{digest::Digest, link::Unread, time::Time};
use mcpfault_wire::{
    encoding::Encoding,
    envelope::{self, Message, Text},
    json,
};
use tokio::sync::{mpsc, oneshot};

use super::{
    Body, ClientNames, Connection, Reply,
    body::{NotWhole, Whole},
    events::Expected,
    respond::{self, Pending},
    session_of,
    streams::{Legacy, Listener, Mail},
};
use crate::{
    call::{Arrival, Call, Client, Refusal, Request, Resend},
    run::{Run, parking::Awaited},
};

/// A POST whose calls have been counted, and given their faults.
pub struct Admitted {
    run: Arc<Run>,
    client: Arc<Client>,
    body: Bytes,
    pending: Pending,
    forwarded: Forwarded,
    legacy: Option<mpsc::Sender<Mail>>,
    /// For an `initialize`: what tells the client apart if it is given no session, and its name.
    name: Option<(Digest, String)>,
}

pub async fn handle(connection: Arc<Connection>, run: Arc<Run>, request: http::Request<Incoming>) -> Reply {
    let (parts, body) = request.into_parts();
    let whole = match Body::read(body, &connection.sidecar.request_budget).await {
        Ok(whole) => whole,
        Err(NotWhole::TooLarge(body)) => return relay_unread(&connection, parts, body, Some(Unread::TooLarge)).await,
        Err(NotWhole::Broken(body)) => return relay_unread(&connection, parts, body, None).await,
    };
    match Box::pin(admit(&connection, run, &parts, whole.data.clone())).await {
        Ok(admitted) => admitted.send(&connection, parts, whole.trailers).await,
        Err(why) => relay_unread(&connection, parts, whole.into(), why).await,
    }
}

/// Has had no effect if it fails. The error says what to count the request as, if anything.
pub async fn admit(
    connection: &Arc<Connection>,
    run: Arc<Run>,
    parts: &Parts,
    body: Bytes,
) -> Result<Box<Admitted>, Option<Unread>> {
    let (sidecar, headers) = (&connection.sidecar, &parts.headers);
    let (session, legacy) = match sidecar.streams.legacy(&parts.uri, headers) {
        Legacy::No => (session_of(headers), None),
        Legacy::Session(session, mailbox) if mailbox.changeable || !run.may_fault() => {
            (Some(session), Some(mailbox.sender))
        }
        Legacy::Session(..) | Legacy::Unknown => return Err(Some(Unread::UnknownStream)),
    };
    let counted = |why| Some(why).filter(|_| headers.contains_key(http::header::CONTENT_TYPE));
    let decoded = Encoding::of(headers).and_then(|encoding| encoding.decoder(&sidecar.request_budget).decode(&body));
    let text = decoded.and_then(Text::of).map_err(counted)?;
    let (messages, batch) = envelope::messages(&text).map_err(counted)?;
    let name_key = ClientNames::key(session.as_deref(), connection.source, headers);
    let introduced_as = sidecar.clients.get(name_key);
    let client = super::client_of(connection.source, &parts.uri, headers);
    let client = Client { session, is_legacy: legacy.is_some(), ..client };
    let mut post = Post {
        connection,
        run: &run,
        client: Arc::new(client),
        pending: Pending::new(batch),
        name: None,
        introduced_as,
    };
    let forwarded = post.admit(parts, legacy.is_some(), &text, &messages).await;
    let Post { client, pending, name, .. } = post;
    Ok(Box::new(Admitted { run, client, body, pending, forwarded, legacy, name: name.map(|name| (name_key, name)) }))
}

impl Admitted {
    /// Whether both it and its response go through unchanged, and need only be watched.
    pub fn is_plain(&self) -> bool {
        let on_its_own = self.legacy.is_none() && self.pending.listener.is_none();
        self.pending.is_plain() && matches!(self.forwarded, Forwarded::All) && on_its_own && !self.has_expired()
    }

    fn has_expired(&self) -> bool {
        self.pending.is_empty() && self.client.session.as_ref().is_some_and(|session| self.run.has_expired(session))
    }

    pub fn forwarded(&mut self) {
        self.pending.calls.iter_mut().for_each(|call| call.forwarded());
    }

    /// Says that no response is coming.
    pub fn failed(self) {
        self.pending.calls.into_iter().for_each(|call| call.stream_ended(false));
    }

    /// Takes the response's headers, and gives the calls that wait for its body.
    pub fn answered(self, connection: &Connection, headers: &HeaderMap) -> Pending {
        if let Some((sessionless, name)) = self.name {
            let key = session_of(headers).map(|session| ClientNames::key(Some(&session), connection.source, headers));
            connection.sidecar.clients.remember(key.unwrap_or(sessionless), name);
        }
        self.pending
    }

    pub async fn send(
        mut self: Box<Self>,
        connection: &Arc<Connection>,
        mut parts: Parts,
        trailers: Option<Box<HeaderMap>>,
    ) -> Reply {
        let expired = self.has_expired();
        if expired || !self.pending.is_plain() {
            connection.upstream.diverge();
        }
        if expired {
            return Ok(respond::status(404, None));
        }
        if self
            .pending
            .own
            .iter()
            .any(|(call, _)| call.has_role(|role| matches!(role, Role::Breaks { runs: false, .. })))
        {
            return Box::pin(respond::from_proxy(connection, self.pending)).await;
        }
        let body = match &self.forwarded {
            Forwarded::All => Some(Whole { data: std::mem::take(&mut self.body), trailers }.into()),
            Forwarded::These(texts) if texts.is_empty() => None,
            Forwarded::These(texts) if self.pending.batch => {
                Some(Body::replacing(&mut parts.headers, format!("[{}]", texts.join(",")).into()))
            }
            Forwarded::These(texts) => Some(Body::replacing(&mut parts.headers, texts.concat().into())),
        };
        self.forwarded();
        let request = body.map(|body| http::Request::from_parts(parts, body));
        if let Some(mailbox) = self.legacy {
            self.name.into_iter().for_each(|(key, name)| connection.sidecar.clients.remember(key, name));
            return Box::pin(via_stream(connection, request, self.pending, mailbox)).await;
        }
        let Some(request) = request else { return Box::pin(respond::from_proxy(connection, self.pending)).await };
        match Box::pin(connection.forward(request)).await {
            Ok(response) => {
                let pending = self.answered(connection, response.headers());
                Box::pin(respond::from_server(connection, response, pending)).await
            }
            Err(error) => {
                self.failed();
                Err(error)
            }
        }
    }
}

async fn relay_unread(connection: &Connection, parts: Parts, body: Body, why: Option<Unread>) -> Reply {
    why.inspect(|why| connection.sidecar.note_unread(*why, connection.source));
    let may_be_a_call = why.is_some_and(|why| why != Unread::NotJson);
    if let Some(run) = connection.sidecar.run.load_full().filter(|run| may_be_a_call && run.is_guarding()) {
        run.redirect_status.lock().unguarded += 1;
    }
    Box::pin(connection.relay(http::Request::from_parts(parts, body))).await
}

enum Forwarded {
    All,
    These(Vec<String>),
}

struct Post<'a> {
    connection: &'a Arc<Connection>,
    run: &'a Arc<Run>,
    client: Arc<Client>,
    pending: Pending,
    /// The client's name, if this is its `initialize`.
    name: Option<String>,
    introduced_as: Option<Arc<str>>,
}

impl Post<'_> {
    async fn admit(&mut self, parts: &Parts, legacy: bool, body: &Text, messages: &[Message<'_>]) -> Forwarded {
        let connection = self.connection;
        let resend = || Resend::new(connection.upstream.another(), parts.clone(), connection.sidecar.budget.clone());
        let arrival = Arrival { parts, legacy, at: Time::now(), resend: &resend };
        let mut texts: Vec<Option<Cow<str>>> = messages.iter().map(|message| Some(message.text.into())).collect();
        let (mut places, mut calls) = (Vec::new(), Vec::new());
        for (place, message) in messages.iter().enumerate() {
            let Some(name) = message.method() else { continue };
            let Some(method) = Method::parse(&name) else {
                self.note(&name, message, parts, body);
                continue;
            };
            let request = match method.list_key().and_then(|_| cursor::restore(message.text)).map(Text::from) {
                Some(original) => {
                    texts[place] = Some(original.as_str().to_owned().into());
                    Request::read(&original, &Message::new(original.as_str()), method, self.client.clone(), arrival.at)
                }
                None => Request::read(body, message, method, self.client.clone(), arrival.at),
            };
            if let Some(request) = request {
                let request = Request { introduced_as: self.introduced_as.clone(), ..request };
                places.push(place);
                calls.push(Call::admit(self.run, request, &arrival).await);
            }
        }
        Call::share_breakage(&mut calls);
        for (place, mut call) in places.into_iter().zip(calls) {
            match call.begin(&arrival).await {
                Some(reply) => {
                    texts[place] = None;
                    self.pending.own.push((call, reply));
                }
                None => self.pending.calls.push(call),
            }
        }
        match texts.iter().all(|text| matches!(text, Some(Cow::Borrowed(_)))) {
            true => Forwarded::All,
            false => Forwarded::These(texts.into_iter().flatten().map(String::from).collect()),
        }
    }

    /// Takes note of a message that no fault can hit, but that bears on calls.
    fn note(&mut self, method: &str, message: &Message, parts: &Parts, body: &Text) -> Option<()> {
        match method {
            "initialize" => self.name = mcpfault_wire::client::name_in(message.param("clientInfo")?),
            "notifications/cancelled" => {
                let key = self.client.key(message.param("requestId")?);
                if !self.run.held.cancel(&key) {
                    self.run.recorder.cancelled(key);
                }
            }
            "subscriptions/listen" => {
                self.pending.listener = Listener::for_subscription(self.connection, message, parts.headers.clone())
            }
            "tasks/result" | "tasks/get" => {
                let (id, task) = (message.id?, Awaited::Task(json::string(message.param("taskId")?)?.into_owned()));
                let mut call = self.run.parking.take(&task)?;
                // Until 2025-11-25, `tasks/get` brings only the task's status.
                if method == "tasks/get" && !call.request.modern {
                    self.run.parking.park(task, call);
                    return None;
                }
                call.reply_id = body.part(id);
                self.pending.calls.push(call);
            }
            _ => {}
        }
        Some(())
    }
}

/// Legacy HTTP+SSE: the POST gets 202, and every reply goes down the session's stream.
async fn via_stream(
    connection: &Connection,
    request: Option<http::Request<Body>>,
    pending: Pending,
    mailbox: mpsc::Sender<Mail>,
) -> Reply {
    let (mut ids, mut statuses) = (Vec::new(), Vec::new());
    for (call, reply) in pending.own {
        drop(mailbox.send(Mail::Deliver(call.settle(reply, true).boxed())).await);
    }
    for call in pending.calls {
        let (post, status) = call.has_role(|role| matches!(role, Role::Breaks { .. })).then(oneshot::channel).unzip();
        ids.push(call.reply_id.clone());
        statuses.extend(status);
        drop(mailbox.send(Mail::Expect(Expected { call, post })).await);
    }
    let Some(request) = request else { return Ok(respond::status(202, None)) };
    let response = connection.relay(request).await;
    if !response.as_ref().is_ok_and(|response| response.status().is_success()) {
        let status = response.as_ref().ok().map(|response| Refusal::of(response.status(), response.headers()));
        for id in ids {
            drop(mailbox.send(Mail::Refused(id, status)).await);
        }
        return response;
    }
    futures::future::join_all(statuses).await.into_iter().find_map(Result::ok).map_or(response, Ok)
}
