//! Whom a request to a real server comes from, and what comes back.

use std::{ffi::OsString, path::PathBuf, sync::Arc};

use axum::{
    body::Bytes,
    http::{HeaderMap, HeaderValue, StatusCode, Uri},
};
use mcpfault_wire::envelope::Message;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::WeakUnboundedSender;

use crate::{
    recording::{JsonText, ToolAnswer},
    secrets,
};

pub const VERSION_HEADER: &str = "mcp-protocol-version";
const METHOD_HEADER: &str = "mcp-method";
const NAME_HEADER: &str = "mcp-name";

#[derive(Clone)]
pub struct Caller {
    pub origin: Origin,
    /// For what the server sends of its own accord, such as a question.
    pub to_agent: WeakUnboundedSender<String>,
}

#[derive(Clone)]
pub enum Origin {
    Stdio(Arc<Launch>),
    /// On HTTP+SSE, this is the request that opened the stream.
    Http {
        target: Uri,
        headers: HeaderMap,
        is_legacy: bool,
    },
}

/// A stdio server as the agent would have started it.
#[derive(Serialize, Deserialize)]
pub struct Launch {
    pub words: Vec<String>,
    pub environment: Vec<(OsString, OsString)>,
    pub directory: PathBuf,
}

pub enum Reply {
    Answered(ToolAnswer),
    Refused(Refusal),
}

/// An HTTP error with no reply in it. It is never recorded.
pub struct Refusal {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Refusal {
    pub fn wants_a_sign_in(&self) -> bool {
        [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&self.status)
    }
}

impl Origin {
    pub fn into_legacy(self) -> Origin {
        match self {
            Origin::Http { target, headers, .. } => Origin::Http { target, headers, is_legacy: true },
            stdio => stdio,
        }
    }
}

impl Caller {
    /// The same caller, with the headers for another request. From 2026-07-28 they must agree with its body.
    pub fn sending(&self, method: &str, name: Option<&str>) -> Caller {
        let mut caller = self.clone();
        if let Origin::Http { headers, .. } = &mut caller.origin
            && headers.contains_key(METHOD_HEADER)
        {
            let parameters =
                Vec::from_iter(headers.keys().filter(|name| name.as_str().starts_with("mcp-param-")).cloned());
            for parameter in parameters {
                headers.remove(parameter);
            }
            set_header(headers, METHOD_HEADER, Some(method));
            set_header(headers, NAME_HEADER, name);
        }
        caller
    }

    pub fn in_version(mut self, version: Option<&str>) -> Caller {
        if let Origin::Http { headers, .. } = &mut self.origin {
            set_header(headers, VERSION_HEADER, version);
        }
        self
    }

    /// False if its run has gone.
    pub fn pass_on(&self, message: &str) -> bool {
        self.to_agent.upgrade().is_some_and(|to_agent| to_agent.send(JsonText::of(message).as_str().into()).is_ok())
    }
}

fn set_header(headers: &mut HeaderMap, name: &'static str, value: Option<&str>) {
    match value.and_then(|value| HeaderValue::from_str(value).ok()) {
        Some(value) => headers.insert(name, value),
        None => headers.remove(name),
    };
}

/// None unless the message is a reply.
pub fn answer_in(message: &Message) -> Option<ToolAnswer> {
    let error = message.error.filter(|error| *error != "null");
    let body = error.or(message.result)?;
    secrets::learn_from_data(body);
    Some(ToolAnswer { is_rpc_error: error.is_some(), ..ToolAnswer::of(JsonText::of(body)) })
}
