//! What can be read from the names of tools and arguments, however they are spelled.

/// The words of a name in snake, kebab, dotted or camel case, in lower case.
pub fn words(name: &str) -> Vec<String> {
    let mut words = Vec::new();
    for part in name.split(|letter: char| !letter.is_alphanumeric()).filter(|part| !part.is_empty()) {
        let mut start = 0;
        let mut previous_is_lower = false;
        for (at, letter) in part.char_indices() {
            if letter.is_uppercase() && previous_is_lower {
                words.push(part[start..at].to_lowercase());
                start = at;
            }
            previous_is_lower = !letter.is_uppercase();
        }
        words.push(part[start..].to_lowercase());
    }
    words
}

/// `order_ids` and `orderId` are one name.
pub fn plain(name: &str) -> String {
    let letters = name.chars().filter(|letter| letter.is_alphanumeric());
    let mut plain = String::with_capacity(name.len());
    for letter in letters {
        match letter.is_ascii() {
            true => plain.push(letter.to_ascii_lowercase()),
            false => plain.extend(letter.to_lowercase()),
        }
    }
    plain.truncate(singular(&plain).len());
    plain
}

/// Good enough to compare two words: it takes an `s` off both or neither.
pub fn singular(word: &str) -> &str {
    word.strip_suffix('s').filter(|rest| rest.len() > 1).unwrap_or(word)
}

/// The last step of a dotted path, without the brackets of a list.
pub fn leaf(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path).trim_end_matches("[]")
}

/// Whether the argument of this name is the one at a dotted path, or lies inside it. In a path, a number stands for the
/// items of a list.
pub fn lies_under(name: &str, path: &str) -> bool {
    let mut own_steps = name.split('.').map(|step| step.trim_end_matches("[]"));
    let mut wanted_steps = path.split('.').filter(|step| step.parse::<usize>().is_err()).peekable();
    wanted_steps.peek().is_some() && wanted_steps.all(|wanted| own_steps.next() == Some(wanted.trim_end_matches("[]")))
}

/// The known name that a slip most likely meant, and how many edits away it is.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<(&'a str, usize)> {
    let spelled = |name: &str| words(name).concat();
    let wanted = spelled(name);
    let distances = known.into_iter().map(|other| (other, strsim::damerau_levenshtein(&wanted, &spelled(other))));
    distances.min_by_key(|(other, distance)| (*distance, *other))
}

const READING_VERBS: &[&str] = &[
    "get", "list", "search", "find", "read", "fetch", "lookup", "describe", "show", "view", "count", "retrieve",
    "poll", "inspect", "browse", "obtener", "listar", "buscar", "lister", "chercher", "lire", "suche", "lese",
];
const CREATING_VERBS: &[&str] =
    &["create", "add", "place", "submit", "send", "post", "new", "make", "open", "file", "start", "issue"];
const EDITING_VERBS: &[&str] = &[
    "update", "edit", "set", "patch", "modify", "change", "append", "reply", "respond", "write", "save", "log",
    "annotate", "review",
];
const DECIDING_VERBS: &[&str] = &["approve", "reject", "deny", "decline", "accept", "resolve", "fulfil", "fulfill"];
const OTHER_WRITING_VERBS: &[&str] = &[
    "delete", "remove", "mark", "archive", "clear", "cancel", "close", "move", "rename", "reset", "share", "sync",
    "toggle", "replace", "publish", "assign", "put",
];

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
        let reads = |word: &String| READING_VERBS.contains(&word.as_str());
        let leads_with_reading = match &self.0[..] {
            [first, ..] if reads(first) => true,
            // The second word of two may be a noun, as in `prune_list`.
            [prefix, second, _, ..] => reads(second) && !is_writing_verb(prefix),
            _ => false,
        };
        let ends_in_asking =
            self.0.last().is_some_and(|last| last == "get" || last == "status") && !self.has_a_writing_verb();
        (leads_with_reading || ends_in_asking) && !self.has_any(&["and", "or", "then", "replace"])
    }

    pub fn has_a_writing_verb(&self) -> bool {
        self.0.iter().any(|word| is_writing_verb(word))
    }

    pub fn has_a_reading_verb(&self) -> bool {
        self.has_any(READING_VERBS)
    }

    pub fn creates(&self) -> bool {
        self.0.first().is_some_and(|verb| CREATING_VERBS.contains(&verb.as_str()))
    }

    /// Whether it puts text somewhere, so that a note may be the very point of a call.
    pub fn takes_text(&self) -> bool {
        self.has_any(CREATING_VERBS) || self.has_any(EDITING_VERBS)
    }

    pub fn edits(&self) -> bool {
        self.has_any(EDITING_VERBS)
    }

    /// Whether it answers a request that exists already.
    pub fn decides(&self) -> bool {
        self.has_any(DECIDING_VERBS)
    }

    /// Whether it has this word, in the singular or the plural.
    pub fn mentions(&self, word: &str) -> bool {
        self.0.iter().any(|own| singular(own) == singular(word))
    }

    /// The same, but not as its first word, which is mostly a verb.
    pub fn acts_on(&self, noun: &str) -> bool {
        self.0.iter().skip(1).any(|own| singular(own) == singular(noun))
    }

    pub fn has_any(&self, wanted: &[&str]) -> bool {
        self.0.iter().any(|word| wanted.contains(&word.as_str()))
    }
}

fn is_writing_verb(word: &str) -> bool {
    [CREATING_VERBS, EDITING_VERBS, DECIDING_VERBS, OTHER_WRITING_VERBS].iter().any(|verbs| verbs.contains(&word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_the_same_words_in_any_case() {
        for name in ["order_id", "orderId", "orderID", "Order-Id", "order.id", "ORDER_ID"] {
            assert_eq!(words(name), ["order", "id"], "{name}");
        }
    }

    #[test]
    fn only_a_name_that_leaves_no_doubt_plainly_reads() {
        for name in ["get_job", "listChannels", "slack_list_channels", "search", "job_status", "jobs.get"] {
            assert!(ToolName::new(name).plainly_reads(), "{name}");
        }
        for name in [
            "get_or_create_user",
            "search_replace",
            "set_status",
            "prune_list",
            "mark_read_all",
            "delete_list_item",
            "query",
            "checkout",
            "",
        ] {
            assert!(!ToolName::new(name).plainly_reads(), "{name}");
        }
    }

    #[test]
    fn a_path_takes_in_all_that_lies_inside_it() {
        for (name, path, under) in [
            ("order.id", "order", true),
            ("order.id", "order.id", true),
            ("items[].sku", "items.0.sku", true),
            ("order_id", "order", false),
            ("order", "order.id", false),
            ("order", "0", false),
        ] {
            assert_eq!(lies_under(name, path), under, "{name} {path}");
        }
    }
}
