//! A call's arguments as names and keyed hashes, and how far those of two calls ask for the same.

use std::fmt;

use mcpfault_crds::spec::Tool;
use serde::{Deserialize, Serialize};

use super::{ArgumentKind, WordHashes, kinds, name_digest, names, words::WordOverlap};
use crate::{
    digest::{Digest, HashKey},
    is_default,
};

/// A call's arguments.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ArgumentFingerprint {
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
    /// The arguments that were sent as `null`, in order. To some tools that is "clear it", and to others "not given".
    #[serde(skip_serializing_if = "is_default")]
    pub nulls: Vec<String>,
    /// The tables that its SQL names.
    #[serde(skip_serializing_if = "is_default")]
    pub tables: Vec<Digest>,
    /// The folders of the paths that a write names.
    #[serde(skip_serializing_if = "is_default")]
    pub folders: Vec<Digest>,
    /// The relative paths that may lead to the same files as its absolute ones.
    #[serde(skip_serializing_if = "is_default")]
    pub path_endings: Vec<Digest>,
}

/// One argument, at any depth. The same member of all the items of a list is one argument, such as `items[].sku`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Argument {
    pub name: String,
    pub kind: ArgumentKind,
    /// The same for every spelling: `50`, `50.0` and `"50"`.
    pub value: Digest,
    /// A hash that also ignores case and order. None where it would equal `value`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub loose_value: Option<Digest>,
    /// The words of content, and of any remark or object that a model may reword.
    #[serde(default, skip_serializing_if = "is_default")]
    pub words: WordHashes,
    /// It has the schema's default value, whether it was sent or not.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_default: bool,
    /// An empty text or list, which models send for an argument that they have no use for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_empty: bool,
    /// The tool's schema has no such argument: the model made it up, and the server makes nothing of it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_unlisted: bool,
    /// An id, a name or a code that no recent result supplied, so that the model may have made it up.
    #[serde(default, skip_serializing_if = "is_default")]
    pub may_be_made_up: bool,
}

/// How far two calls ask for the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Similarity {
    /// Equal but for spelling, or by `identity`.
    Exact,
    /// Only remarks, fresh values, case or order differ.
    Same,
    /// Content differs, or one has an argument more.
    Alike { words_overlap: bool },
    /// An amount, a choice or an option differs, or an id that may be made up. Nothing shows another object.
    Varied,
    /// It is plainly about another object.
    Different,
}

/// An argument in which two calls differ.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Difference {
    pub argument: String,
    pub kind: ArgumentKind,
    pub change: ArgumentChange,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ArgumentChange {
    Changed,
    Dropped,
    Added,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let change = match self.change {
            ArgumentChange::Changed => "changed",
            ArgumentChange::Dropped => "dropped",
            ArgumentChange::Added => "added",
        };
        write!(f, "{} ({}, {change})", self.argument, self.kind.describe())
    }
}

impl Argument {
    /// The hash of its value that ignores case and order.
    pub fn loose_digest(&self) -> Digest {
        self.loose_value.unwrap_or(self.value)
    }

    /// Whether the two share most of their words. None unless both have words.
    pub(super) fn is_reworded_as(&self, other: &Argument) -> Option<bool> {
        if self.words.is_empty() || other.words.is_empty() {
            return None;
        }
        let mut overlap = WordOverlap::default();
        overlap.add(&self.words, &other.words);
        Some(overlap.is_most())
    }

    /// The kind that this argument counts as, when a later call gives it another value.
    fn kind_of_change_to(&self, later: &Argument) -> ArgumentKind {
        let shares_most_words = self.is_reworded_as(later);
        match self.kind.min(later.kind) {
            // A remark with other words says something of its own.
            ArgumentKind::Remark if shares_most_words == Some(false) => ArgumentKind::Content,
            // An object with much the same words may be one object, worded anew.
            ArgumentKind::Object if shares_most_words == Some(true) => ArgumentKind::Content,
            kind => kind,
        }
    }
}

/// The argument of one name in the earlier call and in the later one.
enum ArgumentPair<'a> {
    Both(&'a Argument, &'a Argument),
    OnlyEarlier(&'a Argument),
    OnlyLater(&'a Argument),
}

impl ArgumentFingerprint {
    /// Takes in the tool's `idempotencyKey` and `identity` from `spec.tools`.
    pub(super) fn apply(&mut self, declared: &Tool) {
        let key = declared.idempotency_key.as_deref();
        if let Some(path) = key {
            // A server makes nothing of an empty key.
            let is_filled = |argument: &Argument| names::lies_under(&argument.name, path) && !argument.is_empty;
            self.idempotency_key = if self.arguments.iter().any(is_filled) { self.value_at(path) } else { None };
            for argument in &mut self.arguments {
                if names::lies_under(&argument.name, path) {
                    argument.kind = ArgumentKind::Fresh;
                }
            }
        }
        let paths = declared.identity.iter().flatten().filter(|path| Some(path.as_str()) != key);
        // If one is missing, narrowing to the rest would make different requests look the same.
        let values: Option<Vec<Digest>> = paths.map(|path| self.value_at(path)).collect();
        self.identity = values.filter(|values| !values.is_empty()).map(combine);
    }

    /// One hash of all that lies under a dotted path. None if the call has nothing there.
    fn value_at(&self, path: &str) -> Option<Digest> {
        let under = self.arguments.iter().filter(|argument| names::lies_under(&argument.name, path));
        let parts: Vec<Digest> =
            under.flat_map(|argument| [name_digest(&argument.name), argument.loose_digest()]).collect();
        if parts.is_empty() { None } else { Some(combine(parts)) }
    }

    pub(super) fn compare(&self, later: &ArgumentFingerprint) -> Similarity {
        if let (Some(first), Some(second)) = (self.identity, later.identity) {
            return if first == second { Similarity::Exact } else { Similarity::Different };
        }
        if self.names_only_other_tables(later) {
            return Similarity::Different;
        }
        let mut is_exact = true;
        let mut is_varied = false;
        let mut dropped = false;
        let mut added = false;
        let mut one_has_more = false;
        let mut reworded: Option<WordOverlap> = None;
        for pair in self.differing(later) {
            is_exact = false;
            match pair {
                ArgumentPair::OnlyEarlier(argument) | ArgumentPair::OnlyLater(argument) if !argument.kind.matters() => {
                }
                ArgumentPair::OnlyEarlier(argument) => {
                    dropped |= !argument.is_empty;
                    one_has_more |= !argument.is_unlisted;
                }
                ArgumentPair::OnlyLater(argument) => {
                    added |= !argument.is_empty;
                    one_has_more |= !argument.is_unlisted;
                }
                ArgumentPair::Both(first, second) if first.loose_digest() == second.loose_digest() => {}
                ArgumentPair::Both(first, second) => match first.kind_of_change_to(second) {
                    ArgumentKind::Fresh | ArgumentKind::Remark => {}
                    ArgumentKind::Content => reworded.get_or_insert_default().add(&first.words, &second.words),
                    ArgumentKind::Object if self.is_plainly_another_object(first, later, second) => {
                        return Similarity::Different;
                    }
                    ArgumentKind::Choice | ArgumentKind::Object => is_varied = true,
                },
            }
        }
        if is_varied || (dropped && added) {
            Similarity::Varied
        } else if one_has_more || reworded.is_some() {
            Similarity::Alike { words_overlap: reworded.is_none_or(|overlap| overlap.is_most()) }
        } else if is_exact {
            Similarity::Exact
        } else {
            Similarity::Same
        }
    }

    /// `own` and `theirs` are one argument, which has another value in the later call. Whether that leaves no doubt that
    /// the calls are about different objects.
    fn is_plainly_another_object(&self, own: &Argument, later: &ArgumentFingerprint, theirs: &Argument) -> bool {
        let is_in_both = |argument: &Argument| {
            later.named(&argument.name).is_some_and(|other| other.loose_digest() == argument.loose_digest())
        };
        let may_be_made_up = own.may_be_made_up || theirs.may_be_made_up;
        if may_be_made_up && self.object_arguments().any(is_in_both) {
            return false;
        }
        if self.path_endings.contains(&theirs.loose_digest()) || later.path_endings.contains(&own.loose_digest()) {
            return false;
        }
        // A list of recipients that has only grown or shrunk is still much the same list.
        let holds_all_of = |first: &ArgumentFingerprint, second: &ArgumentFingerprint| {
            first.objects.len() > second.objects.len() && second.objects.iter().all(|one| first.objects.contains(one))
        };
        !holds_all_of(self, later) && !holds_all_of(later, self)
    }

    pub(super) fn names_only_other_tables(&self, other: &ArgumentFingerprint) -> bool {
        !self.tables.is_empty() && !other.tables.is_empty() && !self.shares_a_table(other)
    }

    pub(super) fn shares_a_table(&self, other: &ArgumentFingerprint) -> bool {
        self.tables.iter().any(|table| other.tables.contains(table))
    }

    /// Whether two calls differ only in how the same words are punctuated or ordered.
    pub fn has_the_words_of(&self, later: &ArgumentFingerprint) -> bool {
        self.differing(later).all(|pair| match pair {
            ArgumentPair::Both(first, second)
                if first.kind.matters() && first.loose_digest() != second.loose_digest() =>
            {
                first.words.has_same_stems(&second.words)
            }
            ArgumentPair::Both(..) => true,
            ArgumentPair::OnlyEarlier(argument) | ArgumentPair::OnlyLater(argument) => !argument.kind.matters(),
        })
    }

    /// Whether one call has a `null` for an argument that the other does not have at all.
    pub(super) fn differs_by_a_null(&self, other: &ArgumentFingerprint) -> bool {
        let lacks = |call: &ArgumentFingerprint, name: &String| {
            !call.nulls.contains(name) && call.named(name).is_none_or(|argument| argument.is_default)
        };
        let has_an_identity = self.identity.is_some() && other.identity.is_some();
        let has_one_more = |first: &ArgumentFingerprint, second: &ArgumentFingerprint| {
            first.nulls.iter().any(|name| lacks(second, name))
        };
        !has_an_identity && (has_one_more(self, other) || has_one_more(other, self))
    }

    /// A hash that is equal for two calls that differ at most in spelling, remarks and fresh values.
    pub fn substance_digest(&self) -> Digest {
        let significant = self.arguments.iter().filter(|argument| argument.kind.matters() && !argument.is_default);
        let values = significant.flat_map(|argument| [name_digest(&argument.name), argument.loose_digest()]);
        combine(values.chain(self.nulls.iter().map(|name| name_digest(name))).collect())
    }

    /// Compares a call to a tool with one to its fallback, whose arguments have little in common but the object.
    pub(super) fn compare_across_tools(&self, later: &ArgumentFingerprint) -> Similarity {
        if self.is_about_the_same_object(later) {
            Similarity::Same
        } else if self.objects.is_empty() && later.objects.is_empty() {
            Similarity::Alike { words_overlap: false }
        } else if self.names_a_thing() && later.names_a_thing() {
            Similarity::Different
        } else {
            Similarity::Varied
        }
    }

    /// Whether it names an object other than by an address, since one person has one address for mail and another for
    /// the phone.
    fn names_a_thing(&self) -> bool {
        self.object_arguments()
            .any(|argument| kinds::thing_named_by(&argument.name).is_some() || kinds::names_an_id(&argument.name))
    }

    pub fn shares_an_object(&self, other: &ArgumentFingerprint) -> bool {
        self.objects.iter().any(|object| other.objects.contains(object))
    }

    pub fn is_about_the_same_object(&self, other: &ArgumentFingerprint) -> bool {
        self.shares_an_object(other) && !self.names_another_object(other)
    }

    /// Whether any argument of each names one object, whatever `identity` says.
    pub fn touches_an_object_of(&self, other: &ArgumentFingerprint) -> bool {
        let is_shared =
            |own: &Argument| other.object_arguments().any(|theirs| own.loose_digest() == theirs.loose_digest());
        self.shares_an_object(other) || self.object_arguments().any(is_shared)
    }

    /// Whether each names another object of one kind, as for two orders of one customer.
    pub fn names_another_object(&self, other: &ArgumentFingerprint) -> bool {
        !self.other_objects(other).is_empty()
    }

    /// The kinds of thing of which each call names another, such as `order` for `order_id` and `orderRef`. The kind of a
    /// bare `id` is the empty string.
    pub fn other_objects(&self, other: &ArgumentFingerprint) -> Vec<String> {
        let mut things = Vec::new();
        for own in self.object_arguments() {
            if other.object_arguments().any(|theirs| own.loose_digest() == theirs.loose_digest()) {
                continue;
            }
            let Some(thing) = kinds::thing_named_by(&own.name) else { continue };
            let names_that_thing = |theirs: &Argument| kinds::thing_named_by(&theirs.name).as_ref() == Some(&thing);
            if other.object_arguments().any(names_that_thing) {
                things.push(thing);
            }
        }
        things
    }

    pub(super) fn object_arguments(&self) -> impl Iterator<Item = &Argument> {
        self.arguments.iter().filter(|argument| argument.kind == ArgumentKind::Object && !argument.is_empty)
    }

    /// The arguments in which a later call differs, for a report.
    pub fn differences(&self, later: &ArgumentFingerprint) -> Vec<Difference> {
        let describe = |pair| {
            let (argument, kind, change) = match pair {
                ArgumentPair::Both(first, second) => (first, first.kind.min(second.kind), ArgumentChange::Changed),
                ArgumentPair::OnlyEarlier(argument) => (argument, argument.kind, ArgumentChange::Dropped),
                ArgumentPair::OnlyLater(argument) => (argument, argument.kind, ArgumentChange::Added),
            };
            Difference { argument: argument.name.clone(), kind, change }
        };
        self.differing(later).map(describe).collect()
    }

    /// The arguments' part of `Fingerprint::keys`.
    pub(super) fn keys(&self) -> Vec<(Digest, Digest)> {
        const IDENTITY: Digest = Digest(3);
        if let Some(identity) = self.identity {
            return vec![(IDENTITY, identity)];
        }
        let decisive =
            self.arguments.iter().filter(|argument| argument.kind >= ArgumentKind::Choice && argument.words.is_empty());
        decisive.map(|argument| (name_digest(&argument.name), argument.loose_digest())).collect()
    }

    fn named(&self, name: &str) -> Option<&Argument> {
        self.arguments.iter().find(|argument| argument.name == name)
    }

    /// The arguments that differ in more than spelling.
    fn differing<'a>(&'a self, later: &'a ArgumentFingerprint) -> impl Iterator<Item = ArgumentPair<'a>> {
        let of_earlier = self.arguments.iter().filter_map(|first| match later.named(&first.name) {
            Some(second) if first.value == second.value => None,
            Some(second) => Some(ArgumentPair::Both(first, second)),
            None if first.is_default => None,
            None => Some(ArgumentPair::OnlyEarlier(first)),
        });
        let only_later =
            later.arguments.iter().filter(|second| !second.is_default && self.named(&second.name).is_none());
        of_earlier.chain(only_later.map(ArgumentPair::OnlyLater))
    }
}

/// The parts are keyed hashes already, so this needs no secret.
fn combine(parts: Vec<Digest>) -> Digest {
    let bytes: Vec<u8> = parts.iter().flat_map(|part| part.0.to_le_bytes()).collect();
    HashKey::from_seed(0).digest(&[&bytes])
}
