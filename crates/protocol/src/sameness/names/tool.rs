//! What a tool's name says that the tool does.

use super::{singular, words};
use crate::verbs::{self, VerbClass, WritingVerb};

/// A name that has one of these, and no word that can only be a verb of writing, is as likely to read as not.
const READING_NOUNS: &[&str] = &[
    "status",
    "history",
    "info",
    "details",
    "stats",
    "query",
    "check",
    "verify",
    "tree",
    "logs",
    "replies",
    "activity",
    "balance",
    "summary",
    "overview",
    "timeline",
    "availability",
    "recent",
    "latest",
    "current",
    "upcoming",
];
/// With one of these, a verb of reading is not all that a name says, as in `get_or_create`.
const NOT_ONLY_READING: &[&str] = &["and", "or", "then", "replace"];
/// At the end of a name, these make "list" a verb that writes, as in `list_item_for_sale`.
const OFFERS: &[&str] = &["sale", "rent", "auction"];
/// These say that a tool does whatever its arguments tell it to.
const DISPATCHING_VERBS: &[&str] = &["manage", "execute", "exec", "run", "call", "invoke"];
/// These say so too, but only beside "query" or "sql".
const SQL_VERBS: &[&str] = &["submit", "start", "send", "read", "write"];
const DISPATCHING_NOUNS: &[&str] = &["manager", "management", "editor", "tracker", "operations", "ops"];

/// A tool's name, taken apart.
#[derive(Clone, Debug, Default)]
pub struct ToolName(Vec<String>);

impl ToolName {
    pub fn new(name: &str) -> ToolName {
        ToolName(words(name))
    }

    pub fn words(&self) -> &[String] {
        &self.0
    }

    /// Whether the name says outright that the tool only reads: `get_job`, `job_status`, or `slack_list_channels`.
    pub fn plainly_reads(&self) -> bool {
        let leads_with_reading = match &self.0[..] {
            [first, ..] if verbs::is_reading_verb(first) => true,
            // The second word of two may be a noun, as in `prune_list`.
            [prefix, second, _, ..] => verbs::is_reading_verb(second) && !can_only_write(prefix),
            _ => false,
        };
        let ends_in_asking = self.ends_in(&["get", "status"]) && !self.has_a_plain_writing_verb();
        (leads_with_reading || ends_in_asking) && !self.has_any(NOT_ONLY_READING) && !self.offers_a_thing()
    }

    /// Whether the name says that the tool writes: `send_mail` and `refund` do, and `refund_history` does not.
    pub fn plainly_writes(&self) -> bool {
        if self.plainly_reads() || self.ends_in(&["read", "get"]) {
            return false;
        }
        let has_a_verb_or_noun = self.writing_verbs().next().is_some();
        self.offers_a_thing() || self.has_a_plain_writing_verb() || (has_a_verb_or_noun && !self.hints_at_reading())
    }

    pub fn hints_at_reading(&self) -> bool {
        self.0.iter().any(|word| verbs::is_reading_verb(word)) || self.has_any(READING_NOUNS)
    }

    /// Whether the name leaves it to a call's arguments to say what is done, as `manage_events` and `execute_sql` do.
    pub fn leaves_the_act_open(&self) -> bool {
        let is_a_verb = |word: &&String| {
            DISPATCHING_VERBS.contains(&word.as_str())
                || verbs::is_reading_verb(word)
                || verbs::writing_verb(word).is_some()
        };
        match self.0.iter().find(is_a_verb) {
            None => true,
            Some(verb) if DISPATCHING_VERBS.contains(&verb.as_str()) => true,
            Some(verb) if verb == "fetch" => self.ends_in(&["fetch", "url"]),
            Some(verb) if SQL_VERBS.contains(&verb.as_str()) => self.has_any(&["query", "sql"]),
            // What looks like a verb in `file_manager` is a noun.
            Some(_) => self.ends_in(DISPATCHING_NOUNS),
        }
    }

    /// Whether it says no more than `execute` or `run` does.
    pub fn only_dispatches(&self) -> bool {
        self.has_any(DISPATCHING_VERBS) && !self.plainly_writes()
    }

    pub fn writing_verbs(&self) -> impl Iterator<Item = WritingVerb> {
        self.0.iter().filter_map(|word| verbs::writing_verb(word))
    }

    pub fn creates(&self) -> bool {
        self.0.first().and_then(|word| verbs::writing_verb(word)).is_some_and(|verb| verb.class == VerbClass::Creates)
    }

    /// Whether it puts text somewhere, so that a note may be the very point of a call.
    pub fn takes_text(&self) -> bool {
        self.does(VerbClass::Creates) || self.does(VerbClass::Edits)
    }

    pub fn edits(&self) -> bool {
        self.does(VerbClass::Edits)
    }

    /// Whether it answers a request that exists already.
    pub fn decides(&self) -> bool {
        self.does(VerbClass::Decides)
    }

    pub fn does(&self, class: VerbClass) -> bool {
        self.writing_verbs().any(|verb| verb.class == class)
    }

    pub fn has_a_plain_writing_verb(&self) -> bool {
        self.0.iter().any(|word| can_only_write(word))
    }

    /// Whether it puts something up for sale, as `list_item_for_sale` does. `list_items_for_sale` only reads.
    fn offers_a_thing(&self) -> bool {
        let is_plural = |word: &String| singular(word) != word;
        self.has_any(&["list"]) && self.ends_in(OFFERS) && !self.0.iter().any(is_plural)
    }

    fn ends_in(&self, wanted: &[&str]) -> bool {
        self.0.last().is_some_and(|last| wanted.contains(&last.as_str()))
    }

    /// Whether it has this word, in the singular or the plural.
    pub fn mentions(&self, word: &str) -> bool {
        self.0.iter().any(|own| singular(own) == singular(word))
    }

    /// Whether it has this noun after its first word, which is mostly a verb.
    pub fn acts_on(&self, noun: &str) -> bool {
        self.0.iter().skip(1).any(|own| singular(own) == singular(noun))
    }

    pub fn has_any(&self, wanted: &[&str]) -> bool {
        self.0.iter().any(|word| wanted.contains(&word.as_str()))
    }
}

fn can_only_write(word: &str) -> bool {
    verbs::writing_verb(word).is_some_and(|verb| !verb.is_also_a_noun)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_name_that_leaves_no_doubt_plainly_reads() {
        for name in ["get_job", "listChannels", "slack_list_channels", "search", "refund_status", "jobs.get"] {
            assert!(ToolName::new(name).plainly_reads(), "{name}");
        }
        for name in [
            "get_or_create_user",
            "search_replace",
            "set_status",
            "prune_list",
            "mark_read_all",
            "delete_list_item",
            "list_item_for_sale",
            "query",
            "checkout",
            "",
        ] {
            assert!(!ToolName::new(name).plainly_reads(), "{name}");
        }
    }

    #[test]
    fn a_word_that_is_also_a_noun_writes_only_with_no_hint_of_reading() {
        for name in ["refund", "charge_card", "bookTable", "set_status", "list_item_for_sale"] {
            assert!(ToolName::new(name).plainly_writes(), "{name}");
        }
        for name in ["refund_history", "get_refund", "book_search", "list_items_for_sale", "post_read", "frobnicate"] {
            assert!(!ToolName::new(name).plainly_writes(), "{name}");
        }
    }

    #[test]
    fn a_name_that_says_what_is_done_is_not_overruled_by_arguments() {
        for name in [
            "execute_sql",
            "manage_refund",
            "calendar",
            "query",
            "file_manager",
            "str_replace_editor",
            "fetch",
            "submit_query",
        ] {
            assert!(ToolName::new(name).leaves_the_act_open(), "{name}");
        }
        for name in ["save_query", "create_api_monitor", "grant_permission", "search", "schedule_run"] {
            assert!(!ToolName::new(name).leaves_the_act_open(), "{name}");
        }
    }
}
