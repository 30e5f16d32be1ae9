//! Keeps the redirect leased for as long as a run or its guard lasts, the server listens and the proxy's own thread is
//! alive, and then hands connections back. A resident sidecar has no redirect, and only looks for what bypasses it.

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use mcpfault_crds::spec::ExistingConnections;
use mcpfault_protocol::link::{PodPlan, Redirect};
use mcpfault_proxy::{Proxy, ProxyRun, Sources, TlsIdentity};
use tokio::{task::spawn_blocking, time::sleep};

use super::{
    bypass::BypassWatch,
    closed_port::ClosedPort,
    drain::Drain,
    memory::MemoryPressure,
    nftables::{self, redirect::RedirectTarget},
    runs::RunReceiver,
    sockets::{self, PodSocket},
    test_connection::TestConnection,
};

const RENEW_EVERY: Duration = Duration::from_millis(500);
const RETRY_EVERY: Duration = Duration::from_millis(100);

/// What a live sidecar has to bring connections to itself.
pub struct Redirector {
    pub test_connection: TestConnection,
    pub drain: Arc<Drain>,
    pub memory_pressure: MemoryPressure,
    pub closed_port: ClosedPort,
    /// The connections that an earlier sidecar had when this one took its place.
    pub predecessor_sockets: Vec<PodSocket>,
}

/// One run's redirect at a time, so that the last one's release cannot undo the next one's lease. `redirector` is None in a
/// resident sidecar.
pub async fn maintain_for_each_run(proxy: Arc<Proxy>, mut runs: RunReceiver, redirector: Option<Arc<Redirector>>) {
    while let Some(run) = runs.recv().await {
        let Some(plan) = run.plan().pod.clone() else { continue };
        proxy.hand_back.stop();
        let is_asked_to_move = plan.existing_connections != ExistingConnections::Keep && !run.plan().experiment.dry_run;
        let drain = match &redirector {
            Some(redirector) if is_asked_to_move => Some(redirector.drain.clone()),
            _ => None,
        };
        if let Some(drain) = drain.clone() {
            let run = run.clone();
            let port = plan.port;
            let resets_silent = plan.existing_connections == ExistingConnections::Reset;
            _ = spawn_blocking(move || drain.begin(run, port, resets_silent)).await;
        }
        let predecessor_sockets =
            redirector.as_ref().map(|redirector| redirector.predecessor_sockets.clone()).unwrap_or_default();
        let bypasses = BypassWatch::new(plan.port, redirector.is_some(), drain.clone(), predecessor_sockets);
        let lease = RedirectLease {
            plan,
            redirector: redirector.clone(),
            is_installed: false,
            is_server_reachable: false,
            bypasses,
        };
        let sources = maintain(&proxy, &run, lease).await;
        if redirector.is_some() {
            release().await;
        }
        if let Some(drain) = drain {
            _ = spawn_blocking(move || drain.end()).await;
            if run.started.is_cancelled() {
                proxy.hand_back.begin(sources);
            }
        }
    }
}

/// Renews the lease until the run is gone. Gives the callers that were last in the run's scope.
async fn maintain(proxy: &Arc<Proxy>, run: &ProxyRun, mut lease: RedirectLease) -> Sources {
    let mut sources = Sources::nobody();
    while !run.gone.is_cancelled() {
        sources = proxy.sources().unwrap_or(sources);
        let had_started = run.started.is_cancelled();
        let shared_proxy = proxy.clone();
        let renewal = spawn_blocking(move || {
            let outcome = lease.renew(&shared_proxy);
            let bypasses = lease.bypasses.take_report();
            (lease, outcome, bypasses)
        });
        let Ok((renewed, outcome, bypasses)) = renewal.await else { break };
        lease = renewed;
        let redirect = outcome.unwrap_or_else(|error| Redirect::Failed(error.to_string()));
        let pause = if redirect == Redirect::ServerNotListening { RETRY_EVERY } else { RENEW_EVERY };
        run.report_reachable(lease.is_server_reachable);
        run.report_redirect(redirect, &bypasses);
        tokio::select! {
            () = sleep(pause) => {}
            () = run.started.cancelled(), if !had_started => lease.bypasses.scan_soon(),
            () = run.gone.cancelled() => {}
            () = proxy.trouble.notified() => {
                // This leaves calls unseen only if the server is up, and so the trouble was our own.
                lease.bypasses.scan_soon();
                if lease.redirector.is_some() && !proxy.may_be_guarding() {
                    release().await;
                }
            }
        }
    }
    sources
}

async fn release() {
    _ = spawn_blocking(|| nftables::redirect::lease(RedirectTarget::Direct)).await;
}

struct RedirectLease {
    plan: PodPlan,
    redirector: Option<Arc<Redirector>>,
    is_installed: bool,
    is_server_reachable: bool,
    bypasses: BypassWatch,
}

impl RedirectLease {
    fn renew(&mut self, proxy: &Proxy) -> io::Result<Redirect> {
        if self.redirector.as_ref().is_some_and(|redirector| redirector.memory_pressure.is_high()) {
            nftables::redirect::lease(RedirectTarget::Direct)?;
            return Err(io::Error::other(
                "it is short of memory, so new connections go straight to the server; raise the pod's limit",
            ));
        }
        // After any failure it is installed again.
        let was_installed = self.is_installed;
        self.is_installed = false;
        if !was_installed {
            self.install()?;
        }
        let port = self.plan.port;
        let listeners =
            sockets::listeners(port).map_err(with_context("cannot list sockets; the node needs tcp_diag"))?;
        let is_listening = !listeners.is_empty();
        if is_listening {
            self.is_server_reachable = !listeners.iter().all(IpAddr::is_loopback);
        }
        if self.redirector.is_some() {
            // While the server is down, clients and TCP probes are refused just as they would be. If a retry may come,
            // that lasts until we have seen the server come up, so that none gets to it ahead of us.
            let target = if is_listening {
                RedirectTarget::ToProxy(port)
            } else if proxy.may_be_guarding() {
                RedirectTarget::Refused(port)
            } else {
                RedirectTarget::Direct
            };
            nftables::redirect::lease(target).map_err(with_context("cannot renew the redirect"))?;
        }
        self.is_installed = true;
        if !is_listening {
            self.bypasses.forget();
            return Ok(Redirect::ServerNotListening);
        }
        self.bypasses.scan_if_due(proxy)?;
        Ok(Redirect::Active)
    }

    fn install(&mut self) -> io::Result<()> {
        if let Some(files) = &self.plan.tls
            && let Err(error) = TlsIdentity(files.clone()).load()
        {
            return Err(io::Error::other(format!("cannot use the files that spec.targets[].tls names: {error}")));
        }
        if let Some(redirector) = &self.redirector {
            let why = "cannot set up nftables; the node needs Linux 5.2 or later with nf_tables and nft_nat";
            nftables::redirect::install(redirector.closed_port.number).map_err(with_context(why))?;
            let why = "a test connection did not come through the redirect; look at the pod's own firewall rules";
            redirector.test_connection.send(self.plan.port).map_err(with_context(why))?;
        }
        self.bypasses.scan_soon();
        Ok(())
    }
}

fn with_context(what: &'static str) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::other(format!("{what}: {error}"))
}
