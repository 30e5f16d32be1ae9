//! Posts a summary to the chart's webhook when a run ends. Whoever knows its URL can post there, so the URL is read from its
//! Secret for each post, and no error of the HTTP client's is ever shown: those quote it.

mod message;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use kube::ResourceExt;
use mcpfault_crds::{
    spec::McpFaultExperiment,
    status::{Status, Verdict},
};
use reqwest::{Certificate, Url, header::RETRY_AFTER, redirect};
use serde_json::Value;
use tokio::time::sleep;

/// On an experiment whose verdict has yet to be posted.
pub const PENDING_ANNOTATION: &str = "mcpfault.dev/notification-owed";
const POST_TIMEOUT: Duration = Duration::from_secs(10);
/// Before the second attempt, the third and the last.
const PAUSES: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(2), Duration::from_secs(4)];
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Notifier {
    /// A file that holds the URL of a Slack-compatible webhook. A `ca.crt` beside it is trusted too.
    #[arg(long = "notify-url-file", value_name = "FILE")]
    url_file: Option<PathBuf>,
    /// A verdict to post about.
    #[arg(long = "notify-verdict", value_parser = |name: &str| serde_json::from_value::<Verdict>(name.into()))]
    verdicts: Vec<Verdict>,
}

struct PostFailure {
    why: String,
    retry_after: Option<Duration>,
}

impl From<&str> for PostFailure {
    fn from(why: &str) -> PostFailure {
        PostFailure { why: why.into(), retry_after: None }
    }
}

pub fn is_pending(experiment: &McpFaultExperiment) -> bool {
    experiment.annotations().contains_key(PENDING_ANNOTATION)
}

impl Notifier {
    pub fn wants(&self, status: &Status) -> bool {
        self.url_file.is_some() && status.verdict.is_some_and(|verdict| self.verdicts.contains(&verdict))
    }

    /// None if this verdict is not one to post. An error says why it could not be posted, in words that are safe to show.
    pub async fn post(&self, namespace: &str, name: &str, status: &Status) -> Option<Result<(), String>> {
        if !self.wants(status) {
            return None;
        }
        let url_file = self.url_file.as_ref()?;
        let message = message::of(namespace, name, status);
        let mut pauses = PAUSES.into_iter();
        loop {
            let Err(PostFailure { why, retry_after }) = attempt(url_file, &message).await else { return Some(Ok(())) };
            let Some(pause) = pauses.next() else {
                return Some(Err(format!("{why}, after {} attempts", PAUSES.len() + 1)));
            };
            sleep(retry_after.unwrap_or_default().clamp(pause, LONGEST_PAUSE)).await;
        }
    }
}

async fn attempt(url_file: &Path, message: &Value) -> Result<(), PostFailure> {
    let url =
        tokio::fs::read_to_string(url_file).await.map_err(|_| "the Secret, or its key for the URL, is missing")?;
    let url = Url::parse(url.trim_start_matches('\u{feff}').trim()).map_err(|_| "the Secret holds no URL")?;
    let own_authority = tokio::fs::read(url_file.with_file_name("ca.crt")).await.unwrap_or_default();
    let http = client(&own_authority).map_err(|_| "the Secret's ca.crt is not a certificate")?;
    let response = http.post(url).json(message).send().await.map_err(|error| {
        if error.is_timeout() {
            "the webhook gave no answer in time"
        } else {
            "the webhook could not be reached, or its certificate is not trusted"
        }
    })?;
    if response.status().is_success() {
        return Ok(());
    }
    let seconds = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    Err(PostFailure {
        why: format!("the webhook answered HTTP {}", response.status()),
        retry_after: seconds.map(Duration::from_secs),
    })
}

/// The image has no certificates of its own.
fn client(own_authority: &[u8]) -> reqwest::Result<reqwest::Client> {
    let public = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|root| Certificate::from_der(root));
    let mut trusted = public.collect::<reqwest::Result<Vec<_>>>()?;
    trusted.extend(Certificate::from_pem_bundle(own_authority)?);
    reqwest::Client::builder().tls_certs_only(trusted).redirect(redirect::Policy::none()).timeout(POST_TIMEOUT).build()
}
