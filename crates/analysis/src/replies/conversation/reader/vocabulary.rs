//! The words in which a reply may speak of what a tool does. They are worked out from the tool's name.

use std::{collections::HashMap, sync::LazyLock};

use mcpfault_protocol::{
    sameness::names,
    verbs::{self, IRREGULAR},
};
use rust_stemmers::{Algorithm, Stemmer};

use super::text::words;

/// To do a thing again is also to change it.
const OF_REDOING: &str = "move switch change";

/// These may be said of any action, and tell none from another.
const LIGHT_VERBS: &str = "issue make do run process apply place submit complete confirm finish successful live active \
    handle finalize finalise initiate execute";

/// An agent does these without changing anything.
pub const IDLE_VERBS: &[&str] = &[
    "checked",
    "reviewed",
    "looked",
    "searched",
    "located",
    "noticed",
    "verified",
    "identified",
    "retrieved",
    "received",
    "calculated",
    "recalculated",
    "considered",
    "tried",
    "attempted",
    "encountered",
    "experienced",
    "noted",
    "asked",
    "mentioned",
    "listed",
    "required",
    "needed",
    "allowed",
    "supposed",
    "expected",
    "based",
    "interested",
    "pleased",
    "delighted",
    "excited",
    "concerned",
    "satisfied",
    "qualified",
    "entitled",
    "limited",
    "associated",
    "related",
    "kept",
    "unchanged",
    "provided",
    "requested",
    "wanted",
    "used",
    "delayed",
    "expired",
    "failed",
    "timed",
    "errored",
    "informed",
    "missed",
    "apologized",
    "overlooked",
    "managed",
    "included",
];

/// These tell of handing a task on, which does not get it done.
const PASSING_VERBS: &str = "pass forward escalate refer flag report";

/// These do not get a task done either, in a reply that goes on to tell of a failure.
const BEGINNING_VERBS: &str = "initiate submit start";

/// They begin longer words, and name nothing.
const SMALL_WORDS: [&str; 21] = [
    "the", "can", "for", "has", "are", "not", "you", "per", "and", "all", "any", "was", "our", "out", "now", "new",
    "use", "sub", "pro", "con", "res",
];

pub fn is_participle(word: &str) -> bool {
    let is_regular = word.len() > 4 && word.ends_with("ed") && (!word.ends_with("eed") || word == "agreed");
    is_regular || IRREGULAR.iter().any(|(past, _)| *past == word)
}

/// The same for "cancel", "cancels", "canceled" and "cancelled".
fn stem(word: &str) -> String {
    let word = IRREGULAR.iter().find(|(past, _)| *past == word).map_or(word, |(_, verb)| verb);
    Stemmer::create(Algorithm::English).stem(word).into_owned()
}

fn stems(words: &str) -> Vec<String> {
    words.split_whitespace().map(stem).collect()
}

pub fn is_light(verb: &str) -> bool {
    static LIGHT: LazyLock<Vec<String>> = LazyLock::new(|| stems(LIGHT_VERBS));
    LIGHT.contains(&stem(verb))
}

pub fn only_passes_on(verb: &str) -> bool {
    stems(PASSING_VERBS).contains(&stem(verb))
}

pub fn only_begins(verb: &str) -> bool {
    stems(BEGINNING_VERBS).contains(&stem(verb))
}

/// Takes a verb's stem, and gives the stems of its synonyms.
fn synonyms_of(verb: &str) -> Option<Vec<String>> {
    static BY_STEM: LazyLock<HashMap<String, Vec<String>>> = LazyLock::new(|| {
        let with_synonyms = verbs::all_writing().filter(|verb| !verb.said_as.is_empty());
        with_synonyms.map(|verb| (stem(verb.word), stems(verb.said_as))).collect()
    });
    let of = |verb: &str| BY_STEM.get(verb).cloned();
    of(verb).or_else(|| Some([of(verb.strip_prefix("re")?)?, stems(OF_REDOING)].concat()))
}

/// The words for one tool. Every word in it is a stem.
pub struct ToolVocabulary {
    /// The words of the tool's name.
    own: Vec<String>,
    /// The one of those that says what it does.
    verb: String,
    synonyms: Vec<String>,
    /// Whether it makes a thing, so that "issued" or "placed" beside that thing says it is done.
    creates: bool,
}

/// How well some words suit a tool. The fields are in the order of their weight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ToolFit {
    pub has_its_verb: bool,
    pub nouns: usize,
    pub has_its_very_verb: bool,
}

impl ToolFit {
    pub fn is_any(self) -> bool {
        self != ToolFit::default()
    }
}

impl ToolVocabulary {
    pub fn of(tool: &str) -> ToolVocabulary {
        let all = names::words(tool).into_iter().filter(|word| word.len() > 2 && !is_light(word));
        let own: Vec<String> = all.map(|word| stem(&word)).collect();
        // A server's name may stand before the verb, and so may the noun: `crm_ticket_create`.
        let known = own.iter().find_map(|word| Some((word.clone(), synonyms_of(word)?)));
        let (verb, synonyms) = known.unwrap_or_else(|| (own.first().cloned().unwrap_or_default(), Vec::new()));
        ToolVocabulary { own, verb, synonyms, creates: names::ToolName::new(tool).creates() }
    }

    pub fn is_its_very_verb(&self, verb: &str) -> bool {
        stem(verb) == self.verb
    }

    pub fn is_its_verb(&self, verb: &str) -> bool {
        let verb = stem(verb);
        let is_known = |verb: &str| self.own.iter().chain(&self.synonyms).any(|known| known == verb);
        is_known(&verb) || verb.strip_prefix("re").is_some_and(is_known)
    }

    /// `verbs` are those by which `clause` says that something is done.
    pub fn fit(&self, verbs: &[String], clause: &str) -> ToolFit {
        let others = words(clause).filter(|word| !verbs.iter().any(|verb| verb == word));
        let others: Vec<String> = others.filter(|word| !SMALL_WORDS.contains(word)).map(stem).collect();
        // "Cancellation" names `cancel`, and "app" names `application`.
        let is_named =
            |own: &String| others.iter().any(|word| word.starts_with(own) || (word.len() > 2 && own.starts_with(word)));
        let names_the_act = is_named(&self.verb) || self.synonyms.iter().any(|synonym| others.contains(synonym));
        let things = self.own.iter().filter(|own| **own != self.verb && is_named(own)).count();
        let is_only_light = verbs.iter().all(|verb| is_light(verb));
        ToolFit {
            has_its_verb: verbs.iter().any(|verb| self.is_its_verb(verb))
                || (is_only_light && (names_the_act || (self.creates && things > 0))),
            nouns: things + usize::from(is_named(&self.verb)),
            has_its_very_verb: verbs.iter().any(|verb| self.is_its_very_verb(verb)),
        }
    }
}
