//! Keeps the redirect leased for as long as a run or its guard lasts, the server listens and the proxy's own thread is
//! alive, and then hands connections back. A resident sidecar has no redirect, and only looks for what bypasses it.

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use mcpfault_crds::spec::ExistingConnections;
use mcpfault_protocol::link::{PodPlan, Redirect};
use mcpfault_proxy::{Proxy, ProxyRun, Sources, TlsIdentity};
use tokio::{sync::mpsc::UnboundedReceiver, task::spawn_blocking, time::sleep};

use super::{
    bypass::BypassWatch,
    closed_port::ClosedPort,
    drain::Drain,
    memory::Shortage,
    nftables::{self, redirect::Course},
    sockets::{self, Socket},
    trial::Trial,
};

const RENEW_EVERY: Duration = Duration::from_millis(500);
const RETRY_EVERY: Duration = Duration::from_millis(100);

/// Each run, as its plan comes.
pub type Runs = UnboundedReceiver<Arc<ProxyRun>>;

/// What a live sidecar has to bring connections to itself.
pub struct Live {
    pub trial: Trial,
    pub drain: Arc<Drain>,
    pub shortage: Shortage,
    pub closed_port: ClosedPort,
    /// The connections that an earlier sidecar had when this one took its place.
    pub left_behind: Vec<Socket>,
}

/// One run's redirect at a time, so that the last one's release cannot undo the next one's lease. `live` is None in a
/// resident sidecar.
pub async fn keep_for_each(proxy: Arc<Proxy>, mut runs: Runs, live: Option<Arc<Live>>) {
    while let Some(run) = runs.recv().await {
        let Some(plan) = run.plan().pod.clone() else { continue };
        proxy.hand_back.stop();
        let is_asked_to_move = plan.existing_connections != ExistingConnections::Keep && !run.plan().experiment.dry_run;
        let drain = live.as_ref().filter(|_| is_asked_to_move).map(|live| live.drain.clone());
        if let Some(drain) = drain.clone() {
            let (run, port, resets) = (run.clone(), plan.port, plan.existing_connections == ExistingConnections::Reset);
            _ = spawn_blocking(move || drain.begin(run, port, resets)).await;
        }
        let left_behind = live.as_ref().map(|live| live.left_behind.clone()).unwrap_or_default();
        let bypasses = BypassWatch::new(plan.port, live.is_some(), drain.clone(), left_behind);
        let lease =
            RedirectLease { plan, live: live.clone(), is_installed: false, is_server_reachable: false, bypasses };
        let sources = keep(&proxy, &run, lease).await;
        if live.is_some() {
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

/// Gives the sources that the run last took in.
async fn keep(proxy: &Arc<Proxy>, run: &ProxyRun, mut lease: RedirectLease) -> Sources {
    let mut sources = Sources::nobody();
    while !run.gone.is_cancelled() {
        sources = proxy.sources().unwrap_or(sources);
        let had_started = run.started.is_cancelled();
        let own = proxy.clone();
        let renewal = spawn_blocking(move || {
            let outcome = lease.renew(&own);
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
            () = run.started.cancelled(), if !had_started => lease.bypasses.survey_soon(),
            () = run.gone.cancelled() => {}
            () = proxy.trouble.notified() => {
                // Only if the server is up, so that it was we who failed, does this leave calls unseen.
                lease.bypasses.survey_soon();
                if lease.live.is_some() && !proxy.may_be_guarding() {
                    release().await;
                }
            }
        }
    }
    sources
}

async fn release() {
    _ = spawn_blocking(|| nftables::redirect::lease(Course::Direct)).await;
}

struct RedirectLease {
    plan: PodPlan,
    live: Option<Arc<Live>>,
    is_installed: bool,
    is_server_reachable: bool,
    bypasses: BypassWatch,
}

impl RedirectLease {
    fn renew(&mut self, proxy: &Proxy) -> io::Result<Redirect> {
        if self.live.as_ref().is_some_and(|live| live.shortage.is_on()) {
            nftables::redirect::lease(Course::Direct)?;
            return Err(io::Error::other(
                "it is short of memory, so new connections go straight to the server; raise the pod's limit",
            ));
        }
        // After any failure it is installed again.
        if !std::mem::take(&mut self.is_installed) {
            self.install()?;
        }
        let port = self.plan.port;
        let listeners = sockets::listeners(port).map_err(because("cannot list sockets; the node needs tcp_diag"))?;
        let is_listening = !listeners.is_empty();
        if is_listening {
            self.is_server_reachable = !listeners.iter().all(IpAddr::is_loopback);
        }
        if self.live.is_some() {
            // While the server is down, clients and TCP probes are refused just as they would be. If a retry may come,
            // that lasts until we have seen the server come up, so that none gets to it ahead of us.
            let course = if is_listening {
                Course::ToProxy(port)
            } else if proxy.may_be_guarding() {
                Course::Refused(port)
            } else {
                Course::Direct
            };
            nftables::redirect::lease(course).map_err(because("cannot renew the redirect"))?;
        }
        self.is_installed = true;
        if !is_listening {
            self.bypasses.forget();
            return Ok(Redirect::ServerNotListening);
        }
        self.bypasses.survey_if_due(proxy)?;
        Ok(Redirect::Active)
    }

    fn install(&mut self) -> io::Result<()> {
        if let Some(Err(error)) = self.plan.tls.clone().map(|files| TlsIdentity(files).load()) {
            return Err(io::Error::other(format!("cannot use the files that spec.targets[].tls names: {error}")));
        }
        if let Some(live) = &self.live {
            let why = "cannot set up nftables; the node needs Linux 5.2 or later with nf_tables and nft_nat";
            nftables::redirect::install(live.closed_port.number).map_err(because(why))?;
            let why = "a test connection did not come through the redirect; look at the pod's own firewall rules";
            live.trial.make(self.plan.port).map_err(because(why))?;
        }
        self.bypasses.survey_soon();
        Ok(())
    }
}

/// The server's certificate and key, if the latest run names them.
pub fn identity(proxy: &Proxy) -> Option<Arc<TlsIdentity>> {
    let files = proxy.latest_run()?.plan().pod.as_ref()?.tls.clone()?;
    Some(Arc::new(TlsIdentity(files)))
}

fn because(what: &'static str) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::other(format!("{what}: {error}"))
}
