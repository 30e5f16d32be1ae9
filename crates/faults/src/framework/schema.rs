//! JSON Schema, as far as faults need it: to read a schema's constraints, and to widen one.

use serde_json::{Map, Value, json};

/// Bounds the work that a server's schema can cause, however it refers to itself.
pub const MAX_PARTS: usize = 64;

/// Which branches of an `anyOf` or `oneOf` to follow.
#[derive(Clone, Copy)]
pub enum Branches {
    All,
    /// The first that is not of type `null`, or else the first.
    One,
}

/// `schema` and the schemas that it refers to or combines.
pub fn parts<'a>(root: &'a Value, schema: &'a Value, follow: Branches) -> Vec<&'a Value> {
    let mut found = vec![schema];
    let mut next = 0;
    while next < found.len() && found.len() < MAX_PARTS {
        let schema = found[next];
        next += 1;
        found.extend(schema["$ref"].as_str().and_then(|target| root.pointer(target.strip_prefix('#')?)));
        found.extend(schema["allOf"].as_array().into_iter().flatten());
        for branches in ["anyOf", "oneOf"].iter().filter_map(|keyword| schema[keyword].as_array()) {
            match follow {
                Branches::All => found.extend(branches),
                Branches::One => {
                    let not_null = branches.iter().find(|branch| branch["type"] != "null");
                    found.extend(not_null.or(branches.first()));
                }
            }
        }
    }
    found
}

/// Whether a number is within the bounds of all these parts of a schema.
pub fn number_fits(parts: &[&Value], number: f64) -> bool {
    let holds =
        |keyword: &str, test: &dyn Fn(f64) -> bool| parts.iter().filter_map(|part| part[keyword].as_f64()).all(test);
    holds("minimum", &|bound| number >= bound)
        && holds("maximum", &|bound| number <= bound)
        && holds("exclusiveMinimum", &|bound| number > bound)
        && holds("exclusiveMaximum", &|bound| number < bound)
        && holds("multipleOf", &|step| (number / step).fract() == 0.0)
}

/// Offers every subschema to `widen`. If that changes any, a choice of exactly one branch becomes one of at least one,
/// since widened branches may overlap.
pub fn widen(schema: &mut Value, widen: &impl Fn(&mut Map<String, Value>)) {
    let before = schema.clone();
    visit_subschemas(schema, widen);
    if *schema != before {
        visit_subschemas(schema, &|schema| {
            if let Some(branches) = schema.remove("oneOf") {
                schema.entry("anyOf").or_insert(branches);
            }
        });
    }
}

fn visit_subschemas(schema: &mut Value, visit: &impl Fn(&mut Map<String, Value>)) {
    match schema {
        Value::Array(schemas) => {
            for schema in schemas {
                visit_subschemas(schema, visit);
            }
        }
        Value::Object(schema) => {
            visit(schema);
            for (keyword, value) in schema {
                match (keyword.as_str(), value) {
                    ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(named)) => {
                        for schema in named.values_mut() {
                            visit_subschemas(schema, visit);
                        }
                    }
                    ("const" | "enum" | "default" | "examples" | "not" | "if", _) => {}
                    (_, value) => visit_subschemas(value, visit),
                }
            }
        }
        _ => {}
    }
}

pub fn make_optional(schema: &mut Map<String, Value>, field: &str) {
    if let Some(Value::Array(required)) = schema.get_mut("required") {
        required.retain(|name| name != field);
    }
    schema.remove("minProperties");
    schema.remove("dependentRequired");
}

/// Lets `field` be anything, where this schema describes `like` by name or as the entry of a map.
pub fn allow_anything(schema: &mut Map<String, Value>, field: &str, like: &str) {
    let named = schema.get("properties").is_some_and(|properties| properties.get(like).is_some());
    let in_map =
        schema.get("additionalProperties").is_some_and(Value::is_object) || schema.contains_key("patternProperties");
    if (named || in_map)
        && let Value::Object(properties) = schema.entry("properties").or_insert(json!({}))
    {
        let anything = match properties.get(field).and_then(|old| old.get("description")) {
            Some(description) => json!({"description": description}),
            None => json!({}),
        };
        properties.insert(field.into(), anything);
        schema.remove("patternProperties");
        schema.remove("propertyNames");
    }
}
