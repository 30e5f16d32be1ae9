//! The files that `--out` gets.

use std::{
    fs::{self, File},
    path::Path,
};

use mcpfault_analysis::report::Report;
use mcpfault_local::{
    TraceFile, in_directory, json_lines,
    saved::{self, Saved},
};
use serde::Serialize;

use crate::pages;

/// Fails now, and not after the run, if the directory cannot be used. An earlier run's results must not stay in it.
pub fn prepare(path: &Path) -> anyhow::Result<()> {
    let clear = |name| File::create(path.join(name)).and_then(|_| fs::remove_file(path.join(name)));
    in_directory(path, || ["report.json", "report.html", "junit.xml"].into_iter().try_for_each(clear))
}

pub fn start_trace(path: &Path) -> anyhow::Result<TraceFile> {
    prepare(path)?;
    // An earlier run's would be read as this one's.
    drop(fs::remove_file(path.join("transcript.jsonl")));
    TraceFile::create(path)
}

pub fn write_report(path: &Path, saved: &Saved) -> anyhow::Result<()> {
    in_directory(path, || {
        fs::write(path.join("report.html"), pages::report(saved))?;
        fs::write(path.join("junit.xml"), pages::junit(&[&saved.report]))?;
        // Last, so that whoever waits for it finds the others.
        fs::write(path.join("report.json"), serde_json::to_string_pretty(&saved.report)? + "\n")
    })
}

/// For a run whose trace is in the directory already.
pub fn write_report_beside_trace(path: &Path, report: &Report) -> anyhow::Result<()> {
    let lines = saved::evidence(&path.join("trace.jsonl"), report, crate::terminal::warn)?;
    write_report(path, &Saved { report: report.clone(), lines, transcript: Vec::new() })
}

pub fn write_lines(path: &Path, name: &str, lines: &[impl Serialize]) -> anyhow::Result<()> {
    in_directory(path, || fs::write(path.join(name), json_lines(lines)?))
}
