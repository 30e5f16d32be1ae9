//! From the servers that a user names to their proxies' sockets, and the environment that leads an agent to those.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{bail, ensure};
use mcpfault_crds::file::Manifest;
use mcpfault_protocol::link::PROXY_PORT;

use crate::proxies::Upstream;

/// Each of `servers` is `[NAME=]URL`, and takes the address in the same place in `listen`, if there is one.
/// `by_hand`: a person will type the address, so it had better be the same each time.
pub async fn bind_upstreams(
    manifest: &Manifest,
    servers: &[String],
    listen: &[SocketAddr],
    by_hand: bool,
) -> anyhow::Result<Vec<Upstream>> {
    ensure!(listen.len() <= servers.len(), "there are more --listen addresses than --upstream servers");
    let mut upstreams: Vec<Upstream> = Vec::new();
    for (place, server) in servers.iter().enumerate() {
        let (name, url) = name_and_url(server, place, manifest)?;
        ensure!(
            upstreams.iter().all(|other| other.name != name),
            "two upstreams are named {name}; name them as NAME=URL"
        );
        let address = listen.get(place).copied().unwrap_or_else(|| default_address(by_hand));
        upstreams.push(Upstream::bind(name, url, address).await?);
    }
    Ok(upstreams)
}

/// `MCPFAULT_URL` for the first proxy, and then `MCPFAULT_URL_<NAME>` for each.
pub fn environment(upstreams: &[Upstream]) -> Vec<(String, String)> {
    let mut variables = Vec::new();
    if let Some(first) = upstreams.first() {
        variables.push(("MCPFAULT_URL".into(), first.proxy_url.clone()));
    }
    for upstream in upstreams {
        let name = upstream.name.to_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        variables.push((format!("MCPFAULT_URL_{name}"), upstream.proxy_url.clone()));
    }
    variables
}

fn default_address(by_hand: bool) -> SocketAddr {
    let usual = SocketAddr::from((Ipv4Addr::LOCALHOST, PROXY_PORT));
    let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    if by_hand && std::net::TcpListener::bind(usual).is_ok() { usual } else { any_port }
}

fn name_and_url<'a>(argument: &'a str, place: usize, manifest: &Manifest) -> anyhow::Result<(String, &'a str)> {
    let targets = &manifest.spec.targets;
    let Some((name, url)) = argument.split_once('=').filter(|(name, _)| !name.contains(['/', ':'])) else {
        let default = || if place == 0 { "server".into() } else { format!("server-{}", place + 1) };
        return Ok((targets.get(place).and_then(|target| target.name.clone()).unwrap_or_else(default), argument));
    };
    ensure!(!name.is_empty(), "--upstream: the name before = is empty");
    let named: Option<Vec<&str>> = targets.iter().map(|target| target.name.as_deref()).collect();
    let by_name = manifest.experiment.faults().any(|fault| fault.matching.servers.is_some());
    if let Some(names) = named.filter(|names| by_name && !names.is_empty() && !names.contains(&name)) {
        bail!(
            "--upstream: faults are matched by server, and there is no target {name}; the file has {}",
            names.join(", ")
        );
    }
    Ok((name.into(), url))
}
