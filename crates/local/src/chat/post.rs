//! Sends a request, and reads a JSON answer of bounded size.

use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use reqwest::{StatusCode, Url, header::HeaderMap};
use serde_json::Value;

use crate::secrets::hide_in_quote;

const MAX_ANSWER_BYTES: usize = 4 << 20;
const MAX_QUOTED_CHARS: usize = 300;

/// An answer that is not a success.
#[derive(Debug, thiserror::Error)]
#[error("HTTP {status}: {}", excerpt(body))]
pub struct HttpError {
    pub status: StatusCode,
    pub body: String,
    pub retry_after: Option<Duration>,
}

pub fn url(text: &str) -> anyhow::Result<Url> {
    let url = Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    url.context("must be a URL that begins with http:// or https://")
}

pub async fn post(request: reqwest::RequestBuilder) -> anyhow::Result<Value> {
    let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
        body.extend(chunk);
        ensure!(body.len() <= MAX_ANSWER_BYTES, "its answer is larger than 4 MiB");
    }
    let body = String::from_utf8_lossy(&body).into_owned();
    if !response.status().is_success() {
        return Err(HttpError { status: response.status(), body, retry_after: retry_after(response.headers()) }.into());
    }
    serde_json::from_str(&body).with_context(|| format!("its answer is not JSON: {}", excerpt(&body)))
}

/// Whether the connection was made, and broke before the answer was whole.
pub fn was_dropped(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref::<reqwest::Error>();
    error.is_some_and(|error| !error.is_connect() && !error.is_timeout() && !error.is_builder())
}

/// The start of a text, with secrets hidden, to quote in an error.
pub fn excerpt(text: &str) -> String {
    hide_in_quote(text).chars().take(MAX_QUOTED_CHARS).collect()
}

/// The header holds a number of seconds, or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let value = headers.get("retry-after")?.to_str().ok()?;
    let seconds = match DateTimeParser::new().parse_timestamp(value) {
        Ok(date) => date.duration_since(Timestamp::now()).as_secs_f64().max(0.0),
        Err(_) => value.parse().ok()?,
    };
    Duration::try_from_secs_f64(seconds).ok()
}
