//! One server, and the socket by which its agents reach its proxy.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    os::unix,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, anyhow, bail};
use futures::{FutureExt, future::BoxFuture};
use mcpfault_proxy::{Proxy, Route};
use serde::{Deserialize, Serialize};
use tokio::{
    net::{TcpListener, UnixListener},
    time::timeout,
};

use crate::servers::{
    handoff,
    model_api::{Maker, ModelApi},
    oauth::OAuth,
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// A server and its listening socket. It can serve one run after another, at the same address.
pub struct Upstream {
    pub name: String,
    /// Only for a model's API.
    pub maker: Option<&'static Maker>,
    listener: Listener,
}

/// Where a server's stand-in is.
#[derive(Clone, Serialize, Deserialize)]
pub struct Detour {
    pub address: DetourAddress,
    /// The real server is not to be dialled, even for a sign-in.
    pub is_replay: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub enum DetourAddress {
    Tcp(SocketAddr),
    Socket(PathBuf),
}

enum Listener {
    Http {
        /// The server's URL, with the proxy's address in it.
        proxy_url: String,
        route: Arc<Route>,
        listener: std::net::TcpListener,
    },
    /// Each process of the server hands over its pipes.
    Stdio(unix::net::UnixListener, PathBuf),
    /// We start the server ourselves.
    Wrapped,
}

impl Listener {
    fn http(url: &str, route: Route, listener: TcpListener) -> io::Result<Listener> {
        let proxy_url = proxy_url(listener.local_addr()?, url);
        Ok(Listener::Http { proxy_url, route: Arc::new(route), listener: listener.into_std()? })
    }
}

impl Upstream {
    pub async fn http(name: String, url: &str, listen: SocketAddr) -> anyhow::Result<Upstream> {
        let listener = bind(listen).await?;
        let route = Route::remote(url, listener.local_addr()?).with_context(|| format!("the upstream of {name}"))?;
        let route = route.with_sign_in(Arc::new(OAuth::new(url.parse()?)));
        Ok(Upstream { name, maker: None, listener: Listener::http(url, route, listener)? })
    }

    pub async fn model(name: String, api: &ModelApi, listen: SocketAddr) -> anyhow::Result<Upstream> {
        let (url, source) = api.url();
        let listener = bind(listen).await?;
        let route = Route::remote(&url, listener.local_addr()?).map_err(|why| anyhow!("{source} {why}"))?;
        let without_query = url.split('?').next().unwrap_or_default();
        let listener = Listener::http(without_query, route.through_https_proxy().adding_its_query(), listener)?;
        Ok(Upstream { name, maker: Some(api.maker), listener })
    }

    pub fn stdio(name: String, socket: &Path) -> anyhow::Result<Upstream> {
        let listener = unix::net::UnixListener::bind(socket)
            .with_context(|| format!("cannot listen on {}; set TMPDIR to another directory", socket.display()))?;
        listener.set_nonblocking(true)?;
        Ok(Upstream { name, maker: None, listener: Listener::Stdio(listener, socket.into()) })
    }

    pub fn wrapped(name: String) -> Upstream {
        Upstream { name, maker: None, listener: Listener::Wrapped }
    }

    /// The URL that the agent is to use. None for a stdio server.
    pub fn proxy_url(&self) -> Option<&str> {
        if let Listener::Http { proxy_url, .. } = &self.listener { Some(proxy_url) } else { None }
    }

    /// The way to the real server. None for a stdio server.
    pub(crate) fn route(&self) -> Option<Arc<Route>> {
        if let Listener::Http { route, .. } = &self.listener { Some(route.clone()) } else { None }
    }

    /// From now on its proxy leads to a stand-in.
    pub(crate) fn take(&mut self, detour: &Detour) -> anyhow::Result<()> {
        match (&mut self.listener, &detour.address) {
            (Listener::Http { route, listener, .. }, DetourAddress::Tcp(address)) => {
                let to_stand_in = Route::remote(&format!("http://{address}"), listener.local_addr()?)?;
                *route = Arc::new(if detour.is_replay { to_stand_in } else { to_stand_in.with_sign_in_of(route) });
            }
            (Listener::Stdio(_, socket), DetourAddress::Socket(target)) => {
                unix::fs::symlink(target, handoff::stand_in_link(socket))?
            }
            _ => bail!("the servers have changed since the sweep began"),
        }
        Ok(())
    }

    /// Where its proxy listens, if that is on TCP.
    pub(crate) fn port(&self) -> Option<u16> {
        let Listener::Http { listener, .. } = &self.listener else { return None };
        Some(listener.local_addr().ok()?.port())
    }

    /// Fails if an HTTP server cannot be reached. One that is only slow gets the benefit of the doubt.
    pub async fn probe(&self) -> io::Result<()> {
        let Listener::Http { route, .. } = &self.listener else { return Ok(()) };
        timeout(PROBE_TIMEOUT, route.probe()).await.unwrap_or(Ok(()))
    }

    /// Accepts agents and hands them to this proxy, until the future is dropped.
    pub(crate) fn serve(&self, proxy: Arc<Proxy>) -> io::Result<BoxFuture<'static, ()>> {
        Ok(match &self.listener {
            Listener::Http { route, listener, .. } => {
                let route = route.clone();
                let listener = TcpListener::from_std(listener.try_clone()?)?;
                mcpfault_proxy::serve(proxy, listener, Box::new(move |_| Some(route.clone())))
            }
            Listener::Stdio(listener, _) => {
                handoff::accept(proxy, UnixListener::from_std(listener.try_clone()?)?).boxed()
            }
            Listener::Wrapped => async {}.boxed(),
        })
    }
}

async fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

fn proxy_url(mut proxy: SocketAddr, upstream: &str) -> String {
    if proxy.ip().is_unspecified() {
        proxy.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let after_scheme = upstream.split_once("://").map_or("", |(_, rest)| rest);
    let path_and_query = after_scheme.find(['/', '?']).map_or("", |start| &after_scheme[start..]);
    format!("http://{proxy}{path_and_query}")
}
