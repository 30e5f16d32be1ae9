//! A client for OpenAI-compatible chat completions, as hosted APIs really serve them. Personas and the model judge use it.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, ensure};
use backon::{ExponentialBuilder, Retryable};
use mcpfault_analysis::replies::without_reasoning;
use mcpfault_ingest::transcript::message::text_of;
use reqwest::{
    StatusCode, Url,
    header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue},
    redirect::Policy,
};
use serde_json::{Value, json};

use crate::{
    chat::post::{self, HttpError, post},
    secrets,
};

const COMPLETION_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_RETRIES: usize = 5;
const FIRST_WAIT: Duration = Duration::from_millis(500);
/// An API that asks for a longer wait is taken to have said no.
const LONGEST_WAIT: Duration = Duration::from_secs(120);
/// The key has a variable of its own, so that a key meant for one service is never sent to another.
const KEY_VARIABLE: &str = "MCPFAULT_MODEL_KEY";
/// Azure's own services for models, in each of its clouds. Its other hosts, such as a customer's machine, take a bearer token.
const AZURE_SERVICES: [&str; 3] = ["openai", "cognitiveservices", "services.ai"];
const AZURE_CLOUDS: [&str; 3] = ["azure.com", "azure.us", "azure.cn"];

pub struct Model {
    http: reqwest::Client,
    url: Url,
    name: String,
    /// True until the API refuses a temperature, as those of reasoning models do.
    takes_temperature: AtomicBool,
}

impl Model {
    /// `url` is the API's base, such as `http://127.0.0.1:11434/v1`, or the whole endpoint. It may have a query.
    pub fn new(url: &str, name: Option<String>) -> anyhow::Result<Model> {
        secrets::learn_setting("", url);
        let url = endpoint(url)?;
        let key = std::env::var(KEY_VARIABLE).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        let mut headers = HeaderMap::new();
        if let Some(key) = &key {
            let (name, value) = credential(&url, key)?;
            headers.insert(name, value);
        }
        // Redirects are not followed: reqwest would strip `Authorization` for the new host, but would send it
        // `api-key`.
        let http =
            reqwest::Client::builder().timeout(COMPLETION_TIMEOUT).default_headers(headers).redirect(Policy::none());
        let name = name.unwrap_or("default".into());
        Ok(Model { http: http.build()?, url, name, takes_temperature: true.into() })
    }

    /// The answer, with none of the model's reasoning.
    pub async fn complete(&self, messages: &[Value]) -> anyhow::Result<String> {
        let mut answer = self.ask_with_retries(messages).await;
        if answer.as_ref().is_err_and(is_about_temperature) {
            let had_sent_one = self.takes_temperature.swap(false, Relaxed);
            if had_sent_one {
                answer = self.ask_with_retries(messages).await;
            }
        }
        let answer = answer.context("the model did not answer")?;
        text_of_choice(&answer["choices"][0])
    }

    async fn ask_with_retries(&self, messages: &[Value]) -> anyhow::Result<Value> {
        let mut body = json!({"model": self.name, "messages": messages});
        if self.takes_temperature.load(Relaxed) {
            body["temperature"] = 0.into();
        }
        let backoff = ExponentialBuilder::new().with_min_delay(FIRST_WAIT).with_max_times(MAX_RETRIES).with_jitter();
        let ask = || async { reject_error_in_body(post(self.http.post(self.url.clone()).json(&body)).await?) };
        ask.retry(backoff).when(is_transient).adjust(retry_delay).await
    }
}

/// Routers such as OpenRouter send 200 at once, and any error of the model's in the body.
fn reject_error_in_body(answer: Value) -> anyhow::Result<Value> {
    let errors = [&answer["error"], &answer["choices"][0]["error"]];
    let Some(error) = errors.into_iter().find(|error| !error.is_null()) else { return Ok(answer) };
    let code = error["code"].to_string().trim_matches('"').parse();
    let body = error["message"].as_str().or(error.as_str()).map_or_else(|| error.to_string(), String::from);
    Err(HttpError { status: code.unwrap_or(StatusCode::OK), body, retry_after: None }.into())
}

/// The text of a choice. It is empty only if the model chose to say nothing.
fn text_of_choice(choice: &Value) -> anyhow::Result<String> {
    let message = choice.get("message").context("the model's answer has no choices[0].message")?;
    let content = text_of(&message["content"]).context("the model's answer has no text in its content")?;
    let said = without_reasoning(&content).trim();
    if said.is_empty() {
        let reason = choice["finish_reason"].as_str().unwrap_or("stop");
        ensure!(reason != "length", "the model reached its output limit before it said anything");
        ensure!(reason == "stop", "the model stopped before it said anything, for {reason}");
        ensure!(message["refusal"].is_null(), "the model refused: {}", message["refusal"]);
        ensure!(content.trim().is_empty(), "the model's answer ends before its reasoning does");
    }
    Ok(said.into())
}

pub(crate) fn endpoint(url: &str) -> anyhow::Result<Url> {
    let mut url = post::url(url)?;
    let base = url.path().trim_end_matches('/').trim_end_matches("/chat/completions").to_owned();
    url.set_path(&format!("{base}/chat/completions"));
    Ok(url)
}

/// Azure takes a key in a header of its own, and only an Entra token, which is a JWT, as a bearer token.
fn credential(url: &Url, key: &str) -> anyhow::Result<(HeaderName, HeaderValue)> {
    let is_azure =
        url.query_pairs().any(|(name, _)| name == "api-version") || url.host_str().is_some_and(is_an_azure_service);
    let is_a_jwt = key.starts_with("eyJ");
    let (name, value) = if is_azure && !is_a_jwt {
        (HeaderName::from_static("api-key"), key.to_owned())
    } else {
        (AUTHORIZATION, format!("Bearer {key}"))
    };
    Ok((name, value.parse().with_context(|| format!("{KEY_VARIABLE} cannot be sent in a header"))?))
}

fn is_an_azure_service(host: &str) -> bool {
    let is_in = |cloud| AZURE_SERVICES.iter().any(|service| host.ends_with(&format!(".{service}.{cloud}")));
    AZURE_CLOUDS.iter().any(is_in)
}

fn is_about_temperature(error: &anyhow::Error) -> bool {
    let http_error = error.downcast_ref::<HttpError>();
    http_error.is_some_and(|http_error| {
        [400, 422].contains(&http_error.status.as_u16()) && http_error.body.contains("emperature")
    })
}

fn is_transient(error: &anyhow::Error) -> bool {
    let http_error = error.downcast_ref::<HttpError>();
    post::was_dropped(error)
        || http_error
            .is_some_and(|http_error| [408, 429, 500, 502, 503, 504, 529].contains(&http_error.status.as_u16()))
}

/// The API's `Retry-After` wins over the `planned` delay, which is None once the retries are used up.
fn retry_delay(error: &anyhow::Error, planned: Option<Duration>) -> Option<Duration> {
    let planned = planned?;
    let asked = error.downcast_ref::<HttpError>().and_then(|http_error| http_error.retry_after);
    let wait = asked.unwrap_or(planned);
    if wait > LONGEST_WAIT {
        return None;
    }
    Some(wait)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_azures_own_services_get_the_key_in_their_header() {
        for (url, wanted) in [
            ("https://shop.openai.azure.com/openai/v1", "api-key"),
            ("https://shop.services.ai.azure.com/openai/v1", "api-key"),
            ("https://shop.cognitiveservices.azure.us/openai/v1", "api-key"),
            ("https://gateway.example/m?api-version=2025-01-01", "api-key"),
            ("https://vllm.westeurope.cloudapp.azure.com/v1", "authorization"),
            ("https://llama.eastus.inference.ml.azure.com/v1", "authorization"),
            ("https://shop.openai.azure.com.example/v1", "authorization"),
        ] {
            assert_eq!(credential(&url.parse().unwrap(), "k").unwrap().0, wanted, "{url}");
        }
    }

    #[test]
    fn silence_that_the_model_did_not_choose_is_an_error() {
        for (message, reason, wanted) in [
            (json!({"content": "<think>Hm.</think> Hello"}), "stop", Ok("Hello")),
            (json!({"content": null}), "stop", Ok("")),
            (json!({"content": null}), "length", Err("output limit")),
            (json!({"content": "<think>Hm"}), "length", Err("output limit")),
            (json!({"content": ""}), "content_filter", Err("for content_filter")),
            (json!({"content": null, "refusal": "No."}), "stop", Err("refused")),
        ] {
            match (text_of_choice(&json!({"message": message, "finish_reason": reason})), wanted) {
                (Ok(said), Ok(wanted)) => assert_eq!(said, wanted),
                (Err(error), Err(wanted)) => assert!(error.to_string().contains(wanted), "{error}"),
                (got, _) => panic!("{message}: {got:?}"),
            }
        }
    }
}
