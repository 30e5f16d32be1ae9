//! Posts to one of Slack's incoming webhooks, or of the many that copy them. Whoever knows its URL can post there, so the
//! URL is read from its Secret for each post, and no error of the HTTP client's is ever shown: those quote it.

use std::{path::Path, time::Duration};

use mcpfault_analysis::escape_mentions;
use reqwest::{Certificate, Url, header::RETRY_AFTER, redirect};
use serde_json::{Value, json};
use tokio::time::sleep;

const POST_TIMEOUT: Duration = Duration::from_secs(10);
/// Before the second attempt, the third and the last.
const PAUSES: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(2), Duration::from_secs(4)];
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const MAX_LINE_CHARS: usize = 600;

struct PostFailure {
    why: String,
    retry_after: Option<Duration>,
}

impl From<&str> for PostFailure {
    fn from(why: &str) -> PostFailure {
        PostFailure { why: why.into(), retry_after: None }
    }
}

/// A `ca.crt` beside the file is trusted too. An error says why the lines could not be posted, in words that are safe to show.
pub async fn post(url_file: &Path, lines: &[String]) -> Result<(), String> {
    let message = message(lines);
    let mut pauses = PAUSES.into_iter();
    loop {
        let Err(PostFailure { why, retry_after }) = attempt(url_file, &message).await else { return Ok(()) };
        let Some(pause) = pauses.next() else {
            return Err(format!("{why}, after {} attempts", PAUSES.len() + 1));
        };
        sleep(retry_after.unwrap_or_default().clamp(pause, LONGEST_PAUSE)).await;
    }
}

pub async fn read_url(url_file: &Path) -> Result<Url, &'static str> {
    let url =
        tokio::fs::read_to_string(url_file).await.map_err(|_| "the Secret, or its key for the URL, is missing")?;
    Url::parse(url.trim_start_matches('\u{feff}').trim()).map_err(|_| "the Secret holds no URL")
}

fn message(lines: &[String]) -> Value {
    let text = Vec::from_iter(lines.iter().map(|line| escape_line(line))).join("\n");
    json!({"text": text, "mrkdwn": false, "link_names": false, "unfurl_links": false, "unfurl_media": false})
}

/// Shortens a line, and keeps it from making a mention or a link. Slack asks for just three characters to be escaped.
fn escape_line(line: &str) -> String {
    let mut short: String = line.chars().take(MAX_LINE_CHARS).collect();
    if short.len() < line.len() {
        short.push('…');
    }
    escape_mentions(&short).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

async fn attempt(url_file: &Path, message: &Value) -> Result<(), PostFailure> {
    let url = read_url(url_file).await?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_from_traffic_makes_no_mention_link_or_line() {
        let why = "<!channel> @here <https://a.example|click>\nmcpfault: shop/day: Passed";

        let message = message(&["mcpfault: shop/day: Failed".into(), why.into()]);

        let text = message["text"].as_str().unwrap();
        assert!(text.starts_with("mcpfault: shop/day: Failed\n") && text.lines().count() == 2, "{text}");
        for live in ["<", "@here", "://", "a.example"] {
            assert!(!text.contains(live), "{text}");
        }
    }
}
