//! Where a sweep keeps its recording. That holds the tools' results, so it is not in `--out`, which people pass around.

use std::{
    env,
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use mcpfault_protocol::digest::HashKey;

const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// The path for the sweep in this `--out`, in a directory that only this user can enter. Old recordings there are removed.
pub fn path_for(out: &Path) -> anyhow::Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = cache
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("there is no home directory: set XDG_CACHE_HOME")?;
    let directory = cache.join("mcpfault/sweeps");
    let made = DirBuilder::new().recursive(true).mode(0o700).create(&directory).and_then(|()| fs::read_dir(&directory));
    let entries =
        made.with_context(|| format!("cannot keep a recording in {}: set XDG_CACHE_HOME", directory.display()))?;
    for entry in entries.flatten() {
        let age = entry.metadata().and_then(|file| file.modified()).ok().and_then(|changed| changed.elapsed().ok());
        if age.is_some_and(|age| age > KEPT_FOR) {
            _ = fs::remove_file(entry.path());
        }
    }
    let name = HashKey::from_seed(0).digest(&[out.canonicalize()?.as_os_str().as_encoded_bytes()]);
    Ok(directory.join(format!("{name:?}.recording")))
}
