//! Applies the CRD's schema and CEL rules to a document, as the API server would.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value, json};

pub use crate::problem::{Problem, Problems};
use crate::schema;

/// Checks the `spec` of an experiment, and drops its nulls as the API server does.
pub fn spec(spec: &mut Value) -> Result<(), Problems> {
    static SCHEMA: LazyLock<Value> = LazyLock::new(|| schema::resource()["properties"]["spec"].take());
    check_against(&SCHEMA, spec)
}

/// The same for a run on this machine, which may leave out `targets`.
pub fn local_spec(local: &mut Value) -> Result<(), Problems> {
    let lacks_targets = local["targets"].is_null() || local["targets"] == json!([]);
    if !local.is_object() || !lacks_targets {
        return spec(local);
    }
    // The schema requires a target, so one stands in while the rest is checked.
    local["targets"] = json!([{"selector": {"matchLabels": {"any": "pod"}}}]);
    let checked = spec(local);
    local["targets"] = json!([]);
    checked
}

/// The same for a sweep. One that leaves out `stages` is given an empty one.
pub fn sweeps_spec(spec: &mut Value) -> Result<(), Problems> {
    if spec.is_object() && (spec["stages"].is_null() || spec["stages"] == json!([])) {
        spec["stages"] = json!([{"manual": true}]);
    }
    local_spec(spec)
}

/// The same for a schedule.
pub fn schedule(spec: &mut Value) -> Result<(), Problems> {
    check_against(&schema::schedule()["properties"]["spec"], spec)
}

fn check_against(schema: &Value, spec: &mut Value) -> Result<(), Problems> {
    let mut problems = Vec::new();
    check_structure(schema, spec, "spec", &mut problems);
    // The rules assume that the types are right.
    if problems.is_empty() {
        for error in kube_cel::validate(schema, spec, None).err().into_iter().flatten() {
            let path = format!("spec.{}", error.field_path.trim_start_matches('.')).trim_end_matches('.').to_owned();
            // One problem for each path is enough to act on.
            if problems.iter().all(|problem| problem.path != path) {
                problems.push(Problem { path, message: error.message });
            }
        }
    }
    Problems(problems).or(())
}

fn check_structure(schema: &Value, value: &mut Value, path: &str, problems: &mut Vec<Problem>) {
    if let Some(message) = wrong_type(schema, value).or_else(|| out_of_bounds(schema, value)) {
        problems.push(Problem { path: path.into(), message });
        return;
    }
    match value {
        Value::Object(fields) if schema["type"] == "object" => check_object(schema, fields, path, problems),
        Value::Array(items) if schema["type"] == "array" => {
            for (i, item) in items.iter_mut().enumerate() {
                check_structure(&schema["items"], item, &format!("{path}[{i}]"), problems);
            }
        }
        _ => {}
    }
}

fn check_object(schema: &Value, fields: &mut Map<String, Value>, path: &str, problems: &mut Vec<Problem>) {
    let problems_before = problems.len();
    for (name, value) in fields.iter_mut() {
        let path = format!("{path}.{}", name.escape_debug());
        match schema["properties"].get(name).or(schema.get("additionalProperties")) {
            None => problems.push(Problem { path, message: unknown_field(schema, name) }),
            Some(_) if value.is_null() && NARROWING_FIELDS.contains(&name.as_str()) => {
                problems.push(Problem { path, message: EMPTY.into() });
            }
            Some(_) if value.is_null() => {}
            Some(field) => check_structure(field, value, &path, problems),
        }
    }
    fields.retain(|_, value| !value.is_null());
    for name in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
        if !fields.contains_key(name) {
            problems.push(Problem { path: format!("{path}.{name}"), message: "is required".into() });
        }
    }
    if fields.is_empty() && schema.get("minProperties").is_some() && problems.len() == problems_before {
        problems.push(Problem { path: path.into(), message: EMPTY.into() });
    }
}

/// If one of these were left blank, it would widen a fault to every call.
const NARROWING_FIELDS: [&str; 6] = ["match", "when", "traffic", "from", "fromNamespaces", "faultyPods"];
const EMPTY: &str = "must not be empty";

fn unknown_field(schema: &Value, name: &str) -> String {
    let known: Vec<&str> =
        schema["properties"].as_object().into_iter().flatten().map(|(key, _)| key.as_str()).collect();
    let distance = |key: &str| strsim::damerau_levenshtein(&key.to_lowercase(), &name.to_lowercase());
    match known.iter().min_by_key(|key| distance(key)) {
        Some(nearest) if distance(nearest) <= 2 => format!("unknown field; did you mean {nearest}?"),
        Some(_) => format!("unknown field; the fields here are {}", known.join(", ")),
        None => "unknown field; there are no settings here".into(),
    }
}

fn wrong_type(schema: &Value, value: &mut Value) -> Option<String> {
    // kubectl sends 3.0 as 3.
    if schema["type"] == "integer"
        && value.is_f64()
        && let Some(number) = value.as_f64()
        && number.fract() == 0.0
    {
        *value = (number as i64).into();
    }
    let is_integer = value.is_i64() || value.is_u64();
    let (fits, wanted) = match schema["type"].as_str() {
        Some("object") => (value.is_object(), "a map of fields"),
        Some("array") => (value.is_array(), "a list"),
        Some("string") if schema["x-kubernetes-validations"].to_string().contains("duration(self)") => {
            (value.is_string(), "a duration such as 250ms, 30s or 1h30m")
        }
        Some("string") => (value.is_string(), "a string, in quotes if it looks like something else"),
        Some("boolean") => (value.is_boolean(), "true or false"),
        Some("integer") => (is_integer, "a whole number"),
        Some("number") => (value.is_number(), "a number"),
        _ if schema["x-kubernetes-int-or-string"] == true => {
            (is_integer || value.is_string(), "a whole number or text")
        }
        _ => return None,
    };
    if fits {
        return None;
    }
    let found = match &*value {
        Value::Object(_) => "a map".into(),
        Value::Array(_) => "a list".into(),
        scalar => scalar.to_string().chars().take(60).collect::<String>(),
    };
    Some(format!("must be {wanted}, not {found}"))
}

fn out_of_bounds(schema: &Value, value: &Value) -> Option<String> {
    if let Some(choices) = schema["enum"].as_array().filter(|choices| !choices.contains(value)) {
        let choices: Vec<_> = choices.iter().filter_map(Value::as_str).collect();
        return Some(format!("must be one of {}", choices.join(", ")));
    }
    let is_time = |text: &str| text.len() > 19 && text.contains('T') && text.parse::<jiff::Timestamp>().is_ok();
    if schema["format"] == "date-time" && !value.as_str().is_some_and(is_time) {
        return Some("must be a time with its offset, such as 2030-01-31T10:00:00Z".into());
    }
    let (size, min, max, unit) = match value {
        Value::Number(number) => (number.as_f64()?, "minimum", "maximum", ""),
        Value::String(text) => (text.chars().count() as f64, "minLength", "maxLength", " characters"),
        Value::Array(items) => (items.len() as f64, "minItems", "maxItems", " items"),
        Value::Object(fields) => (fields.len() as f64, "", "maxProperties", " entries"),
        _ => return None,
    };
    if let Some(min) = schema[min].as_f64().filter(|min| size < *min) {
        return Some(if unit.is_empty() { format!("must be at least {min}") } else { EMPTY.into() });
    }
    if let Some(max) = schema[max].as_f64().filter(|max| size > *max) {
        return Some(format!("must be at most {max}{unit}"));
    }
    let pattern = schema["pattern"].as_str()?;
    let text = value.as_str()?;
    if Regex::new(pattern).ok()?.is_match(text) {
        return None;
    }
    Some(format!("must match {pattern}"))
}
