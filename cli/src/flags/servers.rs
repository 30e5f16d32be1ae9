//! The flags that name a local run's servers.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use mcpfault_local::{Answerer, ServerOptions};

use crate::frontend::CommandLine;

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("servers").multiple(true))]
pub struct ServerArguments {
    /// An mcp.json or another host's config, with stdio or HTTP servers. The agent gets a copy that leads through mcpfault: its path is in
    /// MCPFAULT_CONFIG, and replaces {config} in the command.
    #[arg(long, value_name = "FILE", group = "servers")]
    config: Option<PathBuf>,
    /// An HTTP server to stand in front of. The agent gets the proxy's URL as MCPFAULT_URL and MCPFAULT_URL_<NAME>. With no
    /// NAME it takes that of the target in the same place.
    #[arg(long, value_name = "[NAME=]URL", group = "servers")]
    upstream: Vec<String>,
    /// A model's API to stand in front of: openai, anthropic or gemini. It gives the model's tokens and the agent's replies,
    /// and lets faults hit the model. The agent gets the proxy's URL as OPENAI_BASE_URL, ANTHROPIC_BASE_URL or
    /// GOOGLE_GEMINI_BASE_URL. With no URL it leads to where that variable did, or else to the maker's.
    #[arg(long, value_name = "MAKER[=URL]", group = "servers")]
    model_api: Vec<String>,
    /// Where to listen, once for each HTTP server in order, and then for each --model-api. Default: any port or, with no command, 127.0.0.1:17410 if it is free.
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Vec<SocketAddr>,
}

/// Reads `HOST:PORT`, or only a port for loopback.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let port_text = text.trim_start_matches("localhost").trim_start_matches(':');
    if let Ok(port) = port_text.parse::<u16>() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    text.parse().map_err(|_| "must be an address such as 127.0.0.1:9000".into())
}

impl ServerArguments {
    pub fn are_given(&self) -> bool {
        self.config.is_some() || !self.upstream.is_empty() || !self.model_api.is_empty()
    }

    pub fn options(&self) -> ServerOptions {
        ServerOptions {
            config: self.config.clone(),
            urls: self.upstream.clone(),
            model_apis: self.model_api.clone(),
            listen: self.listen.clone(),
            answerer: Answerer::RealServers,
            frontend: &CommandLine,
        }
    }
}
