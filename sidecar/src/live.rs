//! A live sidecar: an ephemeral container, to which the pod's connections are redirected.

use std::{
    io,
    net::IpAddr,
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use mcpfault_protocol::link::{PROXY_PORT, Redirect};
use mcpfault_proxy::{Proxy, Route};
use socket2::SockRef;
use tokio::{
    net::{TcpListener, TcpStream},
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    time::sleep,
};

use super::{
    closed_port::ClosedPort,
    drain::Drain,
    memory::MemoryPressure,
    redirect::{self, Redirector},
    runs::{RunReceiver, server_identity},
    sockets,
    test_connection::TestConnection,
};

/// An ephemeral container cannot be removed, so an idle sidecar waits this long to be used again before it exits.
const IDLE_LIFETIME: Duration = Duration::from_secs(3600);
const POLL: Duration = Duration::from_millis(200);

/// Returns once no new connection can come. `pod_address` is set when the operator has reached the pod.
pub async fn serve(
    proxy: &Arc<Proxy>,
    traffic: TcpListener,
    runs: RunReceiver,
    pod_address: Arc<OnceLock<IpAddr>>,
    memory_mib: Option<u64>,
) -> io::Result<()> {
    let (moved, moved_connections) = mpsc::unbounded_channel();
    let redirector = Arc::new(Redirector {
        test_connection: TestConnection::new(pod_address),
        drain: Arc::new(Drain::new(moved)),
        memory_pressure: MemoryPressure::default(),
        closed_port: ClosedPort::reserve()?,
        // If the node cannot list sockets, the first run reports that.
        predecessor_sockets: sockets::accepted(PROXY_PORT).unwrap_or_default(),
    });
    if let Some(allowance) = memory_mib {
        redirector.memory_pressure.watch(proxy.clone(), allowance)?;
    }
    tokio::spawn(redirect::maintain_for_each_run(proxy.clone(), runs, Some(redirector.clone())));
    tokio::spawn(serve_moved(proxy.clone(), moved_connections));
    let routed_proxy = proxy.clone();
    let router = Box::new(move |client: &TcpStream| route(&routed_proxy, &redirector.test_connection, client));
    tokio::select! {
        () = mcpfault_proxy::serve(proxy.clone(), traffic, router) => Ok(()),
        unneeded = until_no_longer_needed(proxy) => unneeded,
    }
}

/// To the address that the client dialled. A connection that was made to our own port is refused, or it would be a way
/// around a NetworkPolicy.
fn route(proxy: &Proxy, test_connection: &TestConnection, client: &TcpStream) -> Option<Arc<Route>> {
    let peer = client.peer_addr().ok()?;
    let is_the_test_connection = test_connection.claim_if_from(peer);
    if is_the_test_connection {
        return None;
    }
    let socket = SockRef::from(client);
    let dialled = if peer.ip().to_canonical().is_ipv4() { socket.original_dst_v4() } else { socket.original_dst_v6() };
    let dialled = dialled.ok()?.as_socket()?;
    if dialled.port() == PROXY_PORT {
        return None;
    }
    Some(Arc::new(Route::in_pod(dialled, true, server_identity(proxy))))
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

/// Returns when no new connection can be on its way here any more.
///
/// A pod's containers are all told to stop at once, and the server may take calls for a while yet. So on SIGTERM the
/// sidecar carries on until the server has stopped listening.
async fn until_no_longer_needed(proxy: &Arc<Proxy>) -> io::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut is_terminating = false;
    let mut last_needed = Instant::now();
    let mut last_redirected: Option<Instant> = None;
    loop {
        let pause = if is_terminating || proxy.retiring.is_cancelled() { POLL } else { POLL * 5 };
        tokio::select! {
            _ = terminate.recv() => {
                is_terminating = true;
                proxy.send_kept_writes();
            }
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
        let wants_to_exit = is_terminating || proxy.retiring.is_cancelled() || last_needed.elapsed() > IDLE_LIFETIME;
        let may_still_be_redirected = last_redirected.is_some_and(|last| last.elapsed() <= POLL * 2);
        if wants_to_exit && !may_still_be_redirected {
            return Ok(());
        }
    }
}
