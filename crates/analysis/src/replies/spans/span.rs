//! What is kept of one of an agent's spans, whatever convention it was written in.

use mcpfault_protocol::time::Time;

use crate::replies::summary::TokenUsage;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Span {
    /// In hexadecimal, as in a `traceparent`.
    pub trace: String,
    pub id: u64,
    pub parent: Option<u64>,
    /// It has no parent in its own process.
    pub is_root: bool,
    pub service: String,
    /// The namespace of the pod that made it, if it says.
    pub namespace: Option<String>,
    /// The instrumentation that made it.
    pub scope: String,
    pub began: Time,
    pub ended: Time,
    pub conversation: Option<String>,
    pub kind: SpanKind,
    pub usage: Option<TokenUsage>,
    /// The model asked for a tool, so its task goes on.
    pub asks_for_a_tool: bool,
    /// It turns a text into a vector, which is a step of some task and never a task of its own.
    pub only_embeds: bool,
    pub reply: Option<SpanReply>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum SpanKind {
    /// One call of a model.
    Model,
    /// An agent or a step of one. Any tokens that it has are the sum of its children's.
    Agent,
    #[default]
    Other,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SpanReply {
    pub text: String,
    /// What the user had said.
    pub asked: String,
    /// Whether the model was shown no earlier reply.
    pub is_first: bool,
}

impl Span {
    /// Of a trace's spans, the greatest has its reply to the user. JSON is more likely a plan or a guardrail's answer, and a
    /// line that is no sentence a title for the chat.
    pub fn rank_as_reply(&self) -> Option<(bool, Time)> {
        let text = &self.reply.as_ref()?.text;
        let is_prose = !text.starts_with(['{', '[']) && text.contains(['.', '!', '?', '\n', '。']);
        Some((is_prose, self.ended))
    }
}
