//! The files that `--out` gets.

use std::{
    fs::{self, File, TryLockError},
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::Context;
use mcpfault_analysis::{
    conversation::Utterance,
    report::Report,
    saved::SavedRun,
    trace::{self, Line},
};
use serde::Serialize;

use crate::{
    files::{
        saved,
        writing::{in_directory, json_lines, partial_file, replace_file},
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
        let mut claimed = OutDir::claim_if_free(path, frontend)?;
        let mut number = 1;
        loop {
            if let Some(out) = claimed {
                return Ok(out);
            }
            number += 1;
            claimed = OutDir::claim_if_free(&path.join(number.to_string()), frontend)?;
        }
    }

    fn claim_if_free(path: &Path, frontend: &'static dyn Frontend) -> anyhow::Result<Option<OutDir>> {
        let lock = in_directory(path, || tempfile::tempfile_in(path).and_then(|_| File::open(path)))?;
        // Any other error is from a file system that has no locks.
        let is_free = !matches!(lock.try_lock(), Err(TryLockError::WouldBlock));
        Ok(is_free.then(|| OutDir { path: path.into(), frontend, _lock: lock, _temporary: None }))
    }

    /// For a run that needs its own trace, and keeps nothing.
    pub fn temporary(frontend: &'static dyn Frontend) -> anyhow::Result<OutDir> {
        let directory = Warden::get()?.private_directory()?;
        // The private one has a lock of its own.
        let claimed = OutDir::claim(&directory.path().join("out"), frontend)?;
        Ok(OutDir { _temporary: Some(directory), ..claimed })
    }

    pub fn has_a_report(&self) -> bool {
        self.path.join("report.json").exists()
    }

    /// An earlier run's results would be read as this one's. To be called only once this one has started.
    pub fn clear(&self) -> anyhow::Result<()> {
        self.remove(&RUN_FILES)
    }

    /// With any half-written copies.
    pub fn remove(&self, names: &[&str]) -> anyhow::Result<()> {
        let remove = |path| match fs::remove_file(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        };
        let mut paths = names.iter().map(|name| self.path.join(name)).flat_map(|path| [partial_file(&path), path]);
        in_directory(&self.path, || paths.try_for_each(remove))
    }

    pub fn start_trace(&self) -> anyhow::Result<TraceFile> {
        self.clear()?;
        TraceFile::create(&self.path)
    }

    pub fn read_trace(&self) -> anyhow::Result<Vec<Line>> {
        saved::read(&self.path.join("trace.jsonl"), |text| Ok(trace::json_lines(text, |_| None)?))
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

    /// For a run that has finished, and has been writing its trace here.
    pub fn save(&self, run: &mut LocalRun, report: &Report) -> anyhow::Result<()> {
        run.close_trace()?;
        self.write_report_beside_trace(report, &[])
    }

    /// For a run whose trace is in the directory already.
    pub fn write_report_beside_trace(&self, report: &Report, transcript: &[Utterance]) -> anyhow::Result<()> {
        if !transcript.is_empty() {
            self.write_lines("transcript.jsonl", transcript)?;
        }
        let lines = saved::evidence(&self.path.join("trace.jsonl"), report, |warning| self.frontend.warn(warning))?;
        self.write_report(&SavedRun { report: report.clone(), lines, transcript: transcript.into() })
    }
}
