//! `trace.jsonl`, written as the run goes: each call when it ends, and all in the order of their start once the run is over.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Seek, Write},
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use mcpfault_analysis::trace::{Line, RunFacts};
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
    latest: Option<Line>,
    /// How long its line is now.
    latest_bytes: u64,
}

impl TraceFile {
    pub fn create(directory: &Path) -> anyhow::Result<TraceFile> {
        _ = fs::remove_file(partial_file(&directory.join(NAME)));
        let file = in_directory(directory, || File::create(directory.join(NAME)))?;
        Ok(TraceFile::new(directory, Ok(file)))
    }

    /// For a run that is under way, and is to go on: it drops its lines, and gives this error at the end.
    pub fn failed(directory: &Path, error: anyhow::Error) -> TraceFile {
        TraceFile::new(directory, Err(io::Error::other(error.root_cause().to_string())))
    }

    fn new(directory: &Path, file: io::Result<File>) -> TraceFile {
        TraceFile { directory: directory.into(), file, is_in_order: true, latest: None, latest_bytes: 0 }
    }

    pub fn add(&mut self, mut lines: Vec<Line>) {
        lines.sort_by_key(|line| line.seq);
        let (Ok(file), Some(first)) = (&mut self.file, lines.first()) else { return };
        self.is_in_order &= self.latest.as_ref().is_none_or(|latest| latest.seq < first.seq);
        for line in &mut lines {
            for payload in line.call.arguments.iter_mut().chain(&mut line.answer.result) {
                *payload = secrets::hide_in_quote(payload).into();
            }
        }
        let text = match stored_text(&lines).and_then(|text| file.write_all(text.as_bytes()).map(|()| text)) {
            Ok(text) => text,
            Err(error) => return self.file = Err(error),
        };
        let Some(last) = lines.pop() else { return };
        if self.latest.as_ref().is_none_or(|latest| latest.seq < last.seq) {
            self.latest = Some(last);
            self.latest_bytes = text.split_inclusive('\n').next_back().map_or(0, str::len) as u64;
        }
    }

    pub fn finish(self, facts: Box<RunFacts>) -> anyhow::Result<()> {
        let path = self.directory.join(NAME);
        in_directory(&self.directory, || {
            let (mut file, Some(latest)) = (self.file?, self.latest) else { return Ok(()) };
            let last_start = file.stream_position()?.saturating_sub(self.latest_bytes);
            if !self.is_in_order {
                sort_by_seq(&path)?;
                file = File::options().write(true).open(&path)?;
            }
            file.write_all_at(stored_text(&[Line { run: Some(facts), ..latest }])?.as_bytes(), last_start)
        })
    }
}

fn stored_text(lines: &[Line]) -> io::Result<String> {
    Ok(secrets::hide(&json_lines(lines)?).into())
}

/// Only the places of the lines are held in memory.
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
