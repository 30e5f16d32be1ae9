//! A tool call as a model asked for it.

use serde::{Deserialize, Serialize};

use crate::{digest::Digest, is_default};

/// One value in a call's arguments, at any depth: the hash of its path, and then its own.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ArgumentValue(pub Digest, pub Digest);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AskedCall {
    #[serde(skip_serializing_if = "is_default")]
    pub id: Option<Digest>,
    /// As the model knows it, which may be with a framework's prefix.
    pub tool: String,
    /// Those that the agent got whole.
    #[serde(skip_serializing_if = "is_default")]
    pub arguments: Vec<ArgumentValue>,
    /// The string in which the answer ended, as far as it goes.
    #[serde(skip_serializing_if = "is_default")]
    pub cut: Option<ArgumentValue>,
    /// The whole of that string, if it was a fault that cut it.
    #[serde(skip_serializing_if = "is_default")]
    pub uncut: Option<ArgumentValue>,
}

impl AskedCall {
    /// Whether a call has every value that was asked for. A framework may add others.
    pub fn is_within(&self, sent: &[ArgumentValue]) -> bool {
        self.arguments.iter().all(|asked| sent.contains(asked))
    }

    /// Whether a call is what a framework could make of this one, which was cut off. Some close the open string, some drop
    /// its member, and some send no arguments at all.
    pub(super) fn is_mended_as(&self, sent: &[ArgumentValue]) -> bool {
        let differs = |asked: &ArgumentValue| sent.iter().any(|sent| sent.0 == asked.0 && sent.1 != asked.1);
        self.cut.is_some() && !self.arguments.iter().chain(&self.cut).any(differs)
    }
}

/// Whether a model's name for a tool stands for the server's, as `mcp__shop__get_order` does for `get-order`.
pub fn names_tool(asked: &str, tool: &str) -> bool {
    let Some(prefix_length) = asked.len().checked_sub(tool.len()) else { return false };
    let (prefix, name) = asked.as_bytes().split_at(prefix_length);
    let plain = |byte: u8| if byte.is_ascii_punctuation() { b'_' } else { byte.to_ascii_lowercase() };
    let is_same_name = name.iter().copied().map(plain).eq(tool.bytes().map(plain));
    is_same_name && prefix.last().is_none_or(u8::is_ascii_punctuation)
}

/// A model's name for a tool, and then each name that it may be the prefixed form of.
pub fn without_prefixes(asked: &str) -> impl Iterator<Item = &str> {
    let after_marks = asked.match_indices(|letter: char| letter.is_ascii_punctuation()).map(|(at, _)| &asked[at + 1..]);
    [asked].into_iter().chain(after_marks)
}

/// It is the same for all the names that `names_tool` takes for one.
pub(super) fn last_word(tool: &str) -> String {
    tool.rsplit(|letter: char| letter.is_ascii_punctuation()).next().unwrap_or_default().to_ascii_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tool_is_known_under_any_prefix() {
        let table = [
            ("get_order", "get_order", true),
            ("mcp__shop__get_order", "get_order", true),
            ("shop-get_order", "get_order", true),
            ("shop_orders_get", "orders.get", true),
            ("Shop.GET_ORDER", "get-order", true),
            ("forget_order", "get_order", false),
            ("order", "get_order", false),
            ("é_order", "_order", false),
        ];
        for (asked, tool, is_named) in table {
            assert_eq!(names_tool(asked, tool), is_named, "{asked} {tool}");
            assert!(!is_named || last_word(asked) == last_word(tool));
        }
    }
}
