//! A real server on HTTP, reached as the proxy would reach it, with the agent's own headers.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use axum::{
    body::{Body, BodyDataStream, Bytes},
    http::{HeaderValue, Method, Request, StatusCode, Uri, header},
    response::Response,
};
use futures::StreamExt;
use mcpfault_protocol::credentials;
use mcpfault_proxy::{Route, send_to_remote};
use mcpfault_wire::{
    buffer::MemoryBudget,
    client::SESSION_HEADER,
    encoding::{BODY_HEADERS, BodyFormat},
    envelope::{self, Text},
    sse::{EventSplitter, SseEvent, StreamPiece},
};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{
    channel::Channel,
    message::{Caller, Origin, Refusal, Reply, answer_in},
};
use crate::{
    recording::{Framing, ToolAnswer},
    secrets,
};

const MAX_BODY_BYTES: usize = 64 << 20;
const MAX_REDIRECTS: usize = 3;
const SHORT_TIMEOUT: Duration = Duration::from_secs(5);

pub struct HttpServer {
    route: Arc<Route>,
    session: Mutex<Option<HeaderValue>>,
}

impl HttpServer {
    pub fn new(route: Arc<Route>) -> HttpServer {
        HttpServer { route, session: Mutex::default() }
    }

    pub fn has_a_session(&self) -> bool {
        self.session.lock().is_some()
    }

    pub fn forget_session(&self) {
        self.session.lock().take();
    }

    pub async fn end_session(&self, caller: &Caller) {
        if self.has_a_session()
            && let Ok(request) = self.request(caller, Method::DELETE, String::new())
        {
            _ = timeout(SHORT_TIMEOUT, self.send(request)).await;
        }
    }

    pub async fn notify(&self, caller: &Caller, message: String) -> anyhow::Result<()> {
        self.send(self.request(caller, Method::POST, message)?).await.map(drop)
    }

    pub async fn post(&self, caller: &Caller, request: String, id: &str) -> anyhow::Result<Reply> {
        let response = self.send(self.request(caller, Method::POST, request)?).await?;
        if let Some(session) = response.headers().get(SESSION_HEADER).filter(|_| response.status().is_success()) {
            *self.session.lock() = Some(session.clone());
        }
        if is_a_stream(&response) {
            return reply_in_stream(Events::of(response), caller, id).await.map(Reply::Answered);
        }
        let whole = whole_response(response).await?;
        // From 2026-07-28, some errors come with a status of their own.
        let may_be_an_answer = match whole.status {
            StatusCode::BAD_REQUEST => true,
            StatusCode::NOT_FOUND => !self.has_a_session(),
            status => status.is_success(),
        };
        match reply_among(whole.body.clone(), caller, id) {
            Some(answer) if may_be_an_answer => {
                let status = Some(whole.status.as_u16()).filter(|status| *status != 200);
                Ok(Reply::Answered(ToolAnswer { status, ..answer }))
            }
            _ if whole.status.is_success() => bail!("its response has no reply in it"),
            _ => Ok(Reply::Refused(whole)),
        }
    }

    pub async fn open_legacy_stream(&self, caller: &Caller) -> anyhow::Result<Result<Arc<Channel>, Refusal>> {
        let opening = self.request(caller, Method::GET, String::new())?;
        let response = self.send(opening.clone()).await?;
        if !is_a_stream(&response) {
            return Ok(Err(whole_response(response).await?));
        }
        let mut events = Events::of(response);
        let first = timeout(SHORT_TIMEOUT, events.next()).await??;
        ensure!(first.fields().name == b"endpoint", "it does not speak HTTP+SSE");

        let (mut post, _) = opening.into_parts();
        post.uri = target_of(&post.uri, str::from_utf8(&first.data())?)?;
        post.method = Method::POST;
        post.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        post.headers.remove(header::ACCEPT);
        let (channel, mut outgoing) = Channel::new();
        let (receiving, sending, server) = (channel.clone(), channel.clone(), HttpServer::new(self.route.clone()));
        tokio::spawn(async move {
            while let Some(message) = outgoing.recv().await
                && let Ok(response) = server.send(Request::from_parts(post.clone(), message.into())).await
                && response.status().is_success()
            {}
            sending.close();
        });
        tokio::spawn(async move {
            while let Ok(event) = events.next().await {
                receiving.receive(event.data());
            }
            receiving.close();
        });
        Ok(Ok(channel))
    }

    fn request(&self, caller: &Caller, method: Method, body: String) -> anyhow::Result<Request<Bytes>> {
        let Origin::Http { target, headers, .. } = &caller.origin else { bail!("the agent did not come by HTTP") };
        let mut request = Request::builder().method(method).uri(target).body(Bytes::from(body))?;
        *request.headers_mut() = headers.clone();
        match self.session.lock().clone() {
            Some(session) => request.headers_mut().insert(SESSION_HEADER, session),
            None => request.headers_mut().remove(SESSION_HEADER),
        };
        Ok(request)
    }

    /// It follows a redirect to another path of the same server, as from `/mcp` to `/mcp/`.
    pub async fn send(&self, mut request: Request<Bytes>) -> anyhow::Result<Response> {
        request.headers_mut().remove(header::ACCEPT_ENCODING);
        for (name, value) in request.headers().iter().filter(|(name, _)| credentials::may_be_in_header(name.as_str())) {
            secrets::learn_setting(name.as_str(), value.to_str().unwrap_or_default());
        }
        for _ in 0..=MAX_REDIRECTS {
            let response = send_to_remote(&self.route, request.clone()).await.map_err(|error| anyhow!(error))?;
            let keeps_its_body =
                [StatusCode::TEMPORARY_REDIRECT, StatusCode::PERMANENT_REDIRECT].contains(&response.status());
            match response.headers().get(header::LOCATION) {
                Some(location) if keeps_its_body => *request.uri_mut() = target_of(request.uri(), location.to_str()?)?,
                _ => return Ok(response.map(Body::new)),
            }
        }
        bail!("it redirects without end")
    }
}

/// The path and query that a URL from the server leads to. Whatever host it names, we speak only to that server.
fn target_of(base: &Uri, url: &str) -> anyhow::Result<Uri> {
    let url = reqwest::Url::parse(&format!("http://server{base}"))?.join(url.trim())?;
    let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
    Ok(format!("{}{query}", url.path()).parse()?)
}

fn is_a_stream(response: &Response) -> bool {
    let content_type = response.headers().get(header::CONTENT_TYPE).map(HeaderValue::as_bytes).unwrap_or_default();
    response.status().is_success() && BodyFormat::of(content_type) == BodyFormat::Events
}

async fn whole_response(response: Response) -> anyhow::Result<Refusal> {
    let (mut head, body) = response.into_parts();
    for name in BODY_HEADERS.into_iter().chain(["connection", SESSION_HEADER]) {
        head.headers.remove(name);
    }
    Ok(Refusal { status: head.status, headers: head.headers, body: whole_body(body).await? })
}

pub async fn whole_body(body: Body) -> anyhow::Result<Bytes> {
    axum::body::to_bytes(body, MAX_BODY_BYTES).await.context("its body is cut short, or is over 64 MiB")
}

pub fn budget() -> Arc<MemoryBudget> {
    MemoryBudget::new(4 * MAX_BODY_BYTES, MAX_BODY_BYTES)
}

async fn reply_in_stream(mut events: Events, caller: &Caller, id: &str) -> anyhow::Result<ToolAnswer> {
    let mut framing = Framing::Events;
    loop {
        let event = events.next().await?;
        if let Some(answer) = reply_among(event.data(), caller, id) {
            return Ok(ToolAnswer { framing, ..answer });
        }
        if event.fields().has_id {
            framing = Framing::ResumableEvents;
        }
    }
}

/// The server's own requests and notifications go on to the agent.
fn reply_among(messages: Bytes, caller: &Caller, id: &str) -> Option<ToolAnswer> {
    let text = Text::of(messages).ok()?;
    for message in envelope::messages(&text).ok()?.0 {
        if message.answered_id().is_some_and(|answered| envelope::same_id(answered, id)) {
            return answer_in(&message);
        }
        if message.method().is_some() {
            caller.pass_on(message.text);
        }
    }
    None
}

struct Events {
    body: BodyDataStream,
    splitter: EventSplitter,
    pieces: VecDeque<StreamPiece>,
}

impl Events {
    fn of(response: Response) -> Events {
        Events {
            body: response.into_body().into_data_stream(),
            splitter: EventSplitter::new(&budget()),
            pieces: VecDeque::new(),
        }
    }

    async fn next(&mut self) -> anyhow::Result<SseEvent> {
        loop {
            match self.pieces.pop_front() {
                Some(StreamPiece::Event(event)) => return Ok(event),
                Some(StreamPiece::Unread { .. }) => bail!("it sent an event of over 64 MiB"),
                Some(StreamPiece::Between(_) | StreamPiece::LineFeed) => {}
                None => self.splitter.push(&self.body.next().await.context("its stream has ended")??, &mut self.pieces),
            }
        }
    }
}
