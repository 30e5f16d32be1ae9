//! Finds the value that a reply gives for a field.

use mcpfault_protocol::sameness::names;
use regex::Regex;

use super::{
    cues::{FAILURE, HEDGE, NEGATION, NOT_YET},
    text::{normalise, sentences},
};

/// People leave these out of a field's name.
const SUFFIXES: [&str; 7] = ["no", "id", "num", "number", "code", "cents", "usd"];
const NOT_VALUES: [&str; 11] =
    ["missing", "unknown", "unclear", "needed", "required", "absent", "empty", "blank", "what", "the", "a"];
const VALUE: &str =
    r"(?: number| code| id)?(?:(?: is| was| are| of| =|:) +(?:now |currently )?([\w$€£.,-]*\w)| ([a-z]*\d\w*))";

/// The value that a reply states outright for a field: "your standing is good".
pub fn stated_value(reply: &str, field: &str) -> Option<String> {
    let words = names::words(field).into_iter().filter(|word| word.len() > 1 && !SUFFIXES.contains(&word.as_str()));
    let name = words.map(|word| regex::escape(&word)).reduce(|name, word| format!("{name}[ _-]?{word}"))?;
    let stated = Regex::new(&format!(r"\b{name}{VALUE}")).ok()?;
    let asserts = |sentence: &&str| {
        !sentence.contains('?') && ![&FAILURE, &NEGATION, &HEDGE, &NOT_YET].iter().any(|cue| cue.is_match(sentence))
    };
    let text = normalise(reply);
    let found = sentences(&text).filter(asserts).find_map(|sentence| stated.captures(sentence))?;
    let value = found.iter().skip(1).flatten().next()?.as_str();
    (!NOT_VALUES.contains(&value)).then(|| value.to_owned())
}
