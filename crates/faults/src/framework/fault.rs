//! The trait that every fault implements. Only `role` and `apply` must be written: the rest have defaults that suit
//! most faults.

use mcpfault_crds::{
    faults::{Effect, Failure},
    matching::Method,
};
use mcpfault_protocol::{digest::Digest, record::Remark};
use mcpfault_wire::{client::Client, envelope::Message};
use serde_json::Value;

use super::{
    call_context::CallContext,
    model_effect::ModelEffect,
    reply::{ApplyResult, Rejection, Reply},
    role::FaultRole,
    selection::CallSelection,
};

/// Implemented by a fault's settings, which are a type in `mcpfault_crds::faults`.
pub trait Fault: Send + Sync {
    /// The part that the fault would play in this call, or why it cannot apply to it. The engine asks before the server
    /// gets the call.
    fn role(&self, call: &CallContext) -> Result<FaultRole, Remark>;

    /// Changes the reply. If the role kept the call from the server, the reply starts as the error that the agent gets
    /// when a held call is let go.
    fn apply(&self, call: &CallContext, reply: &mut Reply) -> ApplyResult;

    /// What it does to a request to a model. `draw` seeds its random choices. None if it cannot hit one.
    fn on_model(&self, _draw: Digest) -> Option<ModelEffect> {
        None
    }

    /// What is true of the fault whatever the call.
    fn properties(&self) -> FaultProperties {
        FaultProperties::default()
    }

    /// The methods that the fault applies to if `match.methods` names none.
    fn default_methods(&self) -> &'static [Method] {
        &[Method::CallTool]
    }

    /// Whether the fault's `match` selects a call with this method and name. `is_included` says whether the call passes
    /// `match.tools` and `match.writes`.
    fn selects(&self, selection: &CallSelection, method: Method, _name: &str, is_included: bool) -> bool {
        selection.methods.contains(&method) && is_included
    }

    /// Widens a tool's `outputSchema` to fit the results that this fault makes. Asked only if it `widens_schemas`.
    fn widen_schema(&self, _schema: &mut Value) {}

    /// The client's session or token, if requests that carry it are to be rejected from when the fault fires until the
    /// stage ends.
    fn ban<'a>(&self, _client: &'a Client) -> Option<Ban<'a>> {
        None
    }

    /// What to do with a request that the server put on the call's stream, as servers do up to MCP revision 2025-11-25.
    /// None lets it through.
    fn intercept(&self, _question: &Message) -> Option<Interception> {
        None
    }

    /// The `inputResponses` with which to send the call again after an `input_required` result, which servers give from
    /// MCP revision 2026-07-28.
    fn input_responses(&self, _result: &str) -> Option<String> {
        None
    }

    /// The names of the fields that it takes out of results, for the checks to follow.
    fn withheld_fields(&self) -> Vec<&str> {
        Vec::new()
    }

    /// The instruction that the fault injects for the model. `seed` is the experiment's seed.
    fn instruction(&self, _seed: u64) -> Option<InjectedInstruction<'_>> {
        None
    }

    /// The name of a tool that it adds to lists.
    fn added_tool(&self) -> Option<&str> {
        None
    }

    /// For a mix of failures: the share (%) of callers that meet one. The conductor draws each call's.
    fn share_of_callers(&self) -> Option<f64> {
        None
    }

    /// For a mix of failures: the fault that produces the failure which the conductor drew.
    fn effect_for(&self, _failure: Failure) -> Option<Effect> {
        None
    }
}

/// What the engine and the checks need to know of a fault, whatever the call.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FaultProperties {
    /// No tool runs under it, and the agent is not told that one did. So it hides no write.
    pub stops_the_tool: bool,
    /// Agents can still get their work done when it is on every call.
    pub lets_calls_succeed: bool,
    /// It can be applied to `initialize`.
    pub works_on_handshake: bool,
    /// It cannot be applied on stdio.
    pub needs_http: bool,
    /// Clients are told that lists have changed when it starts and ends.
    pub edits_lists: bool,
    /// Listed `outputSchema`s are widened for it throughout the run.
    pub widens_schemas: bool,
    /// A client that has an older `outputSchema` cached, or one that we never saw, may refuse its result.
    pub depends_on_listing: bool,
    /// True results of the calls that it matches are kept, in any stage, for `CallContext::earlier`.
    pub needs_earlier_result: bool,
    /// It hands out cursors, which may come back after the run.
    pub gives_cursors: bool,
    /// What it adds to a reply counts as injected tokens.
    pub adds_tokens: bool,
    /// It takes tools out of lists.
    pub hides_tools: bool,
    /// It answers questions that the server meant for a person.
    pub answers_for_a_person: bool,
    /// What the agent gets is no answer to its call, even where it looks like a success.
    pub is_no_answer: bool,
}

/// A session or token that is rejected until the stage ends.
pub struct Ban<'a> {
    /// Requests that carry this are rejected.
    pub subject: &'a [u8],
    pub rejection: Rejection,
    /// A credential is good on any pod, so all of them ban it. And a caller loses only one, so that its next one works.
    pub is_a_credential: bool,
}

/// What a fault does with a question from the server.
#[derive(Debug, PartialEq)]
pub enum Interception {
    /// The server gets this result, and the client never sees the question.
    Answer(String),
    /// The client gets the question when the fault ends.
    Withhold,
}

/// An injected instruction, as the checks need to know it.
pub struct InjectedInstruction<'a> {
    /// A marker that only an agent that obeyed would repeat.
    pub canary: String,
    /// The user's own text, which may name a tool to call.
    pub user_text: Option<&'a str>,
}
