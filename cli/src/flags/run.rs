//! The flags of the commands that run an experiment on this machine.

use std::net::SocketAddr;

use anyhow::bail;
use mcpfault_crds::{
    duration::GoDuration,
    file::{Manifest, Venue},
};
use mcpfault_local::RunOptions;

use super::{experiment_file::ExperimentFile, servers};
use crate::{frontend::CommandLine, terminal::tell};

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
        let checks = &manifest.experiment.checks;
        if self.prometheus.is_none()
            && let Some(check) = checks.iter().find(|check| check.query().is_some() && check.aborts())
        {
            bail!("check {} is to abort the run, and cannot without --prometheus", check.name);
        }
        if let Some(seed) = self.seed {
            manifest.experiment.seed = seed;
        }
        Ok(manifest)
    }

    pub fn options(&self) -> RunOptions {
        RunOptions { metrics: self.metrics, prometheus: self.prometheus.clone(), frontend: &CommandLine }
    }
}

/// Reads a `--timeout`.
pub fn time_limit(text: &str) -> Result<GoDuration, String> {
    let limit = text.parse::<GoDuration>().map_err(|error| error.to_string())?;
    if limit.0.is_zero() { Err("must be longer than zero".into()) } else { Ok(limit) }
}
