//! Reads experiments from the files that `kubectl apply` takes.

use std::{fs::File, io::Read, path::Path};

use serde_json::Value;

use crate::{
    experiment::Experiment,
    schedule::Schedule,
    spec::Spec,
    validate::{self, Problem, Problems},
};

const API_VERSION: &str = "mcpfault.dev/v1alpha1";
const KIND: &str = "McpFaultExperiment";
const SCHEDULE_KIND: &str = "McpFaultSchedule";
const MAX_BYTES: usize = 3 << 20;

/// A valid experiment from a file.
#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    pub spec: Spec,
    pub experiment: Experiment,
    /// As the file gives it.
    pub namespace: Option<String>,
    /// As the file gives it, and unchecked but for the name.
    pub metadata: Value,
    /// For a schedule's template: when the next experiment would be made.
    pub next_run: Option<jiff::Timestamp>,
}

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot be read: {0}")]
    Unreadable(#[from] std::io::Error),
    #[error("is larger than 3 MiB")]
    TooLarge,
    #[error("is neither UTF-8 nor UTF-16 text; save it as UTF-8")]
    Encoding,
    #[error("is not valid YAML: {0}")]
    Yaml(String),
    #[error("holds no document with `kind: {KIND}`")]
    NoExperiment,
    #[error("has an invalid experiment{place}:\n{problems}")]
    Invalid { place: String, problems: Problems },
}

/// Where an experiment is to run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Venue {
    Cluster,
    /// It needs no `targets`.
    Local,
    /// It needs no `stages` either, since a sweep makes its own.
    Sweep,
}

/// Reads a file, or standard input for `-`. Of one that is too large, it gives enough to tell so.
pub fn bytes_of(path: &Path) -> Result<Vec<u8>, FileError> {
    let source: Box<dyn Read> =
        if path == Path::new("-") { Box::new(std::io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    source.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// For a cluster.
pub fn parse(bytes: &[u8], drawn_seed: u64) -> Result<Vec<Manifest>, FileError> {
    parse_for(Venue::Cluster, bytes, drawn_seed)
}

/// Every experiment in the text, and every schedule's template. Documents of other API groups, such as a Namespace, are passed over.
/// `drawn_seed` goes to experiments that have no seed of their own.
pub fn parse_for(venue: Venue, bytes: &[u8], drawn_seed: u64) -> Result<Vec<Manifest>, FileError> {
    let documents = documents(bytes)?;
    let documents: Vec<Value> = documents.into_iter().flat_map(list_items).collect();
    let several = documents.len() > 1;
    let mut manifests = Vec::new();
    for (i, document) in documents.into_iter().enumerate().filter(|(_, document)| is_ours(document)) {
        let place = if several { format!(" in document {}", i + 1) } else { String::new() };
        let manifest =
            read_manifest(document, drawn_seed, venue).map_err(|problems| FileError::Invalid { place, problems })?;
        manifests.push(manifest);
    }
    if manifests.is_empty() { Err(FileError::NoExperiment) } else { Ok(manifests) }
}

/// The YAML documents in a file.
pub fn documents(bytes: &[u8]) -> Result<Vec<Value>, FileError> {
    if bytes.len() > MAX_BYTES {
        return Err(FileError::TooLarge);
    }
    let options = serde_saphyr::options! { with_snippet: false };
    serde_saphyr::from_multiple_with_options(&decode(bytes)?, options)
        .map_err(|error| FileError::Yaml(error.to_string()))
}

/// Windows PowerShell writes UTF-16 when output is redirected to a file.
pub fn decode(bytes: &[u8]) -> Result<String, FileError> {
    let utf16 = |bytes: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()).ok()
    };
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8(rest.into()).ok(),
    };
    text.ok_or(FileError::Encoding)
}

/// `kubectl get -o yaml` wraps several resources in a List.
fn list_items(mut document: Value) -> Vec<Value> {
    let is_list = document["kind"] == "List";
    match document.get_mut("items") {
        Some(Value::Array(items)) if is_list => std::mem::take(items),
        _ => vec![document],
    }
}

fn is_ours(document: &Value) -> bool {
    document["kind"] == KIND || document["apiVersion"].as_str().is_some_and(|group| group.starts_with("mcpfault.dev"))
}

fn read_manifest(mut document: Value, drawn_seed: u64, venue: Venue) -> Result<Manifest, Problems> {
    let mut problems = envelope_problems(&document);
    let is_schedule = document["kind"] == SCHEDULE_KIND;
    let mut spec = document["spec"].take();
    let validate = match venue {
        _ if is_schedule => validate::schedule,
        Venue::Cluster => validate::spec,
        Venue::Local => validate::local_spec,
        Venue::Sweep => validate::sweeps_spec,
    };
    if let Err(Problems(in_spec)) = validate(&mut spec) {
        problems.extend(in_spec);
    }
    Problems(problems).or(())?;
    let (spec, next_run) = if is_schedule {
        let schedule: Schedule = deserialize_spec(spec)?;
        let times = schedule.times().map_err(|problem| Problems(vec![problem]))?;
        (schedule.job_template.spec, times.after(jiff::Timestamp::now()))
    } else {
        (deserialize_spec(spec)?, None)
    };
    let namespace = document["metadata"]["namespace"].as_str().map(String::from);
    let namespace_or_default = namespace.as_deref().unwrap_or("default");
    let experiment = Experiment::new(name_of(&document).unwrap_or_default(), namespace_or_default, &spec, drawn_seed);
    Ok(Manifest {
        experiment: experiment.map_err(|problems| problems.in_template(is_schedule))?,
        spec,
        namespace,
        metadata: document["metadata"].take(),
        next_run,
    })
}

fn deserialize_spec<T: serde::de::DeserializeOwned>(spec: Value) -> Result<T, Problems> {
    serde_json::from_value(spec)
        .map_err(|error| Problems(vec![Problem { path: "spec".into(), message: error.to_string() }]))
}

fn name_of(document: &Value) -> Option<&str> {
    let metadata = &document["metadata"];
    metadata["name"].as_str().or(metadata["generateName"].as_str().map(|prefix| prefix.trim_end_matches(['-', '.'])))
}

/// What is wrong outside `spec`.
fn envelope_problems(document: &Value) -> Vec<Problem> {
    let mut problems = Vec::new();
    let mut problem = |path: &str, message: String| problems.push(Problem { path: path.into(), message });
    let (kind, longest) = if document["kind"] == SCHEDULE_KIND { (SCHEDULE_KIND, 52) } else { (KIND, 253) };
    for (field, wanted) in [("apiVersion", API_VERSION), ("kind", kind)] {
        if document[field] != wanted {
            problem(field, format!("must be {wanted}"));
        }
    }
    for (field, _) in document.as_object().into_iter().flatten() {
        if !["apiVersion", "kind", "metadata", "spec", "status"].contains(&field.as_str()) {
            problem(&field.escape_debug().to_string(), "unknown field; does it belong under spec?".into());
        }
    }
    if !name_of(document).is_some_and(|name| name.len() <= longest && name.split('.').all(is_a_dns_label)) {
        let rule = "with a letter or digit at each end and on both sides of a '.'";
        problem("metadata.name", format!("must be 1 to {longest} lower-case letters, digits, '-' and '.', {rule}"));
    }
    problems
}

fn is_a_dns_label(part: &str) -> bool {
    let is_allowed = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit() || letter == '-';
    !part.is_empty() && part.trim_matches('-') == part && part.chars().all(is_allowed)
}
