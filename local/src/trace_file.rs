//! `trace.jsonl`, written as the run goes.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::Context;
use mcpfault_analysis::trace::{Line, RunFacts};
use serde::Serialize;

/// Lines wait for earlier calls to end, so that the trace is in order. Past this many, a slow call's line comes late.
const MAX_WAITING: usize = 10_000;

/// Makes the directory, and names it in any error.
pub fn in_directory<T>(path: &Path, write: impl FnOnce() -> io::Result<T>) -> anyhow::Result<T> {
    fs::create_dir_all(path)
        .and_then(|()| write())
        .with_context(|| format!("--out: cannot write to {}", path.display()))
}

pub fn json_lines(lines: &[impl Serialize]) -> io::Result<String> {
    lines.iter().map(|line| Ok(serde_json::to_string(line)? + "\n")).collect()
}

pub struct TraceFile {
    path: PathBuf,
    /// The first error stays, to be reported at the end: a full disk is no reason to disturb traffic.
    file: io::Result<File>,
    waiting: BTreeMap<u64, Line>,
    next_seq: u64,
    /// The line written last, and where it starts. It is written again at the end, with the facts of the run.
    last: Option<(Line, u64)>,
}

impl TraceFile {
    pub fn create(path: &Path) -> anyhow::Result<TraceFile> {
        let file = in_directory(path, || File::create(path.join("trace.jsonl")))?;
        Ok(TraceFile { path: path.into(), file: Ok(file), waiting: BTreeMap::new(), next_seq: 1, last: None })
    }

    pub fn add(&mut self, lines: Vec<Line>) {
        if !lines.is_empty() {
            self.waiting.extend(lines.into_iter().map(|line| (line.seq, line)));
            self.write(MAX_WAITING);
        }
    }

    pub fn finish(mut self, facts: Box<RunFacts>) -> anyhow::Result<()> {
        self.write(0);
        in_directory(&self.path, || {
            let (file, Some((line, start))) = (self.file?, self.last) else { return Ok(()) };
            std::os::unix::fs::FileExt::write_all_at(
                &file,
                json_lines(&[Line { run: Some(facts), ..line }])?.as_bytes(),
                start,
            )
        })
    }

    fn write(&mut self, may_wait: usize) {
        let mut lines = Vec::new();
        while let Some((seq, _)) = self.waiting.first_key_value() {
            let is_due = *seq <= self.next_seq || self.waiting.len() > may_wait;
            if !is_due {
                break;
            }
            self.next_seq = self.next_seq.max(seq + 1);
            lines.extend(self.waiting.pop_first().map(|(_, line)| line));
        }
        let (Ok(file), Some(last)) = (&mut self.file, lines.pop()) else { return };
        let mut write = || {
            file.write_all(json_lines(&lines)?.as_bytes())?;
            let start = io::Seek::stream_position(file)?;
            file.write_all(json_lines(&[&last])?.as_bytes()).map(|()| start)
        };
        match write() {
            Ok(start) => self.last = Some((last, start)),
            Err(error) => self.file = Err(error),
        }
    }
}
