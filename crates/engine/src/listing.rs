//! Reads the tools out of a `tools/list` result.

use mcpfault_protocol::link::{ListedArgument, ListedTool};
use mcpfault_wire::json;

pub const MAX_TOOLS: usize = 1000;
const MAX_NAME_BYTES: usize = 256;
const MAX_SCHEMA_BYTES: usize = 16 << 10;
const MAX_ARGUMENTS: usize = 100;
const MAX_DEPTH: usize = 4;
const MAX_DEFAULT_BYTES: usize = 100;

pub fn tools(result: &str) -> Vec<ListedTool> {
    let listed = json::entries(json::get(result, "tools").unwrap_or_default());
    listed.filter_map(|entry| tool(entry.value)).take(MAX_TOOLS).collect()
}

fn tool(tool: &str) -> Option<ListedTool> {
    let [name, annotations, input, output] = json::pick(tool, ["name", "annotations", "inputSchema", "outputSchema"]);
    let hints = json::pick(annotations.unwrap_or_default(), ["readOnlyHint", "destructiveHint", "idempotentHint"]);
    let [read_only, destructive, idempotent] = hints.map(|hint| hint?.parse::<bool>().ok());
    let writes = match read_only {
        Some(read_only) => Some(!read_only),
        // A tool that is not destructive may still write.
        None if destructive == Some(true) => Some(true),
        None => None,
    };
    Some(ListedTool {
        name: json::string(name?).filter(|name| name.len() <= MAX_NAME_BYTES)?.into_owned(),
        writes,
        idempotent: idempotent == Some(true),
        output_schema: output
            .filter(|schema| json::is_object(schema) && schema.len() <= MAX_SCHEMA_BYTES)
            .map(String::from),
        arguments: input.and_then(arguments),
    })
}

/// None if the schema leaves open which arguments there are.
fn arguments(schema: &str) -> Option<Vec<ListedArgument>> {
    let [properties, others] = json::pick(schema, ["properties", "additionalProperties"]);
    let names_some = json::entries(properties?).next().is_some();
    let mut found = Vec::new();
    collect_arguments(schema, schema, "", 0, &mut found);
    let is_closed = match others {
        Some(others) => others == "false",
        None => names_some,
    };
    if is_closed && found.len() < MAX_ARGUMENTS { Some(found) } else { None }
}

fn collect_arguments(root: &str, schema: &str, path: &str, depth: usize, found: &mut Vec<ListedArgument>) {
    for property in json::entries(json::get(schema, "properties").unwrap_or_default()) {
        let Some(key) = property.key() else { continue };
        if key.len() > MAX_NAME_BYTES || found.len() >= MAX_ARGUMENTS {
            continue;
        }
        let name = if path.is_empty() { key.into_owned() } else { format!("{path}.{key}") };
        let schema = resolve(root, property.value);
        let items = json::get(schema, "items").map(|items| resolve(root, items));
        let is_scalar = |value: &&str| !json::is_object(value) && !json::is_array(value) && *value != "null";
        let default =
            json::get(property.value, "default").filter(is_scalar).filter(|value| value.len() <= MAX_DEFAULT_BYTES);
        let is_enum = json::get(items.unwrap_or(schema), "enum").is_some();
        found.push(ListedArgument { name: name.clone(), is_enum, default: default.map(String::from) });
        if depth < MAX_DEPTH {
            collect_arguments(root, schema, &name, depth + 1, found);
            collect_arguments(root, items.unwrap_or_default(), &format!("{name}[]"), depth + 1, found);
        }
    }
}

/// Looks through `anyOf: [X, null]` and a local `$ref`, which is how Pydantic writes an optional model or enum.
fn resolve<'a>(root: &'a str, schema: &'a str) -> &'a str {
    let mut choices = json::entries(json::get(schema, "anyOf").unwrap_or_default()).map(|choice| choice.value);
    let schema = choices.find(|choice| json::get(choice, "type") != Some("\"null\"")).unwrap_or(schema);
    let reference = json::get(schema, "$ref").and_then(json::string).unwrap_or_default();
    let Some(steps) = reference.strip_prefix("#/") else { return schema };
    steps.split('/').try_fold(root, json::get).unwrap_or(schema)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn arguments_are_found_through_lists_and_references() {
        let schema = json!({
            "properties": {
                "lines": {"type": "array", "items": {"$ref": "#/$defs/Line"}},
                "speed": {"anyOf": [{"$ref": "#/$defs/Speed"}, {"type": "null"}], "default": "next day"},
            },
            "$defs": {"Line": {"properties": {"sku": {"type": "string"}}}, "Speed": {"enum": ["next day", "by sea"]}},
        });
        let found = super::arguments(&schema.to_string()).unwrap();
        let found: Vec<_> =
            found.iter().map(|listed| (&*listed.name, listed.is_enum, listed.default.as_deref())).collect();
        assert_eq!(
            found,
            [("lines", false, None), ("lines[].sku", false, None), ("speed", true, Some("\"next day\""))]
        );
        assert_eq!(super::arguments(r#"{"type": "object", "properties": {}}"#), None);
    }
}
