//! What a sweep keeps in its `--out`.

use std::{
    fs,
    io::{self, ErrorKind},
    path::Path,
};

use anyhow::Context;
use mcpfault_local::{Frontend, OutDir, in_directory, saved};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    cell::SweepCell,
    cell_result::CellResult,
    results::{self, SweepResults},
};

/// This file exists only while a sweep is unfinished. A finished sweep is never resumed, since the agent may have
/// changed.
pub const PROGRESS: &str = "sweep-progress.json";
const RESULTS: [&str; 4] = [results::FILE, "sweep.html", "sweep.md", "junit.xml"];
pub const BASELINE: &str = "no-faults";
const CELLS: &str = "cells";
/// The prefix of the directory that holds a new sweep's first run, until that is sure to replace the last sweep.
const SCRATCH: &str = ".sweep-";
const SCRATCH_RANDOM_CHARS: usize = 6;

/// A sweep's results for people to read.
pub struct Pages {
    pub html: String,
    pub markdown: String,
    pub junit: String,
}

pub struct SweepFiles {
    pub out: OutDir,
    pages_of: fn(&SweepResults) -> Pages,
}

impl SweepFiles {
    /// Clears what a killed sweep has left. Fails if the directory has something of the user's where a sweep keeps its runs.
    pub fn claim(
        path: &Path,
        frontend: &'static dyn Frontend,
        pages_of: fn(&SweepResults) -> Pages,
    ) -> anyhow::Result<SweepFiles> {
        let out = OutDir::claim(path, frontend)?;
        let holds_a_sweep = [PROGRESS, RESULTS[0]].iter().any(|name| path.join(name).exists());
        for name in [BASELINE, CELLS] {
            let runs = path.join(name);
            if !holds_a_sweep && runs.exists() {
                anyhow::bail!(
                    "--out: {} is not from a sweep, and would be replaced: choose another directory",
                    runs.display()
                );
            }
        }
        in_directory(path, || remove_scratch(path))?;
        Ok(SweepFiles { out, pages_of })
    }

    pub fn scratch(&self) -> anyhow::Result<TempDir> {
        let path = &self.out.path;
        in_directory(path, || {
            tempfile::Builder::new().prefix(SCRATCH).rand_bytes(SCRATCH_RANDOM_CHARS).tempdir_in(path)
        })
    }

    /// None unless a sweep of this kind was left unfinished.
    pub fn progress<Progress: DeserializeOwned>(&self) -> Option<Progress> {
        saved::read(&self.out.path.join(PROGRESS), |text| Ok(serde_json::from_str(text)?)).ok()
    }

    /// The cells of `--baseline`. A sweep that is compared with its own last results has none the first time.
    pub fn baseline(&self, path: &Path) -> anyhow::Result<Vec<CellResult>> {
        if self.are_the_results_at(path) && !self.out.path.join(results::FILE).exists() {
            return Ok(Vec::new());
        }
        Ok(SweepResults::read(path).context("--baseline")?.cells)
    }

    /// Has a new sweep, whose first run is in `baseline`, take the place of the last. The last one's
    /// progress must have been replaced or removed.
    pub fn start_over(&self, baseline: &Path, results: &SweepResults) -> anyhow::Result<()> {
        // In this order, whatever a kill leaves is recognised as a sweep's files.
        self.write_results(results)?;
        let path = &self.out.path;
        in_directory(path, || {
            for name in [BASELINE, CELLS] {
                if let Err(error) = fs::remove_dir_all(path.join(name))
                    && error.kind() != ErrorKind::NotFound
                {
                    return Err(error);
                }
            }
            fs::rename(baseline, path.join(BASELINE))
        })
    }

    pub fn write_progress(&self, progress: &impl Serialize) -> anyhow::Result<()> {
        self.out.write(PROGRESS, &serde_json::to_string(progress)?)
    }

    pub fn write_experiment(&self, cell: &SweepCell, document: &Value) -> anyhow::Result<()> {
        self.out.write(&cell.experiment_path(), &serde_saphyr::to_string(document)?)
    }

    pub fn write_results(&self, results: &SweepResults) -> anyhow::Result<()> {
        let [json, html, markdown, junit] = RESULTS;
        let pages = (self.pages_of)(results);
        self.out.write(html, &pages.html)?;
        self.out.write(markdown, &pages.markdown)?;
        self.out.write(junit, &pages.junit)?;
        self.out.write_json(json, results)
    }

    /// Whether a path names this sweep's own `sweep.json`, or its directory.
    pub fn are_the_results_at(&self, path: &Path) -> bool {
        let directory = if path.ends_with(results::FILE) { path.with_file_name(".") } else { path.into() };
        let (Ok(directory), Ok(out)) = (directory.canonicalize(), self.out.path.canonicalize()) else { return false };
        directory == out
    }

    pub fn remove_progress(&self) -> anyhow::Result<()> {
        self.out.remove(&[PROGRESS])
    }
}

fn remove_scratch(out: &Path) -> io::Result<()> {
    for entry in fs::read_dir(out)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let has_the_name = name.strip_prefix(SCRATCH).is_some_and(|random| random.len() == SCRATCH_RANDOM_CHARS);
        let holds_only_a_run =
            || fs::read_dir(entry.path()).is_ok_and(|inside| inside.flatten().all(|run| run.file_name() == BASELINE));
        if has_the_name && holds_only_a_run() {
            fs::remove_dir_all(entry.path())?;
        }
    }
    Ok(())
}
