//! What is recorded of a request to a model, and of its answer, beyond what every call has.

use serde::{Deserialize, Serialize};

use crate::{digest::Digest, is_default, tasks::AskedCall, unread::UnreadReason};

/// What the model was shown. Its size does not grow with the prompt's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ModelPrompt {
    /// The name of the model that was asked.
    pub model: String,
    /// Equal for two requests with the same messages, whatever model they are for.
    pub messages: Digest,
    /// The keys of the answer that it goes on from, the surest first. See `ModelAnswer::known_as`.
    #[serde(skip_serializing_if = "is_default")]
    pub follows: Vec<Digest>,
    /// The user's latest words, hashed as an argument's value would be. An agent may be another's tool.
    #[serde(skip_serializing_if = "is_default")]
    pub opening: Option<Digest>,
    /// The tools' results that have come since that answer.
    #[serde(skip_serializing_if = "is_default")]
    pub results: Vec<ShownResult>,
    /// What has been said in the user's name since that answer. Kept only where a result's `form` is.
    #[serde(skip_serializing_if = "is_default")]
    pub remark: Option<ShownResult>,
}

/// A tool's result, as a framework put it before the model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ShownResult {
    /// The id of the call that the model had asked for.
    #[serde(skip_serializing_if = "is_default")]
    pub id: Option<Digest>,
    /// Its tool, by the model's name for it. Empty if the request does not say.
    pub tool: String,
    /// This and `words` are kept only in an experiment that asks whether errors reach the model.
    #[serde(skip_serializing_if = "is_default")]
    pub form: Option<ResultForm>,
    #[serde(skip_serializing_if = "is_default")]
    pub words: Vec<Digest>,
}

/// What a result reads as.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ResultForm {
    Error,
    Empty,
    Success,
    Other,
}

/// What the model answered, as far as the agent got it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ModelAnswer {
    /// What the provider billed, whatever the agent got. None if the model did no work.
    #[serde(skip_serializing_if = "is_default")]
    pub usage: Option<ModelUsage>,
    /// The keys by which a later request can go on from it.
    #[serde(skip_serializing_if = "is_default")]
    pub known_as: Vec<Digest>,
    #[serde(skip_serializing_if = "is_default")]
    pub asks: Vec<AskedCall>,
    /// It streamed the arguments of its first call, so that it could break off inside one of their strings.
    #[serde(skip_serializing_if = "is_default")]
    pub streams_a_call: bool,
    /// It is whole and asks for no tool, so it ends its task.
    #[serde(skip_serializing_if = "is_default")]
    pub is_reply: bool,
    /// For the checks on replies. It is never stored.
    #[serde(skip_serializing_if = "is_default")]
    pub reply: Option<ModelReply>,
    /// Why the request or the answer could not be read.
    #[serde(skip_serializing_if = "is_default")]
    pub unread: Option<UnreadReason>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ModelUsage {
    /// With the cached tokens.
    pub input: u64,
    /// With the reasoning tokens.
    pub output: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub cached: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub reasoning: u64,
    /// The provider gave no figures, so these are ours.
    #[serde(skip_serializing_if = "is_default")]
    pub is_estimate: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ModelReply {
    pub text: String,
    /// The end of what the user had said.
    pub asked: String,
}

impl ModelReply {
    /// The longest reply that the judge reads. A longer one is cut to just over this, so that the judge says that it is unsure.
    pub const MAX_BYTES: usize = 20_000;
    pub const MAX_ASKED_BYTES: usize = 4096;

    /// As much of both texts as the judge has use for.
    pub fn new(text: &str, asked: &str) -> ModelReply {
        ModelReply {
            text: text[..text.ceil_char_boundary(ModelReply::MAX_BYTES + 1)].into(),
            asked: asked[asked.ceil_char_boundary(asked.len().saturating_sub(ModelReply::MAX_ASKED_BYTES))..].into(),
        }
    }
}
