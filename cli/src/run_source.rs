//! Finds the run that an argument names: a directory, a file, or an experiment in the cluster.

use std::path::{Path, PathBuf};

use mcpfault_analysis::saved::SavedRun;
use mcpfault_cluster::client::ClusterRun;
use mcpfault_local::saved::{evidence, read, read_report};

use crate::{flags::ClusterArguments, terminal::warn};

/// The file that `source` stands for, unless it names an experiment in the cluster.
pub fn file_of(source: &str, in_directory: &str, cluster: &ClusterArguments) -> Option<PathBuf> {
    let path = Path::new(source);
    let looks_like_one = source.starts_with(['/', '.'])
        || source.ends_with('/')
        || source.ends_with(".json")
        || source.ends_with(".jsonl");
    let file = if path.is_dir() { path.join(in_directory) } else { path.into() };
    (looks_like_one || (file.exists() && !cluster.are_given())).then_some(file)
}

/// For a `source` that stands for no file. It may be a mistyped directory.
pub async fn in_cluster(source: &str, in_directory: &str, cluster: &ClusterArguments) -> anyhow::Result<ClusterRun> {
    match cluster.find_run(source).await {
        Err(error) if !cluster.are_given() => {
            Err(error.context(format!("there is no {source}/{in_directory}, so it was taken for an experiment's name")))
        }
        found => found,
    }
}

pub async fn load(source: &str, cluster: &ClusterArguments) -> anyhow::Result<SavedRun> {
    let Some(path) = file_of(source, "report.json", cluster) else {
        return in_cluster(source, "report.json", cluster).await?.saved().await;
    };
    let report = read_report(&path)?;
    let said = path.with_file_name("transcript.jsonl");
    let transcript = said
        .exists()
        .then(|| read(&said, |text| Ok(mcpfault_ingest::transcript::parse(text, &[], 0)?.0.utterances)))
        .transpose()?;
    Ok(SavedRun {
        lines: evidence(&path.with_file_name("trace.jsonl"), &report, warn)?,
        report,
        transcript: transcript.unwrap_or_default(),
    })
}
