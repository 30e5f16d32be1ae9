//! Keeps the redirect leased for as long as a run or its guard lasts, the server listens and the proxy's own thread is
//! alive, and looks for connections that bypass it. A resident sidecar has no redirect, and only looks.

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use mcpfault_crds::spec::ExistingConnections;
use mcpfault_protocol::link::{PodPlan, Redirect};
use mcpfault_proxy::{Identity, Proxy, Run};
use tokio::{sync::mpsc::UnboundedReceiver, task::spawn_blocking, time::sleep};

use super::{nftables, sockets, trial::Trial};

const RENEW_EVERY: Duration = Duration::from_millis(500);
const RETRY_EVERY: Duration = Duration::from_millis(100);
/// Listing connections walks a table that the whole node shares, so it is done less often when there are none to follow.
const SURVEY_EVERY: u32 = 4;

/// One run's redirect at a time, so that the last one's release cannot undo the next one's lease.
pub async fn keep_for_each(
    proxy: Arc<Proxy>,
    mut runs: UnboundedReceiver<Arc<Run>>,
    redirects: bool,
    trial: Arc<Trial>,
) {
    while let Some(run) = runs.recv().await {
        if let Some(plan) = run.plan().pod.clone() {
            keep(&proxy, &run, RedirectLease::new(plan, redirects, trial.clone())).await;
            release(redirects).await;
        }
    }
}

async fn keep(proxy: &Arc<Proxy>, run: &Run, mut lease: RedirectLease) {
    while !run.gone.is_cancelled() {
        let own = proxy.clone();
        let renewal = spawn_blocking(move || {
            let outcome = lease.renew(&own);
            (lease, outcome)
        });
        let Ok((renewed, outcome)) = renewal.await else { return };
        lease = renewed;
        let redirect = outcome.unwrap_or_else(|error| Redirect::Failed(error.to_string()));
        let pause = if redirect == Redirect::ServerNotListening { RETRY_EVERY } else { RENEW_EVERY };
        run.report_redirect(redirect, &lease.bypassing);
        tokio::select! {
            () = sleep(pause) => {}
            () = run.gone.cancelled() => {}
            () = proxy.trouble.notified() => {
                // Only if the server is up, so that it was we who failed, does this leave calls unseen.
                lease.renewals_until_survey = 0;
                release(lease.redirects).await;
            }
        }
    }
}

async fn release(redirects: bool) {
    if redirects {
        _ = spawn_blocking(|| nftables::redirect::lease(None)).await;
    }
}

struct RedirectLease {
    plan: PodPlan,
    /// False in a resident sidecar.
    redirects: bool,
    trial: Arc<Trial>,
    is_installed: bool,
    /// Whether existing connections are still to be reset. That is done once.
    is_to_reset: bool,
    renewals_until_survey: u32,
    bypassing: Vec<IpAddr>,
}

impl RedirectLease {
    fn new(plan: PodPlan, redirects: bool, trial: Arc<Trial>) -> RedirectLease {
        let is_to_reset = plan.existing_connections == ExistingConnections::Reset;
        RedirectLease {
            plan,
            redirects,
            trial,
            is_installed: false,
            is_to_reset,
            renewals_until_survey: 0,
            bypassing: Vec::new(),
        }
    }

    fn renew(&mut self, proxy: &Proxy) -> io::Result<Redirect> {
        // After any failure it is installed again.
        if !std::mem::take(&mut self.is_installed) {
            self.install()?;
        }
        // With no redirect while the server is down, clients and TCP probes are refused just as they would be.
        let port = self.plan.port;
        let is_listening =
            sockets::is_listening(port).map_err(because("cannot list sockets; the node needs tcp_diag"))?;
        if self.redirects {
            nftables::redirect::lease(is_listening.then_some(port)).map_err(because("cannot renew the redirect"))?;
        }
        self.is_installed = true;
        if !is_listening {
            self.renewals_until_survey = 0;
            self.bypassing.clear();
            return Ok(Redirect::ServerNotListening);
        }
        if self.renewals_until_survey == 0 || !self.bypassing.is_empty() {
            self.survey(proxy)?;
            self.renewals_until_survey = SURVEY_EVERY;
        }
        self.renewals_until_survey -= 1;
        Ok(Redirect::Active)
    }

    fn install(&mut self) -> io::Result<()> {
        if let Some(Err(error)) = self.plan.tls.clone().map(|files| Identity(files).load()) {
            return Err(io::Error::other(format!("cannot use the files that spec.targets[].tls names: {error}")));
        }
        if self.redirects {
            let why = "cannot set up nftables; the node needs Linux 5.2 or later with nf_tables and nft_nat";
            nftables::redirect::install().map_err(because(why))?;
            let why = "a test connection did not come through the redirect; look at the pod's own firewall rules";
            self.trial.make(self.plan.port).map_err(because(why))?;
        }
        self.renewals_until_survey = 0;
        Ok(())
    }

    fn survey(&mut self, proxy: &Proxy) -> io::Result<()> {
        let mut bypassing = sockets::bypassing(self.plan.port)?;
        // With no privilege, our own connections cannot be told from others inside the pod.
        bypassing.retain(|socket| proxy.covers_source(socket.peer.ip()) && (self.redirects || !socket.is_inside()));
        if std::mem::take(&mut self.is_to_reset) {
            bypassing.retain(|socket| socket.reset().is_err());
        }
        self.bypassing = bypassing.iter().map(|socket| socket.peer.ip()).collect();
        Ok(())
    }
}

fn because(what: &'static str) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::other(format!("{what}: {error}"))
}
