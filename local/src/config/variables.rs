//! The `${...}` that hosts fill in.

use std::{
    collections::HashMap,
    path::{MAIN_SEPARATOR_STR, Path, PathBuf},
    sync::LazyLock,
};

use anyhow::{Context, bail};
use regex::Regex;

use super::json::Json;
use crate::names::variable_name;

static REFERENCE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$\{([^{}]*)\}").expect("the pattern is fixed"));
static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?s)^(?:env:)?([A-Za-z_]\w*)(?::-(.*))?$").expect("the pattern is fixed"));

/// An editor keeps its config in one of these, inside the workspace.
const EDITOR_DIRECTORIES: [&str; 2] = [".vscode", ".cursor"];

pub struct Variables {
    pub workspace: PathBuf,
    environment: HashMap<String, String>,
    /// The defaults of VS Code's `inputs`.
    inputs: HashMap<String, String>,
}

impl Variables {
    /// `path` is absolute.
    pub fn new(path: &Path, document: &Json, environment: HashMap<String, String>) -> Variables {
        let directory = path.parent().unwrap_or(path);
        let is_an_editors = EDITOR_DIRECTORIES.iter().any(|name| directory.ends_with(name));
        let workspace = directory.parent().filter(|_| is_an_editors).unwrap_or(directory).into();
        let mut inputs = HashMap::new();
        if let Some(Json::List(declared)) = document.get("inputs").or_else(|| document.get("mcp")?.get("inputs")) {
            let text = |input: &Json, key| Some(input.get(key)?.text()?.to_owned());
            inputs.extend(declared.iter().filter_map(|input| text(input, "id").zip(text(input, "default"))));
        }
        Variables { workspace, environment, inputs }
    }

    /// `servers_own`: the names in the server's `env`. A command such as `mcp-remote` fills those in by itself.
    pub fn fill_in(&self, text: &str, servers_own: &[String]) -> anyhow::Result<String> {
        let mut filled = String::new();
        let mut copied = 0;
        for reference in REFERENCE.captures_iter(text) {
            let whole = reference.get_match();
            let value = self.value(&reference[1], servers_own)?;
            filled += &text[copied..whole.start()];
            filled += value.as_deref().unwrap_or(whole.as_str());
            copied = whole.end();
        }
        Ok(filled + &text[copied..])
    }

    /// None for one that is not ours to fill in.
    fn value(&self, reference: &str, servers_own: &[String]) -> anyhow::Result<Option<String>> {
        if let Some(id) = reference.strip_prefix("input:") {
            let name = format!("MCPFAULT_INPUT_{}", variable_name(id));
            let value = self.environment.get(&name).or(self.inputs.get(id)).cloned();
            return value.map(Some).with_context(|| format!("only an editor can ask for ${{input:{id}}}: set {name}"));
        }
        let reference = match reference {
            "workspaceFolder" | "workspaceRoot" => return Ok(Some(self.workspace.display().to_string())),
            "workspaceFolderBasename" => return Ok(self.workspace.file_name().map(|name| name.display().to_string())),
            "pathSeparator" | "/" => return Ok(Some(MAIN_SEPARATOR_STR.into())),
            "userHome" => "HOME",
            other => other,
        };
        let Some(variable) = VARIABLE.captures(reference) else { return Ok(None) };
        let name = &variable[1];
        match (self.environment.get(name), variable.get(2)) {
            (Some(value), None) => Ok(Some(value.clone())),
            (Some(value), Some(_)) if !value.is_empty() => Ok(Some(value.clone())),
            _ if servers_own.iter().any(|own| own == name) => Ok(None),
            (_, Some(default)) => Ok(Some(default.as_str().into())),
            (None, None) => bail!("the variable {name} is not set"),
        }
    }
}
