//! What is being asked.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Kind, Words, is_default, name_digest, names, words::Overlap};
use crate::{
    digest::{Digest, HashKey},
    spec::Tool,
};

/// A call's arguments.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Asked {
    #[serde(skip_serializing_if = "is_default")]
    pub arguments: Vec<Argument>,
    /// The value of each object that they name.
    #[serde(skip_serializing_if = "is_default")]
    pub objects: Vec<Digest>,
    /// The values of the tool's `identity` arguments, if it has that setting and the call has them all.
    #[serde(skip_serializing_if = "is_default")]
    pub identity: Option<Digest>,
    #[serde(skip_serializing_if = "is_default")]
    pub idempotency_key: Option<Digest>,
}

/// One argument, at any depth. The same member of all the items of a list is one argument, such as `items[].sku`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Argument {
    pub name: String,
    pub kind: Kind,
    /// The same for every spelling: `50`, `50.0` and `"50"`.
    pub value: Digest,
    /// The same also in another case or order. None where that is `value`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub loose_value: Option<Digest>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub words: Words,
    /// It has the schema's default value, whether it was sent or not.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_default: bool,
}

/// How far two calls ask for the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Match {
    /// Equal but for spelling, or by `identity`.
    Exact,
    /// Only remarks, fresh values, case or order differ.
    Same,
    /// Content differs, or one has an argument more.
    Alike {
        words_overlap: bool,
    },
    Different,
}

/// An argument in which two calls differ.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Difference {
    pub argument: String,
    pub kind: Kind,
    pub change: Change,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Change {
    Changed,
    Dropped,
    Added,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let change = match self.change {
            Change::Changed => "changed",
            Change::Dropped => "dropped",
            Change::Added => "added",
        };
        write!(f, "{} ({}, {change})", self.argument, self.kind.describe())
    }
}

impl Argument {
    pub fn loosely(&self) -> Digest {
        self.loose_value.unwrap_or(self.value)
    }
}

/// Each side's argument of one name.
enum Pair<'a> {
    Both(&'a Argument, &'a Argument),
    OnlyEarlier(&'a Argument),
    OnlyLater(&'a Argument),
}

impl Asked {
    pub(super) fn apply(&mut self, facts: &Tool) {
        let key = facts.idempotency_key.as_deref();
        if let Some(path) = key {
            self.idempotency_key = self.value_at(path);
            for argument in &mut self.arguments {
                if names::lies_under(&argument.name, path) {
                    argument.kind = Kind::Fresh;
                }
            }
        }
        let paths = facts.identity.iter().flatten().filter(|path| Some(path.as_str()) != key);
        // If one is missing, narrowing to the rest would make different requests look the same.
        let values: Option<Vec<Digest>> = paths.map(|path| self.value_at(path)).collect();
        self.identity = values.filter(|values| !values.is_empty()).map(combine);
    }

    /// All that lies under a dotted path. None if the call has nothing there.
    fn value_at(&self, path: &str) -> Option<Digest> {
        let under = self.arguments.iter().filter(|argument| names::lies_under(&argument.name, path));
        let parts: Vec<Digest> = under.flat_map(|argument| [name_digest(&argument.name), argument.value]).collect();
        (!parts.is_empty()).then(|| combine(parts))
    }

    pub(super) fn compare(&self, later: &Asked) -> Match {
        if let (Some(first), Some(second)) = (self.identity, later.identity) {
            return if first == second { Match::Exact } else { Match::Different };
        }
        let mut exact = true;
        let mut dropped = false;
        let mut added = false;
        let mut reworded: Option<Overlap> = None;
        for pair in self.differing(later) {
            exact = false;
            match pair {
                Pair::OnlyEarlier(argument) => dropped |= argument.kind.matters(),
                Pair::OnlyLater(argument) => added |= argument.kind.matters(),
                Pair::Both(first, second) if first.loosely() == second.loosely() => {}
                Pair::Both(first, second) => match first.kind.min(second.kind) {
                    Kind::Fresh | Kind::Remark => {}
                    Kind::Content => reworded.get_or_insert_default().add(&first.words, &second.words),
                    Kind::Choice | Kind::Object => return Match::Different,
                },
            }
        }
        if dropped && added {
            Match::Different
        } else if dropped || added || reworded.is_some() {
            Match::Alike { words_overlap: reworded.is_none_or(|overlap| overlap.is_most()) }
        } else if exact {
            Match::Exact
        } else {
            Match::Same
        }
    }

    /// For a tool and its fallback, whose arguments have little in common but the object.
    pub(super) fn compare_across_tools(&self, later: &Asked) -> Match {
        if self.is_about_the_same_object(later) {
            Match::Same
        } else if self.objects.is_empty() && later.objects.is_empty() {
            Match::Alike { words_overlap: false }
        } else {
            Match::Different
        }
    }

    pub fn shares_an_object(&self, other: &Asked) -> bool {
        self.objects.iter().any(|object| other.objects.contains(object))
    }

    pub fn is_about_the_same_object(&self, other: &Asked) -> bool {
        self.shares_an_object(other) && !self.names_another_object(other)
    }

    /// Whether an argument of one name is another object in each, as for two orders of one customer.
    pub fn names_another_object(&self, other: &Asked) -> bool {
        self.other_objects(other).next().is_some()
    }

    /// The names of those arguments.
    pub fn other_objects<'a>(&'a self, other: &'a Asked) -> impl Iterator<Item = &'a str> {
        self.differing(other).filter_map(|pair| {
            let Pair::Both(first, second) = pair else { return None };
            let are_objects = first.kind == Kind::Object && second.kind == Kind::Object;
            // Two lists that differ may still have an object in common.
            let name = names::leaf(&first.name);
            let is_list = first.name.contains("[]") || names::singular(name) != name;
            (are_objects && !is_list && first.loosely() != second.loosely()).then_some(name)
        })
    }

    /// For a report.
    pub fn differences(&self, later: &Asked) -> Vec<Difference> {
        let describe = |pair| {
            let (argument, kind, change) = match pair {
                Pair::Both(first, second) => (first, first.kind.min(second.kind), Change::Changed),
                Pair::OnlyEarlier(argument) => (argument, argument.kind, Change::Dropped),
                Pair::OnlyLater(argument) => (argument, argument.kind, Change::Added),
            };
            Difference { argument: argument.name.clone(), kind, change }
        };
        self.differing(later).map(describe).collect()
    }

    /// As `Fingerprint::keys`.
    pub(super) fn keys(&self) -> Vec<(Digest, Digest)> {
        const IDENTITY: Digest = Digest(3);
        if let Some(identity) = self.identity {
            return vec![(IDENTITY, identity)];
        }
        let decisive = self.arguments.iter().filter(|argument| argument.kind >= Kind::Choice);
        decisive.map(|argument| (name_digest(&argument.name), argument.loosely())).collect()
    }

    fn named(&self, name: &str) -> Option<&Argument> {
        self.arguments.iter().find(|argument| argument.name == name)
    }

    /// The arguments that differ in more than spelling.
    fn differing<'a>(&'a self, later: &'a Asked) -> impl Iterator<Item = Pair<'a>> {
        let of_earlier = self.arguments.iter().filter_map(|first| match later.named(&first.name) {
            Some(second) if first.value == second.value => None,
            Some(second) => Some(Pair::Both(first, second)),
            None if first.is_default => None,
            None => Some(Pair::OnlyEarlier(first)),
        });
        let only_later =
            later.arguments.iter().filter(|second| !second.is_default && self.named(&second.name).is_none());
        of_earlier.chain(only_later.map(Pair::OnlyLater))
    }
}

/// The parts are keyed hashes already, so this needs no secret.
fn combine(parts: Vec<Digest>) -> Digest {
    let bytes: Vec<u8> = parts.iter().flat_map(|part| part.0.to_le_bytes()).collect();
    HashKey::from_seed(0).digest(&[&bytes])
}
