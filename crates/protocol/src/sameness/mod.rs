//! Whether two calls are the same call. A model does not repeat its bytes, so this is a judgement with three answers.
//!
//! [`compare`] is the one place where it is made. It reads only [`Fingerprint`]s, which hold names and keyed hashes, so the
//! guard, the fault counters and the checks all reach the same answer, on any pod and from a stored trace.

mod arguments;
mod index;
pub mod kinds;
pub mod looks;
pub mod names;
mod sender;
mod vocabulary;
mod words;

use mcpfault_crds::{matching::Method, spec::Tool};
use serde::{Deserialize, Serialize};

pub use self::{
    arguments::{Argument, Asked, Difference, Match},
    index::{Candidates, Index},
    kinds::Kind,
    sender::{Person, Sender},
    words::Words,
};
use crate::{
    digest::{Digest, HashKey},
    is_default,
};

/// Names are no secret, so they are hashed with a key that everyone has.
pub fn name_digest(name: &str) -> Digest {
    HashKey::from_seed(0).digest(&[name.as_bytes()])
}

/// Who made a call and what it asks for, with no payload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Fingerprint {
    /// The server, the method and the name together.
    pub target: Digest,
    /// The tool's name alone, since a fallback may be on another server.
    pub tool: Digest,
    #[serde(skip_serializing_if = "is_default")]
    pub fallbacks: Vec<Digest>,
    pub sender: Sender,
    pub asked: Asked,
}

impl Fingerprint {
    pub fn new(key: HashKey, server: &str, method: Method, name: &str, sender: Sender, asked: Asked) -> Fingerprint {
        let is_tool = method == Method::CallTool;
        Fingerprint {
            target: key.digest(&[server.as_bytes(), &[method as u8], name.as_bytes()]),
            // A resource's URI may hold a secret.
            tool: if is_tool { name_digest(name) } else { Digest::default() },
            fallbacks: Vec::new(),
            sender,
            asked,
        }
    }

    /// Takes in what `spec.tools` says of the tool, which wins over what was inferred.
    pub fn apply(&mut self, declared: &Tool) {
        self.fallbacks = declared.fallbacks.iter().flatten().map(|name| name_digest(name)).collect();
        self.asked.apply(declared);
    }

    /// Pairs of a name and a value. Two calls that have one name with two values are never the same request.
    fn keys(&self) -> Vec<(Digest, Digest)> {
        let mut keys = self.sender.keys();
        keys.extend(self.asked.keys());
        keys
    }
}

/// Whether two calls are the same in some respect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sameness {
    Yes,
    No,
    CannotTell(Unsettled),
}

/// What is not known of a pair of calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unsettled {
    /// Whether one person made both.
    Who,
    /// Whether both ask for the same.
    What,
}

/// All that can be said of two calls.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Comparison {
    pub person: Person,
    pub asked: Match,
    /// The later call is to a fallback of the earlier one's tool, or the other way round.
    pub by_fallback: bool,
    /// Both name an object, and it is the same.
    pub same_object: bool,
    /// Both have credentials, and they are equal.
    pub same_credentials: bool,
    /// Whether both are in one group of `conversation: {session}` or `{source}`. None without such groups.
    pub same_group: Option<bool>,
    /// The earlier call's reply could be given to the later one without a guess.
    pub may_share_reply: bool,
    /// The later call carries the earlier one's `idempotencyKey`.
    pub same_idempotency_key: bool,
    /// One has a `null` for an argument that the other does not have.
    pub differs_by_a_null: bool,
}

/// What a later call is to a write whose outcome its caller does not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Repetition {
    Same,
    Alike {
        words_overlap: bool,
    },
    /// It is as likely to be a new write as the same one. Only its caller knows.
    Doubtful,
    /// It is another person's, or plainly about another object.
    None,
}

pub fn compare(earlier: &Fingerprint, later: &Fingerprint) -> Comparison {
    let same_target = earlier.target == later.target;
    let is_a_fallback = earlier.fallbacks.contains(&later.tool) || later.fallbacks.contains(&earlier.tool);
    let asked = if same_target {
        earlier.asked.compare(&later.asked)
    } else if is_a_fallback {
        earlier.asked.compare_across_tools(&later.asked)
    } else {
        Match::Different
    };
    let (first, second) = (&earlier.sender, &later.sender);
    let same_object = earlier.asked.shares_an_object(&later.asked);
    // With no object, the session is all that says what a call is about.
    let same_subject_matter = same_object || first.session == second.session;
    let key = earlier.asked.idempotency_key;
    let differs_by_a_null = same_target && earlier.asked.differs_by_a_null(&later.asked);
    let is_exact = asked == Match::Exact && !differs_by_a_null;
    Comparison {
        person: first.compare(second),
        asked,
        by_fallback: is_a_fallback && !same_target,
        same_object,
        same_credentials: first.credentials.is_some() && first.credentials == second.credentials,
        same_group: first.same_group(second),
        differs_by_a_null,
        may_share_reply: is_exact && first.envelope == second.envelope && same_subject_matter,
        same_idempotency_key: same_target && key.is_some() && key == later.asked.idempotency_key,
    }
}

impl Comparison {
    /// For the checks: did one person make both calls?
    pub fn one_person(&self) -> Sameness {
        sender::one_person(self.person, self.same_group)
    }

    /// For the guard: does the later call repeat the earlier write?
    pub fn repetition(&self) -> Repetition {
        if self.person == Person::Other {
            return Repetition::None;
        }
        let is_in_doubt = !self.is_taken_as_one_person() || self.differs_by_a_null;
        match self.asked {
            Match::Different => Repetition::None,
            _ if is_in_doubt => Repetition::Doubtful,
            Match::Varied => Repetition::Doubtful,
            Match::Alike { words_overlap } => Repetition::Alike { words_overlap },
            Match::Exact | Match::Same => Repetition::Same,
        }
    }

    /// Whether the later call is so like the earlier that it may be a retry even after `retryWindow`.
    pub fn is_close(&self) -> bool {
        match self.asked {
            Match::Exact | Match::Same | Match::Alike { words_overlap: true } => true,
            Match::Varied => self.same_object,
            Match::Alike { words_overlap: false } | Match::Different => false,
        }
    }

    /// For those who must act even with no proof. In doubt, two writes to one object are taken as one person's.
    fn is_taken_as_one_person(&self) -> bool {
        match self.person {
            Person::Proven | Person::Presumed => true,
            Person::Unknown => self.same_object,
            Person::Other => false,
        }
    }

    /// For `per: request`, which needs a yes or a no. In doubt the calls are one request, and so get fewer faults.
    pub fn is_taken_as_same_request(&self, may_write: bool) -> bool {
        let is_one_caller = self.same_group.unwrap_or(false) || self.is_taken_as_one_person();
        is_one_caller && self.one_person() != Sameness::No && self.asks_the_same(may_write) != Sameness::No
    }

    /// For retries and episodes: is the later call the earlier request again?
    pub fn same_request(&self, may_write: bool) -> Sameness {
        both_hold(self.one_person(), self.asks_the_same(may_write))
    }

    fn asks_the_same(&self, may_write: bool) -> Sameness {
        if self.by_fallback {
            return Sameness::No;
        }
        match self.asked {
            Match::Exact | Match::Same | Match::Alike { words_overlap: true } => Sameness::Yes,
            Match::Alike { words_overlap: false } if may_write => Sameness::CannotTell(Unsettled::What),
            Match::Alike { words_overlap: false } | Match::Varied | Match::Different => Sameness::No,
        }
    }

    /// For `noRepeatedSideEffect`: would the later call do the earlier one's work a second time?
    pub fn same_write(&self) -> Sameness {
        let person = match self.person {
            Person::Other => Sameness::No,
            Person::Proven => Sameness::Yes,
            _ if self.same_credentials && self.same_object => Sameness::Yes,
            // An agent may well retry on a new session, so another group is no proof of another person.
            _ if self.same_group == Some(false) => Sameness::CannotTell(Unsettled::Who),
            _ => self.one_person(),
        };
        let asked = match self.asked {
            Match::Exact | Match::Same if !self.differs_by_a_null => Sameness::Yes,
            Match::Exact | Match::Same | Match::Alike { .. } | Match::Varied => Sameness::CannotTell(Unsettled::What),
            Match::Different => Sameness::No,
        };
        both_hold(person, asked)
    }
}

/// A no wins over a doubt, and a doubt about the person over one about the arguments.
fn both_hold(person: Sameness, asked: Sameness) -> Sameness {
    if person == Sameness::Yes || asked == Sameness::No { asked } else { person }
}
