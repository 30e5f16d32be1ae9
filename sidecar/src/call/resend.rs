//! The messages that the proxy itself sends the server in a client's name: copies of a call, late commits, and answers
//! to questions.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use http::{Response, StatusCode, header, request::Parts};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use mcpfault_wire::{
    buffer::Budget,
    encoding::Encoding,
    envelope::{self, Text},
    json,
    sse::{Piece, Splitter},
};

use super::Request;
use crate::{
    exchange::{Body, Format},
    net::Upstream,
};

/// Starts the id of each request of ours, so that its reply is never taken for the client's or passed on to it.
pub const OWN_ID: &str = "\"mcpfault-own-";

/// Why a request of ours has no reply.
#[derive(Clone, Copy)]
pub enum Unanswered {
    /// With a 3xx or 4xx status, so the tool did not run.
    TurnedDown(StatusCode),
    Silence,
}

pub struct Resend {
    /// A connection of its own, since the client's is busy with the call.
    upstream: Upstream,
    parts: Parts,
    budget: Arc<Budget>,
}

impl Resend {
    pub fn new(upstream: Upstream, mut parts: Parts, budget: Arc<Budget>) -> Resend {
        for name in [header::EXPECT, header::UPGRADE, header::CONNECTION] {
            parts.headers.remove(name);
        }
        Resend { upstream, parts, budget }
    }

    pub async fn copies(self: Arc<Self>, message: Text, copies: u32) {
        for _ in 0..copies {
            drop(self.call(message.as_str()).await);
        }
    }

    /// Whether the server took this response to one of its own requests.
    pub async fn respond(&self, response: String) -> bool {
        let mut parts = self.parts.clone();
        let of_the_call: Vec<_> =
            parts.headers.keys().filter(|name| ["mcp-method", "mcp-name"].contains(&name.as_str())).cloned().collect();
        of_the_call.iter().for_each(|name| drop(parts.headers.remove(name)));
        self.post(parts, response).await.is_some_and(|response| response.status().is_success())
    }

    /// Sends the request again with `inputResponses`, and gives the reply the client's id.
    pub async fn with_input(&self, request: &Request, responses: &str, state: Option<&str>) -> Option<Text> {
        let message = json::update(request.message.as_str(), "params", |params| {
            let params = json::set(params, "inputResponses", responses);
            Some(state.map_or_else(
                || json::remove(&params, "requestState"),
                |state| json::set(&params, "requestState", state),
            ))
        })?;
        Some(json::set(&self.call(&message).await.ok()?, "id", request.id.as_str()).into())
    }

    /// Sends a request under an id of our own, and gives the reply.
    pub async fn call(&self, message: &str) -> Result<String, Unanswered> {
        let id = format!("{OWN_ID}{:016x}\"", fastrand::u64(..));
        let response = self.post(self.parts.clone(), json::set(message, "id", &id)).await.ok_or(Unanswered::Silence)?;
        let status = response.status();
        let is_turned_down = status.is_redirection() || status.is_client_error();
        let why = if is_turned_down { Unanswered::TurnedDown(status) } else { Unanswered::Silence };
        self.reply_in(response, &id).await.ok_or(why)
    }

    async fn reply_in(&self, response: Response<Incoming>, id: &str) -> Option<String> {
        let find = |bytes: Bytes| {
            let text = Text::of(bytes).ok()?;
            let (messages, _) = envelope::messages(&text).ok()?;
            messages
                .iter()
                .find(|message| message.answers().is_some_and(|theirs| envelope::same_id(theirs, id)))
                .map(|message| message.text.to_owned())
        };
        let mut decoder = Encoding::of(response.headers()).ok()?.decoder(&self.budget);
        if Format::of(response.headers()) != Format::Events {
            return find(decoder.decode(&Body::read(response.into_body(), &self.budget).await.ok()?.data).ok()?);
        }
        let (mut body, mut splitter, mut pieces) = (response.into_body(), Splitter::new(&self.budget), VecDeque::new());
        loop {
            splitter.push(&decoder.decode(&body.frame().await?.ok()?.into_data().ok()?).ok()?, &mut pieces);
            let reply = pieces
                .drain(..)
                .find_map(|piece| if let Piece::Event(event) = piece { find(event.data()) } else { None });
            if reply.is_some() {
                return reply;
            }
        }
    }

    async fn post(&self, mut parts: Parts, message: String) -> Option<Response<Incoming>> {
        let body = Body::replacing(&mut parts.headers, Bytes::from(message));
        self.upstream.send(http::Request::from_parts(parts, body)).await.ok()
    }
}
