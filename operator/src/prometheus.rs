//! The one Prometheus that the chart names for the `prometheus` checks.

use std::path::PathBuf;

use anyhow::Context;
use mcpfault_conductor::driver::PrometheusClient;
use reqwest::header::{HeaderName, HeaderValue};

#[derive(clap::Args)]
pub struct PrometheusFlags {
    /// The Prometheus that checks may query.
    #[arg(long)]
    prometheus_url: Option<reqwest::Url>,
    /// A directory that may hold `ca.crt`, to trust it by, and `token`, to send it as a bearer token.
    #[arg(long, default_value = "/prometheus")]
    prometheus_files: PathBuf,
    /// A header to send with each query, such as a tenant's.
    #[arg(long = "prometheus-header", value_name = "NAME=VALUE", value_parser = parse_header)]
    prometheus_headers: Vec<(HeaderName, HeaderValue)>,
}

impl PrometheusFlags {
    pub fn client(&self) -> anyhow::Result<PrometheusClient> {
        match &self.prometheus_url {
            Some(url) => PrometheusClient::with_credentials(
                url,
                &self.prometheus_files,
                self.prometheus_headers.iter().cloned().collect(),
            ),
            None => Ok(PrometheusClient::absent("the chart names no Prometheus")),
        }
    }
}

fn parse_header(text: &str) -> anyhow::Result<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once('=').context("write NAME=VALUE")?;
    Ok((name.parse()?, value.parse()?))
}
