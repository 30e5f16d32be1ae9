//! The call record: what a sidecar saw of one call. It holds names and keyed hashes, and payloads only on request.

use std::{net::IpAddr, sync::Arc, time::Duration};

use mcpfault_crds::{matching::Method, spec::Tool};
use serde::{Deserialize, Serialize};

use crate::{
    digest::Digest,
    is_default,
    sameness::{self, Difference, Fingerprint, Sameness, kinds::Shape, names::ToolName},
    time::Time,
};

/// Copies of a request that are sent this close together, with none answered, are not retries.
pub const TOGETHER: Duration = Duration::from_millis(100);

/// A call makes two records, one when it begins and one when it ends, so that its retry can be told from a copy while a
/// fault still holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The same in both records of a call. It is unique in one sidecar process.
    pub id: u64,
    pub at: Time,
    pub half: Half,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Half {
    Call(Arc<Call>),
    Answer(Arc<Answer>),
}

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
    /// The tool's or prompt's name, or the resource's URI. Empty for a list.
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
}

/// A number, a code or a date, under the name of its member.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Figure {
    pub name: String,
    pub shape: Shape,
    pub value: Digest,
}

impl Call {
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
            .is_some_and(|fingerprint| fingerprint.asked.arguments.iter().all(|argument| argument.is_default))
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
            (Some(own), Some(theirs)) => own.asked.differences(&theirs.asked),
            _ => Vec::new(),
        }
    }

    /// What reports and metrics call it: its tool or, for a list, its method.
    pub fn label(&self) -> String {
        if self.tool.is_empty() { self.method.name() } else { self.tool.clone() }
    }
}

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
    /// The result had more values than `supplied` holds.
    #[serde(skip_serializing_if = "is_default")]
    pub supplied_more: bool,
    /// The text that the agent got. Only with `recordPayloads`.
    #[serde(skip_serializing_if = "is_default")]
    pub result: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub notes: Vec<Note>,
}

impl Answer {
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

/// Something that the report should say about a fault that matched this call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub fault: String,
    pub remark: Remark,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Remark {
    DryRun,
    NotDue,
    MaxFaults,
    NothingToChange,
    NoTrueReply,
    NoSession,
    NoBearerToken,
    AlreadyRenewed,
    NoElicitation,
    WrongMethod,
    TaskRequested,
    ReplyBegun,
    NoEarlierResult,
    ToolExists,
    AtCapacity,
    TooLargeToGuard,
    OperatorSilent,
    ListedEarlier,
    OnlyReads,
    LegacyTransport,
    PeersUnsure,
    NeedsHttp,
    /// From a newer sidecar.
    #[serde(other)]
    Other,
}

impl Remark {
    pub fn explain(self) -> &'static str {
        match self {
            Remark::DryRun => "would have been hit, but this is a dry run",
            Remark::NotDue => "matched, but `when` let the call through",
            Remark::MaxFaults => "matched after maxFaults was reached",
            Remark::NothingToChange => "matched, but the reply had nothing for this fault to change",
            Remark::NoTrueReply => "matched, but the server gave no reply that could be read",
            Remark::NoSession => "had no MCP session; revision 2026-07-28 and stateless servers have none",
            Remark::NoBearerToken => "had no bearer token in its Authorization header",
            Remark::AlreadyRenewed => "came with the new credential of a caller that had lost one in this stage",
            Remark::NoElicitation => "asked no person anything; revisions before 2025-06-18 cannot",
            Remark::WrongMethod => "used a method on which this fault has no meaning",
            Remark::TaskRequested => "asked for a task, which only the server can make",
            Remark::ReplyBegun => "had begun its HTTP reply, so its status could no longer change",
            Remark::NoEarlierResult => "had no earlier, different result to be served again",
            Remark::ToolExists => "concerned a tool that the server really has, or may have",
            Remark::AtCapacity => "matched while the sidecar was at a limit on held calls, memory or hidden writes",
            Remark::TooLargeToGuard => {
                "matched, but its request or its reply was too large for the guard to keep, so the reply was not hidden"
            }
            Remark::OperatorSilent => "matched, but the operator did not say in time whether it was due",
            Remark::ListedEarlier => {
                "came from a client that listed its tools before the run, and may reject the result by its cached schema"
            }
            Remark::OnlyReads => "only read, so there was no write to commit late",
            Remark::LegacyTransport => "used HTTP+SSE, on which the proxy cannot get the reply to a write of its own",
            Remark::PeersUnsure => "matched, but not every other pod could promise to stop a repeat of the write",
            Remark::NeedsHttp => "used stdio, which has none of the HTTP statuses and headers that this fault needs",
            Remark::Other => "was remarked on by a newer sidecar",
        }
    }
}
