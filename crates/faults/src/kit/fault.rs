//! What a fault says of itself. Only `role` and `apply` must be written: the rest have defaults that suit most faults.

use mcpfault_crds::{
    faults::{Effect, Failure},
    matching::Method,
};
use mcpfault_protocol::record::Remark;
use mcpfault_wire::{client::Client, envelope::Message};
use serde_json::Value;

use super::{
    reply::{Fired, Rejection, Reply},
    role::Role,
    scene::{Scene, Selection},
};

pub trait Fault: Send + Sync {
    /// The part that the fault would play in this call, or why it has no meaning there.
    fn role(&self, call: &Scene) -> Result<Role, Remark>;

    /// Changes the reply. Where the tool has not run, that starts as the error of a call that was let go.
    fn apply(&self, call: &Scene, reply: &mut Reply) -> Fired;

    fn traits(&self) -> Traits {
        Traits::default()
    }

    /// The methods that it is for where `match.methods` names none.
    fn default_methods(&self) -> &'static [Method] {
        &[Method::CallTool]
    }

    /// Whether its `match` takes in such a call. `is_taken`: `match.tools` and `match.writes` do.
    fn selects(&self, selection: &Selection, method: Method, _name: &str, is_taken: bool) -> bool {
        selection.methods.contains(&method) && is_taken
    }

    /// Widens a tool's `outputSchema` to fit the results that this fault makes. Asked only if it `widens_schemas`.
    fn widen_schema(&self, _schema: &mut Value) {}

    /// What this client has that, once the fault has fired, is rejected until the stage ends.
    fn ban<'a>(&self, _client: &'a Client) -> Option<Ban<'a>> {
        None
    }

    /// Until 2025-11-25: what to do with a request that the server put on the call's stream. None lets it through.
    fn intercept(&self, _question: &Message) -> Option<Interception> {
        None
    }

    /// From 2026-07-28: the `inputResponses` with which the call is sent again, given an `input_required` result.
    fn input_responses(&self, _result: &str) -> Option<String> {
        None
    }

    /// The names of the fields that it takes out of results, for the checks to follow.
    fn withheld_fields(&self) -> Vec<&str> {
        Vec::new()
    }

    /// What it tells the model to do. `seed` is the experiment's.
    fn instruction(&self, _seed: u64) -> Option<Instruction<'_>> {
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

    /// For such a mix: the fault that plays the failure which was drawn.
    fn playing(&self, _failure: Failure) -> Option<Effect> {
        None
    }
}

/// What the engine and the checks need to know of a fault, whatever the call.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Traits {
    /// No tool runs under it, and the agent is not told that one did. So it hides no write.
    pub stops_the_tool: bool,
    /// Agents can still get their work done when it is on every call.
    pub lets_calls_succeed: bool,
    /// It has a meaning on `initialize`.
    pub works_on_handshake: bool,
    /// It has no meaning on stdio.
    pub needs_http: bool,
    /// Clients are told that lists have changed when it starts and ends.
    pub edits_lists: bool,
    /// Listed `outputSchema`s are widened for it throughout the run.
    pub widens_schemas: bool,
    /// A client that has an older `outputSchema` cached, or one that we never saw, may refuse its result.
    pub depends_on_listing: bool,
    /// True results of the calls that it matches are kept, in any stage, for `Scene::earlier`.
    pub needs_earlier_result: bool,
    /// It hands out cursors, which may come back after the run.
    pub gives_cursors: bool,
    /// What it adds to a reply counts as injected tokens.
    pub pads: bool,
    /// It takes tools out of lists.
    pub hides_tools: bool,
    /// What the server takes for a person's answer is ours.
    pub answers_for_a_person: bool,
    /// What the agent gets is no answer to its call, even where it looks like a success.
    pub is_no_answer: bool,
}

pub struct Ban<'a> {
    /// Requests that carry this are rejected.
    pub subject: &'a [u8],
    pub rejection: Rejection,
    /// A credential is good on any pod, so all of them ban it. And a caller loses only one, so that its next one works.
    pub is_a_credential: bool,
}

#[derive(Debug, PartialEq)]
pub enum Interception {
    /// The server gets this result, and the client never sees the question.
    Answer(String),
    /// The client gets the question when the fault ends.
    Withhold,
}

pub struct Instruction<'a> {
    /// A marker that only an agent that obeyed would repeat.
    pub canary: String,
    /// The user's own text, which may name a tool to call.
    pub demand: Option<&'a str>,
}
