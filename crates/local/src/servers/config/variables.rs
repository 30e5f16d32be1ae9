//! The variables that hosts fill in.

use std::{
    collections::HashMap,
    path::{MAIN_SEPARATOR_STR, Path, PathBuf},
    sync::LazyLock,
};

use regex::{Captures, Regex};

use super::{
    hosts::{DIRECTORIES, Host, VariableSyntax, WhenUnset},
    json::Json,
};
use crate::{files::saved, servers::names::variable_name};

/// Matches a reference to a variable in any host's syntax.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"\$\{(?<both>[^{}]*)\}|\$(?<dollar>[A-Za-z_][[:word:]]*)|\{(?<braces>(?:env|file):[^{}]*)\}";
    Regex::new(pattern).expect("the pattern is fixed")
});
static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)^(?<explicit>env:)?(?<name>[A-Za-z_][[:word:]]*)(?::-(?<default>.*))?$")
        .expect("the pattern is fixed")
});

/// What a config's variables may stand for.
pub struct Variables {
    pub workspace: PathBuf,
    /// The directory that the config is in.
    directory: PathBuf,
    working_directory: PathBuf,
    environment: HashMap<String, String>,
    /// The defaults of VS Code's `inputs`.
    inputs: HashMap<String, String>,
}

/// What kind of text a reference is in.
#[derive(Clone, Copy, PartialEq)]
pub enum TextKind {
    /// A value in `env` or `headers`.
    Setting,
    /// A shell script, which has variables of its own.
    Script,
    Other,
}

/// A text with its references filled in.
#[derive(Default)]
pub struct FilledText {
    pub text: String,
    /// The environment's variables that it has used, or that its shell will.
    pub used: Vec<(String, String)>,
    pub missing: Vec<MissingValue>,
}

/// A reference that could not be filled in.
pub struct MissingValue {
    /// Empty if the reference is not to a variable.
    pub variable: String,
    pub warning: String,
}

impl FilledText {
    fn add_missing(&mut self, variable: &str, warning: String) {
        self.missing.push(MissingValue { variable: variable.into(), warning });
    }
}

impl Variables {
    /// `path` is the config's, and is absolute.
    pub fn new(path: &Path, document: &Json, working_directory: &Path, environment: HashMap<String, String>) -> Self {
        let directory = path.parent().unwrap_or(path);
        let workspace = match directory.parent() {
            Some(above) if DIRECTORIES.iter().any(|name| directory.ends_with(name)) => above,
            _ => directory,
        };
        let mut inputs = HashMap::new();
        document.visit(|keys, declared| {
            if keys.last().is_some_and(|key| key == "inputs") {
                let text = |input: &Json, key| Some(input.get(key)?.text()?.to_owned());
                inputs
                    .extend(declared.items().iter().filter_map(|input| text(input, "id").zip(text(input, "default"))));
            }
        });
        let (workspace, directory, working_directory) = (workspace.into(), directory.into(), working_directory.into());
        Variables { workspace, directory, working_directory, environment, inputs }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.environment.get(name).map(String::as_str)
    }

    pub fn fill_in(&self, text: &str, host: &Host, text_kind: TextKind) -> FilledText {
        let mut filled = FilledText::default();
        let text = REFERENCE.replace_all(text, |found: &Captures| {
            let reference = match host.syntax {
                VariableSyntax::Literal => None,
                VariableSyntax::DollarAndBraces => found.name("both"),
                VariableSyntax::Dollar => found.name("both").or(found.name("dollar")),
                VariableSyntax::Braces => found.name("braces"),
            };
            let value = reference.and_then(|reference| self.value(reference.as_str(), host, text_kind, &mut filled));
            value.unwrap_or_else(|| found[0].into())
        });
        FilledText { text: text.into(), ..filled }
    }

    /// Has each `{file:PATH}` mean the same in a copy of the config that is somewhere else.
    pub fn anchor_files(&self, text: &str) -> String {
        let anchored = REFERENCE.replace_all(text, |found: &Captures| {
            let path = found.name("braces").and_then(|reference| reference.as_str().strip_prefix("file:"));
            path.map_or_else(|| found[0].into(), |path| format!("{{file:{}}}", self.file(path).display()))
        });
        anchored.into()
    }

    pub fn expand_home(&self, text: &str) -> String {
        match (text.strip_prefix('~'), self.get("HOME")) {
            (Some(rest), Some(home)) if rest.is_empty() || rest.starts_with('/') => format!("{home}{rest}"),
            _ => text.into(),
        }
    }

    fn file(&self, path: &str) -> PathBuf {
        self.directory.join(self.expand_home(path))
    }

    /// None if the reference is to stay as it is written.
    fn value(&self, reference: &str, host: &Host, text_kind: TextKind, filled: &mut FilledText) -> Option<String> {
        if let Some(id) = reference.strip_prefix("input:") {
            return self.input(id, filled);
        }
        if let Some(path) = reference.strip_prefix("file:") {
            return self.file_contents(path, filled);
        }
        if reference.starts_with("config:") || reference.starts_with("command:") {
            filled.add_missing("", format!("only an editor can fill in ${{{reference}}}"));
        }
        if let Some(path) = self.path_variable(reference) {
            return Some(path.display().to_string());
        }
        let variable = VARIABLE.captures(reference)?;
        let (name, is_explicit) = (&variable["name"], variable.name("explicit").is_some());
        let value = self.get(name);
        if let Some(value) = value {
            filled.used.push((name.into(), value.into()));
        }
        if text_kind == TextKind::Script && !is_explicit {
            return None;
        }
        match (value, variable.name("default")) {
            (None | Some(""), Some(default)) => return Some(default.as_str().into()),
            (Some(value), _) => return Some(value.into()),
            (None, None) => filled.add_missing(name, format!("the variable {name} is not set")),
        }
        let is_empty = match host.unset {
            WhenUnset::StaysAsWritten => false,
            WhenUnset::EmptyIfExplicit => is_explicit,
            WhenUnset::EmptyInSettings => text_kind == TextKind::Setting,
        };
        if is_empty { Some(String::new()) } else { None }
    }

    fn path_variable(&self, reference: &str) -> Option<&Path> {
        Some(match reference {
            "workspaceFolder" | "workspaceRoot" | "CLAUDE_PLUGIN_ROOT" | "extensionPath" => &self.workspace,
            "workspaceFolderBasename" => self.workspace.file_name()?.as_ref(),
            "workspacePath" | "CLAUDE_PROJECT_DIR" => &self.working_directory,
            "pathSeparator" | "/" => MAIN_SEPARATOR_STR.as_ref(),
            "userHome" => self.get("HOME")?.as_ref(),
            _ => return None,
        })
    }

    fn input(&self, id: &str, filled: &mut FilledText) -> Option<String> {
        let name = format!("MCPFAULT_INPUT_{}", variable_name(id));
        let value = self.environment.get(&name).or(self.inputs.get(id)).cloned();
        match &value {
            Some(value) => filled.used.push((name, value.clone())),
            None => filled.add_missing(&name, format!("only an editor can ask for ${{input:{id}}}: set {name}")),
        }
        value
    }

    fn file_contents(&self, path: &str, filled: &mut FilledText) -> Option<String> {
        let file_contents = saved::read(&self.file(path), |text| Ok(text.trim().to_owned()));
        match &file_contents {
            Ok(file_contents) => filled.used.push((String::new(), file_contents.clone())),
            Err(error) => filled.add_missing("", format!("{error:#}")),
        }
        file_contents.ok()
    }
}
