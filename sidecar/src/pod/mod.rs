//! The sidecar as it runs in a pod: its three ports, the redirect, and when it exits.

mod admin;
mod bypass;
mod drain;
mod netlink;
mod nftables;
mod redirect;
mod resident;
mod sockets;
mod trial;
mod view;

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use mcpfault_protocol::link::{ADMIN_PORT, METRICS_PORT, Order, PROXY_PORT, Redirect};
use mcpfault_proxy::{BoxError, Identity, Limits, Proxy, Route, scrapes};
use socket2::{Domain, SockRef, Socket, Type};
use tokio::{
    net::{TcpListener, TcpStream},
    runtime::{Builder, Handle},
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    time::sleep,
};

use self::{drain::Drain, redirect::Live, trial::Trial, view::View};

/// An ephemeral container cannot be removed, so an idle sidecar waits this long to be used again before it exits.
const IDLE_LIFETIME: Duration = Duration::from_secs(3600);
const POLL: Duration = Duration::from_millis(200);
/// A sidecar that this one replaces may need a moment to give up the ports.
const BIND_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Settings {
    /// The operator's certificate authorities, as PEM.
    pub authorities: String,
    pub pod_uid: String,
    pub limits: Limits,
    /// For a resident sidecar, the server's port.
    pub resident: Option<u16>,
}

/// The proxy has this thread to itself. The admin port and metrics share another.
pub fn run(settings: Settings) -> Result<(), BoxError> {
    mcpfault_proxy::raise_file_limit();
    let Settings { authorities, pod_uid, limits, resident } = settings;
    let acceptor =
        admin::acceptor(&authorities).map_err(|error| format!("cannot use the operator's certificate: {error}"))?;
    let [traffic, orders, scrapers] = [PROXY_PORT, ADMIN_PORT, METRICS_PORT].map(listen);
    let (traffic, orders, scrapers) = (traffic?, orders?, scrapers?);
    let side = Builder::new_multi_thread().worker_threads(1).thread_name("admin").enable_all().build()?;
    Builder::new_current_thread().max_blocking_threads(2).enable_all().build()?.block_on(async {
        let view = Arc::new(View::default());
        let (moved, moved_connections) = mpsc::unbounded_channel();
        let live =
            resident.is_none().then(|| Arc::new(Live { trial: Trial::default(), drain: Arc::new(Drain::new(moved)) }));
        let proxy = start_proxy(limits, view.clone(), live.clone());
        tokio::spawn(serve_moved(proxy.clone(), moved_connections));
        let router = Box::new(router(proxy.clone(), resident, live.clone()));
        let reached_at = move |address| live.iter().for_each(|live| live.trial.learn_address(address));
        let pulse = resident::Pulse::start(&Handle::current());
        let own = proxy.clone();
        side.spawn(proxy.retiring.clone().run_until_cancelled_owned(async move {
            let admin = admin::serve(own.clone(), TcpListener::from_std(orders)?, acceptor, pod_uid, reached_at);
            let metrics =
                scrapes::serve(TcpListener::from_std(scrapers)?, move || view.metrics(&own), move || pulse.is_alive());
            io::Result::Ok(tokio::join!(admin, metrics))
        }));
        tokio::select! {
        () = mcpfault_proxy::serve(proxy.clone(), TcpListener::from_std(traffic)?, router) => {}
        unneeded = until_unneeded(&proxy), if resident.is_none() => unneeded?,
        stopped = resident::until_stopped(), if resident.is_some() => stopped?,
        }
        finish(&proxy, resident.is_some()).await;
        Ok(())
    })
}

fn start_proxy(limits: Limits, view: Arc<View>, live: Option<Arc<Live>>) -> Arc<Proxy> {
    let (started, runs) = mpsc::unbounded_channel();
    let proxy = Proxy::observed(
        limits,
        Box::new(move |run| {
            _ = started.send(run.clone());
            Some(view.follow(run.plan(), &limits))
        }),
    );
    tokio::spawn(redirect::keep_for_each(proxy.clone(), runs, live));
    proxy
}

/// Gives the proxy each connection that has been taken over from the server.
async fn serve_moved(proxy: Arc<Proxy>, mut moved: mpsc::UnboundedReceiver<std::net::TcpStream>) {
    let serve = |client: std::net::TcpStream| {
        let route = Arc::new(Route::in_pod(client.local_addr()?, true, None));
        let peer = client.peer_addr()?;
        mcpfault_proxy::serve_connection(&proxy, TcpStream::from_std(client)?, peer, route);
        io::Result::Ok(())
    };
    while let Some(client) = moved.recv().await {
        if let Err(error) = serve(client) {
            tracing::debug!(%error, "a moved connection has ended already");
        }
    }
}

/// Lets the calls that are under way end, and then the run. `closes_idle`: connections are not waited for between calls.
async fn finish(proxy: &Arc<Proxy>, closes_idle: bool) {
    if closes_idle {
        proxy.drain().await;
    }
    proxy.until_unused().await;
    if proxy.latest_run().is_some() {
        proxy.obey(Order::Release);
        // Writes that were kept back go to the server now.
        proxy.until_unused().await;
        // Time for the last records to go out.
        sleep(POLL * 2).await;
    }
}

fn listen(port: u16) -> Result<std::net::TcpListener, BoxError> {
    let bind = |address: SocketAddr| {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
        socket.set_reuse_address(true)?;
        if address.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        socket.bind(&address.into())?;
        socket.listen(4096).map(|()| socket.into())
    };
    let began = Instant::now();
    loop {
        let bound = bind((Ipv6Addr::UNSPECIFIED, port).into()).or_else(|error: io::Error| match error.kind() {
            io::ErrorKind::AddrInUse => Err(error),
            _ => bind((Ipv4Addr::UNSPECIFIED, port).into()),
        });
        match bound {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && began.elapsed() < BIND_TIMEOUT => {
                std::thread::sleep(POLL)
            }
            bound => return bound.map_err(|error| format!("cannot listen on port {port}: {error}").into()),
        }
    }
}

/// Sends a connection to the address that its client dialled. A live sidecar refuses one that was made to its own port, or
/// it would be a way around a NetworkPolicy.
fn router(
    proxy: Arc<Proxy>,
    resident: Option<u16>,
    live: Option<Arc<Live>>,
) -> impl Fn(&TcpStream) -> Option<Arc<Route>> {
    move |client| {
        if let Some(live) = &live
            && live.trial.has_come_from(client.peer_addr().ok()?)
        {
            return None;
        }
        let (socket, own) = (SockRef::from(client), client.local_addr().ok()?);
        let dialled = match resident {
            Some(port) => SocketAddr::new(own.ip().to_canonical(), port),
            None if own.ip().to_canonical().is_ipv4() => socket.original_dst_v4().ok()?.as_socket()?,
            None => socket.original_dst_v6().ok()?.as_socket()?,
        };
        let dialled = Some(dialled).filter(|dialled| dialled.port() != PROXY_PORT)?;
        let files = proxy.latest_run().and_then(|run| run.plan().pod.as_ref()?.tls.clone());
        Some(Arc::new(Route::in_pod(dialled, resident.is_none(), files.map(|files| Arc::new(Identity(files))))))
    }
}

/// Returns when no new connection can be on its way here any more.
///
/// A pod's containers are all told to stop at once, and the server may take calls for a while yet. So on SIGTERM the
/// sidecar carries on until the server has stopped listening.
async fn until_unneeded(proxy: &Proxy) -> io::Result<()> {
    let (mut terminate, mut terminating) = (signal(SignalKind::terminate())?, false);
    let (mut last_needed, mut last_redirected) = (Instant::now(), None::<Instant>);
    loop {
        let pause = if terminating || proxy.retiring.is_cancelled() { POLL } else { POLL * 5 };
        tokio::select! {
            _ = terminate.recv() => terminating = true,
            () = proxy.retiring.cancelled(), if !proxy.retiring.is_cancelled() => {}
            () = sleep(pause) => {}
        }
        let run = proxy.latest_run().filter(|run| !run.gone.is_cancelled());
        if run.as_ref().is_some_and(|run| run.redirect() != Redirect::ServerNotListening) {
            last_redirected = Some(Instant::now());
        }
        if run.is_some() || proxy.connections() > 0 {
            last_needed = Instant::now();
        }
        let leaving = terminating || proxy.retiring.is_cancelled() || last_needed.elapsed() > IDLE_LIFETIME;
        if leaving && last_redirected.is_none_or(|last| last.elapsed() > POLL * 2) {
            return Ok(());
        }
    }
}
