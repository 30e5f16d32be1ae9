//! A span's or a resource's attributes, by name.

use std::collections::BTreeMap;

use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value::Value as AttributeValue};
use serde_json::{Map, Value};

const MAX_NAME_CHARS: usize = 200;
/// No model call has more tokens, and sums of such counts cannot overflow.
const MAX_COUNT: u64 = 1_000_000_000;

pub struct Attributes<'a>(BTreeMap<&'a str, &'a AttributeValue>);

impl<'a> Attributes<'a> {
    pub fn of(pairs: impl IntoIterator<Item = &'a KeyValue>) -> Attributes<'a> {
        let set = pairs.into_iter().filter_map(|pair| Some((pair.key.as_str(), pair.value.as_ref()?.value.as_ref()?)));
        Attributes(set.collect())
    }

    pub fn text(&self, key: &str) -> Option<&'a str> {
        match self.0.get(key)? {
            AttributeValue::StringValue(text) if !text.is_empty() => Some(text),
            _ => None,
        }
    }

    /// The first of these keys that is set, cut short and with no control characters, so that it can be a metric's label.
    pub fn name(&self, keys: &[&str]) -> Option<String> {
        let name = keys.iter().find_map(|key| match self.0.get(key)? {
            AttributeValue::IntValue(number) => Some(number.to_string()),
            _ => Some(truncate_name(self.text(key)?)),
        });
        Some(name?.replace(char::is_control, "\u{fffd}"))
    }

    /// The first of these keys that is set. Some instrumentations write a number as text.
    pub fn count(&self, keys: &[&str]) -> Option<u64> {
        let count = keys.iter().find_map(|key| match self.0.get(key)? {
            AttributeValue::IntValue(count) => u64::try_from(*count).ok(),
            AttributeValue::DoubleValue(count) => Some(*count as u64),
            _ => self.text(key)?.parse().ok(),
        });
        count.filter(|count| *count <= MAX_COUNT)
    }

    /// A value that may be written as a structure, as JSON in a string, or as one attribute for each of its leaves, such as
    /// `KEY.0.message.role`.
    pub fn structure(&self, key: &str) -> Option<Value> {
        match self.0.get(key) {
            Some(AttributeValue::StringValue(text)) => {
                Some(serde_json::from_str(text).unwrap_or_else(|_| text.as_str().into()))
            }
            Some(other) => Some(json_of(other)),
            None => self.leaves(key),
        }
    }

    /// Turns attributes such as `KEY.0.role` and `KEY.1.role` into a list of objects.
    fn leaves(&self, key: &str) -> Option<Value> {
        let prefix = format!("{key}.");
        let mut items: BTreeMap<u32, Map<String, Value>> = BTreeMap::new();
        for (name, value) in self.0.range(prefix.as_str()..).take_while(|(name, _)| name.starts_with(&prefix)) {
            let Some((number, field)) = name[prefix.len()..].split_once('.') else { continue };
            let Ok(number) = number.parse() else { continue };
            items.entry(number).or_default().insert(field.into(), json_of(value));
        }
        if items.is_empty() {
            return None;
        }
        Some(items.into_values().map(Value::Object).collect())
    }
}

pub fn truncate_name(name: &str) -> String {
    name.chars().take(MAX_NAME_CHARS).collect()
}

fn json_of(value: &AttributeValue) -> Value {
    let inner = |value: Option<&AnyValue>| value.and_then(|value| value.value.as_ref()).map_or(Value::Null, json_of);
    match value {
        AttributeValue::StringValue(text) => text.as_str().into(),
        AttributeValue::ArrayValue(list) => list.values.iter().map(|item| inner(Some(item))).collect(),
        AttributeValue::KvlistValue(list) => {
            list.values.iter().map(|pair| (pair.key.clone(), inner(pair.value.as_ref()))).collect()
        }
        _ => Value::Null,
    }
}
