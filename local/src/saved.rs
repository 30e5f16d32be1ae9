//! What a run left behind, in a cluster or in the directory that was its `--out`.

use std::{
    collections::HashSet,
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
};

use anyhow::{Context, ensure};
use mcpfault_analysis::{
    conversation::Utterance,
    report::{FORMAT_VERSION, Report},
    trace::{self, Line},
};
use mcpfault_crds::file;

const MAX_BYTES: u64 = 1 << 30;

#[derive(Default)]
pub struct Saved {
    pub report: Report,
    /// At least those that the evidence names, as far as they were kept.
    pub lines: Vec<Line>,
    pub transcript: Vec<Utterance>,
}

pub fn report(text: &str) -> anyhow::Result<Report> {
    let report: Report = serde_json::from_str(text).context("it is not a report of mcpfault's")?;
    ensure!(report.format_version > 0, "it is not a report of mcpfault's: it has no formatVersion");
    ensure!(report.format_version <= FORMAT_VERSION, "it was written by a newer mcpfault");
    Ok(report)
}

/// The lines that the report's evidence names, from a trace of any length. None if there is no such file.
pub fn evidence(path: &Path, report: &Report) -> anyhow::Result<Vec<Line>> {
    let wanted: HashSet<u64> =
        report.checks.iter().flat_map(|check| &check.evidence).flat_map(|case| &case.calls).copied().collect();
    let Some(file) = File::open(path).ok().filter(|_| !wanted.is_empty()) else { return Ok(Vec::new()) };
    let mut lines = Vec::new();
    for (i, text) in BufReader::new(file).lines().enumerate() {
        let text = text.with_context(|| path.display().to_string())?;
        let line = trace::json_lines::<Line>(text.trim_start_matches('\u{feff}'), |_| None);
        let line = line.map_err(|bad| anyhow::anyhow!("{}: line {}: {}", path.display(), i + 1, bad.problem))?;
        lines.extend(line.into_iter().filter(|line| wanted.contains(&line.seq)));
        if lines.len() == wanted.len() {
            break;
        }
    }
    Ok(lines)
}

pub fn read<T>(path: &Path, parse: impl FnOnce(&str) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let read = || {
        ensure!(std::fs::metadata(path)?.len() <= MAX_BYTES, "it is larger than 1 GiB");
        parse(&file::decode(&std::fs::read(path)?)?)
    };
    read().with_context(|| path.display().to_string())
}
