//! Why a fault that matched a call did not hit it, or what else a reader should know of that fault.

use serde::{Deserialize, Serialize};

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
    OtherAgent,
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
    UnguardedTool,
    UnreadPrompt,
    /// From a newer sidecar.
    #[serde(other)]
    Other,
}

impl Remark {
    pub fn explain(self) -> &'static str {
        match self {
            Remark::DryRun => "would have been hit, but this is a dry run",
            Remark::NotDue => "matched, but `when` let the call through",
            Remark::OtherAgent => {
                "came from an agent that match.agents does not name, or whose name was not known in time"
            }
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
                "came from a client that had not listed its tools in the run, and may reject the result by an older schema"
            }
            Remark::OnlyReads => "only read, so there was no write to commit late",
            Remark::LegacyTransport => "used HTTP+SSE, on which the proxy cannot get the reply to a write of its own",
            Remark::PeersUnsure => "matched, but not every other pod could promise to stop a repeat of the write",
            Remark::NeedsHttp => "used stdio, which has none of the HTTP statuses and headers that this fault needs",
            Remark::UnguardedTool => {
                "asked for a tool that the guard may not see, so half a call could have run: name the tool in match.tools, \
                and give the experiment its server"
            }
            Remark::UnreadPrompt => "matched, but the request was too large to hold",
            Remark::Other => "was remarked on by a newer sidecar",
        }
    }
}
