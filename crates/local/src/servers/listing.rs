//! Asks a server that this machine can reach for its tools: at a URL, or as a config describes it.

use std::io;

use anyhow::{Context, anyhow};
use mcpfault_ingest::tools::{self, Greeting, Listing};
use tokio::net::unix::pipe;

use crate::{
    frontend::Frontend,
    process::{
        child::{Child, ProcessGroup},
        printing::tail,
    },
    secrets::{self, hide_in_quote, without_keys},
    servers::{
        config::{ConfiguredServer, HostConfig, ServerTransport, StdioProgram},
        oauth::{self, ClientSettings},
    },
};

/// This much of a failed server's standard error is shown.
const MAX_STDERR_BYTES: u64 = 1000;

/// How servers are asked.
pub struct ToolLister<'a> {
    /// Each is written `Name: value`.
    pub headers: &'a [String],
    /// A person is there, to sign in to a server that wants OAuth.
    pub may_sign_in: bool,
    pub client_id: Option<&'a str>,
    pub frontend: &'static dyn Frontend,
}

impl ToolLister<'_> {
    /// It sends no header of its own, and signs in nowhere.
    pub fn unattended(frontend: &'static dyn Frontend) -> Self {
        ToolLister { headers: &[], may_sign_in: false, client_id: None, frontend }
    }

    /// It fails only if no server can be listed.
    pub async fn all_in(&self, config: &HostConfig) -> anyhow::Result<Vec<tools::ServerTools>> {
        for warning in &config.warnings {
            self.frontend.warn(warning);
        }
        for why in &config.unproxied {
            self.frontend.warn(&format!("a server is left out: {why}"));
        }
        let mut servers = Vec::new();
        for (index, entry) in config.servers.iter().enumerate() {
            let is_last_and_none_listed = servers.is_empty() && index + 1 == config.servers.len();
            match self.server(entry.name.clone(), self.in_config(entry).await) {
                Ok(server) => servers.push(server),
                Err(error) if is_last_and_none_listed => return Err(error),
                Err(error) => self.frontend.warn(&format!("a server is left out: {error:#}")),
            }
        }
        Ok(servers)
    }

    /// Puts the server's name to its listing, or to its error, and gives any warning that the listing has.
    pub fn server(&self, name: String, listed: anyhow::Result<Listing>) -> anyhow::Result<tools::ServerTools> {
        let Listing { tools, warning } = listed.with_context(|| format!("cannot list the tools of {name}"))?;
        if let Some(warning) = warning {
            self.frontend.warn(&format!("{name}: {warning}"));
        }
        Ok(tools::ServerTools { name, tools, pods: None })
    }

    pub async fn at_url(&self, name: &str, url: &str) -> anyhow::Result<Listing> {
        self.over_http(name, url, Vec::new(), ClientSettings::default()).await.map_err(without_secrets)
    }

    /// A stdio server is started for this, and stopped again.
    pub async fn in_config(&self, server: &ConfiguredServer) -> anyhow::Result<Listing> {
        let listed = match &server.transport {
            ServerTransport::Http(endpoint) => {
                let headers = endpoint.headers.iter().map(|(name, value)| format!("{name}: {value}"));
                self.over_http(&server.name, &endpoint.url, headers.collect(), endpoint.client.clone()).await
            }
            ServerTransport::Stdio(program) => list_with_either_greeting(program).await,
        };
        listed.map_err(without_secrets)
    }

    async fn over_http(
        &self,
        name: &str,
        url: &str,
        mut headers: Vec<String>,
        mut client: ClientSettings,
    ) -> anyhow::Result<Listing> {
        headers.extend_from_slice(self.headers);
        for (name, value) in headers.iter().filter_map(|header| header.split_once(':')) {
            secrets::learn_setting(name, value);
        }
        let has_a_token = headers.iter().any(|header| header.to_lowercase().starts_with("authorization:"));
        let refusal = match tools::list(url, &headers, false).await {
            Err(error) if self.may_sign_in && !has_a_token && !is_a_timeout(&error) => error,
            listed => return listed,
        };
        client.id = client.id.or(self.client_id.map(String::from));
        let announce =
            |page: &str| self.frontend.tell(&format!("{name} wants you to sign in. If no browser opens, go to {page}"));
        let token = oauth::sign_in(url, client, announce).await.context("cannot sign in")?.ok_or(refusal)?;
        headers.push(format!("Authorization: Bearer {token}"));
        tools::list(url, &headers, false).await
    }
}

/// An error may quote the server's words and its URL, and either may hold a key.
fn without_secrets(error: anyhow::Error) -> anyhow::Error {
    anyhow!(hide_in_quote(&without_keys(&format!("{error:#}"))).into_owned())
}

/// A server that refuses the handshake may take discovery instead. If both fail, the handshake's error is given.
async fn list_with_either_greeting(program: &StdioProgram) -> anyhow::Result<Listing> {
    match list_on_stdio(program, Greeting::Handshake).await {
        Err(error) if !is_a_timeout(&error) => list_on_stdio(program, Greeting::Discovery).await.map_err(|_| error),
        listed => listed,
    }
}

fn is_a_timeout(error: &anyhow::Error) -> bool {
    error.is::<tokio::time::error::Elapsed>()
}

async fn list_on_stdio(program: &StdioProgram, greeting: Greeting) -> anyhow::Result<Listing> {
    let (servers_input, input) = io::pipe()?;
    let (output, servers_output) = io::pipe()?;
    let stderr = tempfile::tempfile()?;
    let mut command = program.command();
    command.stdin(servers_input).stdout(servers_output).stderr(stderr.try_clone()?);
    let mut server = Child::spawn(command, ProcessGroup::Own)?;
    let (output, input) = (pipe::Receiver::from_owned_fd(output.into())?, pipe::Sender::from_owned_fd(input.into())?);
    let listed = tools::list_on_stdio(output, input, greeting).await;
    server.stop().await;
    listed.map_err(|error| match tail(&stderr, MAX_STDERR_BYTES).trim() {
        "" => error,
        said => error.context(format!("it said {said:?}")),
    })
}
