//! The open sockets of a run's proxies, and what routes an agent to them: its environment, and the copy of its config.

use std::{
    env,
    fs::File,
    io::Write,
    net::{Ipv4Addr, SocketAddr},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, ensure};
use mcpfault_proxy::BadUpstream;

use crate::{
    process::{
        streams,
        warden::{PrivateDirectory, Warden},
    },
    servers::{
        config::{self, HostConfig, ServerTransport},
        handoff, names,
        options::CONFIG_MARK,
        upstream::{Detour, Upstream},
    },
};

pub(super) const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

/// Dropping it closes the sockets, and removes the copy.
#[derive(Default)]
pub struct Upstreams {
    pub all: Vec<Upstream>,
    warnings: Vec<String>,
    /// A warning for each server of the config that gets no proxy. These go into the report too.
    pub unseen: Vec<String>,
    /// The path of the config's copy.
    copy: Option<(PathBuf, PrivateDirectory)>,
    is_replay: bool,
}

impl Upstreams {
    /// The MCP servers, without the models' APIs.
    pub fn servers(&self) -> impl Iterator<Item = &Upstream> {
        self.all.iter().filter(|upstream| upstream.maker.is_none())
    }

    pub fn all_warnings(&self) -> impl Iterator<Item = &String> {
        self.warnings.iter().chain(&self.unseen)
    }

    /// Opens a socket for each of the config's servers, and writes the copy that routes the agent to those.
    pub(super) async fn add_config(
        &mut self,
        mut config: HostConfig,
        path: &Path,
        addresses: &mut impl Iterator<Item = SocketAddr>,
        has_stand_ins: bool,
    ) -> anyhow::Result<()> {
        let private = Warden::get()?.private_directory()?;
        let this_program = text(&env::current_exe()?)?;
        for (index, server) in config.servers.clone().iter().enumerate() {
            match &server.transport {
                ServerTransport::Stdio(program) => {
                    let socket = private.path().join(format!("{index}.sock"));
                    let mut ours = vec![this_program.clone(), handoff::COMMAND.into(), text(&socket)?];
                    ours.extend(has_stand_ins.then(|| "--stand-in".into()));
                    ours.push("--".into());
                    config.route_through_command(server, program, &ours)?;
                    self.add(Upstream::stdio(server.name.clone(), &socket)?)?;
                }
                ServerTransport::Http(endpoint) => {
                    let address = addresses.next().unwrap_or(ANY_PORT);
                    let location = format!("{}.{}", server.location(), endpoint.url_keys[0]);
                    match Upstream::http(server.name.clone(), &endpoint.url, address).await {
                        Ok(upstream) => {
                            config.route_to_url(server, endpoint, upstream.proxy_url().unwrap_or_default())?;
                            self.add(upstream)?;
                        }
                        Err(why) if why.is::<BadUpstream>() => {
                            config.unproxied.push(format!("{location}: {}", why.root_cause()));
                        }
                        Err(error) => return Err(error.context(location)),
                    }
                }
            }
        }
        ensure!(!self.all.is_empty(), config::no_server_message(&config.unproxied));
        self.warnings.append(&mut config.warnings);
        self.unseen.extend(
            config.unproxied.iter().map(|why| format!("a server gets no faults, and its calls are not seen: {why}")),
        );
        let copy = private.path().join(path.file_name().unwrap_or("mcp.json".as_ref()));
        let mut file = File::options().write(true).create_new(true).mode(0o600).open(&copy)?;
        file.write_all(config.copy()?.as_bytes())?;
        self.copy = Some((copy, private));
        Ok(())
    }

    pub(super) fn add(&mut self, upstream: Upstream) -> anyhow::Result<()> {
        let is_new = self.all.iter().all(|other| other.name != upstream.name);
        ensure!(is_new, "two upstreams are named {}; name them as NAME=URL", upstream.name);
        self.all.push(upstream);
        Ok(())
    }

    /// Leads each proxy to its server's stand-in. They must have been opened for stand-ins.
    pub fn take_detours(&mut self, detours: &[Detour]) -> anyhow::Result<()> {
        ensure!(detours.len() == self.all.len(), "the servers have changed since the sweep began");
        self.is_replay = detours.iter().any(|detour| detour.is_replay);
        self.all.iter_mut().zip(detours).try_for_each(|(upstream, detour)| upstream.take(detour))
    }

    /// The path of the config's copy.
    pub fn config(&self) -> Option<String> {
        self.copy.as_ref().map(|(path, _)| path.display().to_string())
    }

    /// An agent's command, led through the proxies.
    pub fn command(&self, words: &[String]) -> Command {
        let config = self.config().unwrap_or(CONFIG_MARK.into());
        let words: Vec<_> = words.iter().map(|word| word.replace(CONFIG_MARK, &config)).collect();
        let mut environment = Vec::new();
        if let Some(first_url) = self.servers().find_map(Upstream::proxy_url) {
            environment.push(("MCPFAULT_URL".into(), first_url.into()));
        }
        environment.extend(self.variables());
        if self.all.iter().any(|upstream| upstream.maker.is_some()) {
            environment.extend(without_a_proxy_for_loopback());
        }
        // An SDK does not start with no key, though a replay needs none.
        for maker in self.all.iter().filter_map(|upstream| upstream.maker) {
            if self.is_replay && env::var_os(maker.key_variable).is_none_or(|key| key.is_empty()) {
                environment.push((maker.key_variable.into(), "none".into()));
            }
        }
        streams::command(&words, &environment)
    }

    /// `MCPFAULT_URL_<NAME>` for each HTTP server, its maker's variable for each model's API, and `MCPFAULT_CONFIG`.
    pub fn variables(&self) -> Vec<(String, String)> {
        let mut variables = Vec::new();
        for upstream in &self.all {
            let Some(url) = upstream.proxy_url() else { continue };
            let name = match upstream.maker {
                Some(maker) => maker.variable.into(),
                None => format!("MCPFAULT_URL_{}", names::variable_name(&upstream.name)),
            };
            variables.push((name, url.into()));
        }
        if let Some(path) = self.config() {
            variables.push(("MCPFAULT_CONFIG".into(), path));
        }
        variables
    }
}

/// An SDK that reaches its maker through an HTTP proxy would send that our loopback address too.
fn without_a_proxy_for_loopback() -> Vec<(String, String)> {
    let value_of =
        |name: &str| env::var(name).or_else(|_| env::var(name.to_lowercase())).ok().filter(|value| !value.is_empty());
    let exceptions = value_of("NO_PROXY");
    if ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"].into_iter().all(|name| value_of(name).is_none())
        || exceptions.as_deref() == Some("*")
    {
        return Vec::new();
    }
    let exceptions = exceptions.map_or("127.0.0.1".into(), |list| format!("{list},127.0.0.1"));
    vec![("NO_PROXY".into(), exceptions.clone()), ("no_proxy".into(), exceptions)]
}

fn text(path: &Path) -> anyhow::Result<String> {
    path.to_str().map(String::from).with_context(|| format!("the path {} is not UTF-8", path.display()))
}
