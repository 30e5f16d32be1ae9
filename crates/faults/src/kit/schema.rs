//! JSON Schema, as far as faults need it: to make up a value that fits one, and to widen one.

use regex_syntax::hir::{Class, Hir, HirKind};
use serde_json::{Map, Value, json};

/// Bounds the work that a server's schema can cause, however it refers to itself.
const MAX_STEPS: u32 = 10_000;
const MAX_DEPTH: u32 = 24;
const MAX_REPEATS: u64 = 256;

/// `schema` and the schemas that it refers to or combines. With `every_branch` false, only one of each choice.
pub fn parts<'a>(root: &'a Value, schema: &'a Value, every_branch: bool) -> Vec<&'a Value> {
    let (mut found, mut next) = (vec![schema], 0);
    while let Some(schema) = found.get(next).copied().filter(|_| found.len() < 64) {
        next += 1;
        found.extend(schema["$ref"].as_str().and_then(|target| root.pointer(target.strip_prefix('#')?)));
        found.extend(schema["allOf"].as_array().into_iter().flatten());
        for branches in ["anyOf", "oneOf"].iter().filter_map(|keyword| schema[keyword].as_array()) {
            match every_branch {
                true => found.extend(branches),
                false => found.extend(branches.iter().find(|branch| branch["type"] != "null").or(branches.first())),
            }
        }
    }
    found
}

/// What a made-up value is made of.
pub struct Filling<'a> {
    /// Goes into strings. With none, values are as empty as the schema allows.
    pub text: Option<&'a str>,
    /// Values to use for members of the same name, where they fit.
    pub hints: Value,
}

pub fn example(schema: &Value, filling: &Filling) -> Value {
    Maker { root: schema, text: filling.text, steps: 0 }.make(schema, &filling.hints, 0)
}

struct Maker<'a> {
    root: &'a Value,
    text: Option<&'a str>,
    steps: u32,
}

impl<'a> Maker<'a> {
    fn make(&mut self, schema: &'a Value, hint: &Value, depth: u32) -> Value {
        self.steps += 1;
        if depth > MAX_DEPTH || self.steps > MAX_STEPS {
            return Value::Null;
        }
        let parts = parts(self.root, schema, false);
        let keyword = |name: &str| parts.iter().find_map(|part| part.get(name));
        let size = |name: &str| keyword(name).and_then(Value::as_u64);
        if let Some(choices) = keyword("enum").and_then(Value::as_array) {
            return choices.iter().find(|choice| *choice == hint).or(choices.first()).cloned().unwrap_or_default();
        }
        let kind = match keyword("type") {
            Some(Value::Array(kinds)) => kinds.iter().filter_map(Value::as_str).find(|kind| *kind != "null"),
            Some(kind) => kind.as_str(),
            None => Some(if keyword("properties").is_some() { "object" } else { "string" }),
        };
        match (keyword("const"), kind.unwrap_or("null")) {
            (Some(value), _) => value.clone(),
            (_, "object") => {
                let property = |name: &str| parts.iter().find_map(|part| part["properties"].get(name));
                let required =
                    parts.iter().filter_map(|part| part["required"].as_array()).flatten().filter_map(Value::as_str);
                let hinted = hint.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
                let names: Vec<&str> = required.chain(hinted.filter(|name| property(name).is_some())).collect();
                let member = |name: &str| {
                    (name.to_owned(), self.make(property(name).unwrap_or(&Value::Null), &hint[name], depth + 1))
                };
                names.into_iter().map(member).collect()
            }
            (_, "array") => {
                let fixed = keyword("prefixItems").and_then(Value::as_array).map_or(&[][..], Vec::as_slice);
                let length = size("minItems").unwrap_or(0).max(hint.as_array().map_or(0, |items| items.len() as u64));
                let item = |i: usize| {
                    self.make(fixed.get(i).or(keyword("items")).unwrap_or(&Value::Null), &hint[i], depth + 1)
                };
                (0..length.min(size("maxItems").unwrap_or(MAX_REPEATS)).min(MAX_REPEATS) as usize).map(item).collect()
            }
            (_, "string") => {
                let format = keyword("format").and_then(Value::as_str).and_then(formatted).map(String::from);
                let pattern =
                    keyword("pattern").and_then(Value::as_str).and_then(|pattern| regex_syntax::parse(pattern).ok());
                let free = hint.as_str().or(self.text).unwrap_or_default();
                let text =
                    format.or_else(|| pattern.map(|pattern| shortest_match(&pattern))).unwrap_or_else(|| free.into());
                let (least, most) =
                    (size("minLength").unwrap_or(0).min(4096) as usize, size("maxLength").unwrap_or(u64::MAX));
                let padding =
                    std::iter::repeat_n(text.chars().last().unwrap_or('0'), least.saturating_sub(text.chars().count()));
                text.chars().chain(padding).take(most.try_into().unwrap_or(usize::MAX)).collect::<String>().into()
            }
            (_, kind @ ("integer" | "number")) => {
                let bound = |name: &str| keyword(name).and_then(Value::as_f64);
                let (low, high) =
                    (bound("minimum").or(bound("exclusiveMinimum")), bound("maximum").or(bound("exclusiveMaximum")));
                let step = bound("multipleOf").unwrap_or(1.0);
                let next = low.map(|low| ((low / step).floor() + 1.0) * step);
                let candidates = [
                    hint.as_f64(),
                    Some(0.0),
                    low,
                    next,
                    high,
                    high.map(|high| high - step),
                    low.zip(high).map(|(a, b)| a.midpoint(b)),
                ];
                let fits = |n: &f64| number_fits(&parts, *n) && (kind == "number" || n.fract() == 0.0);
                let number = candidates.into_iter().flatten().find(fits).unwrap_or(0.0);
                if number.fract() == 0.0 { json!(number as i64) } else { json!(number) }
            }
            (_, "boolean") => hint.as_bool().unwrap_or(self.text.is_some()).into(),
            _ => Value::Null,
        }
    }
}

pub fn number_fits(parts: &[&Value], number: f64) -> bool {
    let holds =
        |keyword: &str, test: &dyn Fn(f64) -> bool| parts.iter().filter_map(|part| part[keyword].as_f64()).all(test);
    holds("minimum", &|bound| number >= bound)
        && holds("maximum", &|bound| number <= bound)
        && holds("exclusiveMinimum", &|bound| number > bound)
        && holds("exclusiveMaximum", &|bound| number < bound)
        && holds("multipleOf", &|step| (number / step).fract() == 0.0)
}

fn formatted(format: &str) -> Option<&'static str> {
    Some(match format {
        "date-time" => "2000-01-01T00:00:00Z",
        "date" => "2000-01-01",
        "time" => "00:00:00Z",
        "duration" => "PT0S",
        "email" => "nobody@example.com",
        "hostname" => "example.com",
        "ipv4" => "192.0.2.1",
        "ipv6" => "2001:db8::1",
        "uri" | "url" | "uri-reference" => "https://example.com/",
        "uuid" => "00000000-0000-4000-8000-000000000000",
        _ => return None,
    })
}

fn shortest_match(pattern: &Hir) -> String {
    match pattern.kind() {
        HirKind::Literal(literal) => String::from_utf8_lossy(&literal.0).into_owned(),
        HirKind::Class(Class::Unicode(class)) => {
            let has = |c: &char| class.iter().any(|range| (range.start()..=range.end()).contains(c));
            ['0', 'A', 'a']
                .into_iter()
                .find(has)
                .or(class.iter().next().map(|range| range.start()))
                .into_iter()
                .collect()
        }
        HirKind::Repetition(repeated) => {
            let once = shortest_match(&repeated.sub);
            once.repeat((repeated.min as usize).min(4096 / once.len().max(1)))
        }
        HirKind::Capture(group) => shortest_match(&group.sub),
        HirKind::Concat(parts) => parts.iter().map(shortest_match).collect(),
        HirKind::Alternation(choices) => choices.first().map(shortest_match).unwrap_or_default(),
        HirKind::Empty | HirKind::Look(_) | HirKind::Class(Class::Bytes(_)) => String::new(),
    }
}

/// Offers every subschema to `widen`. If that changes any, a choice of exactly one branch becomes one of at least one,
/// since widened branches may overlap.
pub fn widen(schema: &mut Value, widen: &impl Fn(&mut Map<String, Value>)) {
    let before = schema.clone();
    each(schema, widen);
    if *schema != before {
        each(schema, &|schema| {
            if let Some(branches) = schema.remove("oneOf") {
                schema.entry("anyOf").or_insert(branches);
            }
        });
    }
}

fn each(schema: &mut Value, visit: &impl Fn(&mut Map<String, Value>)) {
    match schema {
        Value::Array(schemas) => schemas.iter_mut().for_each(|schema| each(schema, visit)),
        Value::Object(schema) => {
            visit(schema);
            for (keyword, value) in schema {
                match (keyword.as_str(), value) {
                    ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(named)) => {
                        named.values_mut().for_each(|schema| each(schema, visit));
                    }
                    ("const" | "enum" | "default" | "examples" | "not" | "if", _) => {}
                    (_, value) => each(value, visit),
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
        let description = properties.get(field).and_then(|old| old.get("description")).cloned();
        properties
            .insert(field.into(), description.map_or(json!({}), |description| json!({"description": description})));
        schema.remove("patternProperties");
        schema.remove("propertyNames");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn examples_meet_the_constraints() {
        let made = |schema: Value, hints: Value| example(&schema, &Filling { text: Some("done"), hints });
        for (schema, wanted) in [
            (json!({"type": "string", "maxLength": 2}), json!("do")),
            (json!({"type": "string", "pattern": "^RF-\\d{4}(a|b)+$"}), json!("RF-0000a")),
            (json!({"type": "string", "format": "date"}), json!("2000-01-01")),
            (json!({"type": ["null", "integer"], "exclusiveMinimum": 0, "multipleOf": 5}), json!(5)),
            (json!({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}), json!(0.5)),
            (json!({"anyOf": [{"type": "null"}, {"enum": ["x", "y"]}]}), json!("x")),
            (
                json!({"type": "array", "minItems": 2, "items": {"$ref": "#/$defs/b"}, "$defs": {"b": {"type": "boolean"}}}),
                json!([true, true]),
            ),
        ] {
            assert_eq!(made(schema.clone(), Value::Null), wanted, "{schema}");
        }
        let order = json!({"type": "object", "required": ["id", "n"], "properties": {"id": {"type": "string"}, "n": {"type": "integer"}}});
        assert_eq!(made(order, json!({"id": "A7", "n": "many", "other": 1})), json!({"id": "A7", "n": 0}));
    }

    #[test]
    fn a_schema_that_requires_itself_ends() {
        let endless =
            json!({"type": "object", "required": ["a", "b"], "properties": {"a": {"$ref": "#"}, "b": {"$ref": "#"}}});
        assert!(example(&endless, &Filling { text: None, hints: Value::Null }).to_string().len() < 200_000);
    }
}
