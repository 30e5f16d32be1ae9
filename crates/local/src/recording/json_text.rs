//! JSON that keeps its members' order and its numbers' digits, which a model and a client may both depend on.

use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, ser::Error};
use serde_json::value::RawValue;

/// One valid JSON value, on one line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JsonText(Arc<str>);

impl JsonText {
    pub fn of(json: &str) -> JsonText {
        JsonText(tokens(json).collect::<String>().into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Serialize for JsonText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let raw: &RawValue = serde_json::from_str(&self.0).map_err(S::Error::custom)?;
        raw.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for JsonText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<JsonText, D::Error> {
        Ok(JsonText::of(Box::<RawValue>::deserialize(deserializer)?.get()))
    }
}

/// The same JSON, with a line for each member and item. `serde_json` does not indent raw values.
pub fn indented(json: &str) -> String {
    let mut text = String::with_capacity(2 * json.len());
    let mut depth = 0;
    let mut previous = "";
    for token in tokens(json) {
        let follows_an_opening = ["{", "["].contains(&previous);
        let closes = ["}", "]"].contains(&token);
        depth += usize::from(follows_an_opening);
        depth -= usize::from(closes);
        let is_empty = follows_an_opening && closes;
        if (follows_an_opening || closes || previous == ",") && !is_empty {
            text.push('\n');
            text.extend(std::iter::repeat_n("  ", depth));
        } else if previous == ":" {
            text.push(' ');
        }
        text += token;
        previous = token;
    }
    text + "\n"
}

/// The strings of valid JSON, and each other character that is not space.
fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        rest = rest.trim_ascii_start();
        let first = rest.chars().next()?;
        let length = if first == '"' { string_length(rest.as_bytes()) } else { first.len_utf8() };
        let (token, after) = rest.split_at(length);
        rest = after;
        Some(token)
    })
}

fn string_length(json: &[u8]) -> usize {
    let mut at = 1;
    while at < json.len() && json[at] != b'"' {
        at += if json[at] == b'\\' { 2 } else { 1 };
    }
    json.len().min(at + 1)
}
