//! The files that an agent is likely made of, to tell whether it has changed since a sweep was interrupted.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf, absolute},
    time::SystemTime,
};

use ignore::WalkBuilder;
use serde::{Deserialize, Serialize};

const CODE: &[&str] =
    &["py", "js", "mjs", "cjs", "jsx", "ts", "mts", "cts", "tsx", "go", "rs", "rb", "java", "kt", "cs", "php", "sh"];
/// A file of these kinds may be a prompt or a setting, or else the task's own data.
const TEXT: &[&str] = &["md", "txt", "json", "yaml", "yml", "toml", "prompt", "j2", "jinja"];
const NOT_THE_AGENTS: &[&str] = &["node_modules", "target", "venv", "site-packages", "__pycache__"];
/// For each directory that is searched.
const MAX_ENTRIES: usize = 10_000;

/// Each file's size and time of change. A file that is new counts for nothing, until an old one is changed to use it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct AgentFiles(BTreeMap<PathBuf, Stamp>);

type Stamp = (u64, SystemTime);

impl AgentFiles {
    /// Those that the command names, and the code and text under the working directory and beside each script that it names.
    pub fn find(command: &[String], own_files: &[&Path]) -> AgentFiles {
        let parts = command.iter().flat_map(|word| word.split([' ', '=', '"', '\'', ';']).chain([word.as_str()]));
        let mut files = BTreeSet::from_iter(parts.filter_map(|part| absolute(part).ok()).filter(|path| path.is_file()));
        let beside_scripts =
            files.iter().filter(|path| is_of(CODE, path)).filter_map(|script| Some(script.parent()?.to_owned()));
        let directories = BTreeSet::from_iter(beside_scripts.chain(absolute(".")));
        for directory in directories {
            let mut walk = WalkBuilder::new(directory);
            walk.filter_entry(|entry| {
                let is_a_sweeps = entry.file_type().is_some_and(|kind| kind.is_dir())
                    && entry.path().join(crate::results::FILE).exists();
                entry.depth() == 0 || !(is_a_sweeps || NOT_THE_AGENTS.iter().any(|name| entry.file_name() == *name))
            });
            let entries = walk.build().take(MAX_ENTRIES).flatten().map(|entry| entry.into_path());
            files.extend(entries.filter(|path| is_of(CODE, path) || is_of(TEXT, path)));
        }
        let own_files = Vec::from_iter(own_files.iter().filter_map(|path| absolute(path).ok()));
        // A path that is not UTF-8 cannot be stored.
        files.retain(|path| {
            path.to_str().is_some() && (is_of(CODE, path) || !own_files.iter().any(|own| path.starts_with(own)))
        });
        AgentFiles(files.into_iter().filter_map(|path| Some((path.clone(), stamp(&path)?))).collect())
    }

    /// For just after a run. What has changed meanwhile, and is no code, is the task's data.
    pub fn forget_data(&mut self) {
        self.0.retain(|path, then| is_of(CODE, path) || stamp(path) == Some(*then));
    }

    pub fn first_changed(&self) -> Option<&Path> {
        self.0.iter().find(|(path, then)| stamp(path) != Some(**then)).map(|(path, _)| path.as_path())
    }
}

fn is_of(extensions: &[&str], path: &Path) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|extension| own == *extension))
}

fn stamp(path: &Path) -> Option<Stamp> {
    let file = path.metadata().ok()?;
    Some((file.len(), file.modified().ok()?))
}
