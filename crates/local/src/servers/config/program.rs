//! A stdio server's entry.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, bail, ensure};

use super::{
    entry::EntryReader,
    json::{Json, Object},
    variables::TextKind,
};
use crate::{files::env_file, process::streams};

/// `path` is in Zed's older entries.
pub const COMMAND_KEYS: [&str; 2] = ["command", "path"];
/// `environment` is opencode's.
pub const ENVIRONMENT_KEYS: [&str; 2] = ["env", "environment"];
const SHELLS: [&str; 7] = ["sh", "bash", "zsh", "dash", "ash", "ksh", "fish"];

#[derive(Clone, Debug, PartialEq)]
pub struct StdioProgram {
    /// `command`, and then `args`.
    pub words: Vec<String>,
    /// What its `envFile` holds, and then its `env`.
    pub environment: Vec<(String, String)>,
    pub directory: Option<PathBuf>,
    /// The one of [`COMMAND_KEYS`] that the entry uses.
    key: &'static str,
    /// The command and its arguments are one list, as in opencode.
    is_one_list: bool,
}

impl StdioProgram {
    pub(super) fn read(entry: &mut EntryReader) -> anyhow::Result<StdioProgram> {
        let key = *entry.present(&COMMAND_KEYS).first().context("command: is required")?;
        let is_one_list = matches!(entry.get(key), Some(Json::List(_)));
        let mut program =
            StdioProgram { words: Vec::new(), environment: Vec::new(), directory: None, key, is_one_list };
        program.read_environment(entry)?;
        program.read_directory(entry)?;
        program.read_words(entry)?;
        Ok(program)
    }

    pub fn command(&self) -> Command {
        let mut command = streams::command(&self.words, &self.environment);
        if let Some(directory) = &self.directory {
            command.current_dir(directory);
        }
        command
    }

    /// The members of an entry that starts its command by way of `ours`.
    pub(super) fn members_behind(&self, ours: &[String]) -> Object {
        let words = [ours, &self.words].concat();
        if self.is_one_list {
            return Object::from([(self.key.into(), Json::list(&words))]);
        }
        Object::from([(self.key.into(), Json::Text(words[0].clone())), ("args".into(), Json::list(&words[1..]))])
    }

    fn read_environment(&mut self, entry: &mut EntryReader) -> anyhow::Result<()> {
        if let Some(path) = entry.text("envFile")? {
            let path = entry.variables.workspace.join(path);
            // The copy of the config is somewhere else.
            entry.set("envFile", Json::Text(path.display().to_string()));
            let file = env_file::read(&path).context("envFile")?;
            self.environment = file.variables;
            entry.used.push((String::new(), file.text));
        }
        for key in ENVIRONMENT_KEYS {
            for (name, mut value) in entry.pairs(key)? {
                if entry.host.extends_path && name == "PATH" {
                    value = format!("{}:{value}", entry.variables.get("PATH").unwrap_or_default());
                }
                self.environment.push((name, value));
            }
        }
        Ok(())
    }

    fn read_directory(&mut self, entry: &mut EntryReader) -> anyhow::Result<()> {
        let written = entry.text("cwd")?.filter(|directory| !directory.is_empty());
        self.directory = written.map(|directory| expand_home(entry, &directory).into());
        if entry.host.starts_in_workspace {
            let workspace = &entry.variables.workspace;
            self.directory = Some(match &self.directory {
                Some(inside) => workspace.join(inside),
                None => workspace.clone(),
            });
        }
        if let Some(directory) = &self.directory {
            entry.set("cwd", Json::Text(directory.display().to_string()));
        }
        Ok(())
    }

    fn read_words(&mut self, entry: &mut EntryReader) -> anyhow::Result<()> {
        let (used_before, missing_before) = (entry.used.len(), entry.missing.len());
        let mut has_a_script = false;
        for (location, value) in self.written_words(entry)? {
            let text_kind = if next_word_is_a_script(&self.words) { TextKind::Script } else { TextKind::Other };
            has_a_script |= text_kind == TextKind::Script;
            let word = entry.fill_in(&location, &value, text_kind)?;
            self.words.push(expand_home(entry, &word));
        }
        ensure!(self.words.first().is_some_and(|program| !program.trim().is_empty()), "{}: is required", self.key);
        self.split_command();
        // A command such as `mcp-remote` fills in its own variables.
        let missing = entry.missing.split_off(missing_before);
        entry.missing.extend(missing.into_iter().filter(|missing| !self.sets(&missing.variable)));
        if has_a_script {
            self.add_to_env(entry.used[used_before..].into(), entry);
        }
        Ok(())
    }

    /// The command and its arguments as they are written, each with its location in the entry.
    fn written_words(&self, entry: &EntryReader) -> anyhow::Result<Vec<(String, Json)>> {
        let mut words = Vec::new();
        for key in [self.key, "args"] {
            match entry.get(key) {
                Some(Json::List(_)) if key == "args" && self.is_one_list => bail!("args: cannot follow a list"),
                Some(Json::List(items)) => {
                    words.extend(items.iter().enumerate().map(|(at, item)| (format!("{key}[{at}]"), item.clone())));
                }
                Some(_) if key == "args" => bail!("args: must be a list, with one item for each argument"),
                Some(command) => words.push((key.into(), command.clone())),
                None => {}
            }
        }
        Ok(words)
    }

    /// Cursor takes a whole command line as the command.
    fn split_command(&mut self) {
        let [line] = &self.words[..] else { return };
        let is_a_file = self.directory.as_deref().unwrap_or("".as_ref()).join(line).exists();
        if !is_a_file && line.contains(' ') {
            self.words = shlex::split(line).unwrap_or(self.words.clone());
        }
    }

    fn sets(&self, variable: &str) -> bool {
        self.environment.iter().any(|(name, _)| name == variable)
    }

    /// A client gives a server few of its own variables. So those that the host would have put into a script go into `env`,
    /// for its shell to find.
    fn add_to_env(&self, variables: Vec<(String, String)>, entry: &mut EntryReader) {
        for (name, value) in variables.into_iter().filter(|(name, _)| !name.is_empty() && !self.sets(name)) {
            let key = if self.is_one_list { "environment" } else { "env" };
            let mut members = match entry.get(key) {
                Some(Json::Object(members)) => members.clone(),
                _ => Object::new(),
            };
            members.insert(name, Json::Text(value));
            entry.set(key, Json::Object(members));
        }
    }
}

fn expand_home(entry: &EntryReader, text: &str) -> String {
    if entry.host.expands_home { entry.variables.expand_home(text) } else { text.into() }
}

/// Whether these words end as `sh -c` or `bash -o pipefail -lc` does.
fn next_word_is_a_script(words: &[String]) -> bool {
    let Some((flag, before)) = words.split_last() else { return false };
    let is_a_shell = |word: &String| SHELLS.iter().any(|shell| Path::new(word).ends_with(shell));
    flag.starts_with('-') && !flag.starts_with("--") && flag.contains('c') && before.iter().any(is_a_shell)
}
