//! The sidecar as it runs in a pod: its three ports, the redirect, and when it exits.

mod admin;
mod netlink;
mod nftables;
pub(crate) mod redirect;
mod resident;
mod sockets;

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use mcpfault_crds::{ADMIN_PORT, METRICS_PORT, PROXY_PORT};
use mcpfault_protocol::link::Redirect;
use socket2::{Domain, SockRef, Socket, Type};
use tokio::{
    net::{TcpListener, TcpStream},
    runtime::{Builder, Handle},
    signal::unix::{SignalKind, signal},
    time::sleep,
};

use crate::{
    BoxError, Limits, Sidecar, metrics,
    net::{self, Route, tls::Identity},
};

/// An ephemeral container cannot be removed, so an idle sidecar waits this long to be used again before it exits.
const IDLE_LIFETIME: Duration = Duration::from_secs(3600);
const POLL: Duration = Duration::from_millis(200);
/// A sidecar that this one replaces may need a moment to give up the ports.
const BIND_PATIENCE: Duration = Duration::from_secs(5);

/// Set, to the server's port, in a resident sidecar.
static RESIDENT: std::sync::OnceLock<u16> = std::sync::OnceLock::new();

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
    net::raise_file_limit();
    let acceptor = admin::acceptor(&settings.authorities)
        .map_err(|error| format!("cannot use the operator's certificate: {error}"))?;
    let [proxy, admin, scrapes] = [PROXY_PORT, ADMIN_PORT, METRICS_PORT].map(listen);
    let (proxy, admin, scrapes) = (proxy?, admin?, scrapes?);
    let sidecar = Sidecar::new(settings.limits);
    settings.resident.map(|port| RESIDENT.get_or_init(|| port));
    let side = Builder::new_multi_thread().worker_threads(1).thread_name("admin").enable_all().build()?;
    Builder::new_current_thread().max_blocking_threads(2).enable_all().build()?.block_on(async {
        let (own, data_path) = (sidecar.clone(), Handle::current());
        side.spawn(sidecar.retiring.clone().run_until_cancelled_owned(async move {
            let (view, pulse) = (own.clone(), resident::Pulse::start(&data_path));
            let admin = admin::serve(own, TcpListener::from_std(admin)?, acceptor, settings.pod_uid, data_path);
            io::Result::Ok(tokio::join!(
                admin,
                metrics::serve(TcpListener::from_std(scrapes)?, move || view.metrics(), move || pulse.is_alive())
            ))
        }));
        tokio::select! {
            () = net::serve(sidecar.clone(), TcpListener::from_std(proxy)?, Box::new(router(sidecar.clone()))) => {}
            unneeded = until_unneeded(&sidecar), if settings.resident.is_none() => unneeded?,
            stopped = resident::until_stopped(), if settings.resident.is_some() => {
                stopped?;
                sidecar.draining.cancel();
            }
        }
        sidecar.connections.close();
        sidecar.connections.wait().await;
        if let Some(run) = sidecar.run.load_full() {
            run.end();
            // Time for the last records to go out.
            sleep(POLL * 2).await;
        }
        Ok(())
    })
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
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && began.elapsed() < BIND_PATIENCE => {
                std::thread::sleep(POLL)
            }
            bound => return bound.map_err(|error| format!("cannot listen on port {port}: {error}").into()),
        }
    }
}

/// Sends a connection to the address that its client dialled. A live sidecar refuses one that was made to its own port, or
/// it would be a way around a NetworkPolicy.
fn router(sidecar: Arc<Sidecar>) -> impl Fn(&TcpStream) -> Option<Arc<Route>> {
    move |client| {
        let (socket, own) = (SockRef::from(client), client.local_addr().ok()?);
        let dialled = match RESIDENT.get() {
            Some(port) => SocketAddr::new(own.ip().to_canonical(), *port),
            None if own.ip().to_canonical().is_ipv4() => socket.original_dst_v4().ok()?.as_socket()?,
            None => socket.original_dst_v6().ok()?.as_socket()?,
        };
        let dialled = Some(dialled).filter(|dialled| dialled.port() != PROXY_PORT)?;
        let files = sidecar.run.load().as_ref().and_then(|run| run.plan.pod.as_ref()?.tls.clone());
        Some(Arc::new(Route::in_pod(dialled, RESIDENT.get().is_none(), files.map(|files| Arc::new(Identity(files))))))
    }
}

/// Returns when no new connection can be on its way here any more.
///
/// A pod's containers are all told to stop at once, and the server may take calls for a while yet. So on SIGTERM the
/// sidecar carries on until the server has stopped listening.
async fn until_unneeded(sidecar: &Sidecar) -> io::Result<()> {
    let (mut terminate, mut terminating) = (signal(SignalKind::terminate())?, false);
    let (mut last_needed, mut last_redirected) = (Instant::now(), None::<Instant>);
    loop {
        let pause = if terminating || sidecar.retiring.is_cancelled() { POLL } else { POLL * 5 };
        tokio::select! {
            _ = terminate.recv() => terminating = true,
            () = sidecar.retiring.cancelled(), if !sidecar.retiring.is_cancelled() => {}
            () = sleep(pause) => {}
        }
        let run = sidecar.run.load_full().filter(|run| !run.gone.is_cancelled());
        if run.as_ref().is_some_and(|run| run.redirect_status.lock().redirect != Redirect::ServerNotListening) {
            last_redirected = Some(Instant::now());
        }
        if run.is_some() || !sidecar.connections.is_empty() {
            last_needed = Instant::now();
        }
        let leaving = terminating || sidecar.retiring.is_cancelled() || last_needed.elapsed() > IDLE_LIFETIME;
        if leaving && last_redirected.is_none_or(|last| last.elapsed() > POLL * 2) {
            return Ok(());
        }
    }
}
