//! The one Prometheus that the chart names for the `prometheus` checks.

use std::path::PathBuf;

use mcpfault_driver::Prometheus;

#[derive(clap::Args)]
pub struct Settings {
    /// The Prometheus that checks may query.
    #[arg(long)]
    prometheus_url: Option<reqwest::Url>,
    /// A directory that may hold `ca.crt`, to trust it by, and `token`, to send it as a bearer token.
    #[arg(long, default_value = "/prometheus")]
    prometheus_files: PathBuf,
}

impl Settings {
    pub fn client(&self) -> anyhow::Result<Prometheus> {
        match &self.prometheus_url {
            Some(url) => Prometheus::with_credentials(url, &self.prometheus_files),
            None => Ok(Prometheus::absent("the chart names no Prometheus")),
        }
    }
}
