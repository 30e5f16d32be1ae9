//! Puts the `prometheus` checks' queries to one server.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use reqwest::{Certificate, ClientBuilder, StatusCode, Url, header::HeaderMap, redirect};

const QUERY_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_ANSWER_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct PrometheusClient(Arc<PrometheusServer>);

enum PrometheusServer {
    /// With what to say to a check that has a query.
    Absent(&'static str),
    Configured {
        http: reqwest::Client,
        endpoint: String,
        token_file: Option<PathBuf>,
    },
}

impl PrometheusClient {
    /// Every query fails, for this reason.
    pub fn absent(why: &'static str) -> PrometheusClient {
        PrometheusClient(Arc::new(PrometheusServer::Absent(why)))
    }

    pub fn with_system_trust(url: &Url) -> anyhow::Result<PrometheusClient> {
        PrometheusClient::new(url, reqwest::Client::builder(), None)
    }

    /// `files` is a directory that may hold `ca.crt`, to trust it by, and `token`, to send it as a bearer token.
    /// `headers` go with every query.
    pub fn with_credentials(url: &Url, files: &Path, headers: HeaderMap) -> anyhow::Result<PrometheusClient> {
        let pem = std::fs::read(files.join("ca.crt")).unwrap_or_default();
        let trusted = Certificate::from_pem_bundle(&pem).context("Prometheus's ca.crt")?;
        let http = reqwest::Client::builder()
            .tls_certs_only(trusted)
            .redirect(redirect::Policy::none())
            .default_headers(headers);
        PrometheusClient::new(url, http, Some(files.join("token")))
    }

    fn new(url: &Url, http: ClientBuilder, token_file: Option<PathBuf>) -> anyhow::Result<PrometheusClient> {
        let http = http.timeout(QUERY_TIMEOUT).build()?;
        let endpoint = format!("{}/api/v1/query", url.as_str().trim_end_matches('/'));
        Ok(PrometheusClient(Arc::new(PrometheusServer::Configured { http, endpoint, token_file })))
    }

    /// The body of the answer. That of a bad query says what is wrong with it.
    pub async fn query(&self, query: &str) -> anyhow::Result<String> {
        let (http, endpoint, token_file) = match &*self.0 {
            PrometheusServer::Absent(why) => bail!(*why),
            PrometheusServer::Configured { http, endpoint, token_file } => (http, endpoint, token_file),
        };
        let mut request = http.get(endpoint).query(&[("query", query)]);
        // Read each time, since Kubernetes rotates it.
        if let Some(file) = token_file
            && let Ok(token) = tokio::fs::read_to_string(file).await
        {
            request = request.bearer_auth(token.trim());
        }
        // The URL may hold a password, and the error goes into an experiment's status.
        let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
        let has_query_result =
            matches!(response.status(), StatusCode::OK | StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY);
        ensure!(has_query_result, "HTTP {}", response.status());
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            body.extend(chunk);
            ensure!(body.len() <= MAX_ANSWER_BYTES, "the answer is larger than 1 MiB");
        }
        Ok(String::from_utf8_lossy(&body).into_owned())
    }
}
