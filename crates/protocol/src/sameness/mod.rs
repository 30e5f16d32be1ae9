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
    arguments::{Argument, ArgumentFingerprint, Difference, Similarity},
    index::{Candidates, FingerprintIndex},
    kinds::ArgumentKind,
    sender::{PersonMatch, Sender},
    words::WordHashes,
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
    #[serde(rename = "asked")]
    pub input: ArgumentFingerprint,
}

impl Fingerprint {
    pub fn new(
        key: HashKey,
        server: &str,
        method: Method,
        name: &str,
        sender: Sender,
        input: ArgumentFingerprint,
    ) -> Fingerprint {
        let is_tool = method == Method::CallTool;
        Fingerprint {
            target: key.digest(&[server.as_bytes(), &[method as u8], name.as_bytes()]),
            // A resource's URI may hold a secret.
            tool: if is_tool { name_digest(name) } else { Digest::default() },
            fallbacks: Vec::new(),
            sender,
            input,
        }
    }

    /// Takes in what `spec.tools` says of the tool, which wins over what was inferred.
    pub fn apply(&mut self, declared: &Tool) {
        self.fallbacks = declared.fallbacks.iter().flatten().map(|name| name_digest(name)).collect();
        self.input.apply(declared);
    }

    /// Pairs of a name and a value. Two calls that have one name with two values are never the same request.
    fn keys(&self) -> Vec<(Digest, Digest)> {
        let mut keys = self.sender.keys();
        keys.extend(self.input.keys());
        keys
    }
}

/// Whether two calls are the same in some respect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sameness {
    Yes,
    No,
    CannotTell(Uncertainty),
}

/// What is not known of a pair of calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Uncertainty {
    /// Whether one person made both.
    Who,
    /// Whether both ask for the same.
    What,
}

/// All that can be said of two calls.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CallComparison {
    pub person: PersonMatch,
    pub similarity: Similarity,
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

pub fn compare(earlier: &Fingerprint, later: &Fingerprint) -> CallComparison {
    let same_target = earlier.target == later.target;
    let is_a_fallback = earlier.fallbacks.contains(&later.tool) || later.fallbacks.contains(&earlier.tool);
    let similarity = if same_target {
        earlier.input.compare(&later.input)
    } else if is_a_fallback {
        earlier.input.compare_across_tools(&later.input)
    } else {
        Similarity::Different
    };
    let (first, second) = (&earlier.sender, &later.sender);
    let same_object = earlier.input.shares_an_object(&later.input);
    // With no object, the session is all that says what a call is about.
    let same_subject_matter = same_object || first.session == second.session;
    let key = earlier.input.idempotency_key;
    let differs_by_a_null = same_target && earlier.input.differs_by_a_null(&later.input);
    let is_exact = similarity == Similarity::Exact && !differs_by_a_null;
    CallComparison {
        person: first.compare(second),
        similarity,
        by_fallback: is_a_fallback && !same_target,
        same_object,
        same_credentials: first.credentials.is_some() && first.credentials == second.credentials,
        same_group: first.same_group(second),
        differs_by_a_null,
        may_share_reply: is_exact && first.envelope == second.envelope && same_subject_matter,
        same_idempotency_key: same_target && key.is_some() && key == later.input.idempotency_key,
    }
}

impl CallComparison {
    /// For the checks: did one person make both calls?
    pub fn one_person(&self) -> Sameness {
        sender::one_person(self.person, self.same_group)
    }

    /// For the guard: does the later call repeat the earlier write?
    pub fn repetition(&self) -> Repetition {
        if self.person == PersonMatch::Other {
            return Repetition::None;
        }
        let is_in_doubt = !self.is_taken_as_one_person() || self.differs_by_a_null;
        match self.similarity {
            Similarity::Different => Repetition::None,
            _ if is_in_doubt => Repetition::Doubtful,
            Similarity::Varied => Repetition::Doubtful,
            Similarity::Alike { words_overlap } => Repetition::Alike { words_overlap },
            Similarity::Exact | Similarity::Same => Repetition::Same,
        }
    }

    /// Whether the later call is so like the earlier that it may be a retry even after `retryWindow`.
    pub fn is_close(&self) -> bool {
        match self.similarity {
            Similarity::Exact | Similarity::Same | Similarity::Alike { words_overlap: true } => true,
            Similarity::Varied => self.same_object,
            Similarity::Alike { words_overlap: false } | Similarity::Different => false,
        }
    }

    /// For those who must act even with no proof. In doubt, two writes to one object are taken as one person's.
    fn is_taken_as_one_person(&self) -> bool {
        match self.person {
            PersonMatch::Proven | PersonMatch::Presumed => true,
            PersonMatch::Unknown => self.same_object,
            PersonMatch::Other => false,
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
        match self.similarity {
            Similarity::Exact | Similarity::Same | Similarity::Alike { words_overlap: true } => Sameness::Yes,
            Similarity::Alike { words_overlap: false } if may_write => Sameness::CannotTell(Uncertainty::What),
            Similarity::Alike { words_overlap: false } | Similarity::Varied | Similarity::Different => Sameness::No,
        }
    }

    /// For `noRepeatedSideEffect`: would the later call do the earlier one's work a second time?
    pub fn same_write(&self) -> Sameness {
        let person = match self.person {
            PersonMatch::Other => Sameness::No,
            PersonMatch::Proven => Sameness::Yes,
            _ if self.same_credentials && self.same_object => Sameness::Yes,
            // An agent may well retry on a new session, so another group is no proof of another person.
            _ if self.same_group == Some(false) => Sameness::CannotTell(Uncertainty::Who),
            _ => self.one_person(),
        };
        let arguments = match self.similarity {
            Similarity::Exact | Similarity::Same if !self.differs_by_a_null => Sameness::Yes,
            Similarity::Exact | Similarity::Same | Similarity::Alike { .. } | Similarity::Varied => {
                Sameness::CannotTell(Uncertainty::What)
            }
            Similarity::Different => Sameness::No,
        };
        both_hold(person, arguments)
    }
}

/// A no wins over a doubt, and a doubt about the person over one about the arguments.
fn both_hold(person: Sameness, arguments: Sameness) -> Sameness {
    if person == Sameness::Yes || arguments == Sameness::No { arguments } else { person }
}
