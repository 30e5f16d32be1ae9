//! The files that are generated from the API types. These tests fail if one is out of date; `make generate` rewrites them.
#![cfg(test)]

use std::{error::Error, fmt::Write, fs};

use mcpfault_crds::schema;
use serde_json::{Value, json};

const NOTICE: &str = "Generated from the types in crds/ by `make generate`.";

fn keep_current(path: &str, wanted: &str) -> Result<(), Box<dyn Error>> {
    let file = format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        fs::write(&file, wanted)?;
    }
    assert!(fs::read_to_string(file)? == wanted, "{path} is out of date: run `make generate`");
    Ok(())
}

#[test]
fn the_crds_are_current() -> Result<(), Box<dyn Error>> {
    let mut text = format!("# {NOTICE}\n{{{{- if .Values.crds.install }}}}\n");
    for mut crd in [schema::crd(), schema::schedule_crd(), schema::report_crd()] {
        // Helm never upgrades a chart's crds/ folder, so each CRD is a template that outlives the release.
        crd["metadata"]["annotations"] = json!({"helm.sh/resource-policy": "keep"});
        write!(text, "---\n{}", serde_saphyr::to_string(&crd)?)?;
    }
    keep_current("charts/mcpfault/templates/crd.yaml", &(text + "{{- end }}\n"))
}

#[test]
fn the_reference_is_current() -> Result<(), Box<dyn Error>> {
    let mut page = format!("<!-- {NOTICE} -->\n\n# The McpFaultExperiment resource\n\n");
    page += "`apiVersion: mcpfault.dev/v1alpha1`, namespaced, short name `mfe`. One object is one run. \
             `kubectl explain mfe.spec` prints the same text.\nDurations are written as in Go: `250ms`, `30s`, `1h30m`.\n";
    for part in ["spec", "status"] {
        write!(page, "\n## {part}\n\n| Field | Type | Meaning |\n|---|---|---|\n")?;
        rows(&schema::resource()["properties"][part], "", &mut page)?;
    }
    page += "\n# The McpFaultSchedule resource\n\nShort name `mfs`. [Game days](../guides/game-days.md#schedules) has an example.\n";
    let mut schedule = schema::schedule();
    schedule["properties"]["spec"]["properties"]["jobTemplate"]["properties"]["spec"]["properties"].take();
    for part in ["spec", "status"] {
        write!(page, "\n## {part} of a schedule\n\n| Field | Type | Meaning |\n|---|---|---|\n")?;
        rows(&schedule["properties"][part], "", &mut page)?;
    }
    keep_current("docs/reference/resource.md", &page)
}

fn rows(schema: &Value, prefix: &str, page: &mut String) -> std::fmt::Result {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let required = schema["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
        let required = if required && !prefix.starts_with("checks[]") { ", required" } else { "" };
        let meaning = field["description"].as_str().unwrap_or_default().replace('\n', " ");
        writeln!(page, "| `{prefix}{name}` | {}{required} | {meaning} |", type_of(field))?;
        match field.get("items") {
            _ if name == "conditions" => {}
            Some(items) => rows(items, &format!("{prefix}{name}[]."), page)?,
            None => rows(field, &format!("{prefix}{name}."), page)?,
        }
    }
    Ok(())
}

fn type_of(field: &Value) -> String {
    if let Some(choices) = field["enum"].as_array() {
        return choices
            .iter()
            .filter_map(Value::as_str)
            .map(|choice| format!("`{choice}`"))
            .collect::<Vec<_>>()
            .join(" ");
    }
    let bound = |keyword: &str| field[keyword].as_f64().filter(|bound| bound.abs() < 1e9);
    match (field["type"].as_str().unwrap_or("number or text"), bound("minimum"), bound("maximum")) {
        ("string", ..) if field["x-kubernetes-validations"].to_string().contains("duration(") => "duration".into(),
        ("array", ..) => match bound("maxItems") {
            Some(most) => format!("up to {most} of {}", type_of(&field["items"])),
            None => format!("list of {}", type_of(&field["items"])),
        },
        ("object", ..) if field.get("additionalProperties").is_some() => "map".into(),
        (number, Some(min), Some(max)) => format!("{number}, {min} to {max}"),
        (other, ..) => other.into(),
    }
}
