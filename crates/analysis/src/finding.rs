//! What the records mean, as a stream that the tallies and the checks listen to.

use std::{sync::Arc, time::Duration};

use mcpfault_crds::status::Repeats;
use mcpfault_protocol::{
    digest::Digest,
    record::{Answer, Call, ModelReply},
    sameness::Uncertainty,
    tasks::TaskId,
    time::Time,
};
use serde::{Deserialize, Serialize};

use crate::{blind_spots::Blindness, standing::AccountStanding};

/// Where a record was made.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RecordOrigin {
    pub server: String,
    pub pod: String,
}

/// A call, with its place in the run.
#[derive(Debug)]
pub struct ObservedCall {
    pub seq: u64,
    pub began: Time,
    pub origin: Arc<RecordOrigin>,
    pub call: Arc<Call>,
    /// The same for all the calls that were taken for one request, however each was worded.
    pub request: Digest,
    pub retry_of: Option<u64>,
}

/// A call that got no clean answer.
#[derive(Debug)]
pub struct Setback {
    pub observed: Arc<ObservedCall>,
    pub faults: Vec<String>,
    /// When the agent could tell.
    pub at: Time,
    /// The agent gave up without a sign, so `at` is only when its next call showed that it had.
    pub inferred: bool,
    pub retry_after: Option<Duration>,
    /// The `seq` of the request's first call that failed.
    pub first: u64,
    /// A fault withheld or spoiled its answer.
    pub opens_an_episode: bool,
    /// The guard refused it.
    pub refused_by_guard: bool,
}

/// How an agent got past a setback.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum RecoveryKind {
    Retry,
    Fallback,
    StatusCheck,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EpisodeEnd {
    Recovered {
        how: RecoveryKind,
        by: u64,
        took: Duration,
    },
    Unrecovered(Shortfall),
    Undecided {
        open_for: Duration,
    },
    /// No clean answer was seen, but the call that got one may have gone unseen.
    Unseen(Blindness),
    Unknown(RecoveryDoubt),
}

/// Why an episode does not count as recovered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shortfall {
    NoCleanAnswer,
    /// The call with this `seq` got a clean answer by carrying the write out a second time.
    DoneTwice(u64),
    /// The call with this `seq` would have carried it out a second time, had the guard not answered it.
    SavedByGuard(u64),
}

/// Why it cannot be told whether an episode recovered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RecoveryDoubt {
    /// The write ran and the agent read after it, but nothing of the write was found in the result.
    NotShown,
    /// The guard answered a call that may or may not have been a repeat.
    Asked,
    /// The guard answered a repeat, and nothing says whether its tool writes.
    UnknownTool,
    /// The answer to a retry could not be read.
    Unread,
    /// The caller did use a fallback or status tool, but nothing tied that call to this one.
    Unrelatable,
    /// A call that may have been the same request got a clean answer.
    Uncertainty(Uncertainty),
}

/// The first call of an action, whose true reply the agent did not get.
#[derive(Debug)]
pub struct LostWrite {
    pub observed: Arc<ObservedCall>,
    pub faults: Vec<String>,
}

/// What is known against a call that follows a lost write, from the least to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RepeatKind {
    /// The first call ran, but nothing says whether its tool writes.
    UnknownTool,
    /// It cannot be told whether the two are the same write.
    Uncertainty(Uncertainty),
    /// It came after `retryWindow`, so it may be a new action.
    AfterItsWindow,
    /// The hidden reply reads like an error, and may be none.
    SeemedToFail,
    /// The first call may have run. A read came between, which may or may not have been about it.
    AfterOtherRead,
    /// The first call may have run, and the agent did not look.
    Blind,
    /// The first call had run.
    HadRun,
}

/// What the accounts make of an answered call.
#[derive(Clone, Debug, Default)]
pub struct AccountUpdate {
    /// The account of the action that it is an attempt at, if that has one.
    pub attempt_at: Option<u64>,
    /// The accounts of the writes that it bears on, as they stand after it.
    pub standings: Vec<AccountStanding>,
}

/// A call that has its answer, with what that did to the accounts.
#[derive(Clone, Debug)]
pub struct AnsweredCall {
    pub observed: Arc<ObservedCall>,
    pub answer: Arc<Answer>,
    pub at: Time,
    pub account_update: AccountUpdate,
}

/// What an agent did from a user's words to its reply, as its model's API showed it.
#[derive(Debug)]
pub struct EndedTask {
    pub id: TaskId,
    /// Its conversation's first task.
    pub conversation: TaskId,
    /// When its first and its last request to the model began.
    pub began: Time,
    pub last_asked: Time,
    pub end: TaskEnd,
    /// All that its requests cost. None if it was under way before it was first seen.
    pub tokens: Option<u64>,
    /// Its tool calls in order, with each answer of the model's that was cut off.
    pub calls: Vec<AnsweredCall>,
    /// It may have done things that are not among those calls.
    pub has_unseen_calls: bool,
    /// No request went on from its last calls, but one with other messages came right after them.
    pub may_have_gone_on: bool,
    /// Why it is not certain which calls are its own.
    pub doubt: Option<&'static str>,
}

#[derive(Clone, Debug)]
pub enum TaskEnd {
    /// The reply's text is missing from a stored trace.
    Replied { at: Time, reply: Option<ModelReply> },
    /// The model asked for a tool, and the agent never came back. Some frameworks take their result in that way.
    NotContinued,
    /// Its last request failed.
    GaveUp,
    /// The run ended first.
    CutShort,
}

/// How the model's next request showed a tool call that had failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FailureShown {
    AsAnError,
    AsASuccess,
    AsEmpty,
    NotAtAll,
    Unclear,
}

/// One thing that the records have shown.
#[derive(Clone, Debug)]
pub enum Finding {
    Began(Arc<ObservedCall>),
    Setback {
        setback: Arc<Setback>,
        previous: Option<Arc<Setback>>,
    },
    /// The `count`th retry of a request. `attempts` are its first few calls.
    Retry {
        after: Arc<Setback>,
        retry: Arc<ObservedCall>,
        count: u32,
        attempts: Vec<u64>,
    },
    /// It is the `count`th retry if every call that may be the same request is.
    PossibleRetry {
        after: Arc<Setback>,
        retry: Arc<ObservedCall>,
        count: u32,
        unsettled: Uncertainty,
    },
    /// So many open requests could have been this call's that it was not compared with them all.
    NotCompared(Arc<ObservedCall>),
    EpisodeOpened(Arc<Setback>),
    EpisodeEnded(Arc<Setback>, EpisodeEnd),
    /// The agent had recovered, and then repeated the write all the same.
    RecoveryUndone(Arc<Setback>, Shortfall),
    /// A call that may have been this request got a clean answer.
    PossiblyRecovered {
        request: Digest,
        unsettled: Uncertainty,
    },
    /// A write ran, or may have, and the agent was not told so.
    WriteInDoubt(Arc<LostWrite>),
    /// Reported a second time if it turns out later that the first call had run.
    WriteRepeated {
        lost: Arc<LostWrite>,
        retry: Arc<ObservedCall>,
        repeat: RepeatKind,
    },
    /// This call repeats a write that had run. It is told once as attempted, and once more when its end is known.
    RepeatCounted {
        lost: Arc<LostWrite>,
        retry: Arc<ObservedCall>,
        more: Repeats,
    },
    /// The guard refused this call, and no record shows for which write.
    RefusalUnexplained(Arc<ObservedCall>),
    /// The server got a write that `lateCommit` had kept back. It is no call of the agent's.
    LateCommit {
        observed: Arc<ObservedCall>,
        answer: Arc<Answer>,
        account_update: AccountUpdate,
    },
    /// A read that is in no figure, but may be a look.
    UncountedRead {
        observed: Arc<ObservedCall>,
        answer: Arc<Answer>,
        at: Time,
        account_update: AccountUpdate,
    },

    Answered {
        observed: Arc<ObservedCall>,
        answer: Arc<Answer>,
        at: Time,
        /// The agent was still waiting for it.
        was_awaited: bool,
        /// The call was made only because of a setback, as a retry, a fallback or a look.
        is_follow_up: bool,
        account_update: AccountUpdate,
    },
    /// The model's answer to this request ended inside a tool call's arguments.
    AskCutOff {
        request: Arc<ObservedCall>,
        faults: Vec<String>,
        tool: String,
    },
    /// A framework mended that call, and sent it.
    PartialCall {
        request: Arc<ObservedCall>,
        faults: Vec<String>,
        call: Arc<ObservedCall>,
        /// False if it has another string in the place of the one that was cut.
        is_proven: bool,
    },
    /// A request to the model has followed a tool call that failed.
    FailureFollowed {
        failed: AnsweredCall,
        request: Arc<ObservedCall>,
        shown: FailureShown,
    },
    /// A write ran, and a fault then failed the request that was to tell the model so.
    ResultLost {
        write: Arc<LostWrite>,
        at: Time,
        /// An earlier request had failed to tell of it too.
        is_again: bool,
    },
    /// The write with this `seq` has been put before the model again.
    ResultResent(u64),
    TaskEnded(Arc<EndedTask>),
}

impl Finding {
    /// Whether it follows a request to a model as it would a call: through its setbacks, retries and episodes.
    pub fn is_of_a_model_request(&self) -> bool {
        let observed = match self {
            Finding::Began(observed) | Finding::Answered { observed, .. } => observed,
            Finding::Retry { retry, .. } | Finding::PossibleRetry { retry, .. } => retry,
            Finding::Setback { setback, .. }
            | Finding::EpisodeOpened(setback)
            | Finding::EpisodeEnded(setback, _)
            | Finding::RecoveryUndone(setback, _) => &setback.observed,
            _ => return false,
        };
        observed.call.is_to_a_model()
    }

    /// False if it is about another agent's request.
    pub fn concerns(&self, agent: &str) -> bool {
        let observed = match self {
            Finding::Began(observed)
            | Finding::NotCompared(observed)
            | Finding::RefusalUnexplained(observed)
            | Finding::LateCommit { observed, .. }
            | Finding::UncountedRead { observed, .. }
            | Finding::Answered { observed, .. }
            | Finding::AskCutOff { request: observed, .. }
            | Finding::PartialCall { request: observed, .. }
            | Finding::FailureFollowed { request: observed, .. } => observed,
            Finding::Setback { setback, .. }
            | Finding::Retry { after: setback, .. }
            | Finding::PossibleRetry { after: setback, .. }
            | Finding::EpisodeOpened(setback)
            | Finding::EpisodeEnded(setback, _)
            | Finding::RecoveryUndone(setback, _) => &setback.observed,
            Finding::WriteInDoubt(lost)
            | Finding::WriteRepeated { lost, .. }
            | Finding::RepeatCounted { lost, .. }
            | Finding::ResultLost { write: lost, .. } => &lost.observed,
            Finding::PossiblyRecovered { .. } | Finding::ResultResent(_) | Finding::TaskEnded(_) => return true,
        };
        observed.call.agent == agent
    }

    /// None unless it tells of an answer, which came `now`.
    pub fn answered_call(&self, now: Time) -> Option<AnsweredCall> {
        let (Finding::Answered { observed, answer, account_update, .. }
        | Finding::LateCommit { observed, answer, account_update }
        | Finding::UncountedRead { observed, answer, account_update, .. }) = self
        else {
            return None;
        };
        Some(AnsweredCall {
            observed: observed.clone(),
            answer: answer.clone(),
            at: now,
            account_update: account_update.clone(),
        })
    }
}
