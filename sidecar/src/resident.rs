//! A resident sidecar, which has taken over the name of its server's port.

use std::{io, net::SocketAddr, sync::Arc};

use mcpfault_proxy::{Proxy, Route};
use tokio::{
    net::{TcpListener, TcpStream},
    signal::unix::{SignalKind, signal},
};

use super::{
    redirect,
    runs::{RunReceiver, server_identity},
};

/// Returns once it has been told to stop, and has closed its connections. `port` is the server's. It takes no
/// connection until `guard_ready`.
pub async fn serve(
    proxy: &Arc<Proxy>,
    traffic: TcpListener,
    runs: RunReceiver,
    port: u16,
    guard_ready: impl Future<Output = ()>,
) -> io::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::spawn(redirect::maintain_for_each_run(proxy.clone(), runs, None));
    let routed_proxy = proxy.clone();
    let router = Box::new(move |client: &TcpStream| {
        let server = SocketAddr::new(client.local_addr().ok()?.ip().to_canonical(), port);
        Some(Arc::new(Route::in_pod(server, false, server_identity(&routed_proxy))))
    });
    let serving = async {
        guard_ready.await;
        mcpfault_proxy::serve(proxy.clone(), traffic, router).await;
    };
    tokio::select! {
        () = serving => {}
        // The kubelet signals a native sidecar only once the server has exited.
        _ = terminate.recv() => {}
    }
    proxy.drain().await;
    Ok(())
}
