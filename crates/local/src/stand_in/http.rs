//! Stands in for an HTTP server, or for a model's API, on a port of its own for each run.

use std::{
    collections::HashMap,
    convert::Infallible,
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::State,
    http::{HeaderValue, Method, Request, StatusCode, header},
    response::{IntoResponse, Response},
    serve::ListenerExt,
};
use futures::{Stream, StreamExt, future::join_all, stream};
use mcpfault_wire::{
    client::SESSION_HEADER,
    envelope::{self, Text},
};
use parking_lot::Mutex;
use tokio::{net::TcpListener, sync::mpsc};

use super::{
    real::{Caller, Origin, Reply, VERSION_HEADER, whole_body},
    run::{RunState, Stop, id_of},
    shared::Server,
    stdio::take_messages,
};
use crate::recording::{Framing, ToolAnswer, Transport};

const EVENTS: &str = "text/event-stream";
/// Where a client of HTTP+SSE is told to post.
const LEGACY_ENDPOINT: &str = "/messages?sessionId=";
/// A client that signs in posts to these, and changes none of the server's data by that.
const SIGN_IN_PATHS: [&str; 2] = ["/token", "/register"];

struct Endpoint {
    run: Arc<RunState>,
    index: usize,
    address: SocketAddr,
    /// Numbers the sessions and the events.
    counter: AtomicU64,
    /// On HTTP+SSE, by the URL that each posts to: a session's stream, and the request that opened it.
    legacy_sessions: Mutex<HashMap<String, (mpsc::UnboundedSender<String>, Caller)>>,
    /// By an event's id, what follows it.
    resumable: Mutex<HashMap<String, String>>,
}

/// The future serves the address.
pub async fn listen(run: Arc<RunState>, index: usize) -> io::Result<(SocketAddr, impl Future<Output = ()> + use<>)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let address = listener.local_addr()?;
    let endpoint = Endpoint {
        run,
        index,
        address,
        counter: 1.into(),
        legacy_sessions: Mutex::default(),
        resumable: Mutex::default(),
    };
    let router = Router::new().fallback(respond).with_state(Arc::new(endpoint));
    let listener = listener.tap_io(|connection| _ = connection.set_nodelay(true));
    Ok((address, async move { _ = axum::serve(listener, router).await }))
}

async fn respond(State(endpoint): State<Arc<Endpoint>>, request: Request<Body>) -> Response {
    let (mut head, body) = request.into_parts();
    if let Some(host) = head.uri.authority().and_then(|host| HeaderValue::from_str(host.as_str()).ok()) {
        head.headers.insert(header::HOST, host);
        head.uri = head.uri.path_and_query().cloned().map(Into::into).unwrap_or_default();
    }
    // A web page can reach loopback, but only under a name of its own.
    if head.headers.get(header::HOST).is_none_or(|host| *host != endpoint.address.to_string()) {
        return StatusCode::MISDIRECTED_REQUEST.into_response();
    }
    let Ok(body) = whole_body(body).await else { return StatusCode::PAYLOAD_TOO_LARGE.into_response() };
    let request = Request::from_parts(head, body);
    let run = endpoint.run.clone();
    let response = if endpoint.server().maker.is_some() {
        endpoint.as_a_model(request).await
    } else {
        endpoint.as_a_server(request).await
    };
    match response {
        Ok(response) => response,
        Err(stop) => {
            run.give_up(stop).await;
            StatusCode::BAD_GATEWAY.into_response()
        }
    }
}

impl Endpoint {
    fn server(&self) -> &Server {
        &self.run.shared.servers[self.index]
    }

    async fn as_a_model(&self, request: Request<Bytes>) -> Result<Response, Stop> {
        let answer = self.run.ask_model(self.index, request).await?;
        let is_a_stream = answer.content_type.starts_with(EVENTS);
        let body = if is_a_stream { streamed(stream::iter(answer.body)) } else { answer.body.concat().into() };
        Ok((status_of(Some(answer.status)), [(header::CONTENT_TYPE, answer.content_type)], body).into_response())
    }

    async fn as_a_server(self: Arc<Self>, request: Request<Bytes>) -> Result<Response, Stop> {
        let wants_events = request
            .headers()
            .get(header::ACCEPT)
            .and_then(|accept| accept.to_str().ok())
            .is_some_and(|accept| accept.contains(EVENTS));
        let messages = Text::of(request.body().clone()).ok().filter(|body| body.as_str().contains("jsonrpc"));
        match (request.method(), messages) {
            (&Method::POST, Some(messages)) => Ok(self.post(&request, messages).await),
            (&Method::GET, _) if wants_events => Ok(self.open_stream(&request).await),
            (&Method::DELETE, _) if request.headers().contains_key(SESSION_HEADER) => {
                Ok(StatusCode::OK.into_response())
            }
            _ => self.pass_through(request).await,
        }
    }

    /// For a request that is not MCP's.
    async fn pass_through(&self, request: Request<Bytes>) -> Result<Response, Stop> {
        let (name, method) = (&self.server().name, request.method().clone());
        let signs_in = SIGN_IN_PATHS.iter().any(|path| request.uri().path().ends_with(path));
        if !method.is_safe() && !signs_in {
            return Err(Stop::because(format!("the agent sends {name} a {method} that is not MCP, and may write")));
        }
        if self.run.shared.is_replay() {
            return Ok(StatusCode::NOT_FOUND.into_response());
        }
        let response = self.server().real.forward(request).await;
        response.map_err(|error| Stop::because(format!("server {name} gave no answer to a {method}: {error:#}")))
    }

    async fn post(self: Arc<Self>, request: &Request<Bytes>, body: Text) -> Response {
        let legacy_session = self.legacy_sessions.lock().get(&request.uri().to_string()).cloned();
        if let Some((to_agent, caller)) = legacy_session {
            take_messages(&body, &self.run, self.index, &caller, &to_agent);
            return StatusCode::ACCEPTED.into_response();
        }
        if self.transport() == Transport::HttpSse {
            return StatusCode::METHOD_NOT_ALLOWED.into_response();
        }
        let Ok((messages, is_batch)) = envelope::messages(&body) else {
            return StatusCode::BAD_REQUEST.into_response();
        };
        let messages = Vec::from_iter(messages.iter().map(|message| message.text.to_owned()));
        let opens_a_session =
            messages.iter().any(|text| envelope::Message::new(text).method().as_deref() == Some("initialize"));

        // Whatever a real server sends before its reply, such as a question, turns the response into a stream.
        let (to_agent, mut meanwhile) = mpsc::unbounded_channel();
        let caller = caller_of(request, &to_agent);
        let endpoint = self.clone();
        let answering = tokio::spawn(async move {
            let _open_until_now = to_agent;
            let replies =
                join_all(messages.iter().map(|text| endpoint.run.receive(endpoint.index, &caller, text))).await;
            let with_ids =
                messages.iter().zip(replies).filter_map(|(text, reply)| Some((id_of(text).to_owned(), reply?)));
            Vec::from_iter(with_ids)
        });
        let replies = async { answering.await.unwrap_or_default() };
        let mut response = match meanwhile.recv().await {
            None => self.whole_response(replies.await, is_batch),
            Some(first) => {
                let more = stream::poll_fn(move |context| meanwhile.poll_recv(context));
                let replies = stream::once(replies).flat_map(|replies| stream::iter(messages_of(&replies)));
                event_stream(stream::iter([first]).chain(more).chain(replies).map(|message| event(&message)))
            }
        };
        if opens_a_session && self.has_sessions() {
            response.headers_mut().insert(SESSION_HEADER, self.counter.fetch_add(1, Relaxed).into());
        }
        response
    }

    fn whole_response(&self, mut replies: Vec<(String, Reply)>, is_batch: bool) -> Response {
        let messages = messages_of(&replies);
        let ToolAnswer { status, framing, .. } = match replies.pop() {
            None => return StatusCode::ACCEPTED.into_response(),
            Some((_, Reply::Refused(refusal))) => {
                return (refusal.status, refusal.headers, refusal.body).into_response();
            }
            Some((_, Reply::Answered(answer))) => answer,
        };
        let events = String::from_iter(messages.iter().map(|message| event(message)));
        match framing {
            Framing::Json => {
                let body = if is_batch { format!("[{}]", messages.join(",")) } else { messages.concat() };
                (status_of(status), [(header::CONTENT_TYPE, "application/json")], body).into_response()
            }
            Framing::Events => event_stream(stream::iter([events])),
            Framing::ResumableEvents => {
                let id = self.counter.fetch_add(1, Relaxed);
                let events = format!("id: {id}-reply\n{events}");
                self.resumable.lock().insert(id.to_string(), events.clone());
                event_stream(stream::iter([format!("id: {id}\ndata: \n\n"), events]))
            }
        }
    }

    async fn open_stream(&self, request: &Request<Bytes>) -> Response {
        let headers = request.headers();
        let last_event = headers.get("last-event-id").and_then(|id| id.to_str().ok());
        if let Some(rest) = last_event.and_then(|id| self.resumable.lock().get(id).cloned()) {
            return event_stream(stream::iter([rest]));
        }
        let (to_agent, mut messages) = mpsc::unbounded_channel();
        let caller = caller_of(request, &to_agent);
        let may_be_legacy = !headers.contains_key(SESSION_HEADER) && !headers.contains_key(VERSION_HEADER);
        if may_be_legacy && self.transport() == Transport::Http && !self.has_spoken() && !self.run.shared.is_replay() {
            match self.server().real.open_legacy_stream(&caller).await {
                Ok(None) => self.set_transport(Transport::HttpSse),
                Ok(Some(refusal)) => return (refusal.status, refusal.headers, refusal.body).into_response(),
                Err(_) => {}
            }
        }
        if self.transport() != Transport::HttpSse {
            return StatusCode::METHOD_NOT_ALLOWED.into_response();
        }
        let url = format!("{LEGACY_ENDPOINT}{}", self.counter.fetch_add(1, Relaxed));
        let opening = format!("event: endpoint\ndata: {url}\n\n");
        let caller = Caller { origin: caller.origin.into_legacy(), ..caller };
        self.legacy_sessions.lock().insert(url, (to_agent, caller));
        let messages = stream::poll_fn(move |context| messages.poll_recv(context));
        event_stream(stream::iter([opening]).chain(messages.map(|message| event(&message))))
    }

    fn transport(&self) -> Transport {
        self.run.shared.playback.lock().recording.servers[&self.server().name].transport
    }

    fn set_transport(&self, transport: Transport) {
        if let Some(server) = self.run.shared.playback.lock().recording.servers.get_mut(&self.server().name) {
            server.transport = transport;
        }
    }

    /// Whether the server has answered a request on Streamable HTTP.
    fn has_spoken(&self) -> bool {
        let playback = self.run.shared.playback.lock();
        playback.reads(&self.server().name).iter().any(|read| read.answers[0].status.is_none())
    }

    fn has_sessions(&self) -> bool {
        let mut playback = self.run.shared.playback.lock();
        let Some(server) = playback.recording.servers.get_mut(&self.server().name) else { return false };
        server.has_sessions |= self.server().real.has_a_session();
        server.has_sessions
    }
}

fn caller_of(request: &Request<Bytes>, to_agent: &mpsc::UnboundedSender<String>) -> Caller {
    let origin = Origin::Http { target: request.uri().clone(), headers: request.headers().clone(), is_legacy: false };
    Caller { origin, to_agent: to_agent.downgrade() }
}

fn messages_of(replies: &[(String, Reply)]) -> Vec<String> {
    let message = |(id, reply): &(String, Reply)| match reply {
        Reply::Answered(answer) => Some(answer.message(id)),
        Reply::Refused(_) => None,
    };
    replies.iter().filter_map(message).collect()
}

fn status_of(recorded: Option<u16>) -> StatusCode {
    recorded.and_then(|status| StatusCode::from_u16(status).ok()).unwrap_or(StatusCode::OK)
}

fn event(message: &str) -> String {
    format!("event: message\ndata: {message}\n\n")
}

fn event_stream(events: impl Stream<Item = String> + Send + 'static) -> Response {
    ([(header::CONTENT_TYPE, EVENTS)], streamed(events)).into_response()
}

fn streamed(pieces: impl Stream<Item = String> + Send + 'static) -> Body {
    Body::from_stream(pieces.map(Ok::<_, Infallible>))
}
