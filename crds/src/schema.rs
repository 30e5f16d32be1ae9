//! The CustomResourceDefinition, generated from the types. Its schema is the one statement of what is valid:
//! the API server enforces it, and `validate` applies it to files.

use kube::CustomResourceExt;
use serde_json::{Map, Value, json};

use crate::{
    rules::{RULES, add_rule},
    schedule::McpFaultSchedule,
    spec::McpFaultExperiment,
    stored::McpFaultReport,
};

/// The largest whole number that every JSON reader keeps exact.
const MAX_EXACT_INTEGER: u64 = (1 << 53) - 1;

pub fn crd() -> Value {
    let mut crd = tidy_schema(json!(McpFaultExperiment::crd()));
    let root = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    root[RULES] = edit_rules(&root["properties"]["spec"]);
    crd
}

pub fn schedule_crd() -> Value {
    let mut crd = tidy_schema(json!(McpFaultSchedule::crd()));
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"][RULES] = json!([{
        "rule": "size(self.metadata.name) <= 52",
        "message": "metadata.name must be at most 52 characters, to leave room for the time in its experiments' names",
    }]);
    crd
}

fn tidy_schema(mut crd: Value) -> Value {
    let root = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    walk(root, &mut simplify);
    walk(&mut root["properties"]["spec"], &mut add_bounds);
    walk(&mut root["properties"]["status"], &mut |schema| drop(schema.remove("default")));
    crd
}

/// The rules on edits: while a run goes on only its faults may change, and after it nothing.
fn edit_rules(spec: &Value) -> Value {
    let fields = spec["properties"].as_object().into_iter().flat_map(Map::keys);
    let mut rules: Vec<Value> = fields.map(|field| rule_while_running(field)).collect();
    rules.push(edit_rule("finishedAt", "self.spec == oldSelf.spec", "", "cannot change once the run has ended"));
    Value::Array(rules)
}

/// The rule that keeps one field of the spec as it was when the run started.
fn rule_while_running(field: &str) -> Value {
    let new = format!("self.spec.{field}");
    let old = format!("oldSelf.spec.{field}");
    if field != "stages" {
        let condition = format!("has({new}) ? has({old}) && {new} == {old} : !has({old})");
        return edit_rule("startedAt", &condition, &format!(".{field}"), "cannot change once the run has started");
    }
    let parts = [("name", "''"), ("duration", "''"), ("manual", "false"), ("endsEarly", "false")];
    let conditions = parts.map(|(part, unset)| {
        let each = format!("map(s, has(s.{part}) ? s.{part} : {unset})");
        format!("{new}.{each} == {old}.{each}")
    });
    let message = "cannot change once the run has started, but for their faults";
    edit_rule("startedAt", &conditions.join(" && "), ".stages", message)
}

/// A CEL rule that requires `condition` of every edit, once the status has `status_field`.
fn edit_rule(status_field: &str, condition: &str, path_in_spec: &str, message: &str) -> Value {
    json!({
        "rule": format!("!has(oldSelf.status) || !has(oldSelf.status.{status_field}) || ({condition})"),
        "message": format!("{message}: apply it under another name, or delete the experiment and apply it again"),
        "fieldPath": format!(".spec{path_in_spec}"),
    })
}

pub fn report_crd() -> Value {
    json!(McpFaultReport::crd())
}

/// The schema of a whole experiment.
pub fn resource() -> Value {
    crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take()
}

/// The schema of a whole schedule.
pub fn schedule() -> Value {
    schedule_crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"].take()
}

fn walk(schema: &mut Value, visit: &mut impl FnMut(&mut Map<String, Value>)) {
    let Value::Object(schema) = schema else { return };
    visit(schema);
    for (keyword, value) in schema {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(properties)) => {
                for child in properties.values_mut() {
                    walk(child, visit);
                }
            }
            ("items" | "additionalProperties", child) => walk(child, visit),
            _ => {}
        }
    }
}

fn simplify(schema: &mut Map<String, Value>) {
    // The API server then drops a null before it validates, so `match: {tools: null}` is refused as empty.
    schema.remove("nullable");
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if schema.get("type") == Some(&json!("integer")) {
        let is_64_bits = schema.get("format").and_then(Value::as_str).is_some_and(|format| format.ends_with("64"));
        schema.insert("format".into(), json!(if is_64_bits { "int64" } else { "int32" }));
    }
    // A rule can list the choices, where the API server's own message for `oneOf` cannot.
    if let Some(Value::Array(choices)) = schema.remove("oneOf") {
        let keys: Vec<_> = choices.iter().filter_map(|choice| choice["required"][0].as_str()).collect();
        // `loop` is a reserved word in CEL.
        let escaped = keys.iter().map(|key| if *key == "loop" { "__loop__" } else { key });
        let count: Vec<_> = escaped.map(|key| format!("(has(self.{key}) ? 1 : 0)")).collect();
        let message =
            format!("must have exactly one of {}; write one with no settings as `key: {{}}`", keys.join(", "));
        add_rule(schema, json!({"rule": format!("{} == 1", count.join(" + ")), "message": message}));
    }
}

/// Gives every string, list, map and number a bound. The API server needs them to accept the CEL rules.
fn add_bounds(schema: &mut Map<String, Value>) {
    let is_64_bits = schema.get("format") == Some(&json!("int64"));
    let bounds = match schema.get("type").and_then(Value::as_str) {
        Some("string") if !schema.contains_key("enum") => vec![("maxLength", json!(256))],
        Some("array") => vec![("maxItems", json!(32))],
        Some("object") if schema.contains_key("additionalProperties") => vec![("maxProperties", json!(32))],
        Some("integer") if is_64_bits => vec![("maximum", json!(MAX_EXACT_INTEGER))],
        Some("integer") => vec![("minimum", json!(i32::MIN)), ("maximum", json!(i32::MAX))],
        _ => vec![],
    };
    for (keyword, limit) in bounds {
        schema.entry(keyword).or_insert(limit);
    }
}
