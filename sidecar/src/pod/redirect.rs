//! Keeps the redirect leased for as long as a run or its guard lasts, the server listens and the proxy's own thread is
//! alive, and looks for connections that bypass it. A resident sidecar has no redirect, and only looks.

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use mcpfault_crds::spec::ExistingConnections;
use mcpfault_protocol::link::{PodPlan, Redirect};
use tokio::{task::spawn_blocking, time::sleep};

use super::{RESIDENT, nftables, sockets};
use crate::{net::tls::Identity, run::Run};

const RENEW_EVERY: Duration = Duration::from_millis(500);
const RETRY_EVERY: Duration = Duration::from_millis(100);
/// Listing connections walks a table that the whole node shares, so it is done less often when there are none to follow.
const SURVEY_EVERY: u32 = 4;
const MAX_SOURCES: usize = 1000;

/// One run's redirect at a time, so that the last one's release cannot undo the next one's lease.
static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

pub async fn keep(run: Arc<Run>) {
    let Some(plan) = run.plan.pod.clone() else { return };
    let _turn = TURN.lock().await;
    let release = || spawn_blocking(|| RESIDENT.get().map_or_else(|| nftables::lease(None), |_| Ok(())));
    let mut keeper = Keeper {
        reset: plan.existing_connections == ExistingConnections::Reset,
        plan,
        installed: false,
        until_survey: 0,
        bypassing: Vec::new(),
    };
    while !run.gone.is_cancelled() {
        let own = run.clone();
        let Ok((returned, outcome)) = spawn_blocking(move || {
            let outcome = keeper.renew(&own);
            (keeper, outcome)
        })
        .await
        else {
            break;
        };
        keeper = returned;
        let redirect = outcome.unwrap_or_else(|error| Redirect::Failed(error.to_string()));
        let pause = if redirect == Redirect::ServerNotListening { RETRY_EVERY } else { RENEW_EVERY };
        report(&run, redirect, &keeper.bypassing);
        tokio::select! {
            () = sleep(pause) => {}
            () = run.gone.cancelled() => {}
            () = run.sidecar.trouble.notified() => {
                // Only if the server is up, so that it was we who failed, does this leave calls unseen.
                keeper.until_survey = 0;
                drop(release().await);
            }
        }
    }
    drop(release().await);
}

fn report(run: &Run, redirect: Redirect, bypassing: &[IpAddr]) {
    let mut sources: Vec<_> = bypassing.iter().map(|address| run.source(*address)).collect();
    sources.sort_unstable();
    sources.dedup();
    sources.truncate(MAX_SOURCES);
    let mut redirect_status = run.redirect_status.lock();
    if redirect_status.redirect != redirect {
        tracing::info!(?redirect);
        run.recorder.wake();
    }
    (redirect_status.redirect, redirect_status.bypassing_connections, redirect_status.bypassing_sources) =
        (redirect, bypassing.len() as u32, sources);
}

struct Keeper {
    plan: PodPlan,
    installed: bool,
    /// Whether existing connections are still to be reset. That is done once.
    reset: bool,
    until_survey: u32,
    bypassing: Vec<IpAddr>,
}

impl Keeper {
    fn renew(&mut self, run: &Run) -> io::Result<Redirect> {
        let (port, is_live) = (self.plan.port, RESIDENT.get().is_none());
        let context = |what: &'static str| move |error: io::Error| io::Error::other(format!("{what}: {error}"));
        if !std::mem::take(&mut self.installed) {
            if let Some(Err(error)) = self.plan.tls.clone().map(|files| Identity(files).load()) {
                return Err(io::Error::other(format!("cannot use the files that spec.targets[].tls names: {error}")));
            }
            if is_live {
                nftables::install().map_err(context(
                    "cannot set up nftables; the node needs Linux 5.2 or later with nf_tables and nft_redir",
                ))?;
            }
            self.until_survey = 0;
        }
        // With no redirect while the server is down, clients and TCP probes are refused just as they would be.
        let listening = sockets::is_listening(port).map_err(context("cannot list sockets; the node needs tcp_diag"))?;
        if is_live {
            nftables::lease(listening.then_some(port)).map_err(context("cannot renew the redirect"))?;
        }
        self.installed = true;
        if !listening {
            (self.until_survey, self.bypassing) = (0, Vec::new());
            return Ok(Redirect::ServerNotListening);
        }
        if self.until_survey == 0 || !self.bypassing.is_empty() {
            let mut bypassing = sockets::bypassing(port)?;
            // With no privilege, our own connections cannot be told from others inside the pod.
            bypassing.retain(|socket| run.covers_source(socket.peer.ip()) && (is_live || !socket.is_inside()));
            if std::mem::take(&mut self.reset) {
                bypassing.retain(|socket| socket.reset().is_err());
            }
            (self.until_survey, self.bypassing) =
                (SURVEY_EVERY, bypassing.iter().map(|socket| socket.peer.ip()).collect());
        }
        self.until_survey -= 1;
        Ok(Redirect::Active)
    }
}
