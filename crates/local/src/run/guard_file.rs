//! Keeps the guard of a `wrap` for the next one.
//!
//! A host starts its server anew after a disconnect, and some do for every call. The retry of a hidden write then comes to
//! another process of ours. The file holds hashes and no reply, so that process refuses the write where it would have replayed.

use std::{
    fs::{self, DirBuilder},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use mcpfault_protocol::{
    digest::HashKey,
    hidden::{HiddenWrite, MAX_AFTER_RUN, Protection, WriteStatus},
    time::Time,
};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::files::writing::replace_file;

/// The writes that a run still guards.
#[derive(Clone, Serialize, Deserialize)]
pub struct GuardedWrites {
    /// The key that the writes were hashed with.
    pub(crate) key: HashKey,
    pub(crate) writes: Vec<HiddenWrite>,
    /// The time at which each write's `age` and `lasts` were measured.
    at: Time,
}

impl GuardedWrites {
    /// `window` is how long to guard a write that has no expiry yet, because its agent is still waiting.
    pub(crate) fn new(key: HashKey, mut writes: Vec<HiddenWrite>, window: Duration, at: Time) -> GuardedWrites {
        writes.retain(|write| {
            write.protection == Protection::Full && !matches!(write.status, WriteStatus::Failed { .. })
        });
        for write in &mut writes {
            write.lasts = Some(write.lasts.unwrap_or(window).min(MAX_AFTER_RUN));
            write.status = if matches!(write.status, WriteStatus::Ran { .. }) {
                WriteStatus::Ran { reply: None }
            } else {
                WriteStatus::Unknown
            };
        }
        GuardedWrites { key, writes, at }
    }

    pub fn is_empty(&self) -> bool {
        self.writes.is_empty()
    }

    /// The ids change whenever a write is hidden or released, so they show when to save again.
    pub fn ids(&self) -> Vec<u64> {
        self.writes.iter().map(|write| write.id).collect()
    }

    fn aged_to(mut self, now: Time) -> GuardedWrites {
        let passed = now - self.at;
        for write in &mut self.writes {
            write.age += passed;
            write.lasts = write.lasts.and_then(|lasts| lasts.checked_sub(passed));
        }
        self.writes.retain(|write| write.lasts.is_some());
        GuardedWrites { at: now, ..self }
    }
}

/// This process's file, among those of every start of the same command. Several may be running, as in two windows of an IDE.
pub struct GuardFile {
    directory: PathBuf,
    path: PathBuf,
    /// Every start hashes with this key, so that each can take on the others' writes.
    key: HashKey,
}

impl GuardFile {
    /// The directory is shared by every start with this working directory and these arguments. Only this user can read
    /// it.
    pub fn of_this_command() -> io::Result<GuardFile> {
        let words: Vec<_> = std::env::args_os().skip(1).chain([std::env::current_dir()?.into()]).collect();
        let name = HashKey::from_seed(0).digest(&Vec::from_iter(words.iter().map(|word| word.as_encoded_bytes())));
        let home = std::env::home_dir().ok_or(io::Error::other("there is no home directory"))?;
        let directory = home.join(format!(".cache/mcpfault/guard-{name:?}"));
        DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
        let path = directory.join(format!("{:016x}.json", getrandom::u64()?));
        Ok(GuardFile { key: read_or_create_key(&directory)?, directory, path })
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// What the other starts still guard. It removes the files of those whose writes have all expired.
    pub fn read(&self) -> GuardedWrites {
        let now = Time::now();
        let mut writes = Vec::new();
        let Ok(entries) = fs::read_dir(&self.directory) else {
            return GuardedWrites { key: self.key, writes, at: now };
        };
        for entry in entries.flatten() {
            let path = entry.path();
            let Ok(bytes) = fs::read(&path) else { continue };
            let Ok(stored) = serde_json::from_slice::<GuardedWrites>(&bytes) else { continue };
            let guarded = stored.aged_to(now);
            if guarded.is_empty() {
                _ = fs::remove_file(path);
            } else if guarded.key == self.key {
                writes.extend(guarded.writes);
            }
        }
        GuardedWrites { key: self.key, writes, at: now }
    }

    pub fn write(&self, guarded: &GuardedWrites) -> io::Result<()> {
        if guarded.is_empty() && !self.path.exists() {
            return Ok(());
        }
        replace_file(&self.path, |file| Ok(serde_json::to_writer(file, guarded)?))
    }
}

/// If two processes create the key at once, both use the first one's.
fn read_or_create_key(directory: &Path) -> io::Result<HashKey> {
    let path = directory.join("key");
    if !path.exists() {
        let mut key = [0; 16];
        getrandom::fill(&mut key)?;
        let mut file = NamedTempFile::new_in(directory)?;
        file.write_all(&key)?;
        _ = file.persist_noclobber(&path);
    }
    let key = fs::read(&path)?.try_into();
    key.map(HashKey).map_err(|_| io::Error::other(format!("{} is damaged: remove it", path.display())))
}
