//! The verbs by which a tool's name says what it does. The guard, the drafts and the judge of replies all read this one list.

use std::{collections::HashMap, sync::LazyLock};

use self::VerbClass::{Creates, Decides, Edits, Other, Removes};

const READING: &[&str] = &[
    "get", "list", "search", "find", "read", "fetch", "lookup", "describe", "show", "view", "count", "retrieve",
    "poll", "inspect", "browse", "obtener", "listar", "buscar", "lister", "chercher", "lire", "suche", "lese",
];

/// What a verb that writes does to its object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VerbClass {
    Creates,
    Edits,
    /// It answers a request that exists already.
    Decides,
    /// Afterwards its object is missing from lists.
    Removes,
    Other,
}

#[derive(Clone, Copy, Debug)]
pub struct WritingVerb {
    pub word: &'static str,
    pub class: VerbClass,
    /// As "refund" is in `refund_status`, where it says nothing of what the tool does.
    pub is_also_a_noun: bool,
    /// The verbs in which a reply may tell of it, with spaces between them. Empty if it has only its own.
    pub said_as: &'static str,
}

const SENT: &str = "send email deliver notify post publish share give add credit grant";
const CREATED: &str = "create open raise log file add make save";
const CHANGED: &str =
    "update change set edit modify save adjust amend correct switch move upgrade downgrade add remove replace schedule";
const DELETED: &str = "delete remove revoke close erase";

/// Each row has what the verbs do, the words that are only verbs, those that are nouns too, and how a reply may put them.
const WRITING: &[(VerbClass, &str, &str, &str)] = &[
    (Creates, "create open file add insert", "", CREATED),
    (Creates, "send post", "", SENT),
    (Creates, "place submit new make start issue", "", ""),
    (Edits, "update change set edit modify patch", "", CHANGED),
    (Edits, "append reply respond write save log annotate review adjust amend upsert", "", ""),
    (Decides, "approve accept", "", "approve accept grant"),
    (Decides, "reject deny decline resolve fulfil fulfill", "", ""),
    (Removes, "delete remove revoke close", "", DELETED),
    (Removes, "cancel void", "", "cancel void"),
    (Removes, "archive clear erase purge destroy terminate unsubscribe dismiss", "drop trash", ""),
    (Other, "reimburse", "refund credit", "refund reimburse credit return money"),
    (Other, "reserve", "book schedule", "book reserve schedule arrange secure"),
    (Other, "buy", "order purchase", "order buy purchase place"),
    (Other, "notify publish", "email", SENT),
    (Other, "pay", "charge", "charge pay payment bill"),
    (Other, "move", "transfer", "transfer move send"),
    (Other, "freeze", "block lock", "freeze block lock"),
    (Other, "", "deploy release", "deploy release rollout"),
    (Other, "replace", "exchange swap", "exchange swap replace"),
    (Other, "mark rename reset share sync toggle assign put attach enable disable activate deactivate", "", ""),
    (Other, "suspend restore reopen renew reschedule register enroll subscribe withdraw sell provision", "", ""),
    (Other, "unlock unblock unassign reassign acknowledge escalate allow authorize dispense prescribe", "", ""),
    (Other, "", "upload import merge push commit grant invite trigger restart scale ship dispatch deposit", ""),
];

/// Past participles, each with its verb.
pub const IRREGULAR: [(&str, &str); 16] = [
    ("sent", "send"),
    ("resent", "send"),
    ("made", "make"),
    ("done", "do"),
    ("paid", "pay"),
    ("set", "set"),
    ("reset", "reset"),
    ("put", "put"),
    ("given", "give"),
    ("written", "write"),
    ("built", "build"),
    ("bought", "buy"),
    ("sold", "sell"),
    ("frozen", "freeze"),
    ("froze", "freeze"),
    ("withdrawn", "withdraw"),
];

static BY_WORD: LazyLock<HashMap<&str, WritingVerb>> = LazyLock::new(|| {
    let mut all = HashMap::new();
    for &(class, verbs, nouns, said_as) in WRITING {
        for (words, is_also_a_noun) in [(verbs, false), (nouns, true)] {
            for word in words.split_whitespace() {
                all.insert(word, WritingVerb { word, class, is_also_a_noun, said_as });
            }
        }
    }
    all
});

/// Whether a word is a verb that reads. Every function here takes its word in lower case.
pub fn is_reading_verb(word: &str) -> bool {
    READING.contains(&word)
}

pub fn writing_verb(word: &str) -> Option<WritingVerb> {
    BY_WORD.get(word).copied()
}

pub fn all_writing() -> impl Iterator<Item = WritingVerb> {
    BY_WORD.values().copied()
}

/// The verb that writes of which this word is the past participle: "cancel" for "cancelled".
pub fn verb_of_participle(word: &str) -> Option<&'static str> {
    let Some(bare) = word.strip_suffix("ed").filter(|bare| bare.is_ascii() && bare.len() > 2) else {
        let (_, verb) = IRREGULAR.iter().find(|(past, _)| *past == word)?;
        return Some(writing_verb(verb)?.word);
    };
    let with_e = &word[..word.len() - 1];
    let undoubled = &bare[..bare.len() - 1];
    if let Some(stem) = bare.strip_suffix('i')
        && let Some(verb) = writing_verb(&format!("{stem}y"))
    {
        return Some(verb.word);
    }
    let verb = [bare, with_e, undoubled].into_iter().find_map(writing_verb)?;
    Some(verb.word)
}

/// Whether a word beside a participle says that the thing has not been done. "t" is the end of "hasn't".
pub fn is_negation(word: &str) -> bool {
    ["not", "t", "never", "no", "none", "false", "null"].contains(&word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_verb_stands_once() {
        let listed = WRITING.iter().map(|(_, verbs, nouns, _)| format!("{verbs} {nouns}").split_whitespace().count());
        assert_eq!(listed.sum::<usize>(), BY_WORD.len());
        assert!(all_writing().all(|verb| !is_reading_verb(verb.word)));
    }

    #[test]
    fn a_participle_leads_to_its_verb() {
        for (word, verb) in [
            ("refunded", Some("refund")),
            ("archived", Some("archive")),
            ("cancelled", Some("cancel")),
            ("canceled", Some("cancel")),
            ("denied", Some("deny")),
            ("paid", Some("pay")),
            ("refund", None),
            ("listed", None),
            ("ed", None),
            ("éed", None),
        ] {
            assert_eq!(verb_of_participle(word), verb, "{word}");
        }
    }
}
