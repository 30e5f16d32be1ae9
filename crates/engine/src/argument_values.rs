//! Hashes each value in a call's arguments, in a way that needs no schema, so that a model's proxy and a tool's agree.

use mcpfault_protocol::{
    digest::{Digest, HashKey},
    tasks::ArgumentValue,
};
use mcpfault_wire::json;

/// A call's first so many values are enough to know it by.
pub const MAX_ASKED: usize = 32;
/// A framework may send them in another order, and among others of its own.
pub const MAX_SENT: usize = 256;

/// In the order in which they are written. `null` and empty values are left out, since frameworks add and drop those.
pub fn of(arguments: &str, key: HashKey, most: usize) -> Vec<ArgumentValue> {
    let mut values = Vec::new();
    if let Ok(arguments) = json::check(arguments) {
        add(arguments, Digest::default(), key, most, &mut values);
    }
    values
}

/// `50`, `50.0` and `"50"` have one hash, since a framework may fit a value to its tool's schema.
pub fn of_text(text: &str, key: HashKey) -> Digest {
    key.digest(&[b"argument", text.trim().as_bytes()])
}

fn add(value: &str, path: Digest, key: HashKey, most: usize, values: &mut Vec<ArgumentValue>) {
    if json::is_object(value) || json::is_array(value) {
        for (index, entry) in json::entries(value).enumerate() {
            if values.len() >= most {
                return;
            }
            let step = entry.key().unwrap_or_else(|| index.to_string().into());
            add(entry.value, key.digest(&[&path.0.to_le_bytes(), step.as_bytes()]), key, most, values);
        }
    } else if value != "null" && value != r#""""# {
        let text = json::string(value).unwrap_or_else(|| json::canonical(value).into());
        values.push(ArgumentValue(path, of_text(&text, key)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spelling_does_not_count_and_place_does() {
        let values = |arguments| of(arguments, HashKey::from_seed(1), MAX_SENT);
        assert_eq!(
            values(r#"{"cents": 50.0, "note": null, "to": ["\u00e9"]}"#),
            values(r#"{"cents":"50","to":["é"],"tags":[]}"#)
        );
        assert_ne!(values(r#"{"from":"a","to":"b"}"#), values(r#"{"to":"a","from":"b"}"#));
        assert_eq!(values(r#"{"note": "half a"#), []);
    }
}
