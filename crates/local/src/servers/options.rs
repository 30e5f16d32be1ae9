//! The servers of a local run as the person has named them, and what is said about them before the run starts.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::ensure;
use futures::future::join_all;
use mcpfault_crds::file::Manifest;

use crate::{
    frontend::Frontend,
    secrets::without_keys,
    servers::{
        upstream::Upstream,
        upstreams::{CONFIG_MARK, Upstreams, Wanted},
    },
};

pub struct ServerOptions {
    /// `--config`.
    pub config: Option<PathBuf>,
    /// Each `--upstream`, as `[NAME=]URL`.
    pub urls: Vec<String>,
    /// Each `--listen`.
    pub listen: Vec<SocketAddr>,
    pub frontend: &'static dyn Frontend,
}

impl ServerOptions {
    /// As they would be typed again.
    pub fn words(&self) -> Vec<String> {
        let config = self.config.iter().flat_map(|path| ["--config".into(), path.display().to_string()]);
        let urls = self.urls.iter().flat_map(|url| ["--upstream".into(), url.clone()]);
        let addresses = self.listen.iter().flat_map(|address| ["--listen".into(), address.to_string()]);
        config.chain(urls).chain(addresses).collect()
    }

    /// For telling whether it has changed. Empty if there is none.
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

    /// `by_hand`: there is no command.
    pub async fn open(&self, manifest: Option<&Manifest>, by_hand: bool) -> anyhow::Result<Upstreams> {
        let config = self.config.as_deref();
        Upstreams::open(Wanted { urls: &self.urls, config, listen: &self.listen, manifest, by_hand }).await
    }

    /// The same, with a warning for whatever may be amiss.
    pub async fn open_and_warn(&self, manifest: Option<&Manifest>, by_hand: bool) -> anyhow::Result<Upstreams> {
        let upstreams = self.open(manifest, by_hand).await?;
        for warning in upstreams.all_warnings().chain(&self.unreachable(&upstreams.all).await) {
            self.frontend.warn(warning);
        }
        Ok(upstreams)
    }

    /// Says so of each server that cannot be reached.
    pub async fn unreachable(&self, upstreams: &[Upstream]) -> Vec<String> {
        let probe = async |(place, upstream): (usize, &Upstream)| {
            let kind = if place < self.urls.len() { "--upstream" } else { "server" };
            let error = upstream.probe().await.err()?;
            Some(format!("the {kind} named {} cannot be reached: {error}", upstream.name))
        };
        join_all(upstreams.iter().enumerate().map(probe)).await.into_iter().flatten().collect()
    }

    /// Says where the agent is to connect.
    pub fn announce(&self, upstreams: &Upstreams, by_hand: bool) {
        if let Some(copy) = upstreams.config().filter(|_| by_hand) {
            self.frontend.tell(&format!("give the agent this copy of its config: {copy}"));
        }
        for upstream in &upstreams.all {
            let Some(url) = upstream.proxy_url() else { continue };
            let shown = without_keys(url);
            if by_hand && shown != url {
                self.frontend.tell(&format!(
                    "note: give the agent the path and query of {}'s own URL, which may hold a key",
                    upstream.name
                ));
            }
            self.frontend.tell(&format!("{}: point the agent at {shown}", upstream.name));
        }
    }
}
