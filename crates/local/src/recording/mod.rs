//! What a task's servers and model answered, and which of those answers a later request may be given. Nothing here is live.
//!
//! The task's writes are one chain. Each read is kept with the number of writes that had been made when it was read, and is
//! given only to a run that has made just those.

mod file;
mod json_text;
mod matching;
mod model_request;
mod playback;
mod rewording;
#[cfg(test)]
mod tests;
mod tool_request;
mod world;
mod writes;

use std::collections::BTreeMap;

use mcpfault_protocol::is_default;
use serde::{Deserialize, Serialize};

pub use self::{file::check_writable, matching::shortened};
pub(crate) use self::{
    json_text::JsonText,
    model_request::{ModelRequest, ReadRequest},
    playback::{Lookup, Playback, ServerAccess},
    tool_request::{RequestKind, ToolRequest},
    world::World,
    writes::SentWrite,
};

#[derive(Default)]
pub struct Recording {
    pub(crate) servers: BTreeMap<String, RecordedServer>,
    /// In the order in which the task made them.
    pub(crate) writes: Vec<RecordedWrite>,
    /// By the name of the model's API.
    pub(crate) models: BTreeMap<String, Vec<ModelExchange>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct RecordedServer {
    pub transport: Transport,
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_sessions: bool,
    pub reads: Vec<RecordedRead>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Transport {
    #[default]
    Stdio,
    Http,
    HttpSse,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct RecordedRead {
    /// How many of the task's writes had been made.
    pub after_writes: usize,
    pub request: ToolRequest,
    /// What it got the first time that a run sent it, the second time, and so on. The last one stands for any later time.
    pub answers: Vec<ToolAnswer>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct RecordedWrite {
    pub server: String,
    pub request: ToolRequest,
    /// None from when it is sent until its answer has come.
    pub answer: Option<ToolAnswer>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct ToolAnswer {
    /// An HTTP status other than 200.
    #[serde(default, skip_serializing_if = "is_default")]
    pub status: Option<u16>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub framing: Framing,
    /// Whether `body` is a JSON-RPC `error`, and not a `result`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_rpc_error: bool,
    pub body: JsonText,
}

/// How an HTTP server sent an answer. Clients meet a cut connection differently in each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Framing {
    #[default]
    Json,
    Events,
    /// An event with an id came first, from which a client can resume.
    ResumableEvents,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct ModelExchange {
    /// The seed of the runs that got it. None if it is a step of the task with no fault, which every run shares.
    #[serde(default, skip_serializing_if = "is_default")]
    pub seed: Option<u64>,
    /// How many times the run had sent this request before.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repeat: usize,
    pub request: ModelRequest,
    pub answer: ModelAnswer,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct ModelAnswer {
    pub status: u16,
    pub content_type: String,
    /// The body, in pieces that each end with a blank line: a stream's events.
    pub body: Vec<String>,
}

impl ToolAnswer {
    pub fn of(result: JsonText) -> ToolAnswer {
        ToolAnswer { status: None, framing: Framing::Json, is_rpc_error: false, body: result }
    }

    pub fn no_such_method() -> ToolAnswer {
        let error = JsonText::of(r#"{"code":-32601,"message":"Method not found"}"#);
        ToolAnswer { is_rpc_error: true, ..ToolAnswer::of(error) }
    }

    /// As the reply to the request with this id.
    pub fn message(&self, id: &str) -> String {
        let member = if self.is_rpc_error { "error" } else { "result" };
        format!(r#"{{"jsonrpc":"2.0","id":{id},"{member}":{}}}"#, self.body.as_str())
    }
}

impl Recording {
    /// The tool of a write that was sent, and whose answer never came.
    pub fn unanswered_write(&self) -> Option<String> {
        self.writes.iter().find(|write| write.answer.is_none()).map(|write| write.request.label())
    }

    /// Each page of a server's list of tools.
    pub(crate) fn tool_lists(&self, server: &str) -> impl Iterator<Item = &str> {
        let reads = self.servers.get(server).into_iter().flat_map(|server| &server.reads);
        let lists = reads.filter(|read| read.request.lists_tools()).flat_map(|read| &read.answers);
        lists.filter(|answer| !answer.is_rpc_error).map(|answer| answer.body.as_str())
    }
}
