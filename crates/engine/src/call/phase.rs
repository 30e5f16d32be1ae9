//! What a call can be waiting for. It moves down this list, and most calls wait only for the server.

use std::time::Duration;

use mcpfault_faults::TransportFailure;
use mcpfault_protocol::{record::Outcome, time::Time};
use mcpfault_wire::{client::CallKey, envelope::Text};

use super::{ActiveCall, faults::Candidate};

pub enum CallPhase {
    /// For the conductor to say which of the faults that match it are due.
    AwaitingGrant(MatchedCall),
    /// For the server to answer an earlier write that this one may repeat.
    AwaitingGuard(Box<ActiveCall>),
    /// For the other pods to know of its write, before that is kept back.
    AwaitingPeersToDefer(DeferringCall),
    /// The server does not get it. It waits for its transport to be ready for our reply.
    AwaitingTransport(StoppedCall),
    AwaitingServer(SentCall),
    /// For another of the client's requests, by which its reply will come.
    Parked(AwaitedReply, SentCall),
    /// For the server's reply to the answers that a fault gave in a person's place.
    AwaitingInput(QuestionedCall),
    /// For the other pods to have the true reply, before a fault hides it.
    AwaitingPeersToHide(AnsweredCall),
    /// For the server to take the copies of it.
    AwaitingCopies(FaultedCall),
    Holding(FaultedCall),
}

pub struct MatchedCall {
    pub call: Box<ActiveCall>,
    pub candidates: Vec<Candidate>,
}

pub struct DeferringCall {
    pub call: Box<ActiveCall>,
    /// Its id in the guard.
    pub write: u64,
    pub after: Duration,
}

pub struct StoppedCall {
    pub call: Box<ActiveCall>,
    /// The reply that we made, before the call's faults are applied to it.
    pub reply: Text,
}

pub struct SentCall {
    pub call: Box<ActiveCall>,
    /// The id under which the reply will come: the request's own or, for a task, that of the request that fetches it.
    pub reply_id: Text,
    /// The task that the server made of it.
    pub task: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum AwaitedReply {
    Task(String),
    Resumption(CallKey),
}

pub struct QuestionedCall {
    pub sent: SentCall,
    pub carrier: CarrierMessage,
    /// How often the server has been answered.
    pub rounds: usize,
}

/// The message that a reply came in.
pub struct CarrierMessage {
    /// As the transport has it.
    pub original: Text,
    /// The same, unless a fault has answered its questions and the server has replied to that.
    pub latest: Text,
    pub status_line: StatusLine,
}

/// Whether the response's HTTP status has gone out. Until it has, a fault can change it.
#[derive(Clone, Copy, PartialEq)]
pub enum StatusLine {
    Pending,
    GoneOut,
}

pub struct AnsweredCall {
    pub sent: SentCall,
    pub carrier: CarrierMessage,
    /// If the reply came inside a task: the member of the carrier which holds that task.
    pub task_holder: Option<&'static str>,
    /// The reply before the call's faults are applied to it.
    pub reply: Text,
    /// None if the reply is of our own making.
    pub true_reply: Option<TrueReply>,
}

/// What the server answered.
pub struct TrueReply {
    pub message: Text,
    /// Its text as a JSON string, if that is all of its content.
    pub only_text: Option<Text>,
}

pub struct FaultedCall {
    pub answered: AnsweredCall,
    /// What the agent is to get.
    pub shown: Text,
    pub transport: Option<TransportFailure>,
    /// Its outcome, where its form does not show that.
    pub counts_as: Option<Outcome>,
    pub progress: Option<ProgressSchedule>,
}

/// Notices of progress, for as long as a reply is held.
pub struct ProgressSchedule {
    pub every: Duration,
    pub next: Time,
}

impl SentCall {
    pub fn new(call: Box<ActiveCall>) -> SentCall {
        SentCall { reply_id: call.request.id.clone(), call, task: None }
    }
}

impl CallPhase {
    pub fn call(&mut self) -> &mut ActiveCall {
        match self {
            CallPhase::AwaitingGrant(MatchedCall { call, .. })
            | CallPhase::AwaitingGuard(call)
            | CallPhase::AwaitingPeersToDefer(DeferringCall { call, .. })
            | CallPhase::AwaitingTransport(StoppedCall { call, .. }) => call,
            CallPhase::AwaitingServer(sent) | CallPhase::Parked(_, sent) => &mut sent.call,
            CallPhase::AwaitingInput(questioned) => &mut questioned.sent.call,
            CallPhase::AwaitingPeersToHide(answered) => &mut answered.sent.call,
            CallPhase::AwaitingCopies(faulted) | CallPhase::Holding(faulted) => &mut faulted.answered.sent.call,
        }
    }

    /// What is needed to end the call before its time.
    pub fn into_parts(self) -> (SentCall, Option<TrueReply>) {
        match self {
            CallPhase::AwaitingGrant(MatchedCall { call, .. })
            | CallPhase::AwaitingGuard(call)
            | CallPhase::AwaitingPeersToDefer(DeferringCall { call, .. })
            | CallPhase::AwaitingTransport(StoppedCall { call, .. }) => (SentCall::new(call), None),
            CallPhase::AwaitingServer(sent) | CallPhase::Parked(_, sent) => (sent, None),
            CallPhase::AwaitingInput(questioned) => (questioned.sent, None),
            CallPhase::AwaitingPeersToHide(answered)
            | CallPhase::AwaitingCopies(FaultedCall { answered, .. })
            | CallPhase::Holding(FaultedCall { answered, .. }) => (answered.sent, answered.true_reply),
        }
    }
}
