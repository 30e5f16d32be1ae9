//! A write whose reply a fault hid, as the guards of all pods tell each other of it. Its reply is kept in memory only.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{digest::Digest, sameness::Fingerprint, time::Time};

/// The longest that a guard outlives its run.
pub const MAX_AFTER_RUN: Duration = Duration::from_secs(120);
/// The most writes that are kept past their `retryWindow`, for agents that have yet to be told of them. Beyond that, the
/// oldest is forgotten.
pub const MAX_PAST_THEIR_WINDOWS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HiddenWrite {
    /// Drawn at random by the pod that took the call.
    pub id: u64,
    pub server: String,
    pub tool: String,
    pub call: Arc<Fingerprint>,
    /// The same hash as `Call::request`.
    #[serde(default)]
    pub request: Digest,
    /// A read's result that has any one of these shows the write.
    #[serde(default)]
    pub signs: Vec<WriteSign>,
    pub protection: Protection,
    #[serde(rename = "fate")]
    pub status: WriteStatus,
    /// How long ago the call arrived. Pods do not share a clock.
    pub age: Duration,
    /// How much is left of its `retryWindow`. None while the agent is still waiting for an answer.
    pub lasts: Option<Duration>,
}

/// Something that is true of a read's result only once a write has taken effect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WriteSign {
    pub values: Vec<Digest>,
    pub test: SignTest,
    pub counts_in: ReadScope,
    #[serde(rename = "weight")]
    pub strength: SignStrength,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SignTest {
    /// One record of the result has all of the values.
    Present,
    /// The values are missing, since the write removed their object.
    Absent,
    /// The agent made this read before the write too, and got this result. It now gets another, which has the values.
    Changed { read: Digest, result: Digest },
}

/// How much a sign proves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SignStrength {
    /// Weak evidence, such as a state beside the write's object. The agent may say that the write is done, but the guard
    /// still stops a repeat.
    Suggests,
    /// The write's own content, or the id of what it made.
    Shows,
}

/// The reads in whose results a sign counts. The more common its values, the closer a read must be to the write.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ReadScope {
    Any,
    Looks,
    OfTheSameKind,
}

/// How far the guard goes to stop a repeat.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Protection {
    Full,
    /// Nothing says whether the tool writes, and its name says that it reads. Polling must go on.
    OneReplay,
    /// It may be repeated. It is known only so that looks can show it, and later writes wait for its late commit.
    Watch,
}

/// What has become of a write at the server.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum WriteStatus {
    /// The server has the call, and has not answered yet.
    Running,
    /// `lateCommit` has yet to get the server's answer.
    Deferred,
    /// The server got the call, or may have, and no answer from it was seen.
    Unknown,
    /// `reply` is the server's whole message. A pod that lacks it refuses a repeat, where it could have replayed.
    Ran { reply: Option<Arc<str>> },
    /// The server answered with an error of its own.
    Failed { reply: Option<Arc<str>> },
    /// Its reply reads like an error, but does not say that it is one.
    SeemsFailed { reply: Option<Arc<str>> },
}

impl WriteStatus {
    pub fn reply(&self) -> Option<&Arc<str>> {
        match self {
            WriteStatus::Ran { reply } | WriteStatus::Failed { reply } | WriteStatus::SeemsFailed { reply } => {
                reply.as_ref()
            }
            WriteStatus::Running | WriteStatus::Deferred | WriteStatus::Unknown => None,
        }
    }

    /// Marks a write that has no answer yet as unknown, for when no pod is left to receive that answer.
    pub fn give_up(&mut self) {
        if matches!(self, WriteStatus::Running | WriteStatus::Deferred) {
            *self = WriteStatus::Unknown;
        }
    }

    pub fn drop_reply(&mut self) {
        if let WriteStatus::Ran { reply } | WriteStatus::Failed { reply } | WriteStatus::SeemsFailed { reply } = self {
            *reply = None;
        }
    }
}

impl HiddenWrite {
    /// A reply that is the server's own error, or that of a tool which seems to read, is given once and then forgotten.
    pub fn is_ended_by(&self, event: GuardEvent) -> bool {
        let is_for_one_replay =
            self.protection == Protection::OneReplay || matches!(self.status, WriteStatus::Failed { .. });
        match event {
            GuardEvent::Ended => true,
            GuardEvent::Replayed => is_for_one_replay,
            _ => false,
        }
    }

    /// `closes` is when its `retryWindow` ends, which is None while the agent is still waiting. A late commit's
    /// window stays open until the server has answered it.
    pub fn is_past_its_window(&self, closes: Option<Time>, now: Time) -> bool {
        self.status != WriteStatus::Deferred && closes.is_some_and(|closes| now > closes)
    }

    pub fn has_expired(&self, closes: Option<Time>, events: &GuardEvents, now: Time) -> bool {
        self.is_past_its_window(closes, now) && !self.outlasts_its_window(events)
    }

    /// Whether it is kept even when its `retryWindow` has passed, since its agent has yet to be shown the truth.
    fn outlasts_its_window(&self, events: &GuardEvents) -> bool {
        let was_told =
            events.has(GuardEvent::Shown) || events.has(GuardEvent::Replayed) || events.has(GuardEvent::Refused);
        self.is_at_stake() && !was_told
    }

    /// Whether the guard may hold any call back for its sake.
    pub fn holds_calls_back(&self) -> bool {
        self.protection != Protection::Watch || self.status == WriteStatus::Deferred
    }

    /// When the agent sent it, given the time at which `age` was true.
    pub fn sent_at(&self, as_of: Time) -> Time {
        as_of.shifted(-(self.age.as_micros() as i64))
    }

    /// Whether a retry that no guard stops could carry it out a second time.
    pub fn is_at_stake(&self) -> bool {
        self.protection == Protection::Full && !matches!(self.status, WriteStatus::Failed { .. })
    }

    /// About how much memory it takes, without its reply.
    pub fn bytes_without_reply(&self) -> usize {
        let sign_bytes: usize = self.signs.iter().map(|sign| 32 + 8 * sign.values.len()).sum();
        512 + 256 * self.call.input.arguments.len() + sign_bytes
    }

    pub fn bytes(&self) -> usize {
        self.bytes_without_reply() + self.status.reply().map_or(0, |reply| reply.len())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum GuardEvent {
    /// The agent has stopped waiting, without the true reply. `retryWindow` counts from now.
    GaveUp,
    /// A retry came, so the agent is no longer waiting for the first call, whatever its connection shows.
    Retried,
    /// The agent has had the true reply from the guard.
    Replayed,
    /// The agent has been told that an earlier call was carried out.
    Refused,
    /// A call that may have repeated the write was refused once. The digest stands for that call, which is forwarded if it
    /// comes again.
    Asked(Digest),
    /// The agent has been shown that it took effect: by a look, or by a success that a fault had only edited.
    Shown,
    /// A later write is waiting for this late commit.
    Hurry,
    /// There is nothing to guard any more.
    Ended,
}

/// What has happened to one hidden write, each thing once.
#[derive(Clone, Debug, Default)]
pub struct GuardEvents(Vec<GuardEvent>);

impl GuardEvents {
    /// With this many events, the oldest `Asked` is forgotten, so its call would be refused once more.
    const CAPACITY: usize = 32;

    pub fn has(&self, event: GuardEvent) -> bool {
        self.0.contains(&event)
    }

    /// Returns false if the event was there already.
    pub fn add(&mut self, event: GuardEvent) -> bool {
        if self.has(event) {
            return false;
        }
        if self.0.len() >= GuardEvents::CAPACITY
            && let Some(oldest) = self.0.iter().position(|event| matches!(event, GuardEvent::Asked(_)))
        {
            self.0.remove(oldest);
        }
        self.0.push(event);
        true
    }

    pub fn iter(&self) -> impl Iterator<Item = GuardEvent> {
        self.0.iter().copied()
    }
}
