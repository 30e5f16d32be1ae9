//! JSON with comments, read into values that keep their order. An agent may take the first server that it finds.

use indexmap::IndexMap;
use jsonc_parser::ParseOptions;
use serde::{Deserialize, Serialize};

pub type Object = IndexMap<String, Json>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Json {
    Object(Object),
    List(Vec<Json>),
    Text(String),
    /// A number, a boolean or null.
    Other(serde_json::Value),
}

/// What hosts allow, and no more: a missing comma is more likely a slip than a style.
const AS_HOSTS_READ_IT: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

impl Json {
    pub fn parse(text: &str) -> anyhow::Result<Json> {
        Ok(jsonc_parser::parse_to_serde_value(text, &AS_HOSTS_READ_IT)?)
    }

    pub fn get(&self, key: &str) -> Option<&Json> {
        if let Json::Object(object) = self { object.get(key) } else { None }
    }

    pub fn at(&self, keys: &[String]) -> Option<&Json> {
        keys.iter().try_fold(self, |value, key| value.get(key))
    }

    pub fn at_mut(&mut self, keys: &[String]) -> Option<&mut Json> {
        keys.iter().try_fold(self, |value, key| match value {
            Json::Object(object) => object.get_mut(key),
            _ => None,
        })
    }

    /// Calls `visitor` with this and with each member below it, and the keys that lead there.
    pub fn visit(&self, mut visitor: impl FnMut(&[String], &Json)) {
        self.visit_at(&mut Vec::new(), &mut visitor);
    }

    fn visit_at(&self, keys: &mut Vec<String>, visitor: &mut impl FnMut(&[String], &Json)) {
        visitor(keys, self);
        let Json::Object(object) = self else { return };
        for (key, value) in object {
            keys.push(key.clone());
            value.visit_at(keys, visitor);
            keys.pop();
        }
    }

    pub fn change_texts(&mut self, change: &impl Fn(&str) -> String) {
        match self {
            Json::Object(object) => {
                for value in object.values_mut() {
                    value.change_texts(change);
                }
            }
            Json::List(items) => {
                for item in items {
                    item.change_texts(change);
                }
            }
            Json::Text(text) => *text = change(text),
            Json::Other(_) => {}
        }
    }

    pub fn list(texts: &[String]) -> Json {
        Json::List(texts.iter().cloned().map(Json::Text).collect())
    }

    /// Empty unless it is a list.
    pub fn items(&self) -> &[Json] {
        if let Json::List(items) = self { items } else { &[] }
    }

    pub fn text(&self) -> Option<&str> {
        if let Json::Text(text) = self { Some(text) } else { None }
    }

    pub fn is_null(&self) -> bool {
        *self == Json::Other(serde_json::Value::Null)
    }
}
