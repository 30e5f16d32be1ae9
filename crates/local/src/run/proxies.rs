//! The proxies of a local run, and the channels between them and its conductor.

use std::{io, sync::Arc, time::Duration};

use futures::{
    StreamExt,
    future::join_all,
    stream::{BoxStream, SelectAll},
};
use mcpfault_conductor::{Conductor, SidecarId, driver::Links};
use mcpfault_protocol::{
    link::{Notice, Order},
    time::Time,
};
use mcpfault_proxy::{
    Proxy, ProxyLimits, scrapes,
    stdio::{self, EndedBy, Pipes},
};
use tokio::{
    net::TcpListener,
    task::{JoinHandle, JoinSet},
    time::timeout,
};

use crate::servers::upstream::Upstream;

/// How long connections have to send their last bytes, once no call is open.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(500);

/// There is one proxy for each upstream. A proxy's [`SidecarId`] is its index.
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
            let proxy = Proxy::new(ProxyLimits::USUAL);
            let mut receiver = proxy.connect();
            let notices = futures::stream::poll_fn(move |context| receiver.poll_recv(context));
            proxies.notices.push(notices.map(move |notice| (id, notice)).boxed());
            proxies.all.push(proxy);
        }
        proxies
    }

    /// Starts taking connections.
    pub fn listen(&mut self, upstreams: &[Upstream]) -> io::Result<()> {
        for (proxy, upstream) in self.all.iter().zip(upstreams) {
            self.listening.spawn(upstream.serve(proxy.clone())?);
        }
        Ok(())
    }

    /// Has the first proxy relay between these pipes. A `wrap` has no other proxy.
    pub fn serve_pipes(&self, pipes: Pipes) -> io::Result<JoinHandle<EndedBy>> {
        stdio::serve(&self.all[0], pipes)
    }

    /// Takes no new connection, and waits at most this long for the calls in flight.
    pub async fn drain(&mut self, longest: Duration) {
        self.listening.shutdown().await;
        let answered = join_all(self.all.iter().map(|proxy| proxy.drain_requests()));
        drop(timeout(longest, answered).await);
        let closed = join_all(self.all.iter().map(|proxy| proxy.until_unused()));
        drop(timeout(longest.min(CLOSE_TIMEOUT), closed).await);
    }
}

impl Links for Proxies {
    type TransportEvent = (SidecarId, Notice);

    async fn next(&mut self) -> Self::TransportEvent {
        match self.notices.next().await {
            Some(notice) => notice,
            None => std::future::pending().await,
        }
    }

    fn handle(&mut self, (id, notice): Self::TransportEvent, conductor: &mut Conductor, now: Time) {
        conductor.receive(id, notice, now);
    }

    fn send(&mut self, SidecarId(index): SidecarId, order: Order) {
        self.all[index as usize].obey(order);
    }
}

/// Answers scrapes with what `render` gives, for as long as the process lives.
pub fn serve_metrics(listener: TcpListener, render: impl Fn() -> String + Send + Sync + 'static) {
    tokio::spawn(scrapes::serve(listener, render, || scrapes::Health::Ready));
}
