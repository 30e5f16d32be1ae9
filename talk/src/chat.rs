//! A client for OpenAI-compatible chat completions, which personas and the model judge use.

use std::time::Duration;

use anyhow::{Context, ensure};
use mcpfault_analysis::conversation::text_of;
use serde_json::{Value, json};

const COMPLETION_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_REPLY_BYTES: usize = 4 << 20;

pub struct Model {
    http: reqwest::Client,
    url: String,
    name: Option<String>,
}

impl Model {
    /// `url` is the API's base, such as `http://127.0.0.1:11434/v1`, or the whole endpoint.
    pub fn new(url: &str, name: Option<String>) -> anyhow::Result<Model> {
        let url = format!("{}/chat/completions", url.trim_end_matches('/').trim_end_matches("/chat/completions"));
        reqwest::Url::parse(&url).with_context(|| format!("{url} is not a URL"))?;
        Ok(Model { http: reqwest::Client::builder().timeout(COMPLETION_TIMEOUT).build()?, url, name })
    }

    pub async fn complete(&self, messages: &[Value]) -> anyhow::Result<String> {
        let mut request = self
            .http
            .post(&self.url)
            .json(&json!({"model": self.name.as_deref().unwrap_or("default"), "messages": messages, "temperature": 0}));
        // Its own variable, so that a key meant for one service is never sent to another.
        if let Ok(key) = std::env::var("MCPFAULT_MODEL_KEY") {
            request = request.bearer_auth(key);
        }
        let reply = post(request).await.context("the model did not answer")?;
        reply
            .pointer("/choices/0/message/content")
            .and_then(text_of)
            .context("the model's answer has no choices[0].message.content")
    }
}

pub async fn post(request: reqwest::RequestBuilder) -> anyhow::Result<Value> {
    let mut response = request.send().await.map_err(reqwest::Error::without_url)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        ensure!(body.len() <= MAX_REPLY_BYTES, "its answer is larger than 4 MiB");
    }
    let start = || String::from_utf8_lossy(&body).chars().take(200).collect::<String>();
    ensure!(response.status().is_success(), "HTTP {}: {}", response.status(), start());
    serde_json::from_slice(&body).with_context(|| format!("its answer is not JSON: {}", start()))
}
