//! Where a sweep keeps its recording. That holds the tools' results, so it is not in `--out`, which people pass around.

use std::{
    env,
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use mcpfault_protocol::digest::HashKey;

const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// The path for the sweep in this `--out`, in a directory that only this user can enter. Old recordings there are removed.
pub fn path_for(out: &Path) -> io::Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let in_the_cache =
        cache.or_else(|| Some(env::home_dir()?.join(".cache"))).map(|cache| cache.join("mcpfault/sweeps"));
    let make = |directory: &Path| DirBuilder::new().recursive(true).mode(0o700).create(directory);
    // A container's user may have no home to write to.
    let directory = in_the_cache.filter(|directory| make(directory).is_ok()).unwrap_or(out.join(".private"));
    make(&directory)?;
    for entry in fs::read_dir(&directory)?.flatten() {
        // Another sweep may have just removed it.
        let changed = entry.metadata().and_then(|file| file.modified());
        if changed.is_ok_and(|changed| changed.elapsed().unwrap_or_default() > KEPT_FOR) {
            _ = fs::remove_file(entry.path());
        }
    }
    let name = HashKey::from_seed(0).digest(&[out.canonicalize()?.as_os_str().as_encoded_bytes()]);
    Ok(directory.join(format!("{name:?}.recording")))
}
