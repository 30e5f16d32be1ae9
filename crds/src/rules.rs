//! Adds CEL rules to a schema.

use schemars::Schema;
use serde_json::{Map, Value, json};

pub const RULES: &str = "x-kubernetes-validations";

/// For a duration that must not be zero.
pub fn positive(schema: &mut Schema) {
    let rule = json!({"rule": "self.matches('[1-9]')", "message": "must be longer than zero"});
    add_rule(schema.ensure_object(), rule);
}

/// For a duration that paces messages of our own.
pub fn at_least_10ms(schema: &mut Schema) {
    let rule = json!({"rule": "duration(self) >= duration('10ms')", "message": "must be at least 10ms"});
    add_rule(schema.ensure_object(), rule);
}

pub fn add_rule(schema: &mut Map<String, Value>, rule: Value) {
    if let Value::Array(rules) = schema.entry(RULES).or_insert(json!([])) {
        rules.push(rule);
    }
}
