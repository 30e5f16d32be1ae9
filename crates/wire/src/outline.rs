//! Finds the parts of a JSON text in one pass, so that they can be looked up without reading it again. No text is copied.

use std::borrow::Cow;

use mcpfault_protocol::link::UnreadReason;

use crate::{
    json,
    reader::{JsonReader, ReadResult},
};

/// What lies deeper is checked, and has no parts of its own.
const MAX_DEPTH: usize = 8;
/// This bounds the memory that a text of many tiny values takes.
const MAX_PARTS: usize = 200_000;

pub struct Outline<'a>(Vec<Node<'a>>);

/// A value. Those inside it come right after it.
#[derive(Debug)]
struct Node<'a> {
    /// As written, with its quotes. Empty in an array.
    key: &'a str,
    text: &'a str,
    /// How many nodes it takes, itself included.
    size: usize,
}

/// One value of an outline. It is absent where a lookup found nothing, or `null`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Part<'a>(&'a [Node<'a>]);

impl<'a> Outline<'a> {
    pub fn of(text: &'a str) -> ReadResult<Outline<'a>> {
        let mut outline = Outline(Vec::with_capacity(24));
        JsonReader::whole(text, |reader| outline.add(reader, "", 0))?;
        Ok(outline)
    }

    pub fn root(&self) -> Part<'_> {
        Part(&self.0)
    }

    fn add(&mut self, reader: &mut JsonReader<'a>, key: &'a str, depth: usize) -> ReadResult {
        let index = self.0.len();
        if index >= MAX_PARTS {
            return Err(UnreadReason::TooLarge);
        }
        self.0.push(Node { key, text: "", size: 1 });
        let text = if depth < MAX_DEPTH {
            reader.entries(|reader, key| self.add(reader, key, depth + 1))?
        } else {
            reader.value()?
        };
        self.0[index] = Node { key, text, size: self.0.len() - index };
        Ok(())
    }
}

impl<'a> Part<'a> {
    /// The member of this name.
    pub fn get(self, key: &str) -> Part<'a> {
        let has_the_name = |node: &Node| node.key.len() == key.len() + 2 && node.key.get(1..=key.len()) == Some(key);
        let member = self.children().find(|child| child.0.first().is_some_and(has_the_name));
        member.filter(|member| member.json() != "null").unwrap_or_default()
    }

    /// The items of an array. Any other value has none.
    pub fn items(self) -> impl Iterator<Item = Part<'a>> {
        if self.is_array() { self.children() } else { Part::default().children() }
    }

    pub fn or(self, other: Part<'a>) -> Part<'a> {
        if self.is_present() { self } else { other }
    }

    pub fn is_present(self) -> bool {
        !self.0.is_empty()
    }

    pub fn is_array(self) -> bool {
        json::is_array(self.json())
    }

    pub fn is_string(self) -> bool {
        self.json().starts_with('"')
    }

    /// As written. Empty if it is absent.
    pub fn json(self) -> &'a str {
        self.0.first().map_or("", |node| node.text)
    }

    /// A string as written, without its quotes. That is enough to compare it with a plain word. Empty for any other value.
    pub fn word(self) -> &'a str {
        self.json().strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or_default()
    }

    /// The text of a string. Empty for any other value.
    pub fn text(self) -> Cow<'a, str> {
        json::string(self.json()).unwrap_or_default()
    }

    /// The text of a string, or any other value as it is written.
    pub fn text_or_json(self) -> Cow<'a, str> {
        if self.is_string() { self.text() } else { self.json().into() }
    }

    pub fn number(self) -> Option<u64> {
        self.json().parse().ok()
    }

    /// A number of things, where none is given for zero.
    pub fn count(self) -> u64 {
        self.number().unwrap_or(0)
    }

    fn children(self) -> impl Iterator<Item = Part<'a>> {
        let mut rest = self.0.get(1..).unwrap_or_default();
        std::iter::from_fn(move || {
            let (child, after) = rest.split_at_checked(rest.first()?.size)?;
            rest = after;
            Some(Part(child))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn agrees(part: Part, value: &Value) -> bool {
        let inside = match value {
            Value::Array(items) => {
                part.items().count() == items.len() && part.items().zip(items).all(|(part, item)| agrees(part, item))
            }
            Value::Object(members) => {
                let member = |key: &str| members.get(key).filter(|member| !member.is_null());
                ["a", "b"]
                    .iter()
                    .all(|key| member(key).map_or(!part.get(key).is_present(), |member| agrees(part.get(key), member)))
            }
            _ => true,
        };
        inside && serde_json::from_str::<Value>(part.json()).unwrap() == *value
    }

    #[test]
    fn lookups_agree_with_serde_on_any_spelling() {
        let mut rng = fastrand::Rng::with_seed(5);
        for _ in 0..2000 {
            let text = json::tests::random(&mut rng, 3);
            assert!(agrees(Outline::of(&text).unwrap().root(), &serde_json::from_str(&text).unwrap()), "{text}");
        }
    }

    #[test]
    fn a_text_of_too_many_values_is_refused() {
        let text = format!("[{}1]", "1,".repeat(MAX_PARTS));
        assert_eq!(Outline::of(&text).err(), Some(UnreadReason::TooLarge));
    }
}
