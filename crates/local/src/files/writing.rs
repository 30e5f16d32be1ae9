//! Writes the files of `--out`, so that a reader never finds half of one.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::Context;
use serde::Serialize;

/// Makes the directory, and names it in any error.
pub fn in_directory<T>(path: &Path, write: impl FnOnce() -> io::Result<T>) -> anyhow::Result<T> {
    fs::create_dir_all(path)
        .and_then(|()| write())
        .with_context(|| format!("--out: cannot write to {}", path.display()))
}

pub fn json_lines(lines: &[impl Serialize]) -> io::Result<String> {
    lines.iter().map(|line| Ok(serde_json::to_string(line)? + "\n")).collect()
}

/// Where [`replace_file`] writes first. A kill may leave it behind.
pub fn partial_file(path: &Path) -> PathBuf {
    path.with_added_extension("partial")
}

/// Replaces a file atomically: a reader finds the old file or the new one, and never a part of either.
pub fn replace_file(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let partial = partial_file(path);
    let mut file = BufWriter::new(File::create(&partial)?);
    let replaced = write(&mut file).and_then(|()| file.flush()).and_then(|()| fs::rename(&partial, path));
    if replaced.is_err() {
        _ = fs::remove_file(&partial);
    }
    replaced
}

pub fn remove_if_present(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}
