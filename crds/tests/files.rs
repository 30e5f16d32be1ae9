//! Experiment files, good and bad. The cluster suite puts the cases of `invalid.json` to a real API server too.
#![cfg(test)]

use std::time::Duration;

use mcpfault_crds::file::{self, FileError, Manifest};
use serde_json::{Value, json};

const MINIMAL: &str = "apiVersion: mcpfault.dev/v1alpha1
kind: McpFaultExperiment
metadata: {name: small}
spec:
  targets:
    - selector: {matchLabels: {app: tools}}
  stages:
    - duration: 1m30s
";

fn parse(text: impl AsRef<[u8]>) -> Result<Vec<Manifest>, FileError> {
    file::parse(text.as_ref(), 42)
}

fn refusal(text: impl AsRef<[u8]>) -> String {
    parse(text).unwrap_err().to_string()
}

#[test]
fn a_selector_and_a_duration_are_enough() {
    let experiment = parse(MINIMAL).unwrap().remove(0).experiment;
    assert_eq!((experiment.seed, experiment.guard, experiment.retry_window), (42, true, Duration::from_secs(120)));
    assert_eq!(
        (experiment.stages[0].name.as_str(), experiment.stages[0].duration),
        ("stage-1", Some(Duration::from_secs(90)))
    );
    assert_eq!(experiment.checks[0].name, "boundedRetries");
}

#[test]
fn unnamed_faults_of_one_kind_get_distinct_names() {
    let text = format!("{MINIMAL}      faults: [{{error: {{}}}}, {{name: error-2, loop: {{}}}}, {{error: {{}}}}]\n");
    let experiment = parse(text).unwrap().remove(0).experiment;
    assert_eq!(experiment.faults().map(|fault| &fault.name).collect::<Vec<_>>(), ["error", "error-2", "error-3"]);
}

#[test]
fn every_invalid_case_is_refused_with_its_path() {
    let cases: Vec<Value> = serde_json::from_str(include_str!("invalid.json")).unwrap();
    for case in cases {
        let mut document: Value = serde_saphyr::from_str(MINIMAL).unwrap();
        if let Some(fault) = case.get("fault") {
            document["spec"]["stages"][0]["faults"] = json!([fault]);
        }
        for (key, pointer) in [("target", "/spec/targets/0"), ("stage", "/spec/stages/0"), ("spec", "/spec")] {
            let fields = case[key].as_object().cloned().unwrap_or_default();
            document.pointer_mut(pointer).unwrap().as_object_mut().unwrap().extend(fields);
        }
        let Err(FileError::Invalid { problems, .. }) = parse(document.to_string()) else { panic!("accepted: {case}") };
        assert_eq!(problems.0.iter().map(|problem| &problem.path).collect::<Vec<_>>(), [&case["path"]], "{problems}");
        assert!(!problems.to_string().contains("error:"), "a rule failed to run: {problems}");
    }
}

#[test]
fn files_are_read_as_people_save_them() {
    let utf16 = |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let document: Value = serde_saphyr::from_str(MINIMAL).unwrap();
    for variant in [
        MINIMAL.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{MINIMAL}").into_bytes(),
        utf16(MINIMAL),
        format!("---\n# nothing\n---\napiVersion: v1\nkind: Namespace\n---\n{MINIMAL}---\n").into_bytes(),
        format!("{MINIMAL}      faults:\nstatus: {{phase: Completed}}\n").into_bytes(),
        json!({"apiVersion": "v1", "kind": "List", "items": [document]}).to_string().into_bytes(),
    ] {
        assert_eq!(parse(&variant).unwrap(), parse(MINIMAL).unwrap(), "{}", String::from_utf8_lossy(&variant));
    }
}

#[test]
fn refusals_say_what_to_do() {
    for (text, wanted) in [
        (MINIMAL.replace("duration", "durtion"), "spec.stages[0].durtion: unknown field; did you mean duration?"),
        (MINIMAL.replace("McpFaultExperiment", "McpFault"), "kind: must be McpFaultExperiment"),
        (format!("{MINIMAL}seed: 7\n"), "seed: unknown field; does it belong under spec?"),
        (format!("{MINIMAL}      faults:\n        - error: {{}}\n          match:\n"), "match: must not be empty"),
        (format!("{MINIMAL}      duration: 2m\n"), "duplicate"),
        (
            format!("{MINIMAL}  checks: [{{recovery: {{}}, faults: [x]}}]\n"),
            "spec.checks[0].faults: there is no fault \"x\"",
        ),
        (format!("{MINIMAL}---\n{}", MINIMAL.replace("1m30s", "soon")), "in document 2"),
        ("apiVersion: v1\nkind: Pod\n".into(), "holds no document"),
        ("just words".into(), "holds no document"),
        ("#".repeat(4 << 20), "larger than 3 MiB"),
    ] {
        assert!(refusal(&text).contains(wanted), "{}", refusal(&text));
    }
}

#[test]
fn every_field_that_is_for_a_cluster_is_accepted_here_too() {
    for (port, faulty) in [("8080", "2"), ("mcp", "50%")] {
        let text = format!(
            "apiVersion: mcpfault.dev/v1alpha1
kind: McpFaultExperiment
metadata: {{name: a}}
spec:
  startAt: 2030-01-31T10:00:00+01:00
  startDeadline: 5m
  traffic: {{from: {{matchExpressions: [{{key: tier, operator: In, values: [canary]}}]}}}}
  targets:
    - {{selector: {{matchLabels: {{a: b}}}}, port: {port}, faultyPods: {faulty}, existingConnections: reset, tls: {{certFile: /a, keyFile: /b}}}}
  stages: [{{manual: true}}]
  checks: [{{prometheus: {{query: up, min: 1, max: 1.5}}, abort: true}}]"
        );
        let spec = file::parse(text.as_bytes(), 0).unwrap().remove(0).spec;
        assert!(spec.targets[0].port.is_some() && spec.targets[0].faulty_pods.is_some() && spec.start_at.is_some());
    }
}

#[test]
fn a_schedule_is_checked_with_its_template() {
    let schedule = include_str!("../../deploy/examples/weekly-schedule.yaml");
    assert!(file::parse(schedule.as_bytes(), 0).unwrap()[0].next_run.is_some());
    for (good, bad, path) in [
        ("0 10 * * TUE", "0 25 * * *", "spec.schedule"),
        ("0 10 * * TUE", "0 0 30 2 *", "spec.schedule: no day"),
        ("0 10 * * TUE", "* * * * * *", "spec.schedule"),
        ("Europe/Berlin", "Berlin", "spec.timeZone"),
        ("recovery: {}", "{recovery: {}, faults: [none]}", "spec.jobTemplate.spec.checks[1].faults"),
        ("duration: 5m", "duration: 5", "spec.jobTemplate.spec.stages[1].duration"),
    ] {
        let error = file::parse(schedule.replace(good, bad).as_bytes(), 0).unwrap_err().to_string();
        assert!(error.contains(path), "{error}");
    }
}

#[test]
fn only_a_local_run_does_without_targets() {
    let text = "{apiVersion: mcpfault.dev/v1alpha1, kind: McpFaultExperiment, metadata: {name: e}, \
        spec: {stages: [{duration: 1s, faults: [{match: {servers: [shop]}, error: {}}]}]}}";
    assert!(file::parse(text.as_bytes(), 0).unwrap_err().to_string().contains("spec.targets: is required"));
    assert_eq!(file::parse_for(file::Venue::Local, text.as_bytes(), 0).unwrap()[0].spec.targets, []);
    for name in ["..", ".e", "e-", "a..b"] {
        let named = text.replace("name: e}", &format!("name: '{name}'}}"));
        let refusal = file::parse_for(file::Venue::Local, named.as_bytes(), 0).unwrap_err();
        assert!(refusal.to_string().contains("metadata.name"), "{name}");
    }
}
