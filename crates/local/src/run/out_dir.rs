//! The files that `--out` gets.

use std::{
    fs::{File, TryLockError},
    path::{Path, PathBuf},
};

use anyhow::Context;
use mcpfault_analysis::{replies::Utterance, report::Report, saved::SavedRun, trace::TraceLine};
use serde::Serialize;

use crate::{
    files::{
        saved,
        writing::{in_directory, json_lines, partial_file, remove_if_present, replace_file},
    },
    frontend::Frontend,
    process::warden::{PrivateDirectory, Warden},
    run::{local_run::LocalRun, trace_file::TraceFile},
    secrets,
};

const RUN_FILES: [&str; 4] = ["report.json", "report.html", "junit.xml", "transcript.jsonl"];

/// A directory that no other mcpfault may write to meanwhile.
pub struct OutDir {
    pub path: PathBuf,
    frontend: &'static dyn Frontend,
    _lock: File,
    _temporary: Option<PrivateDirectory>,
}

impl OutDir {
    /// Fails now, and not after the run, if the directory cannot be used. It changes nothing that is in it.
    pub fn claim(path: &Path, frontend: &'static dyn Frontend) -> anyhow::Result<OutDir> {
        OutDir::claim_if_free(path, frontend)?
            .with_context(|| format!("--out: another run is writing to {}", path.display()))
    }

    /// For a command of which several may run at once. The second gets `2` inside the directory, and so on.
    pub fn claim_or_one_inside(path: &Path, frontend: &'static dyn Frontend) -> anyhow::Result<OutDir> {
        let mut candidate = path.to_owned();
        let mut number = 1;
        loop {
            if let Some(out) = OutDir::claim_if_free(&candidate, frontend)? {
                return Ok(out);
            }
            number += 1;
            candidate = path.join(number.to_string());
        }
    }

    fn claim_if_free(path: &Path, frontend: &'static dyn Frontend) -> anyhow::Result<Option<OutDir>> {
        let lock = in_directory(path, || {
            // Creating a file proves that the directory is writable.
            tempfile::tempfile_in(path)?;
            File::open(path)
        })?;
        // Any other error is from a file system that has no locks.
        if matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
            return Ok(None);
        }
        Ok(Some(OutDir { path: path.into(), frontend, _lock: lock, _temporary: None }))
    }

    /// For a run that needs its own trace, and keeps nothing.
    pub fn temporary(frontend: &'static dyn Frontend) -> anyhow::Result<OutDir> {
        let directory = Warden::get()?.private_directory()?;
        // The private directory is locked already, so this claims one inside it.
        let claimed = OutDir::claim(&directory.path().join("out"), frontend)?;
        Ok(OutDir { _temporary: Some(directory), ..claimed })
    }

    /// For one of the runs that this directory is to hold.
    pub fn claim_inside(&self, path: &Path) -> anyhow::Result<OutDir> {
        OutDir::claim(path, self.frontend)
    }

    pub fn has_a_report(&self) -> bool {
        self.path.join("report.json").exists()
    }

    /// Removes an earlier run's results, which would be read as this one's. Call it only once this run has started.
    pub fn clear(&self) -> anyhow::Result<()> {
        self.remove(&RUN_FILES)
    }

    /// Removes these files, and any half-written copies of them.
    pub fn remove(&self, names: &[&str]) -> anyhow::Result<()> {
        in_directory(&self.path, || {
            for name in names {
                let path = self.path.join(name);
                remove_if_present(&partial_file(&path))?;
                remove_if_present(&path)?;
            }
            Ok(())
        })
    }

    pub fn start_trace(&self) -> anyhow::Result<TraceFile> {
        self.clear()?;
        TraceFile::create(&self.path)
    }

    pub fn read_trace(&self) -> anyhow::Result<Vec<TraceLine>> {
        saved::read_whole_trace(&self.path.join("trace.jsonl"))
    }

    /// Every file but the trace is written here. `name` may have directories in it.
    pub fn write(&self, name: &str, text: &str) -> anyhow::Result<()> {
        let path = self.path.join(name);
        let text = secrets::hide(text);
        in_directory(path.parent().unwrap_or(&self.path), || {
            replace_file(&path, |file| file.write_all(text.as_bytes()))
        })
    }

    pub fn write_json(&self, name: &str, value: &impl Serialize) -> anyhow::Result<()> {
        self.write(name, &(serde_json::to_string_pretty(value)? + "\n"))
    }

    pub fn write_lines(&self, name: &str, lines: &[impl Serialize]) -> anyhow::Result<()> {
        self.write(name, &json_lines(lines)?)
    }

    pub fn write_report(&self, saved: &SavedRun) -> anyhow::Result<()> {
        self.write("report.html", &self.frontend.report_page(saved))?;
        self.write("junit.xml", &self.frontend.junit(&saved.report))?;
        // Last, so that whoever waits for it finds the others.
        self.write_json("report.json", &saved.report)
    }

    /// Completes the trace of a finished run, and writes its report.
    pub fn save(&self, run: &mut LocalRun, report: &Report) -> anyhow::Result<()> {
        run.close_trace()?;
        self.write_report_beside_trace(report, &[])
    }

    /// Writes the report of a run whose trace is in the directory already.
    pub fn write_report_beside_trace(&self, report: &Report, transcript: &[Utterance]) -> anyhow::Result<()> {
        if !transcript.is_empty() {
            self.write_lines("transcript.jsonl", transcript)?;
        }
        let lines = saved::evidence(&self.path.join("trace.jsonl"), report, |warning| self.frontend.warn(warning))?;
        self.write_report(&SavedRun { report: report.clone(), lines, transcript: transcript.into() })
    }
}
