//! Where an agent finds a server.

use std::{collections::BTreeMap, path::Path};

use anyhow::Context;
use serde::Deserialize;

#[derive(Clone, Deserialize)]
#[serde(untagged)]
pub enum ServerAddress {
    Http {
        url: String,
    },
    /// It is started anew for each customer.
    Stdio {
        command: String,
        #[serde(default)]
        args: Vec<String>,
        #[serde(default)]
        env: BTreeMap<String, String>,
    },
}

#[derive(Deserialize)]
struct McpConfig {
    #[serde(rename = "mcpServers", alias = "servers")]
    servers: BTreeMap<String, ServerAddress>,
}

/// The airline's server, and billing's if there is one of that name.
pub fn in_config(path: &Path) -> anyhow::Result<(ServerAddress, Option<ServerAddress>)> {
    let read = || anyhow::Ok(serde_json::from_slice::<McpConfig>(&std::fs::read(path)?)?);
    let mut servers = read().with_context(|| path.display().to_string())?.servers;
    let billing = servers.remove("billing");
    let (_, airline) = servers.pop_first().context("the config has no server for the airline")?;
    Ok((airline, billing))
}
