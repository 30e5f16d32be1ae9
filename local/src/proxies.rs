//! The proxies of a local run, and the channels between them and its conductor.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use futures::{
    StreamExt,
    future::join_all,
    stream::{BoxStream, SelectAll},
};
use mcpfault_conductor::{Conductor, SidecarId};
use mcpfault_driver::Links;
use mcpfault_protocol::{
    link::{Notice, Order},
    time::Time,
};
use mcpfault_proxy::{Limits, Proxy, Route};
use tokio::{net::TcpListener, task::JoinSet, time::timeout};

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long connections have to send their last bytes, once no call is open.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

/// A server, and the socket on which its proxy is to listen.
pub struct Upstream {
    pub name: String,
    /// The server's URL, with the proxy's address in it.
    pub proxy_url: String,
    route: Arc<Route>,
    listener: TcpListener,
}

impl Upstream {
    pub async fn bind(name: String, url: &str, listen: SocketAddr) -> anyhow::Result<Upstream> {
        let listener = TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
        let address = listener.local_addr()?;
        let route = Route::remote(url, address).with_context(|| format!("the upstream of {name}"))?;
        Ok(Upstream { name, proxy_url: proxy_url(address, url), route: Arc::new(route), listener })
    }

    /// Fails if the server cannot be reached. One that is only slow gets the benefit of the doubt.
    pub async fn probe(&self) -> io::Result<()> {
        match timeout(PROBE_TIMEOUT, self.route.probe()).await {
            Ok(Err(error)) => Err(io::Error::other(error.to_string())),
            _ => Ok(()),
        }
    }
}

fn proxy_url(mut proxy: SocketAddr, upstream: &str) -> String {
    if proxy.ip().is_unspecified() {
        proxy.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
    }
    let after_scheme = upstream.split_once("://").map_or("", |(_, rest)| rest);
    format!("http://{proxy}{}", after_scheme.find(['/', '?']).map_or("", |at| &after_scheme[at..]))
}

/// One for each upstream. A proxy's [`SidecarId`] is its place among them.
pub struct Proxies {
    all: Vec<Arc<Proxy>>,
    notices: SelectAll<BoxStream<'static, (SidecarId, Notice)>>,
    listening: JoinSet<()>,
}

impl Proxies {
    pub fn new(count: usize) -> Proxies {
        mcpfault_proxy::raise_file_limit();
        let mut proxies = Proxies { all: Vec::new(), notices: SelectAll::new(), listening: JoinSet::new() };
        for id in (0..count as u64).map(SidecarId) {
            let proxy = Proxy::new(Limits::USUAL);
            let mut receiver = proxy.connect();
            let notices = futures::stream::poll_fn(move |context| receiver.poll_recv(context));
            proxies.notices.push(notices.map(move |notice| (id, notice)).boxed());
            proxies.all.push(proxy);
        }
        proxies
    }

    /// Starts taking connections.
    pub fn listen(&mut self, upstreams: Vec<Upstream>) {
        for (proxy, Upstream { route, listener, .. }) in self.all.iter().zip(upstreams) {
            self.listening.spawn(mcpfault_proxy::serve(
                proxy.clone(),
                listener,
                Box::new(move |_| Some(route.clone())),
            ));
        }
    }

    /// Takes no new connection, and waits at most this long for the calls in flight.
    pub async fn drain(mut self, longest: Duration) {
        self.listening.shutdown().await;
        let answered = join_all(self.all.iter().map(|proxy| proxy.drain_requests()));
        drop(timeout(longest, answered).await);
        let closed = join_all(self.all.iter().map(|proxy| proxy.until_unused()));
        drop(timeout(longest.min(CLOSE_TIMEOUT), closed).await);
    }
}

impl Links for Proxies {
    type Event = (SidecarId, Notice);

    async fn next(&mut self) -> Self::Event {
        match self.notices.next().await {
            Some(notice) => notice,
            None => std::future::pending().await,
        }
    }

    fn handle(&mut self, (id, notice): Self::Event, conductor: &mut Conductor, now: Time) {
        conductor.receive(id, notice, now);
    }

    fn send(&mut self, SidecarId(place): SidecarId, order: Order) {
        self.all[place as usize].obey(order);
    }
}

/// Answers scrapes with what `render` gives, for as long as the process lives.
pub fn serve_metrics(listener: TcpListener, render: impl Fn() -> String + Send + Sync + 'static) {
    tokio::spawn(mcpfault_proxy::scrapes::serve(listener, render, || true));
}
