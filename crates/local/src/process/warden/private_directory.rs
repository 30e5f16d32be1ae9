//! A temporary directory that only this user can enter, for what holds keys.

use std::{
    fs::{self, DirEntry, File, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use tempfile::TempDir;

use super::Mark;

const PREFIX: &str = "mcpfault-";
/// It tells the directory from one of the user's, and says whose warden is to remove it.
const MARK_FILE: &str = ".warden";

/// It is removed when it is dropped, or else by the warden. If that was killed too, the next warden does it.
pub struct PrivateDirectory {
    directory: TempDir,
    /// Shows that its run is alive.
    _lock: File,
}

impl PrivateDirectory {
    pub(super) fn new(mark: Mark) -> io::Result<PrivateDirectory> {
        let directory = tempfile::Builder::new().prefix(PREFIX).permissions(Permissions::from_mode(0o700)).tempdir()?;
        let lock = File::open(directory.path())?;
        // Where there are no locks, no other warden can take one either.
        _ = lock.lock();
        fs::write(directory.path().join(MARK_FILE), mark.to_string())?;
        Ok(PrivateDirectory { directory, _lock: lock })
    }

    pub fn path(&self) -> &Path {
        self.directory.path()
    }
}

pub(super) fn remove_marked(temp_dir: &Path, mark: Mark) {
    for (path, its_mark) in private_directories_in(temp_dir) {
        if its_mark == mark {
            _ = fs::remove_dir_all(path);
        }
    }
}

/// Removes the directories that no live run has locked.
pub(super) fn remove_abandoned(temp_dir: &Path) {
    for (path, _) in private_directories_in(temp_dir) {
        if File::open(&path).is_ok_and(|directory| directory.try_lock().is_ok()) {
            _ = fs::remove_dir_all(path);
        }
    }
}

/// Lists this user's private directories, each with its mark.
fn private_directories_in(temp_dir: &Path) -> impl Iterator<Item = (PathBuf, Mark)> {
    let is_ours = |entry: &DirEntry| {
        entry.file_name().to_string_lossy().starts_with(PREFIX)
            && entry.metadata().is_ok_and(|file| file.is_dir() && file.uid() == rustix::process::geteuid().as_raw())
    };
    fs::read_dir(temp_dir).into_iter().flatten().flatten().filter(is_ours).filter_map(|entry| {
        let mark = fs::read_to_string(entry.path().join(MARK_FILE)).ok()?.parse().ok()?;
        Some((entry.path(), mark))
    })
}
