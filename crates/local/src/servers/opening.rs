//! Opens a socket for each server that the user has named, and tells the user about them before the run starts.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, bail, ensure};
use futures::future::join_all;
use mcpfault_crds::{
    file::Manifest,
    spec::{Protocol, Target},
};
use mcpfault_protocol::link::PROXY_PORT;

use super::{
    config::{HostConfig, ServerTransport},
    model_api, names,
    options::{Answerer, ServerOptions},
    upstream::Upstream,
    upstreams::{ANY_PORT, Upstreams},
};
use crate::secrets::without_keys;

impl ServerOptions {
    /// The manifest's targets name the URLs that have no name. `by_hand` means that there is no command, so a person will
    /// type the proxy's address, which had better be the same each time.
    pub async fn open(&self, manifest: Option<&Manifest>, by_hand: bool) -> anyhow::Result<Upstreams> {
        let apis = model_api::parse_all(&self.model_apis)?;
        let config = self.config.as_deref().map(HostConfig::read).transpose()?;
        let mut named = Vec::new();
        for (index, argument) in self.urls.iter().enumerate() {
            named.push(name_and_url(argument, index, manifest).context("--upstream")?);
        }
        let mut urls: Vec<&str> = named.iter().map(|(_, url)| *url).collect();
        for server in config.iter().flat_map(|config| &config.servers) {
            if let ServerTransport::Http(endpoint) = &server.transport {
                urls.push(&endpoint.url);
            }
        }
        let api_urls = Vec::from_iter(apis.iter().map(|api| api.url().0));
        urls.extend(api_urls.iter().map(String::as_str));
        let mut addresses = self.listen_addresses(&urls, by_hand)?.into_iter();
        let mut upstreams = Upstreams::default();
        for (name, url) in named {
            upstreams.add(Upstream::http(name, url, addresses.next().unwrap_or(ANY_PORT)).await?)?;
        }
        if let Some(config) = config
            && let Some(path) = &self.config
        {
            let has_stand_ins = self.answerer != Answerer::RealServers;
            upstreams
                .add_config(config, path, &mut addresses, has_stand_ins)
                .await
                .with_context(|| path.display().to_string())?;
        }
        let mut target_names = targets_of(manifest, Protocol::Model).map(|target| target.name.clone());
        for api in &apis {
            let name = target_names.next().flatten().unwrap_or_else(|| format!("{}-api", api.maker.name));
            upstreams.add(Upstream::model(name, api, addresses.next().unwrap_or(ANY_PORT)).await?)?;
        }
        Ok(upstreams)
    }

    /// Like [`Self::open`], with a warning for whatever may be amiss.
    pub async fn open_and_warn(&self, manifest: Option<&Manifest>, by_hand: bool) -> anyhow::Result<Upstreams> {
        let upstreams = self.open(manifest, by_hand).await?;
        if self.answerer == Answerer::ReplayingStandIns {
            // It dials nothing, and needs no key.
            upstreams.unseen.iter().for_each(|warning| self.frontend.warn(warning));
            return Ok(upstreams);
        }
        let unreachable = self.unreachable(&upstreams.all).await;
        for warning in upstreams.all_warnings().chain(&unreachable) {
            self.frontend.warn(warning);
        }
        Ok(upstreams)
    }

    /// Gives a message for each server that cannot be reached.
    pub async fn unreachable(&self, upstreams: &[Upstream]) -> Vec<String> {
        let probes = join_all(upstreams.iter().map(Upstream::probe)).await;
        let mut messages = Vec::new();
        for (index, (upstream, probe)) in upstreams.iter().zip(probes).enumerate() {
            if let Err(error) = probe {
                let kind = match upstream.maker {
                    Some(_) => "--model-api",
                    None if index < self.urls.len() => "--upstream",
                    None => "server",
                };
                messages.push(format!("the {kind} named {} cannot be reached: {error}", upstream.name));
            }
        }
        messages
    }

    /// Says where the agent is to connect.
    pub fn announce(&self, upstreams: &Upstreams, by_hand: bool) {
        if by_hand && let Some(copy) = upstreams.config() {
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
            match upstream.maker {
                Some(maker) if by_hand => {
                    self.frontend.tell(&format!("{}: set the agent's {} to {shown}", upstream.name, maker.variable))
                }
                Some(_) => {}
                None => self.frontend.tell(&format!("{}: point the agent at {shown}", upstream.name)),
            }
        }
    }

    /// Where the proxies of these URLs are to listen. If the list is shorter, the rest take any port.
    fn listen_addresses(&self, urls: &[&str], by_hand: bool) -> anyhow::Result<Vec<SocketAddr>> {
        ensure!(self.listen.len() <= urls.len(), "there are more --listen addresses than HTTP servers");
        let is_a_server = |address: &SocketAddr| urls.iter().any(|url| points_at(url, *address));
        if let Some(address) = self.listen.iter().find(|address| is_a_server(address)) {
            bail!("--listen {address} is where an upstream is, so the proxy would call itself: listen on another port");
        }
        let mut addresses = self.listen.clone();
        let usual = SocketAddr::from((Ipv4Addr::LOCALHOST, PROXY_PORT));
        let is_unclaimed = !self.listen.contains(&usual) && !is_a_server(&usual);
        if by_hand && is_unclaimed && std::net::TcpListener::bind(usual).is_ok() {
            addresses.push(usual);
        }
        Ok(addresses)
    }
}

/// Whether a request to this URL would arrive at a socket that listens on this address.
fn points_at(url: &str, listening: SocketAddr) -> bool {
    let Ok(url) = reqwest::Url::parse(url) else { return false };
    if url.port_or_known_default() != Some(listening.port()) {
        return false;
    }
    let is_ours = |server: &SocketAddr| {
        let (server, ours) = (server.ip(), listening.ip());
        server == ours
            || (ours.is_unspecified() && server.is_loopback())
            || (server.is_unspecified() && ours.is_loopback())
    };
    url.socket_addrs(|| None).is_ok_and(|addresses| addresses.iter().any(is_ours))
}

fn targets_of(manifest: Option<&Manifest>, protocol: Protocol) -> impl Iterator<Item = &Target> {
    let all = manifest.into_iter().flat_map(|manifest| &manifest.spec.targets);
    all.filter(move |target| target.protocol.unwrap_or_default() == protocol)
}

/// Splits `[NAME=]URL`. A URL with no name takes that of the target with the same index.
fn name_and_url<'a>(argument: &'a str, index: usize, manifest: Option<&Manifest>) -> anyhow::Result<(String, &'a str)> {
    let targets = Vec::from_iter(targets_of(manifest, Protocol::Mcp));
    let (name, url) = names::name_and_url(argument)?;
    let Some(name) = name else {
        let of_target = targets.get(index).and_then(|target| target.name.clone());
        return Ok((of_target.unwrap_or_else(|| names::default_name(index)), url));
    };
    // This is None if any target has no name.
    let target_names: Option<Vec<&str>> = targets.iter().map(|target| target.name.as_deref()).collect();
    let mut faults = manifest.iter().flat_map(|manifest| manifest.experiment.faults());
    let matches_by_server = faults.any(|fault| fault.matching.servers.is_some());
    if matches_by_server
        && let Some(names) = target_names
        && !names.is_empty()
        && !names.contains(&name)
    {
        bail!("faults are matched by server, and there is no target {name}; the file has {}", names.join(", "));
    }
    Ok((name.into(), url))
}
