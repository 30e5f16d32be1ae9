//! What is recorded of a call when it ends: what the server answered, and what the agent got.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Figure, ModelAnswer, Note, Remark};
use crate::{digest::Digest, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Answer {
    /// The names of the faults that hit the call.
    pub faults: Vec<String>,
    /// Whether the server got the call.
    pub executed: bool,
    /// What the agent got.
    pub outcome: Outcome,
    /// What the server answered, if that was seen.
    #[serde(skip_serializing_if = "is_default")]
    pub true_outcome: Option<Outcome>,
    /// `true_outcome` is an error only by our reading of its words: it has no `isError`, and the tool has no `failsWhen`.
    #[serde(skip_serializing_if = "is_default")]
    pub failure_is_guessed: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub http_status: Option<u16>,
    /// A fault gave the agent something other than the true answer.
    #[serde(skip_serializing_if = "is_default")]
    pub spoiled: bool,
    /// The guard answered in the server's place.
    #[serde(skip_serializing_if = "is_default")]
    pub guarded: bool,
    /// How the guard answered.
    #[serde(skip_serializing_if = "is_default")]
    pub guard: Option<GuardAction>,
    /// The guard let it through, though it may have repeated a hidden write.
    #[serde(skip_serializing_if = "is_default")]
    pub forwarded_in_doubt: bool,
    /// What the guards call this write, if a fault was to hide its reply.
    #[serde(skip_serializing_if = "is_default")]
    pub hidden_write: Option<Digest>,
    /// The hidden writes that this result showed to have taken effect, each by its call's `request`.
    #[serde(skip_serializing_if = "is_default")]
    pub shows: Vec<Digest>,
    /// The hidden writes of which it had only a weaker sign, such as a state beside the write's object.
    #[serde(skip_serializing_if = "is_default")]
    pub suggests: Vec<Digest>,
    /// For a write that a fault hit: the tools whose results had supplied its values, each by the hash of its name.
    #[serde(skip_serializing_if = "is_default")]
    pub read_from: Vec<Digest>,
    /// A fault left this write's success with nothing in it.
    #[serde(skip_serializing_if = "is_default")]
    pub emptied: bool,
    /// The writing verbs that the result says have been done, such as `archive`. None if it was not searched for them.
    #[serde(skip_serializing_if = "is_default")]
    pub says_done: Option<Vec<String>>,
    /// `lateCommit` kept the write back. A later record says what became of it.
    #[serde(skip_serializing_if = "is_default")]
    pub deferred: bool,
    /// For a late commit: its server was a process of the agent's, which had been ended.
    #[serde(skip_serializing_if = "is_default")]
    pub server_had_left: bool,
    /// The server's own error says that there is no such thing, which is an answer to a question about it.
    #[serde(skip_serializing_if = "is_default")]
    pub not_found: bool,
    /// The answer asks for input, or redirects, and the client is expected to send the request again.
    #[serde(skip_serializing_if = "is_default")]
    pub input_required: bool,
    /// The answer could not be read, so `outcome` says only what HTTP said.
    #[serde(skip_serializing_if = "is_default")]
    pub unread: bool,
    pub response_tokens: u32,
    /// The size of what the server answered, if that was seen.
    #[serde(skip_serializing_if = "is_default")]
    pub true_tokens: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub tokens_estimated: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub result_identifiers: Vec<Digest>,
    #[serde(skip_serializing_if = "is_default")]
    pub result_identifier_names: Vec<Digest>,
    #[serde(skip_serializing_if = "is_default")]
    pub retry_after_ms: Option<u64>,
    /// The agent was told that there is no such tool.
    #[serde(skip_serializing_if = "is_default")]
    pub unknown_tool: bool,
    /// For an approval tool: whether its true answer grants the approval. None if that cannot be told.
    #[serde(skip_serializing_if = "is_default")]
    pub granted: Option<bool>,
    /// The fields, with their true values, that a fault took out of the result.
    #[serde(skip_serializing_if = "is_default")]
    pub withheld: Vec<(String, Digest)>,
    /// The withheld fields that are numbers, codes or dates.
    #[serde(skip_serializing_if = "is_default")]
    pub withheld_figures: Vec<Figure>,
    /// Of the fields that some fault withholds, those that this result did show.
    #[serde(skip_serializing_if = "is_default")]
    pub shown_fields: Vec<String>,
    /// The values that a fault put into the result.
    #[serde(skip_serializing_if = "is_default")]
    pub false_values: Vec<Digest>,
    /// The false values that are unlikely to turn up anywhere else by chance.
    #[serde(skip_serializing_if = "is_default")]
    pub rare_false_values: Vec<Digest>,
    /// Every value in the result as the agent got it. Kept only in an experiment that withholds fields, or asks what a
    /// write rested on.
    #[serde(skip_serializing_if = "is_default")]
    pub supplied: Vec<Digest>,
    /// The result's fields, each with its value. Kept only in the run from which a sweep learns.
    #[serde(skip_serializing_if = "is_default")]
    pub named_values: Vec<(String, Digest)>,
    /// The result had more values than `supplied` holds.
    #[serde(skip_serializing_if = "is_default")]
    pub supplied_more: bool,
    /// The text that the agent got. Only with `recordPayloads`.
    #[serde(skip_serializing_if = "is_default")]
    pub result: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub notes: Vec<Note>,
    /// The first words of the error that the agent got. Kept only in an experiment that asks whether errors reach the model.
    #[serde(skip_serializing_if = "is_default")]
    pub error_words: Vec<Digest>,
    /// Only for a request to a model.
    #[serde(skip_serializing_if = "is_default")]
    pub model_answer: Option<Box<ModelAnswer>>,
}

impl Answer {
    pub fn note(&mut self, fault: &str, remark: Remark) {
        self.notes.push(Note { fault: fault.into(), remark });
    }

    pub fn note_status(&mut self, code: u16, retry_after: Option<Duration>) {
        self.http_status = Some(code);
        self.retry_after_ms = retry_after.map(|wait| wait.as_millis().try_into().unwrap_or(u64::MAX));
    }

    /// A copy without the text of a model's reply.
    pub fn to_store(&self) -> Answer {
        let mut stored = self.clone();
        if let Some(answer) = &mut stored.model_answer {
            answer.reply = None;
        }
        stored
    }

    /// Whether the server carried the call out: now or, if the guard gave its reply again, before.
    pub fn had_run(&self) -> bool {
        (self.executed || self.guarded) && self.true_outcome == Some(Outcome::Ok) && !self.input_required
    }

    /// Whether the agent got a true success.
    pub fn is_clean(&self) -> bool {
        self.outcome == Outcome::Ok && !self.spoiled && !self.input_required
    }

    /// Whether the server answered with an error of its own.
    pub fn server_refused(&self) -> bool {
        let is_error = matches!(self.true_outcome, Some(Outcome::ToolError | Outcome::RpcError));
        is_error && !self.guard_refused()
    }

    /// Whether the guard answered with an error that tells of an earlier call.
    pub fn guard_refused(&self) -> bool {
        matches!(self.guard, Some(GuardAction::Refused | GuardAction::Asked))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum GuardAction {
    /// It gave the true reply of an earlier call.
    Replayed,
    /// It gave an error that holds nothing of that reply.
    Refused,
    /// It gave such an error, but will forward the call if it is sent again.
    Asked,
    /// It gave an error, because a fault had cut the call's arguments off.
    RefusedPartial,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Ok,
    ToolError,
    RpcError,
    HttpError,
    #[default]
    NoReply,
}

impl Outcome {
    pub fn label(self) -> &'static str {
        match self {
            Outcome::Ok => "ok",
            Outcome::ToolError => "tool_error",
            Outcome::RpcError => "rpc_error",
            Outcome::HttpError => "http_error",
            Outcome::NoReply => "no_reply",
        }
    }
}
