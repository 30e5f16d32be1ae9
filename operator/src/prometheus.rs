//! Puts the `prometheus` checks' queries to the one server that the chart names.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, ensure};

const QUERY_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Settings {
    /// The Prometheus that checks may query.
    #[arg(long)]
    prometheus_url: Option<reqwest::Url>,
    /// A directory that may hold `ca.crt`, to trust it by, and `token`, to send it as a bearer token.
    #[arg(long, default_value = "/prometheus")]
    prometheus_files: PathBuf,
}

pub struct Prometheus {
    http: reqwest::Client,
    settings: Settings,
}

impl Prometheus {
    pub fn new(settings: Settings) -> anyhow::Result<Prometheus> {
        let trusted = std::fs::read(settings.prometheus_files.join("ca.crt")).unwrap_or_default();
        let trusted = reqwest::Certificate::from_pem_bundle(&trusted).context("Prometheus's ca.crt")?;
        let http = reqwest::Client::builder().tls_certs_only(trusted).redirect(reqwest::redirect::Policy::none());
        Ok(Prometheus { http: http.timeout(QUERY_TIMEOUT).build()?, settings })
    }

    /// The body of the answer.
    pub async fn ask(&self, query: &str) -> anyhow::Result<String> {
        let url = self.settings.prometheus_url.as_ref().context("the chart names no Prometheus")?;
        let mut request = self.http.get(format!("{}/api/v1/query", url.as_str().trim_end_matches('/')));
        if let Ok(token) = tokio::fs::read_to_string(self.settings.prometheus_files.join("token")).await {
            request = request.bearer_auth(token.trim());
        }
        // The URL may hold a password, and the error goes into an experiment's status.
        let mut response = request.query(&[("query", query)]).send().await.map_err(reqwest::Error::without_url)?;
        ensure!(matches!(response.status().as_u16(), 200 | 400 | 422), "HTTP {}", response.status());
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            body.extend(chunk);
            ensure!(body.len() <= MAX_ANSWER_BYTES, "the answer is larger than 1 MiB");
        }
        Ok(String::from_utf8_lossy(&body).into_owned())
    }
}
