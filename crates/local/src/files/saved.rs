//! Reads the files that a run left in its `--out`.

use std::{
    collections::HashSet,
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
};

use anyhow::{Context, ensure};
use mcpfault_analysis::{
    report::Report,
    saved::parse_report,
    trace::{self, TraceLine},
};
use mcpfault_crds::file;
use mcpfault_wire::json;

const MAX_BYTES: u64 = 1 << 30;

pub fn read_report(path: &Path) -> anyhow::Result<Report> {
    read(path, |text| Ok(parse_report(text)?))
}

/// For a trace that a run of ours has just finished.
pub fn read_whole_trace(path: &Path) -> anyhow::Result<Vec<TraceLine>> {
    read(path, |text| Ok(trace::json_lines(text, |_| None)?))
}

/// The lines that the report's evidence names, from a trace of any length. A missing file gives no lines.
pub fn evidence(path: &Path, report: &Report, warn: impl Fn(&str)) -> anyhow::Result<Vec<TraceLine>> {
    let wanted: HashSet<u64> =
        report.checks.iter().flat_map(|check| &check.evidence).flat_map(|case| &case.calls).copied().collect();
    let Ok(file) = File::open(path) else { return Ok(Vec::new()) };
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let mut file = BufReader::new(file);
    let mut lines = Vec::new();
    for number in 1.. {
        let mut bytes = Vec::new();
        file.read_until(b'\n', &mut bytes).with_context(|| path.display().to_string())?;
        let bytes = whole_lines(path, &bytes, &warn);
        if bytes.is_empty() || lines.len() == wanted.len() {
            break;
        }
        let parse = || {
            let text = file::decode(bytes)?;
            trace::json_lines::<TraceLine>(&text, |_| None).map_err(|bad| anyhow::anyhow!(bad.problem))
        };
        let line = parse().with_context(|| format!("{}: line {number}", path.display()))?;
        lines.extend(line.into_iter().filter(|line| wanted.contains(&line.seq)));
    }
    Ok(lines)
}

/// As `read`, for a trace whose run may have been killed while it wrote.
pub fn read_trace<T>(
    path: &Path,
    warn: impl Fn(&str),
    parse: impl FnOnce(&str) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let read = || parse(&file::decode(whole_lines(path, &read_bytes(path)?, warn))?);
    read().with_context(|| path.display().to_string())
}

/// Drops a last line that stops in the middle, and warns of it.
fn whole_lines<'a>(path: &Path, bytes: &'a [u8], warn: impl Fn(&str)) -> &'a [u8] {
    let last_start = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
    let (whole, last) = bytes.split_at(last_start);
    if last.starts_with(b"{") && json::is_truncated(last) {
        warn(&format!("the last line of {} is half written, and is left out", path.display()));
        return whole;
    }
    bytes
}

fn read_bytes(path: &Path) -> anyhow::Result<Vec<u8>> {
    ensure!(std::fs::metadata(path)?.len() <= MAX_BYTES, "it is larger than 1 GiB");
    Ok(std::fs::read(path)?)
}

/// Reads a text file and parses it. Any error starts with the file's path.
pub fn read<T>(path: &Path, parse: impl FnOnce(&str) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let read = || parse(&file::decode(&read_bytes(path)?)?);
    read().with_context(|| path.display().to_string())
}
