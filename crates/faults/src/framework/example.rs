//! Makes up a value that fits a JSON Schema.

use regex_syntax::hir::{Class, Hir, HirKind};
use serde_json::{Map, Value, json};

use super::schema::{self, Branches};

/// These bound the work that a server's schema can cause, however it refers to itself.
const MAX_STEPS: u32 = 10_000;
const MAX_DEPTH: u32 = 24;
const MAX_ITEMS: u64 = 256;
const MAX_MIN_LENGTH: u64 = 4096;

/// What a made-up value is made of.
pub struct Filling<'a> {
    /// Goes into strings. With none, values are as empty as the schema allows.
    pub text: Option<&'a str>,
    /// Values to use for members of the same name, where they fit.
    pub hints: Value,
}

pub fn of(schema: &Value, filling: &Filling) -> Value {
    ExampleBuilder { root: schema, text: filling.text, steps: 0 }.build(schema, &filling.hints, 0)
}

/// The parts of a schema that one value must fit.
struct Constraints<'a> {
    parts: Vec<&'a Value>,
}

impl<'a> Constraints<'a> {
    fn get(&self, keyword: &str) -> Option<&'a Value> {
        self.parts.iter().find_map(|part| part.get(keyword))
    }

    fn size(&self, keyword: &str) -> Option<u64> {
        self.get(keyword)?.as_u64()
    }

    fn bound(&self, keyword: &str) -> Option<f64> {
        self.get(keyword)?.as_f64()
    }

    fn property(&self, name: &str) -> Option<&'a Value> {
        self.parts.iter().find_map(|part| part["properties"].get(name))
    }

    /// None if only `null` is allowed, or `type` is not valid.
    fn type_name(&self) -> Option<&'a str> {
        match self.get("type") {
            Some(Value::Array(names)) => names.iter().filter_map(Value::as_str).find(|name| *name != "null"),
            Some(name) => name.as_str(),
            None if self.get("properties").is_some() => Some("object"),
            None => Some("string"),
        }
    }
}

struct ExampleBuilder<'a> {
    root: &'a Value,
    text: Option<&'a str>,
    steps: u32,
}

impl<'a> ExampleBuilder<'a> {
    fn build(&mut self, schema: &'a Value, hint: &Value, depth: u32) -> Value {
        self.steps += 1;
        if depth > MAX_DEPTH || self.steps > MAX_STEPS {
            return Value::Null;
        }
        let constraints = Constraints { parts: schema::parts(self.root, schema, Branches::One) };
        if let Some(choices) = constraints.get("enum").and_then(Value::as_array) {
            let hinted = choices.iter().find(|choice| *choice == hint);
            return hinted.or(choices.first()).cloned().unwrap_or_default();
        }
        if let Some(value) = constraints.get("const") {
            return value.clone();
        }
        match constraints.type_name() {
            Some("object") => self.object(&constraints, hint, depth),
            Some("array") => self.array(&constraints, hint, depth),
            Some("string") => self.string(&constraints, hint),
            Some("integer") => number(&constraints, hint, |number| number.fract() == 0.0),
            Some("number") => number(&constraints, hint, |_| true),
            Some("boolean") => hint.as_bool().unwrap_or(self.text.is_some()).into(),
            _ => Value::Null,
        }
    }

    /// Has the required members, and those of the hint that the schema describes.
    fn object(&mut self, constraints: &Constraints<'a>, hint: &Value, depth: u32) -> Value {
        let required_lists = constraints.parts.iter().filter_map(|part| part["required"].as_array());
        let required = required_lists.flatten().filter_map(Value::as_str);
        let hinted = hint.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
        let described = hinted.filter(|name| constraints.property(name).is_some());
        let mut members = Map::new();
        for name in required.chain(described) {
            let schema = constraints.property(name).unwrap_or(&Value::Null);
            members.insert(name.to_owned(), self.build(schema, &hint[name], depth + 1));
        }
        members.into()
    }

    fn array(&mut self, constraints: &Constraints<'a>, hint: &Value, depth: u32) -> Value {
        let min_items = constraints.size("minItems").unwrap_or(0);
        let max_items = constraints.size("maxItems").unwrap_or(MAX_ITEMS).min(MAX_ITEMS);
        let hinted_items = hint.as_array().map_or(0, |items| items.len() as u64);
        let length = min_items.max(hinted_items).min(max_items) as usize;
        let mut items = Vec::with_capacity(length);
        for index in 0..length {
            let in_prefix = constraints.get("prefixItems").and_then(|prefix| prefix.get(index));
            let schema = in_prefix.or(constraints.get("items")).unwrap_or(&Value::Null);
            items.push(self.build(schema, &hint[index], depth + 1));
        }
        items.into()
    }

    fn string(&self, constraints: &Constraints, hint: &Value) -> Value {
        let text = if let Some(sample) = constraints.get("format").and_then(Value::as_str).and_then(sample_of_format) {
            sample.to_owned()
        } else if let Some(pattern) = constraints.get("pattern").and_then(Value::as_str)
            && let Ok(pattern) = regex_syntax::parse(pattern)
        {
            shortest_match(&pattern)
        } else {
            hint.as_str().or(self.text).unwrap_or_default().to_owned()
        };
        let min_length = constraints.size("minLength").unwrap_or(0).min(MAX_MIN_LENGTH) as usize;
        let max_length = constraints.size("maxLength").unwrap_or(u64::MAX).try_into().unwrap_or(usize::MAX);
        let last_char = text.chars().last().unwrap_or('0');
        let padding = std::iter::repeat_n(last_char, min_length.saturating_sub(text.chars().count()));
        let fitted: String = text.chars().chain(padding).take(max_length).collect();
        fitted.into()
    }
}

/// The hint if it fits, or else zero, or else a number at or near one of the bounds.
fn number(constraints: &Constraints, hint: &Value, has_right_type: fn(f64) -> bool) -> Value {
    let low = constraints.bound("minimum").or(constraints.bound("exclusiveMinimum"));
    let high = constraints.bound("maximum").or(constraints.bound("exclusiveMaximum"));
    let step = constraints.bound("multipleOf").unwrap_or(1.0);
    let above_low = low.map(|low| ((low / step).floor() + 1.0) * step);
    let below_high = high.map(|high| high - step);
    let middle = low.zip(high).map(|(low, high)| low.midpoint(high));
    let candidates = [hint.as_f64(), Some(0.0), low, above_low, high, below_high, middle];
    let fits = |number: &f64| schema::number_fits(&constraints.parts, *number) && has_right_type(*number);
    let number = candidates.into_iter().flatten().find(fits).unwrap_or(0.0);
    if number.fract() == 0.0 { json!(number as i64) } else { json!(number) }
}

fn sample_of_format(format: &str) -> Option<&'static str> {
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

/// A short text that matches a regular expression.
fn shortest_match(pattern: &Hir) -> String {
    match pattern.kind() {
        HirKind::Literal(literal) => String::from_utf8_lossy(&literal.0).into_owned(),
        HirKind::Class(Class::Unicode(class)) => {
            let has = |c: &char| class.iter().any(|range| (range.start()..=range.end()).contains(c));
            let readable = ['0', 'A', 'a'].into_iter().find(has);
            let first = class.iter().next().map(|range| range.start());
            readable.or(first).map(String::from).unwrap_or_default()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn examples_meet_the_constraints() {
        let made = |schema: Value, hints: Value| of(&schema, &Filling { text: Some("done"), hints });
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
        assert!(of(&endless, &Filling { text: None, hints: Value::Null }).to_string().len() < 200_000);
    }
}
