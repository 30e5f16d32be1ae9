//! A file of MCP servers, as any of the hosts in `hosts.rs` keeps it, and the copy of it that leads through us.

mod credentials;
mod document;
mod endpoint;
mod entry;
mod hosts;
mod json;
mod program;
mod sections;
#[cfg(test)]
mod tests;
mod transport;
mod variables;

use std::{collections::HashMap, fs::File, io::Read, path::Path};

use anyhow::{Context, anyhow, bail, ensure};
use mcpfault_crds::file;

use self::{
    document::ConfigDocument, entry::EntryReader, hosts::VariableSyntax, json::Json, sections::Section,
    variables::Variables,
};
pub use self::{endpoint::HttpEndpoint, program::StdioProgram, transport::ServerTransport};
use crate::{
    secrets::{self, Secrets, ValueOrigin},
    servers::names::check_server_name,
};

const MAX_BYTES: u64 = 16 << 20;
const MAX_SERVERS: usize = 100;
const STRAY: &str = "is another project's, or not where a host that we know keeps an object of servers";

pub struct HostConfig {
    /// With its servers' variables filled in.
    document: ConfigDocument,
    /// The servers that are enabled, and that we can route through a proxy.
    pub servers: Vec<ConfiguredServer>,
    /// For each enabled server that cannot be proxied: where it is in the file, and why.
    pub unproxied: Vec<String>,
    /// The variables that have no value.
    pub warnings: Vec<String>,
    secrets: Secrets,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ConfiguredServer {
    pub name: String,
    pub transport: ServerTransport,
    /// Where it is in the file.
    keys: Vec<String>,
}

impl ConfiguredServer {
    /// Where the server is in the file, such as `mcpServers.shop`.
    pub fn location(&self) -> String {
        location(&self.keys)
    }
}

impl HostConfig {
    /// Reads a config. From then on, its secrets are hidden in all that this process writes.
    pub fn read(path: &Path) -> anyhow::Result<HostConfig> {
        let read = || {
            let mut bytes = Vec::new();
            File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
            ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than 16 MiB");
            let texts =
                std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
            let config =
                HostConfig::parse(&bytes, &std::path::absolute(path)?, &std::env::current_dir()?, texts.collect())?;
            secrets::learn(config.secrets.clone());
            if config.servers.is_empty() {
                bail!(no_server_message(&[config.warnings, config.unproxied].concat()));
            }
            Ok(config)
        };
        read().with_context(|| path.display().to_string())
    }

    fn parse(
        bytes: &[u8],
        path: &Path,
        directory: &Path,
        environment: HashMap<String, String>,
    ) -> anyhow::Result<HostConfig> {
        let document = ConfigDocument::parse(&file::decode(bytes)?, path)?;
        let written = document.tree.clone();
        let variables = Variables::new(path, &written, directory, environment);
        let sections = Section::all_in(&written, path, directory);
        let mut config = HostConfig {
            document,
            servers: Vec::new(),
            unproxied: Vec::new(),
            warnings: Vec::new(),
            secrets: Secrets::default(),
        };
        credentials::add_written(&written, &mut config.secrets);
        for section in &sections {
            for (name, entry) in section.enabled() {
                if let Err(why) = config.add(name, entry, section, &variables) {
                    config.unproxied.push(format!("{why:#}"));
                }
                ensure!(config.servers.len() <= MAX_SERVERS, "it has more than {MAX_SERVERS} servers");
            }
        }
        for keys in sections::stray_servers(&written, &sections) {
            config.unproxied.push(format!("{}: {STRAY}", location(&keys)));
        }
        if sections.iter().any(|section| section.host.syntax == VariableSyntax::Braces) {
            config.document.tree.change_texts(&|text| variables.anchor_files(text));
        }
        Ok(config)
    }

    /// Adds one server. On an error, which starts with the server's location, its entry stays as it is written.
    fn add(&mut self, name: &str, written: &Json, section: &Section, variables: &Variables) -> anyhow::Result<()> {
        let mut keys = [&section.keys[..], &[name.into()]].concat();
        check_server_name(name).context(location(&keys))?;
        if let Some(first) = self.servers.iter().find(|other| other.name == name) {
            bail!("{}: has the name of {}", location(&keys), first.location());
        }
        let nesting_key = transport::nesting_key(written);
        keys.extend(nesting_key.map(String::from));
        let location = location(&keys);
        let Json::Object(members) = nesting_key.and_then(|key| written.get(key)).unwrap_or(written) else {
            bail!("{location}: must be an object, with a command or a url");
        };
        let mut entry = EntryReader::new(members.clone(), section.host, variables);
        let transport = ServerTransport::read(&mut entry);
        self.warnings.extend(entry.missing.iter().map(|missing| format!("{location}.{}", missing.warning)));
        for (name, value) in &entry.used {
            self.secrets.add_named(name, value, ValueOrigin::Setting);
        }
        let transport = transport.map_err(|why| anyhow!("{location}.{why:#}"))?;
        credentials::add_filled_in(&transport, &mut self.secrets);
        self.document.update(&keys, entry.members)?;
        self.servers.push(ConfiguredServer { name: name.into(), transport, keys });
        Ok(())
    }

    /// Has the copy start `ours`, with the server's own command as its last arguments.
    pub fn route_through_command(
        &mut self,
        server: &ConfiguredServer,
        program: &StdioProgram,
        ours: &[String],
    ) -> anyhow::Result<()> {
        self.document.update(&server.keys, program.members_behind(ours))
    }

    pub fn route_to_url(
        &mut self,
        server: &ConfiguredServer,
        endpoint: &HttpEndpoint,
        url: &str,
    ) -> anyhow::Result<()> {
        self.document.update(&server.keys, endpoint.at(url))
    }

    /// The text of the copy, in the format that the file has.
    pub fn copy(&self) -> serde_json::Result<String> {
        self.document.text()
    }
}

/// The error for a config that has no usable server.
pub fn no_server_message(reasons: &[String]) -> String {
    match reasons {
        [] => "it has no stdio or HTTP server that is enabled, under mcpServers, servers or their likes".into(),
        _ => format!("none of its servers can be used: {}", reasons.join("; ")),
    }
}

fn location(keys: &[String]) -> String {
    keys.join(".").escape_debug().to_string()
}
