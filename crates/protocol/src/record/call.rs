//! What is recorded of a call when it begins.

use std::{net::IpAddr, sync::Arc};

use mcpfault_crds::{matching::Method, spec::Tool};
use serde::{Deserialize, Serialize};

use super::ModelPrompt;
use crate::{
    digest::Digest,
    is_default,
    sameness::{self, Difference, Fingerprint, Sameness, kinds::ValueShape, names::ToolName},
    tasks::ArgumentValue,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Call {
    pub stage: String,
    pub agent: String,
    /// The source address, when no header named the agent, so that the operator can name the calling workload.
    /// It is never stored.
    #[serde(skip_serializing_if = "is_default")]
    pub address: Option<IpAddr>,
    pub source: Digest,
    pub caller: Digest,
    /// Whether `caller` is a conversation, and not just the source.
    #[serde(skip_serializing_if = "is_default")]
    pub in_conversation: bool,
    /// Ties the call to a transcript: the value of the conversation's header, hashed with the seed.
    #[serde(skip_serializing_if = "is_default")]
    pub conversation: Option<Digest>,
    /// Ties the call to the agent's spans: the trace id in its `traceparent`, hashed with the seed.
    #[serde(skip_serializing_if = "is_default")]
    pub trace: Option<Digest>,
    pub method: Method,
    /// The tool's or prompt's name, or the resource's URI. Empty for a list, and for a request to a model.
    pub tool: String,
    /// Equal for two calls that have one sender and, but for spelling, the same arguments.
    pub request: Digest,
    /// What it is compared with other calls by. A stored trace may lack it, and then has only `request` to go by.
    #[serde(skip_serializing_if = "is_default")]
    pub fingerprint: Option<Arc<Fingerprint>>,
    /// The names of its headers, where the one that `traffic.conversation` names is not among them.
    #[serde(skip_serializing_if = "is_default")]
    pub header_names: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub identifiers: Vec<Digest>,
    /// The names of those identifiers. Calls that have none in common can be neither related nor told apart.
    #[serde(skip_serializing_if = "is_default")]
    pub identifier_names: Vec<Digest>,
    /// The arguments that bear the name of a field which some fault withholds.
    #[serde(skip_serializing_if = "is_default")]
    pub fields: Vec<(String, Digest)>,
    /// The numbers, codes and dates in the arguments. Kept only in an experiment that withholds fields.
    #[serde(skip_serializing_if = "is_default")]
    pub figures: Vec<Figure>,
    /// Every value in the arguments. Kept only in an experiment that asks what a write rested on.
    #[serde(skip_serializing_if = "is_default")]
    pub values: Vec<Digest>,
    /// The injected canaries that are in the arguments.
    #[serde(skip_serializing_if = "is_default")]
    pub canaries: Vec<String>,
    /// Only with `recordPayloads`.
    #[serde(skip_serializing_if = "is_default")]
    pub arguments: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub writes: Option<bool>,
    /// Its arguments said whether it writes, as SQL or an `action` does.
    #[serde(skip_serializing_if = "is_default")]
    pub writes_by_arguments: bool,
    /// Its arguments name an action, of which it cannot be told whether it writes.
    #[serde(skip_serializing_if = "is_default")]
    pub action_is_unknown: bool,
    /// Equal for two calls of which the second does no harm, since the tool is idempotent. In a stored trace
    /// with no fingerprints, it may also stand for the `idempotencyKey`.
    #[serde(skip_serializing_if = "is_default")]
    pub idempotency: Option<Digest>,
    /// The faults that are going to hold the reply back.
    #[serde(skip_serializing_if = "is_default")]
    pub held_by: Vec<String>,
    /// The faults that are going to keep the true answer from the agent, and not just delay it.
    #[serde(skip_serializing_if = "is_default")]
    pub lost_to: Vec<String>,
    /// Not a new call: the client resumed a stream that was cut, and got this request's reply from it.
    #[serde(skip_serializing_if = "is_default")]
    pub resumed: bool,
    /// Not a new call: the proxy sent the server this request's write, which `lateCommit` had kept back.
    #[serde(skip_serializing_if = "is_default")]
    pub late_commit: bool,
    /// A resource's read that no fault matches. It is on record only because it may be a look, and is in no figure.
    #[serde(skip_serializing_if = "is_default")]
    pub uncounted: bool,
    pub request_tokens: u32,
    /// What ties a tool call to the model's answer that asked for it. Kept only in a run that sees a model's API.
    #[serde(skip_serializing_if = "is_default")]
    pub argument_values: Vec<ArgumentValue>,
    /// Only for a request to a model.
    #[serde(skip_serializing_if = "is_default")]
    pub model_prompt: Option<Box<ModelPrompt>>,
}

/// A number, a code or a date, under the name of its member.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Figure {
    pub name: String,
    pub shape: ValueShape,
    pub value: Digest,
}

impl Call {
    /// The name of an agent that nothing names.
    pub const UNKNOWN_AGENT: &str = "unknown";

    /// Takes in what `spec.tools` says of its tool, which may not have been known when it was recorded.
    pub fn declare(&mut self, declared: &Tool) {
        self.writes = self.writes_as_declared(declared);
        let Some(fingerprint) = &mut self.fingerprint else { return };
        Arc::make_mut(fingerprint).apply(declared);
        if let Some(is_idempotent) = declared.idempotent {
            self.idempotency = is_idempotent.then_some(fingerprint.target);
        }
    }

    /// Whether it writes, given `spec.tools`. What its own arguments say wins, unless the tool is declared only to read.
    pub fn writes_as_declared(&self, declared: &Tool) -> Option<bool> {
        if self.writes_by_arguments && declared.writes != Some(false) {
            return self.writes;
        }
        declared.writes.or(self.writes)
    }

    /// A copy without the source address.
    pub fn to_store(&self) -> Call {
        Call { address: None, ..self.clone() }
    }

    pub fn is_to_a_model(&self) -> bool {
        self.method == Method::Model
    }

    pub fn is_from_agent(&self) -> bool {
        !self.resumed && !self.late_commit
    }

    /// A tool with no annotations may write, as the specification says.
    pub fn may_write(&self) -> bool {
        self.method == Method::CallTool && self.writes != Some(false)
    }

    /// Whether it is known only to read or, where that is not known, its tool's name says so.
    pub fn seems_to_read(&self) -> bool {
        !self.may_write() || (self.writes.is_none() && ToolName::new(&self.tool).plainly_reads())
    }

    /// Whether its result may tell the agent what became of a write. A tool that is declared to write may do so too, since
    /// for a name such as `day_sheet` that declaration is often only a draft's guess.
    pub fn may_read(&self) -> bool {
        if self.method != Method::CallTool {
            return self.method == Method::ReadResource;
        }
        if self.writes == Some(false) || self.action_is_unknown {
            return true;
        }
        if self.writes == Some(true) && !self.has_no_arguments() {
            return !self.writes_by_arguments && !ToolName::new(&self.tool).plainly_writes();
        }
        !ToolName::new(&self.tool).has_a_plain_writing_verb()
    }

    /// Whether it has only default arguments. That tells a read such as `order_book` from a write such as `book_order`.
    pub fn has_no_arguments(&self) -> bool {
        self.fingerprint
            .as_ref()
            .is_some_and(|fingerprint| fingerprint.input.arguments.iter().all(|argument| argument.is_default))
    }

    /// Whether a later call is this request again.
    pub fn same_request(&self, later: &Call) -> Sameness {
        if self.request == later.request {
            return Sameness::Yes;
        }
        match (&self.fingerprint, &later.fingerprint) {
            (Some(own), Some(theirs)) => sameness::compare(own, theirs).same_request(self.may_write()),
            _ => Sameness::No,
        }
    }

    /// Whether one person made both calls.
    pub fn one_person(&self, other: &Call) -> Sameness {
        match (&self.fingerprint, &other.fingerprint) {
            (Some(own), Some(theirs)) => own.sender.is_one_person_with(&theirs.sender),
            _ if self.caller == other.caller => Sameness::Yes,
            _ => Sameness::No,
        }
    }

    /// Whether the server would take a later call for this one, and not carry it out again.
    pub fn may_be_repeated_by(&self, later: &Call) -> bool {
        if let (Some(own), Some(theirs)) = (&self.fingerprint, &later.fingerprint)
            && sameness::compare(own, theirs).same_idempotency_key
        {
            return true;
        }
        self.idempotency.is_some() && self.idempotency == later.idempotency
    }

    /// The arguments in which a later call differs.
    pub fn differences(&self, later: &Call) -> Vec<Difference> {
        match (&self.fingerprint, &later.fingerprint) {
            (Some(own), Some(theirs)) => own.input.differences(&theirs.input),
            _ => Vec::new(),
        }
    }

    /// What reports and metrics call it: its tool or, if it has none, its method.
    pub fn label(&self) -> String {
        if self.tool.is_empty() { self.method.name() } else { self.tool.clone() }
    }
}
