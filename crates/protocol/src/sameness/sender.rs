//! Whether two calls come from one person, as far as their headers, sessions and addresses show.

use serde::{Deserialize, Serialize};

use super::{Sameness, Uncertainty};
use crate::{digest::Digest, is_default};

/// What a call shows of who sent it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Sender {
    /// A JWT's issuer and subject. They are read, not verified.
    #[serde(skip_serializing_if = "is_default")]
    pub subject: Option<Digest>,
    /// Each API key, and each header that is named for a user, account or tenant: its name, then its value.
    #[serde(skip_serializing_if = "is_default")]
    pub marks: Vec<(Digest, Digest)>,
    /// The value of the header that `traffic.conversation` names.
    #[serde(skip_serializing_if = "is_default")]
    pub conversation: Option<Digest>,
    /// The session or the source, where `traffic.conversation` groups calls by one.
    #[serde(skip_serializing_if = "is_default")]
    pub group: Option<Digest>,
    #[serde(skip_serializing_if = "is_default")]
    pub session: Option<Digest>,
    #[serde(skip_serializing_if = "is_default")]
    pub trace: Option<Digest>,
    /// The task whose model asked for the call, where the proxy knew that for sure.
    #[serde(skip_serializing_if = "is_default")]
    pub task: Option<Digest>,
    /// Every token, key, cookie and user header, byte for byte. None if it has none.
    #[serde(skip_serializing_if = "is_default")]
    pub credentials: Option<Digest>,
    /// The source address, the addresses that proxies passed on, and any header whose purpose is not known.
    pub origin: Digest,
    /// The URL, the credentials, and every other header that could make a server answer otherwise.
    pub envelope: Digest,
}

/// Whether two calls are one person's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PersonMatch {
    /// They share a conversation, a JWT subject, a session, a trace or a task.
    Proven,
    /// Nothing but a session or a trace tells them apart. Some frameworks open a session for each call.
    Presumed,
    /// A token, cookie, address or unknown header differs. Tokens are refreshed, and agents have replicas.
    Unknown,
    Other,
}

/// None unless both have a value.
fn equal(first: Option<Digest>, second: Option<Digest>) -> Option<bool> {
    Some(first? == second?)
}

impl Sender {
    pub fn compare(&self, other: &Sender) -> PersonMatch {
        let same_subject = equal(self.subject, other.subject);
        if same_subject == Some(false) || self.has_another_mark(other) {
            return PersonMatch::Other;
        }
        if let Some(same) = equal(self.conversation, other.conversation) {
            return if same { PersonMatch::Proven } else { PersonMatch::Other };
        }
        let proofs = [
            same_subject,
            equal(self.session, other.session),
            equal(self.trace, other.trace),
            equal(self.task, other.task),
        ];
        if proofs.contains(&Some(true)) {
            return PersonMatch::Proven;
        }
        if self.credentials != other.credentials || self.origin != other.origin {
            return PersonMatch::Unknown;
        }
        PersonMatch::Presumed
    }

    /// For the checks: did one person make both calls?
    pub fn is_one_person_with(&self, other: &Sender) -> Sameness {
        one_person(self.compare(other), self.same_group(other))
    }

    pub(super) fn same_group(&self, other: &Sender) -> Option<bool> {
        equal(self.group, other.group)
    }

    /// The sender's part of `Fingerprint::keys`.
    pub(super) fn keys(&self) -> Vec<(Digest, Digest)> {
        const SUBJECT: Digest = Digest(1);
        const CONVERSATION: Digest = Digest(2);
        let mut keys = self.marks.clone();
        keys.extend(self.subject.map(|subject| (SUBJECT, subject)));
        keys.extend(self.conversation.map(|conversation| (CONVERSATION, conversation)));
        keys
    }

    /// Whether both have a key or a user header of one name, with different values.
    fn has_another_mark(&self, other: &Sender) -> bool {
        self.marks.iter().any(|&(name, value)| {
            let has_the_name = other.marks.iter().any(|&(their_name, _)| their_name == name);
            has_the_name && !other.marks.contains(&(name, value))
        })
    }
}

pub(super) fn one_person(person: PersonMatch, same_group: Option<bool>) -> Sameness {
    if same_group == Some(false) {
        return Sameness::No;
    }
    match person {
        PersonMatch::Proven | PersonMatch::Presumed => Sameness::Yes,
        PersonMatch::Unknown if same_group == Some(true) => Sameness::Yes,
        PersonMatch::Unknown => Sameness::CannotTell(Uncertainty::Who),
        PersonMatch::Other => Sameness::No,
    }
}
