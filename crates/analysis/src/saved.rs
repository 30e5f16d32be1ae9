//! What a run left behind, in a cluster or in the directory that was its `--out`.

use crate::{
    replies::Utterance,
    report::{FORMAT_VERSION, Report},
    trace::TraceLine,
};

#[derive(Default)]
pub struct SavedRun {
    pub report: Report,
    /// At least those that the evidence names, as far as they were kept.
    pub lines: Vec<TraceLine>,
    pub transcript: Vec<Utterance>,
}

#[derive(Debug, thiserror::Error)]
pub enum BadReport {
    #[error("it is not a report of mcpfault's")]
    NotJson(#[from] serde_json::Error),
    #[error("it is not a report of mcpfault's: it has no formatVersion")]
    NoVersion,
    #[error("it was written by a newer mcpfault")]
    TooNew,
}

/// Reads a `report.json`.
pub fn parse_report(text: &str) -> Result<Report, BadReport> {
    let report: Report = serde_json::from_str(text)?;
    if report.format_version == 0 {
        return Err(BadReport::NoVersion);
    }
    if report.format_version > FORMAT_VERSION {
        return Err(BadReport::TooNew);
    }
    Ok(report)
}
