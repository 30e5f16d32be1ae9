//! A client for OpenAI-compatible chat completions, as hosted APIs really serve them. Personas and the model judge use it.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, anyhow};
use backon::{ExponentialBuilder, Retryable};
use mcpfault_analysis::conversation::without_reasoning;
use mcpfault_transcript::message::text_of;
use reqwest::{
    Url,
    header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue},
    redirect::Policy,
};
use serde_json::{Value, json};

use crate::post::{self, Refusal, post};

const COMPLETION_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_RETRIES: usize = 5;
const FIRST_WAIT: Duration = Duration::from_millis(500);
/// An API that asks for a longer wait is taken to have said no.
const LONGEST_WAIT: Duration = Duration::from_secs(120);
/// Its own variable, so that a key meant for one service is never sent to another.
const KEY: &str = "MCPFAULT_MODEL_KEY";

pub struct Model {
    http: reqwest::Client,
    url: Url,
    name: String,
    key: Option<String>,
    /// Until the API has refused it, as those of reasoning models do.
    takes_temperature: AtomicBool,
}

impl Model {
    /// `url` is the API's base, such as `http://127.0.0.1:11434/v1`, or the whole endpoint. It may have a query.
    pub fn new(url: &str, name: Option<String>) -> anyhow::Result<Model> {
        let url = endpoint(url)?;
        let key = std::env::var(KEY).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        let headers = HeaderMap::from_iter(key.as_ref().map(|key| credential(&url, key)).transpose()?);
        // Only `Authorization` would be kept from the host that a redirect leads to.
        let http =
            reqwest::Client::builder().timeout(COMPLETION_TIMEOUT).default_headers(headers).redirect(Policy::none());
        let name = name.unwrap_or("default".into());
        Ok(Model { http: http.build()?, url, name, key, takes_temperature: true.into() })
    }

    /// The answer, with none of the model's reasoning.
    pub async fn complete(&self, messages: &[Value]) -> anyhow::Result<String> {
        let mut answer = self.ask_patiently(messages).await;
        if answer.as_ref().is_err_and(is_about_temperature) && self.takes_temperature.swap(false, Relaxed) {
            answer = self.ask_patiently(messages).await;
        }
        let answer = answer.map_err(|error| anyhow!("the model did not answer: {}", self.without_key(&error)))?;
        let content = answer.pointer("/choices/0/message/content").and_then(text_of);
        let content = content.context("the model's answer has no choices[0].message.content")?;
        let said = without_reasoning(&content).trim();
        anyhow::ensure!(
            !said.is_empty() || content.trim().is_empty(),
            "the model's answer ends before its reasoning does"
        );
        Ok(said.into())
    }

    async fn ask_patiently(&self, messages: &[Value]) -> anyhow::Result<Value> {
        let mut body = json!({"model": self.name, "messages": messages});
        if self.takes_temperature.load(Relaxed) {
            body["temperature"] = 0.into();
        }
        let backoff = ExponentialBuilder::new().with_min_delay(FIRST_WAIT).with_max_times(MAX_RETRIES).with_jitter();
        let ask = || post(self.http.post(self.url.clone()).json(&body));
        ask.retry(backoff).when(may_pass).adjust(wait_as_asked).await
    }

    /// Some APIs quote a key that they do not know.
    fn without_key(&self, error: &anyhow::Error) -> String {
        let text = format!("{error:#}");
        self.key.as_ref().map_or(text.clone(), |key| text.replace(key, "***"))
    }
}

pub(crate) fn endpoint(url: &str) -> anyhow::Result<Url> {
    let mut url = post::url(url)?;
    let base = url.path().trim_end_matches('/').trim_end_matches("/chat/completions").to_owned();
    url.set_path(&format!("{base}/chat/completions"));
    Ok(url)
}

/// Azure takes a key in a header of its own, and only an Entra token, which is a JWT, as a bearer token.
fn credential(url: &Url, key: &str) -> anyhow::Result<(HeaderName, HeaderValue)> {
    let is_azure = url.query_pairs().any(|(name, _)| name == "api-version")
        || url.host_str().is_some_and(|host| host.ends_with(".azure.com"));
    let (name, value) = match is_azure && !key.starts_with("eyJ") {
        true => (HeaderName::from_static("api-key"), key.to_owned()),
        false => (AUTHORIZATION, format!("Bearer {key}")),
    };
    Ok((name, value.parse().with_context(|| format!("{KEY} cannot be sent in a header"))?))
}

fn is_about_temperature(error: &anyhow::Error) -> bool {
    let refusal = error.downcast_ref::<Refusal>();
    refusal.is_some_and(|refusal| [400, 422].contains(&refusal.status.as_u16()) && refusal.body.contains("emperature"))
}

fn may_pass(error: &anyhow::Error) -> bool {
    let refusal = error.downcast_ref::<Refusal>();
    refusal.is_some_and(|refusal| [408, 429, 500, 502, 503, 504, 529].contains(&refusal.status.as_u16()))
}

/// `planned` is None once the retries are used up.
fn wait_as_asked(error: &anyhow::Error, planned: Option<Duration>) -> Option<Duration> {
    let asked = error.downcast_ref::<Refusal>().and_then(|refusal| refusal.retry_after);
    planned.map(|planned| asked.unwrap_or(planned)).filter(|wait| *wait <= LONGEST_WAIT)
}
