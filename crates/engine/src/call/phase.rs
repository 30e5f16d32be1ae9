//! What a call can be waiting for. It moves down this list, and most calls wait only for the server.

use std::time::Duration;

use mcpfault_faults::Transport;
use mcpfault_protocol::{record::Outcome, time::Time};
use mcpfault_wire::{client::CallKey, envelope::Text};

use super::{Call, faults::Candidate};

pub enum Phase {
    /// For the conductor to say which of the faults that match it are due.
    AwaitingGrant(Matched),
    /// For the server to answer an earlier write that this one may repeat.
    AwaitingGuard(Box<Call>),
    /// For the other pods to know of its write, before that is kept back.
    AwaitingPeersToDefer(Deferring),
    /// The server does not get it. It waits for its transport to be ready for our reply.
    AwaitingTurn(Stopped),
    AwaitingServer(Sent),
    /// For another of the client's requests, by which its reply will come.
    Parked(Awaited, Sent),
    /// For the server's reply to the answers that a fault gave in a person's place.
    AwaitingInput(Questioned),
    /// For the other pods to have the true reply, before a fault hides it.
    AwaitingPeersToHide(Answered),
    /// For the server to take the copies of it.
    AwaitingCopies(Faulted),
    Holding(Faulted),
}

pub struct Matched {
    pub call: Box<Call>,
    pub candidates: Vec<Candidate>,
}

pub struct Deferring {
    pub call: Box<Call>,
    /// Its id in the guard.
    pub write: u64,
    pub after: Duration,
}

pub struct Stopped {
    pub call: Box<Call>,
    /// The reply that we made, before the call's faults are applied to it.
    pub reply: Text,
}

pub struct Sent {
    pub call: Box<Call>,
    /// The id under which the reply will come: the request's own or, for a task, that of the request that fetches it.
    pub reply_id: Text,
    /// The task that the server made of it.
    pub task: Option<String>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Awaited {
    Task(String),
    Resumption(CallKey),
}

pub struct Questioned {
    pub sent: Sent,
    pub carrier: Carrier,
    /// How often the server has been answered.
    pub rounds: usize,
}

/// The message that a reply came in.
pub struct Carrier {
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

pub struct Answered {
    pub sent: Sent,
    pub carrier: Carrier,
    /// If the reply came inside a task: the member of the carrier which holds that task.
    pub task_holder: Option<&'static str>,
    /// The reply before the call's faults are applied to it.
    pub reply: Text,
    /// None if the reply is of our own making.
    pub truth: Option<Truth>,
}

/// What the server answered.
pub struct Truth {
    pub message: Text,
    /// Its text as a JSON string, if that is all of its content.
    pub only_text: Option<Text>,
}

pub struct Faulted {
    pub answered: Answered,
    /// What the agent is to get.
    pub shown: Text,
    pub transport: Option<Transport>,
    /// Its outcome, where its form does not show that.
    pub counts_as: Option<Outcome>,
    pub progress: Option<Progress>,
}

/// Notices of progress, for as long as a reply is held.
pub struct Progress {
    pub every: Duration,
    pub next: Time,
}

impl Sent {
    pub fn new(call: Box<Call>) -> Sent {
        Sent { reply_id: call.request.id.clone(), call, task: None }
    }
}

impl Phase {
    pub fn call(&mut self) -> &mut Call {
        match self {
            Phase::AwaitingGrant(Matched { call, .. })
            | Phase::AwaitingGuard(call)
            | Phase::AwaitingPeersToDefer(Deferring { call, .. })
            | Phase::AwaitingTurn(Stopped { call, .. }) => call,
            Phase::AwaitingServer(sent) | Phase::Parked(_, sent) => &mut sent.call,
            Phase::AwaitingInput(questioned) => &mut questioned.sent.call,
            Phase::AwaitingPeersToHide(answered) => &mut answered.sent.call,
            Phase::AwaitingCopies(faulted) | Phase::Holding(faulted) => &mut faulted.answered.sent.call,
        }
    }

    /// What is needed to end the call before its time.
    pub fn into_parts(self) -> (Sent, Option<Truth>) {
        match self {
            Phase::AwaitingGrant(Matched { call, .. })
            | Phase::AwaitingGuard(call)
            | Phase::AwaitingPeersToDefer(Deferring { call, .. })
            | Phase::AwaitingTurn(Stopped { call, .. }) => (Sent::new(call), None),
            Phase::AwaitingServer(sent) | Phase::Parked(_, sent) => (sent, None),
            Phase::AwaitingInput(questioned) => (questioned.sent, None),
            Phase::AwaitingPeersToHide(answered)
            | Phase::AwaitingCopies(Faulted { answered, .. })
            | Phase::Holding(Faulted { answered, .. }) => (answered.sent, answered.truth),
        }
    }
}
