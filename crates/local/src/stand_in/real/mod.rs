//! Our one connection to a real server. It outlives every run, so a server that keeps its data in memory or in a session keeps
//! the task's writes.

mod channel;
mod http;
mod message;
mod stdio;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Context, bail};
use axum::{
    body::Bytes,
    http::{Request, StatusCode},
    response::Response,
};
use mcpfault_proxy::Route;
use mcpfault_wire::{envelope::Message, json};
use parking_lot::Mutex;
use tokio::time::timeout;

use self::{channel::Channel, http::HttpServer, stdio::ServerProcess};
pub use self::{
    http::{budget, whole_body},
    message::{Caller, Launch, Origin, Refusal, Reply, VERSION_HEADER},
};
use crate::recording::{ToolAnswer, ToolRequest};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(600);
const INITIALIZED: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;
/// What revision 2026-07-28 wants in every request's `_meta`.
const PROTOCOL_META: &str = "io.modelcontextprotocol/";

pub struct RealServer {
    /// None for a stdio server.
    http: Option<HttpServer>,
    /// Once a stdio server has been started, or a stream of HTTP+SSE opened.
    channel: tokio::sync::Mutex<Option<(Arc<Channel>, Option<ServerProcess>)>>,
    last_id: AtomicU64,
    seen: Mutex<SeenOfTheAgent>,
    /// The server's answer to `initialize`, once it has had one.
    greeted: tokio::sync::Mutex<Option<ToolAnswer>>,
}

/// What it takes to speak in the agent's name.
#[derive(Default)]
struct SeenOfTheAgent {
    caller: Option<Caller>,
    initialize: Option<String>,
    meta: Option<String>,
}

impl RealServer {
    pub fn new(route: Option<Arc<Route>>) -> RealServer {
        RealServer {
            http: route.map(HttpServer::new),
            channel: None.into(),
            last_id: 0.into(),
            seen: Mutex::default(),
            greeted: None.into(),
        }
    }

    pub fn is_on_stdio(&self) -> bool {
        self.http.is_none()
    }

    pub fn has_a_session(&self) -> bool {
        self.http.as_ref().is_some_and(HttpServer::has_a_session)
    }

    /// To be told of each of the agent's requests, whether or not it comes here.
    pub fn note(&self, caller: &Caller, request: &Message) {
        let mut seen = self.seen.lock();
        seen.caller = Some(caller.clone());
        if request.method().as_deref() == Some("initialize") {
            seen.initialize = Some(request.text.into());
        }
        let members = json::entries(request.param("_meta").unwrap_or("{}"));
        let of_the_protocol = members.filter_map(|member| {
            let name = member.key().filter(|name| name.starts_with(PROTOCOL_META))?;
            Some(format!("{}:{}", json::quote(&name), member.value))
        });
        let meta = Vec::from_iter(of_the_protocol);
        seen.meta = if meta.is_empty() { None } else { Some(format!("{{{}}}", meta.join(","))) };
    }

    pub async fn ask(&self, caller: &Caller, request: &str) -> anyhow::Result<Reply> {
        timeout(ANSWER_TIMEOUT, self.greet_and_ask(caller, request)).await.context("it took over 10 minutes")?
    }

    /// Sends a request of our own. With no `caller` it goes as the agent's latest one did.
    pub async fn ask_as_the_agent(&self, caller: Option<&Caller>, request: &ToolRequest) -> anyhow::Result<Reply> {
        let (latest, meta) = {
            let seen = self.seen.lock();
            (seen.caller.clone(), seen.meta.clone())
        };
        let caller = caller.cloned().or(latest).context("the agent has sent it nothing")?;
        let params = match meta {
            Some(meta) => json::set(request.params.as_str(), "_meta", &meta),
            None => request.params.as_str().into(),
        };
        let text = format!(r#"{{"jsonrpc":"2.0","id":0,"method":{},"params":{params}}}"#, json::quote(&request.method));
        self.ask(&caller.sending(&request.method, request.name().as_deref()), &text).await
    }

    async fn greet_and_ask(&self, caller: &Caller, request: &str) -> anyhow::Result<Reply> {
        match Message::new(request).method().as_deref() {
            Some("initialize") => return self.greet(caller, request).await,
            Some("server/discover") => return self.discover(caller, request).await,
            _ => {}
        }
        let Some(initialize) = self.seen.lock().initialize.clone() else { return self.send(caller, request).await };
        let mut has_renewed_its_session = false;
        loop {
            if let refused @ Reply::Refused(_) = self.greet(caller, &initialize).await? {
                return Ok(refused);
            }
            let reply = self.send(caller, request).await?;
            let is_not_found = matches!(&reply, Reply::Refused(refusal) if refusal.status == StatusCode::NOT_FOUND);
            if !is_not_found || !self.has_a_session() || has_renewed_its_session {
                return Ok(reply);
            }
            has_renewed_its_session = true;
            *self.greeted.lock().await = None;
        }
    }

    async fn greet(&self, caller: &Caller, initialize: &str) -> anyhow::Result<Reply> {
        let mut greeted = self.greeted.lock().await;
        if let Some(answer) = &*greeted {
            return Ok(Reply::Answered(answer.clone()));
        }
        if let Some(http) = &self.http {
            http.forget_session();
        }
        let reply = self.send(&caller.sending("initialize", None).in_version(None), initialize).await?;
        if let Reply::Answered(answer) = &reply
            && !answer.is_rpc_error
        {
            let version = json::get(answer.body.as_str(), "protocolVersion").and_then(json::string);
            self.tell(&caller.sending("notifications/initialized", None).in_version(version.as_deref()), INITIALIZED)
                .await;
            *greeted = Some(answer.clone());
        }
        Ok(reply)
    }

    /// A server that knows only the handshake may refuse this in any way, and a stdio one may not survive it.
    async fn discover(&self, caller: &Caller, request: &str) -> anyhow::Result<Reply> {
        match self.send(caller, request).await {
            Ok(Reply::Refused(refusal)) if refusal.status.is_client_error() && !refusal.wants_a_sign_in() => {
                Ok(Reply::Answered(ToolAnswer {
                    status: Some(refusal.status.as_u16()),
                    ..ToolAnswer::no_such_method()
                }))
            }
            Err(_) if self.is_on_stdio() && self.greeted.lock().await.is_none() => {
                self.close().await;
                Ok(Reply::Answered(ToolAnswer::no_such_method()))
            }
            reply => reply,
        }
    }

    async fn send(&self, caller: &Caller, request: &str) -> anyhow::Result<Reply> {
        let id = (self.last_id.fetch_add(1, Relaxed) + 1).to_string();
        let request = json::set(request, "id", &id);
        if let Some(http) = self.streamable(caller) {
            return http.post(caller, request, &id).await;
        }
        match self.channel(caller).await?.ask(caller, request, id).await {
            Some(answer) => Ok(Reply::Answered(answer)),
            None => match &*self.channel.lock().await {
                Some((_, Some(process))) => bail!(process.last_words()),
                _ => bail!("its stream has ended"),
            },
        }
    }

    /// Sends a notification, or the agent's answer to a question of the server's.
    pub async fn tell(&self, caller: &Caller, message: &str) {
        if let Some(http) = self.streamable(caller) {
            _ = http.notify(caller, message.into()).await;
        } else if let Some((channel, _)) = &*self.channel.lock().await {
            channel.tell(message.into());
        }
    }

    fn streamable(&self, caller: &Caller) -> Option<&HttpServer> {
        if matches!(caller.origin, Origin::Http { is_legacy: false, .. }) { self.http.as_ref() } else { None }
    }

    async fn channel(&self, caller: &Caller) -> anyhow::Result<Arc<Channel>> {
        if let Origin::Http { .. } = &caller.origin
            && let Some(refusal) = self.open_legacy_stream(caller).await?
        {
            bail!("it answered with HTTP {}", refusal.status);
        }
        let mut open = self.channel.lock().await;
        if let (None, Origin::Stdio(launch)) = (&*open, &caller.origin) {
            let (channel, process) = ServerProcess::start(launch)?;
            *open = Some((channel, Some(process)));
        }
        open.as_ref().map(|(channel, _)| channel.clone()).context("it has no stream")
    }

    /// Opens the stream of HTTP+SSE, unless it is open. It fails if the server does not speak that.
    pub async fn open_legacy_stream(&self, caller: &Caller) -> anyhow::Result<Option<Refusal>> {
        let mut open = self.channel.lock().await;
        if let (None, Some(http)) = (&*open, &self.http) {
            match http.open_legacy_stream(caller).await? {
                Ok(channel) => *open = Some((channel, None)),
                Err(refusal) => return Ok(Some(refusal)),
            }
        }
        Ok(None)
    }

    /// Sends a request that is not MCP's as it came.
    pub async fn forward(&self, request: Request<Bytes>) -> anyhow::Result<Response> {
        self.http.as_ref().context("it is not on HTTP")?.send(request).await
    }

    pub async fn close(&self) {
        if let Some((channel, Some(process))) = self.channel.lock().await.take() {
            channel.close();
            process.stop().await;
        }
        let caller = self.seen.lock().caller.clone();
        if let (Some(http), Some(caller)) = (&self.http, caller) {
            http.end_session(&caller).await;
        }
    }
}
