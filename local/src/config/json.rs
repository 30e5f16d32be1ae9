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

    pub fn at(&mut self, path: &[&str]) -> Option<&mut Json> {
        match (self, path) {
            (this, []) => Some(this),
            (Json::Object(object), [key, rest @ ..]) => object.get_mut(*key)?.at(rest),
            _ => None,
        }
    }

    pub fn text(&self) -> Option<&str> {
        if let Json::Text(text) = self { Some(text) } else { None }
    }

    pub fn is_null(&self) -> bool {
        *self == Json::Other(serde_json::Value::Null)
    }
}
