//! Starts a run that a person has asked for by itself, with its metrics and its Prometheus.

use std::net::SocketAddr;

use anyhow::Context;
use mcpfault_conductor::driver::PrometheusClient;
use mcpfault_crds::experiment::Experiment;
use tokio::net::TcpListener;

use crate::{
    frontend::Frontend,
    run::{guard_file::GuardedWrites, local_run::LocalRun},
    servers::upstream::Upstream,
};

pub struct RunOptions {
    /// Where to serve metrics.
    pub metrics: Option<SocketAddr>,
    /// What `prometheus` checks query.
    pub prometheus: Option<reqwest::Url>,
    pub frontend: &'static dyn Frontend,
}

impl RunOptions {
    pub async fn start(&self, experiment: Experiment, upstreams: &[Upstream]) -> anyhow::Result<LocalRun> {
        self.start_with(experiment, upstreams, self.listen_for_scrapes().await?, None).await
    }

    pub async fn listen_for_scrapes(&self) -> anyhow::Result<Option<TcpListener>> {
        let Some(address) = self.metrics else { return Ok(None) };
        Ok(Some(TcpListener::bind(address).await.context("--metrics: cannot listen")?))
    }

    /// Starts a run that guards the `earlier` writes from its first call.
    pub async fn start_with(
        &self,
        experiment: Experiment,
        upstreams: &[Upstream],
        metrics: Option<TcpListener>,
        earlier: Option<GuardedWrites>,
    ) -> anyhow::Result<LocalRun> {
        let on_stdio = upstreams.iter().find(|upstream| upstream.proxy_url().is_none());
        if experiment.traffic.headers.is_some()
            && let Some(upstream) = on_stdio
        {
            self.frontend.warn(&format!(
                "spec.traffic.headers leaves out every call to {}, since stdio has no headers",
                upstream.name
            ));
        }
        let prometheus = self.prometheus.as_ref().map(PrometheusClient::with_system_trust).transpose()?;
        let run = LocalRun::start_guarding(earlier, experiment, upstreams, prometheus).await?;
        if let Some(listener) = metrics {
            self.frontend.tell(&format!("metrics: http://{}/metrics", listener.local_addr()?));
            run.serve_metrics(listener);
        }
        Ok(run)
    }
}
