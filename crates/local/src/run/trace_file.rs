//! `trace.jsonl`, written as the run goes: each call when it ends, and all in the order of their start once the run is over.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Seek, Write},
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use mcpfault_analysis::trace::{RunFacts, TraceLine};
use serde::Deserialize;

use crate::{
    files::writing::{in_directory, json_lines, partial_file, replace_file},
    secrets,
};

const NAME: &str = "trace.jsonl";

pub struct TraceFile {
    directory: PathBuf,
    /// The first error stays, to be reported at the end: a full disk is no reason to disturb traffic.
    file: io::Result<File>,
    is_in_order: bool,
    /// The call that began last. Its line is written again at the end, with the facts of the run.
    latest: Option<TraceLine>,
    /// The length of the line that has been written for `latest`.
    latest_bytes: u64,
}

impl TraceFile {
    pub fn create(directory: &Path) -> anyhow::Result<TraceFile> {
        _ = fs::remove_file(partial_file(&directory.join(NAME)));
        let file = in_directory(directory, || File::create(directory.join(NAME)))?;
        Ok(TraceFile::new(directory, Ok(file)))
    }

    /// Stands in for a file that could not be created, when the run must go on. It drops every line, and gives the
    /// error at the end.
    pub fn failed(directory: &Path, error: anyhow::Error) -> TraceFile {
        TraceFile::new(directory, Err(io::Error::other(error.root_cause().to_string())))
    }

    fn new(directory: &Path, file: io::Result<File>) -> TraceFile {
        TraceFile { directory: directory.into(), file, is_in_order: true, latest: None, latest_bytes: 0 }
    }

    pub fn add(&mut self, mut lines: Vec<TraceLine>) {
        lines.sort_by_key(|line| line.seq);
        let (Ok(file), Some(first)) = (&mut self.file, lines.first()) else { return };
        self.is_in_order &= self.latest.as_ref().is_none_or(|latest| latest.seq < first.seq);
        for line in &mut lines {
            for payload in line.call.arguments.iter_mut().chain(&mut line.answer.result) {
                *payload = secrets::hide_in_quote(payload).into();
            }
        }
        let text = match append(file, &lines) {
            Ok(text) => text,
            Err(error) => {
                self.file = Err(error);
                return;
            }
        };
        let Some(last) = lines.pop() else { return };
        if self.latest.as_ref().is_none_or(|latest| latest.seq < last.seq) {
            self.latest = Some(last);
            self.latest_bytes = text.split_inclusive('\n').next_back().map_or(0, str::len) as u64;
        }
    }

    /// Sorts the file if need be, and adds the run's facts to its last line.
    pub fn finish(self, facts: Box<RunFacts>) -> anyhow::Result<()> {
        let path = self.directory.join(NAME);
        in_directory(&self.directory, || {
            let mut file = self.file?;
            let Some(latest) = self.latest else { return Ok(()) };
            let last_start = file.stream_position()?.saturating_sub(self.latest_bytes);
            if !self.is_in_order {
                sort_by_seq(&path)?;
                file = File::options().write(true).open(&path)?;
            }
            let last_line = stored_text(&[TraceLine { run: Some(facts), ..latest }])?;
            file.write_all_at(last_line.as_bytes(), last_start)
        })
    }
}

/// Returns the text that was written.
fn append(file: &mut File, lines: &[TraceLine]) -> io::Result<String> {
    let text = stored_text(lines)?;
    file.write_all(text.as_bytes())?;
    Ok(text)
}

fn stored_text(lines: &[TraceLine]) -> io::Result<String> {
    Ok(secrets::hide(&json_lines(lines)?).into())
}

/// A trace may be large, so only the byte range of each line is held in memory.
fn sort_by_seq(path: &Path) -> io::Result<()> {
    #[derive(Deserialize)]
    struct Numbered {
        seq: u64,
    }
    let file = File::open(path)?;
    let mut ranges: Vec<(u64, Range<u64>)> = Vec::new();
    for line in BufReader::new(&file).split(b'\n') {
        let line = line?;
        let start = ranges.last().map_or(0, |(_, range)| range.end);
        let Numbered { seq } = serde_json::from_slice(&line)?;
        ranges.push((seq, start..start + line.len() as u64 + 1));
    }
    ranges.sort_by_key(|(seq, _)| *seq);
    replace_file(path, |sorted| {
        for (_, range) in ranges {
            let mut line = vec![0; (range.end - range.start) as usize];
            file.read_exact_at(&mut line, range.start)?;
            sorted.write_all(&line)?;
        }
        Ok(())
    })
}
