//! From the servers that a user names to their proxies' sockets, and what leads an agent to those: its environment, and
//! the copy of its config.

use std::{
    fs::File,
    io::Write,
    net::{Ipv4Addr, SocketAddr},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, bail, ensure};
use mcpfault_crds::file::Manifest;
use mcpfault_protocol::link::PROXY_PORT;
use mcpfault_proxy::BadUpstream;

use crate::{
    process::{
        streams,
        warden::{PrivateDirectory, Warden},
    },
    servers::{
        config::{self, Config, ServerTransport},
        handoff, names,
        upstream::Upstream,
    },
};

/// In a command, it stands for the path of the copy.
pub const CONFIG_MARK: &str = "{config}";
const ANY_PORT: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

/// The servers of a local run, as a user gives them.
pub struct Wanted<'a> {
    /// Each is `[NAME=]URL`.
    pub urls: &'a [String],
    pub config: Option<&'a Path>,
    /// One for each HTTP server in order, as far as they go.
    pub listen: &'a [SocketAddr],
    /// Its targets name the `urls` that have no name.
    pub manifest: Option<&'a Manifest>,
    /// A person will type the address, so it had better be the same each time.
    pub by_hand: bool,
}

/// Dropping it closes the sockets, and removes the copy.
#[derive(Default)]
pub struct Upstreams {
    pub all: Vec<Upstream>,
    warnings: Vec<String>,
    /// A warning for each server of the config that is left alone. It belongs in any report, too.
    pub unseen: Vec<String>,
    /// The path of the config's copy.
    copy: Option<(PathBuf, PrivateDirectory)>,
}

impl Upstreams {
    pub async fn open(wanted: Wanted<'_>) -> anyhow::Result<Upstreams> {
        let config = wanted.config.map(Config::read).transpose()?;
        let mut named = Vec::new();
        for (location, argument) in wanted.urls.iter().enumerate() {
            named.push(name_and_url(argument, location, wanted.manifest).context("--upstream")?);
        }
        let in_config = config.iter().flat_map(|config| &config.servers).filter_map(|server| match &server.transport {
            ServerTransport::Http(endpoint) => Some(endpoint.url.as_str()),
            ServerTransport::Stdio(_) => None,
        });
        let urls: Vec<&str> = named.iter().map(|(_, url)| *url).chain(in_config).collect();
        let mut addresses = addresses(&wanted, &urls)?.into_iter();
        let mut upstreams = Upstreams::default();
        for (name, url) in named {
            upstreams.add(Upstream::http(name, url, addresses.next().unwrap_or(ANY_PORT)).await?)?;
        }
        if let Some((config, path)) = config.zip(wanted.config) {
            upstreams.add_config(config, path, addresses).await.with_context(|| path.display().to_string())?;
        }
        Ok(upstreams)
    }

    pub fn all_warnings(&self) -> impl Iterator<Item = &String> {
        self.warnings.iter().chain(&self.unseen)
    }

    async fn add_config(
        &mut self,
        mut config: Config,
        path: &Path,
        mut addresses: impl Iterator<Item = SocketAddr>,
    ) -> anyhow::Result<()> {
        let private = Warden::get()?.private_directory()?;
        let this_program = text(&std::env::current_exe()?)?;
        for (location, server) in config.servers.clone().iter().enumerate() {
            match &server.transport {
                ServerTransport::Stdio(program) => {
                    let socket = private.path().join(format!("{location}.sock"));
                    let ours = [this_program.clone(), handoff::COMMAND.into(), text(&socket)?, "--".into()];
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
        File::options().write(true).create_new(true).mode(0o600).open(&copy)?.write_all(config.copy()?.as_bytes())?;
        self.copy = Some((copy, private));
        Ok(())
    }

    fn add(&mut self, upstream: Upstream) -> anyhow::Result<()> {
        let is_new = self.all.iter().all(|other| other.name != upstream.name);
        ensure!(is_new, "two upstreams are named {}; name them as NAME=URL", upstream.name);
        self.all.push(upstream);
        Ok(())
    }

    /// The path of the config's copy.
    pub fn config(&self) -> Option<String> {
        self.copy.as_ref().map(|(path, _)| path.display().to_string())
    }

    /// An agent's command, led through the proxies.
    pub fn command(&self, words: &[String]) -> Command {
        let config = self.config().unwrap_or(CONFIG_MARK.into());
        let words: Vec<_> = words.iter().map(|word| word.replace(CONFIG_MARK, &config)).collect();
        let first_url = self.all.iter().find_map(Upstream::proxy_url).map(|url| ("MCPFAULT_URL".into(), url.into()));
        streams::command(&words, &Vec::from_iter(first_url.into_iter().chain(self.variables())))
    }

    /// `MCPFAULT_URL_<NAME>` for each HTTP server, and `MCPFAULT_CONFIG`.
    pub fn variables(&self) -> Vec<(String, String)> {
        let url = |upstream: &Upstream| {
            Some((format!("MCPFAULT_URL_{}", names::variable_name(&upstream.name)), upstream.proxy_url()?.into()))
        };
        self.all.iter().filter_map(url).chain(self.config().map(|path| ("MCPFAULT_CONFIG".into(), path))).collect()
    }
}

fn text(path: &Path) -> anyhow::Result<String> {
    path.to_str().map(String::from).with_context(|| format!("the path {} is not UTF-8", path.display()))
}

/// Where the proxies of these URLs are to listen. The list may be shorter.
fn addresses(wanted: &Wanted, urls: &[&str]) -> anyhow::Result<Vec<SocketAddr>> {
    ensure!(wanted.listen.len() <= urls.len(), "there are more --listen addresses than HTTP servers");
    let is_a_server = |address: &SocketAddr| urls.iter().any(|url| leads_to(url, *address));
    if let Some(address) = wanted.listen.iter().find(|address| is_a_server(address)) {
        bail!("--listen {address} is where an upstream is, so the proxy would call itself: listen on another port");
    }
    let usual = SocketAddr::from((Ipv4Addr::LOCALHOST, PROXY_PORT));
    let is_free = !wanted.listen.contains(&usual) && !is_a_server(&usual);
    let usual = (wanted.by_hand && is_free && std::net::TcpListener::bind(usual).is_ok()).then_some(usual);
    Ok(wanted.listen.iter().copied().chain(usual).collect())
}

fn leads_to(url: &str, listening: SocketAddr) -> bool {
    let Some(url) = reqwest::Url::parse(url).ok().filter(|url| url.port_or_known_default() == Some(listening.port()))
    else {
        return false;
    };
    let is_ours = |server: &SocketAddr| {
        let (server, ours) = (server.ip(), listening.ip());
        server == ours
            || (ours.is_unspecified() && server.is_loopback())
            || (server.is_unspecified() && ours.is_loopback())
    };
    url.socket_addrs(|| None).is_ok_and(|addresses| addresses.iter().any(is_ours))
}

fn name_and_url<'a>(
    argument: &'a str,
    location: usize,
    manifest: Option<&Manifest>,
) -> anyhow::Result<(String, &'a str)> {
    let targets = manifest.map_or(&[][..], |manifest| &manifest.spec.targets);
    let (name, url) = names::name_and_url(argument)?;
    let Some(name) = name else {
        let of_target = targets.get(location).and_then(|target| target.name.clone());
        return Ok((of_target.unwrap_or_else(|| names::default_name(location)), url));
    };
    let named: Option<Vec<&str>> = targets.iter().map(|target| target.name.as_deref()).collect();
    let mut faults = manifest.iter().flat_map(|manifest| manifest.experiment.faults());
    let by_name = faults.any(|fault| fault.matching.servers.is_some());
    if let Some(names) = named.filter(|names| by_name && !names.is_empty() && !names.contains(&name)) {
        bail!("faults are matched by server, and there is no target {name}; the file has {}", names.join(", "));
    }
    Ok((name.into(), url))
}
