//! What the commands that run an experiment on this machine share: their flags, and how a run starts and is saved.

mod outlet;
mod reply;
mod servers;
mod spans;
pub mod unattended;

use std::{net::SocketAddr, time::Duration};

use anyhow::{Context, bail};
use mcpfault_analysis::report::Report;
use mcpfault_conductor::driver::Prometheus;
use mcpfault_crds::{
    duration::GoDuration,
    experiment::Experiment,
    file::{Manifest, Venue},
};
use mcpfault_local::{LocalRun, Upstream, guard_file::Guarded};
use tokio::net::TcpListener;

pub use self::{
    outlet::Outlet,
    reply::{Reply, ReplyArguments, tail},
    servers::ServerArguments,
    spans::{SpanArguments, Spans},
};
use crate::{
    experiment_file::ExperimentFile,
    out_dir::OutDir,
    terminal::{tell, warn},
};

#[derive(clap::Args)]
pub struct RunArguments {
    /// Which experiment, if the file holds several.
    #[arg(long)]
    name: Option<String>,
    /// Serve Prometheus metrics here.
    #[arg(long, value_name = "ADDR", value_parser = servers::address)]
    metrics: Option<SocketAddr>,
    /// The Prometheus that `prometheus` checks query.
    #[arg(long, value_name = "URL")]
    prometheus: Option<reqwest::Url>,
    /// Use this seed in place of the file's, to hit the same calls as an earlier run.
    #[arg(long)]
    seed: Option<u64>,
}

impl RunArguments {
    pub fn manifest(&self, file: &ExperimentFile) -> anyhow::Result<Manifest> {
        let mut manifest = file.one(Venue::Local, self.name.as_deref())?;
        if manifest.spec.start_at.is_some() {
            tell("note: spec.startAt is for a cluster; this run starts now");
        }
        let aborts_on_query = manifest.experiment.checks.iter().find(|check| check.query().is_some() && check.aborts());
        if let Some(check) = aborts_on_query.filter(|_| self.prometheus.is_none()) {
            bail!("check {} is to abort the run, and cannot without --prometheus", check.name);
        }
        manifest.experiment.seed = self.seed.unwrap_or(manifest.experiment.seed);
        Ok(manifest)
    }

    pub async fn start(&self, experiment: Experiment, upstreams: &[Upstream]) -> anyhow::Result<LocalRun> {
        self.start_with(experiment, upstreams, self.listen_for_scrapes().await?, None).await
    }

    pub async fn listen_for_scrapes(&self) -> anyhow::Result<Option<TcpListener>> {
        let Some(address) = self.metrics else { return Ok(None) };
        Ok(Some(TcpListener::bind(address).await.context("--metrics: cannot listen")?))
    }

    /// `earlier`: the writes that it is to guard from the start.
    pub async fn start_with(
        &self,
        experiment: Experiment,
        upstreams: &[Upstream],
        metrics: Option<TcpListener>,
        earlier: Option<Guarded>,
    ) -> anyhow::Result<LocalRun> {
        let on_stdio = upstreams.iter().find(|upstream| upstream.proxy_url().is_none());
        if let Some(upstream) = on_stdio.filter(|_| experiment.traffic.headers.is_some()) {
            warn(&format!(
                "spec.traffic.headers leaves out every call to {}, since stdio has no headers",
                upstream.name
            ));
        }
        let prometheus = self.prometheus.as_ref().map(Prometheus::at).transpose()?;
        let run = LocalRun::start_guarding(earlier, experiment, upstreams, prometheus).await?;
        if let Some(listener) = metrics {
            tell(&format!("metrics: http://{}/metrics", listener.local_addr()?));
            run.serve_metrics(listener);
        }
        Ok(run)
    }
}

/// For a run that has finished, and has been writing its trace to `out`.
pub fn save(run: &mut LocalRun, report: &Report, out: &OutDir) -> anyhow::Result<()> {
    run.close_trace()?;
    out.write_report_beside_trace(report, &[])
}

/// How a command failed that outlasted `--timeout`.
pub fn too_slow(limit: GoDuration) -> String {
    format!("it took longer than {limit}")
}

/// Reads a `--timeout`.
pub fn time_limit(text: &str) -> Result<GoDuration, String> {
    let limit = text.parse::<GoDuration>().map_err(|error| error.to_string())?;
    if limit.0.is_zero() { Err("must be longer than zero".into()) } else { Ok(limit) }
}

/// For a series of runs, at the pace so far.
pub fn time_left(elapsed: Duration, done: usize, to_do: usize) -> GoDuration {
    GoDuration(Duration::from_secs(elapsed.mul_f64(to_do as f64 / done.max(1) as f64).as_secs()))
}
