//! Keeps the guard of a `wrap` for the next one.
//!
//! A host starts its server anew after a disconnect, and some do for every call. The retry of a hidden write then comes to
//! another process of ours. The file holds hashes and no reply, so that process refuses the write where it would have replayed.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use mcpfault_protocol::{
    digest::HashKey,
    hidden::{Fate, HiddenWrite, MAX_AFTER_RUN, Protection},
    time::Time,
};
use serde::{Deserialize, Serialize};

use crate::trace_file::replace_file;

/// The writes that a run still guards.
#[derive(Clone, Serialize, Deserialize)]
pub struct Guarded {
    /// That of their hashes.
    pub(crate) key: HashKey,
    pub(crate) writes: Vec<HiddenWrite>,
    /// When their ages were true.
    at: Time,
}

impl Guarded {
    /// `window` is for a write whose agent is still waiting.
    pub(crate) fn new(key: HashKey, mut writes: Vec<HiddenWrite>, window: Duration, at: Time) -> Guarded {
        writes.retain(|write| write.protection == Protection::Full && !matches!(write.fate, Fate::Failed { .. }));
        for write in &mut writes {
            write.lasts = Some(write.lasts.unwrap_or(window).min(MAX_AFTER_RUN));
            write.fate = if matches!(write.fate, Fate::Ran { .. }) { Fate::Ran { reply: None } } else { Fate::Unknown };
        }
        Guarded { key, writes, at }
    }

    pub(crate) fn aged_to(mut self, now: Time) -> Guarded {
        let passed = now - self.at;
        for write in &mut self.writes {
            write.age += passed;
            write.lasts = write.lasts.and_then(|lasts| lasts.checked_sub(passed));
        }
        self.writes.retain(|write| write.lasts.is_some());
        Guarded { at: now, ..self }
    }
}

/// In a directory that only this user can enter.
pub struct GuardFile(PathBuf);

impl GuardFile {
    /// The same for every start of ours that has this working directory and these arguments. None with no home directory.
    pub fn of_this_command() -> Option<GuardFile> {
        let words: Vec<_> = std::env::args_os().skip(1).chain([std::env::current_dir().ok()?.into()]).collect();
        let name = HashKey::from_seed(0).digest(&Vec::from_iter(words.iter().map(|word| word.as_encoded_bytes())));
        Some(GuardFile(std::env::home_dir()?.join(format!(".cache/mcpfault/guard-{name:?}.json"))))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn read(&self) -> Option<Guarded> {
        let guarded: Guarded = serde_json::from_slice(&fs::read(&self.0).ok()?).ok()?;
        Some(guarded.aged_to(Time::now())).filter(|guarded| !guarded.writes.is_empty())
    }

    /// Also removes the files of any command whose writes have all expired.
    pub fn write(&self, guarded: &Guarded) -> io::Result<()> {
        let Some(directory) = self.0.parent() else { return Ok(()) };
        for file in fs::read_dir(directory).into_iter().flatten().flatten() {
            let age = file.metadata().and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
            if age.is_some_and(|age| age > MAX_AFTER_RUN) {
                _ = fs::remove_file(file.path());
            }
        }
        if guarded.writes.is_empty() {
            return Ok(());
        }
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        replace_file(&self.0, |file| Ok(serde_json::to_writer(file, guarded)?))
    }
}
