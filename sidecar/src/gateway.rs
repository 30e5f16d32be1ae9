//! The proxy standing alone, with no privilege, in front of a server in another pod or outside the cluster.

use std::{io, sync::Arc, time::Duration};

use mcpfault_protocol::link::Redirect;
use mcpfault_proxy::{BoxError, BypassReport, Proxy, ProxyRun, Route, Sources};
use tokio::{
    net::{TcpListener, TcpStream},
    signal::unix::{SignalKind, signal},
    time::{sleep, timeout},
};

use super::runs::RunReceiver;

const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
const DIAL_AGAIN_AFTER: Duration = Duration::from_secs(1);
/// After it is told to stop, its Service may still send it connections for this long. Meanwhile each response sends
/// its client elsewhere.
const SHUTDOWN_DELAY: Duration = Duration::from_secs(8);

/// Returns once it has been told to stop, and has closed its connections. It takes none until `guard_ready`.
pub async fn serve(
    proxy: &Arc<Proxy>,
    traffic: TcpListener,
    runs: RunReceiver,
    upstream: &str,
    guard_ready: impl Future<Output = ()>,
) -> Result<(), BoxError> {
    let route = Route::remote(upstream, traffic.local_addr()?).map_err(|error| format!("the upstream {error}"))?;
    let route = Arc::new(route.through_https_proxy());
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::spawn(probe_upstream_for_each_run(runs, route.clone()));
    let leaving = async {
        terminate.recv().await;
        proxy.hand_back.begin(Sources::Anyone);
        sleep(SHUTDOWN_DELAY).await;
    };
    let router = Box::new(move |_: &TcpStream| Some(route.clone()));
    let serving = async {
        guard_ready.await;
        mcpfault_proxy::serve(proxy.clone(), traffic, router).await;
    };
    tokio::select! {
        () = serving => {}
        () = leaving => {}
    }
    proxy.drain().await;
    Ok(())
}

async fn probe_upstream_for_each_run(mut runs: RunReceiver, route: Arc<Route>) {
    while let Some(run) = runs.recv().await {
        run.gone.run_until_cancelled(until_upstream_answers(&run, &route)).await;
    }
}

/// A gateway is not attached until it has reached its server.
async fn until_upstream_answers(run: &ProxyRun, route: &Route) {
    while let Err(error) = probe_upstream(route).await {
        let failure = Redirect::Failed(format!("the gateway cannot reach its upstream: {error}"));
        run.report_redirect(failure, &BypassReport::default());
        sleep(DIAL_AGAIN_AFTER).await;
    }
    run.report_redirect(Redirect::Active, &BypassReport::default());
}

async fn probe_upstream(route: &Route) -> io::Result<()> {
    match timeout(DIAL_TIMEOUT, route.probe()).await {
        Ok(outcome) => outcome,
        Err(_) => Err(io::ErrorKind::TimedOut.into()),
    }
}
