//! A reply on its way through a call's faults.

use std::time::Duration;

use mcpfault_crds::matching::Method;
use mcpfault_protocol::record::{Outcome, Remark};
use mcpfault_wire::{
    envelope::{self, Message, ReplyKind},
    json,
    request::Request,
};

/// Used before MCP revision 2026-07-28, which has `envelope::INVALID_PARAMS` in its place.
const RESOURCE_NOT_FOUND: i32 = -32002;

/// Ok if the fault fired. If it did not, it has left the reply as it was.
pub type ApplyResult = Result<(), Remark>;

#[derive(Debug, Default)]
pub struct Reply {
    /// The whole JSON-RPC message.
    pub message: String,
    /// Set by a fault that wants the reply held back. It is let go early if that fault ends.
    pub hold: Option<Hold>,
    /// How often the agent is told of progress while the reply is held.
    pub progress_every: Option<Duration>,
    pub transport: Option<TransportFailure>,
    /// Whether the HTTP status has gone out already.
    pub begun: bool,
    /// Set by a fault that has cut a list down to where one of our cursors leads.
    pub has_followed_cursor: bool,
    /// How many more times the server is to get the call.
    pub copies: u32,
    /// How it is to be recorded, where its form does not show that.
    pub counts_as: Option<Outcome>,
}

/// How long a reply is held back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hold {
    For(Duration),
    /// Until this long after the call began.
    UntilAge(Duration),
    UntilFaultEnds,
}

/// A failure below JSON-RPC.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TransportFailure {
    Status(Rejection),
    Cut,
}

/// An HTTP status in place of any reply.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rejection {
    pub code: u16,
    pub retry_after: Option<Duration>,
    /// For `WWW-Authenticate`.
    pub challenge: Option<&'static str>,
}

impl Rejection {
    pub const fn status(code: u16) -> Rejection {
        Rejection { code, retry_after: None, challenge: None }
    }
}

impl Reply {
    pub fn new(message: String) -> Reply {
        Reply { message, ..Reply::default() }
    }

    pub fn is_success(&self) -> bool {
        Message::new(&self.message).kind() == ReplyKind::Final(Outcome::Ok)
    }

    /// Changes a successful result. `change` gets it as JSON, and returns None if it finds nothing to change.
    pub fn edit(&mut self, change: impl FnMut(&str) -> Option<String>) -> ApplyResult {
        if !self.is_success() {
            return Err(Remark::NothingToChange);
        }
        let edited = json::update(&self.message, "result", change).ok_or(Remark::NothingToChange)?;
        self.message = uncached(&edited);
        Ok(())
    }

    /// Answers with a result of our own, given the fields that the client's revision requires.
    pub fn succeed(&mut self, request: &Request, result: &str) {
        let mut result = result.to_owned();
        if request.modern {
            result = json::set(&result, "resultType", r#""complete""#);
            if request.is_cacheable() {
                result = forbid_caching(&result);
            }
        }
        // A task's result is tied to its task by `_meta`.
        if let Some(meta) = Message::new(&self.message).result.and_then(|truth| json::get(truth, "_meta")) {
            result = json::set(&result, "_meta", meta);
        }
        self.message = envelope::result(self.id(), &result);
    }

    /// Answers with a result that has `isError`.
    pub fn fail_as_tool(&mut self, request: &Request, text: &str) {
        let result = serde_json::json!({"content": [{"type": "text", "text": text}], "isError": true});
        self.succeed(request, &result.to_string());
    }

    /// Answers as a server does that has no such tool, prompt or resource.
    pub fn fail_as_unknown(&mut self, request: &Request) {
        let (code, noun) = match request.method {
            Method::ReadResource if request.modern => (envelope::INVALID_PARAMS, "resource"),
            Method::ReadResource => (RESOURCE_NOT_FOUND, "resource"),
            Method::GetPrompt => (envelope::INVALID_PARAMS, "prompt"),
            _ => (envelope::INVALID_PARAMS, "tool"),
        };
        self.fail(code, &format!("Unknown {noun}: {}", request.name));
    }

    /// Answers with a JSON-RPC error.
    pub fn fail(&mut self, code: i32, message: &str) {
        self.message = envelope::error(self.id(), code, message);
    }

    fn id(&self) -> &str {
        Message::new(&self.message).id.unwrap_or("null")
    }
}

/// A changed result must not outlive its fault in a client's cache.
fn uncached(message: &str) -> String {
    let mark = |result: &str| {
        let is_cacheable = json::get(result, "ttlMs").is_some();
        if is_cacheable { Some(forbid_caching(result)) } else { None }
    };
    json::update(message, "result", mark).unwrap_or_else(|| message.into())
}

fn forbid_caching(result: &str) -> String {
    let result = json::set(result, "ttlMs", "0");
    json::set(&result, "cacheScope", r#""private""#)
}
