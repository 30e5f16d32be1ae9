//! The servers of a local run as the user has named them, and checks on an agent's command that uses them.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::ensure;

use crate::frontend::Frontend;

/// In a command, this stands for the path of the config's copy.
pub const CONFIG_MARK: &str = "{config}";

/// What is going to be behind the proxies. With stand-ins, the agent has no way to start a real server.
#[derive(Clone, Copy, PartialEq)]
pub enum Answerer {
    RealServers,
    RecordingStandIns,
    ReplayingStandIns,
}

#[derive(Clone)]
pub struct ServerOptions {
    /// `--config`.
    pub config: Option<PathBuf>,
    /// Each `--upstream`, as `[NAME=]URL`.
    pub urls: Vec<String>,
    /// Each `--model-api`, as `MAKER[=URL]`.
    pub model_apis: Vec<String>,
    /// Each `--listen`. They go to the HTTP servers in order and then to the models' APIs, as far as they reach.
    pub listen: Vec<SocketAddr>,
    pub answerer: Answerer,
    pub frontend: &'static dyn Frontend,
}

impl ServerOptions {
    /// The flags, as they would be typed again.
    pub fn words(&self) -> Vec<String> {
        let config = self.config.iter().flat_map(|path| ["--config".into(), path.display().to_string()]);
        let urls = self.urls.iter().flat_map(|url| ["--upstream".into(), url.clone()]);
        let addresses = self.listen.iter().flat_map(|address| ["--listen".into(), address.to_string()]);
        let apis = self.model_apis.iter().flat_map(|api| ["--model-api".into(), api.clone()]);
        config.chain(urls).chain(apis).chain(addresses).collect()
    }

    /// The config's text, for telling whether it has changed. Empty if there is no config.
    pub fn config_text(&self) -> String {
        let bytes = self.config.as_ref().and_then(|path| std::fs::read(path).ok());
        bytes.unwrap_or_default().escape_ascii().to_string()
    }

    /// Catches the usual slips in an agent's command.
    pub fn check_command(&self, command: &[String]) -> anyhow::Result<()> {
        let is_quoted_whole = matches!(command, [word] if word.contains(' ') && !Path::new(word).exists());
        ensure!(!is_quoted_whole, "the command is one word with spaces in it: give it with no quotes around it");
        self.check_use_of_config(command)
    }

    /// `command` is a command's words, or the scripts of several agents.
    pub fn check_use_of_config(&self, command: &[String]) -> anyhow::Result<()> {
        let has_the_mark = command.iter().any(|word| word.contains(CONFIG_MARK));
        ensure!(self.config.is_some() || !has_the_mark, "the command has {CONFIG_MARK}, and there is no --config");
        let names_the_original = |word: &String| {
            let mut parts = word.split([' ', '=']).chain([word.as_str()]);
            parts.any(|part| self.config.as_deref() == Some(Path::new(part)))
        };
        if !has_the_mark && command.iter().any(names_the_original) {
            self.frontend.warn(&format!(
                "the command names the config itself, and would go past mcpfault: write {CONFIG_MARK} in its place"
            ));
        }
        Ok(())
    }
}
