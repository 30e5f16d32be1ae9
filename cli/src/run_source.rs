//! Finds the run that an argument names: a directory, a file, or an experiment in the cluster.

use std::path::{Path, PathBuf};

use mcpfault_analysis::saved::SavedRun;
use mcpfault_cluster::client::ClusterRun;
use mcpfault_local::saved::{evidence, read, read_report};
use serde::{Deserialize, de::IgnoredAny};

use crate::{flags::ClusterArguments, terminal::warn};

/// The file that `source` stands for, or None if it names an experiment in the cluster. If `source` is a directory, the
/// file is `file_name` in it.
pub fn file_of(source: &str, file_name: &str, cluster: &ClusterArguments) -> Option<PathBuf> {
    let path = Path::new(source);
    let file = if path.is_dir() { path.join(file_name) } else { path.into() };
    let looks_like_a_path = source.starts_with(['/', '.'])
        || source.ends_with('/')
        || source.ends_with(".json")
        || source.ends_with(".jsonl");
    if looks_like_a_path || (file.exists() && !cluster.are_given()) { Some(file) } else { None }
}

/// None unless `source` is a sweep's results, under any name, or a directory that has those and no run's.
pub fn sweep_file_of(source: &str, cluster: &ClusterArguments) -> Option<PathBuf> {
    #[derive(Deserialize)]
    struct WithCells {
        #[serde(rename = "cells")]
        _cells: IgnoredAny,
    }
    if Path::new(source).join("report.json").exists() {
        return None;
    }
    let file = file_of(source, "sweep.json", cluster)?;
    let has_cells = || read(&file, |text| Ok(serde_json::from_str::<WithCells>(text)?)).is_ok();
    let is_named_so = file.ends_with("sweep.json") && file.exists();
    if is_named_so || (!file.ends_with("report.json") && has_cells()) { Some(file) } else { None }
}

/// Finds the experiment for a `source` that stands for no file. The error allows for a mistyped directory.
pub async fn in_cluster(source: &str, file_name: &str, cluster: &ClusterArguments) -> anyhow::Result<ClusterRun> {
    match cluster.find_run(source).await {
        Err(error) if !cluster.are_given() => {
            Err(error.context(format!("there is no {source}/{file_name}, so it was taken for an experiment's name")))
        }
        found => found,
    }
}

pub async fn load(source: &str, cluster: &ClusterArguments) -> anyhow::Result<SavedRun> {
    let Some(path) = file_of(source, "report.json", cluster) else {
        return in_cluster(source, "report.json", cluster).await?.saved().await;
    };
    let report = read_report(&path)?;
    let transcript_path = path.with_file_name("transcript.jsonl");
    let mut transcript = Vec::new();
    if transcript_path.exists() {
        let (parsed, _spans) = read(&transcript_path, |text| mcpfault_ingest::transcript::parse(text, &[], 0))?;
        transcript = parsed.utterances;
    }
    let lines = evidence(&path.with_file_name("trace.jsonl"), &report, warn)?;
    Ok(SavedRun { report, lines, transcript })
}
