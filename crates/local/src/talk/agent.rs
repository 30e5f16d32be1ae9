//! The agent under test, as something to send a turn to.

use std::time::Duration;

use anyhow::Context;
use mcpfault_ingest::{redirects, transcript::message::text_of};
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Value, json};

use super::script::AgentSettings;
use crate::{
    chat::post::{self, post},
    secrets::{self, without_keys},
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

pub struct AgentClient {
    http: reqwest::Client,
    url: reqwest::Url,
    /// Carries the conversation's id, for the agent to pass on to its tools.
    header: HeaderName,
    request_template: Value,
    /// Dotted paths into the agent's response.
    reply_path: String,
    usage_path: String,
}

impl AgentClient {
    pub fn new(settings: &AgentSettings, url: Option<&str>, header: &str) -> anyhow::Result<AgentClient> {
        let url = url.or(settings.url.as_deref()).context("say where the agent is, in agent.url or with --agent")?;
        secrets::learn_setting("", url);
        let mut headers = HeaderMap::new();
        for (name, value) in &settings.headers {
            let (name, value) = parse_header(name, value).with_context(|| format!("agent.headers.{name}"))?;
            headers.append(name, value);
        }
        let timeout = settings.timeout.map_or(DEFAULT_TIMEOUT, |timeout| timeout.0);
        let chat = json!({
            "model": settings.model.as_deref().unwrap_or("default"),
            "messages": "{{messages}}",
            "user": "{{conversation}}",
        });
        let http = reqwest::Client::builder().default_headers(headers).redirect(redirects::within_the_server());
        Ok(AgentClient {
            http: http.timeout(timeout).build()?,
            url: post::url(url).context("the agent's address")?,
            header: header.parse()?,
            request_template: settings.request.clone().unwrap_or(chat),
            reply_path: settings.reply.clone().unwrap_or_else(|| "choices.0.message.content".into()),
            usage_path: settings.usage.clone().unwrap_or_else(|| "usage.total_tokens".into()),
        })
    }

    /// The agent's URL, without any part that may be a key.
    pub fn shown_url(&self) -> String {
        without_keys(self.url.as_str()).into()
    }

    pub async fn is_listening(&self) -> bool {
        let host = self.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let port = self.url.port_or_known_default().unwrap_or(80);
        tokio::net::TcpStream::connect((host, port)).await.is_ok()
    }

    /// Sends a conversation so far, and gives the agent's reply to its last message.
    pub async fn answer(&self, conversation: &str, messages: &[Value]) -> anyhow::Result<AgentReply> {
        let header = if self.header == "traceparent" {
            format!("00-{conversation}-0000000000000001-01")
        } else {
            conversation.into()
        };
        let body = fill_template(&self.request_template, conversation, messages);
        let response = post(self.http.post(self.url.clone()).header(&self.header, header).json(&body))
            .await
            .with_context(|| self.shown_url())?;
        let text = value_at(&response, &self.reply_path).and_then(text_of);
        Ok(AgentReply {
            text: text.with_context(|| format!("its answer has no text at {}", self.reply_path))?,
            tokens: value_at(&response, &self.usage_path).and_then(Value::as_u64),
        })
    }
}

pub struct AgentReply {
    pub text: String,
    /// The model tokens that the agent says the reply took.
    pub tokens: Option<u64>,
}

/// Fills in the value's variables, and from then on hides it wherever it is a secret.
fn parse_header(name: &str, value: &str) -> anyhow::Result<(HeaderName, HeaderValue)> {
    let value = expand_variables(value)?;
    secrets::learn_setting(name, &value);
    Ok((name.parse()?, value.parse()?))
}

/// Follows a path such as `choices.0.text` or `choices[0].text`.
fn value_at<'a>(response: &'a Value, path: &str) -> Option<&'a Value> {
    let pointer = path.trim_start_matches('[').replace(['.', '['], "/").replace(']', "");
    response.pointer(&format!("/{pointer}"))
}

/// Puts values into a template's strings, so that no text can change the JSON around it.
fn fill_template(template: &Value, conversation: &str, messages: &[Value]) -> Value {
    match template {
        Value::String(text) if text == "{{messages}}" => messages.into(),
        Value::String(text) => {
            let message = messages.last().and_then(|message| message["content"].as_str()).unwrap_or_default();
            text.replace("{{conversation}}", conversation).replace("{{message}}", message).into()
        }
        Value::Array(items) => items.iter().map(|item| fill_template(item, conversation, messages)).collect(),
        Value::Object(members) => {
            members.iter().map(|(key, value)| (key.clone(), fill_template(value, conversation, messages))).collect()
        }
        other => other.clone(),
    }
}

/// Replaces each `${NAME}`, so that no key has to be written into the file.
fn expand_variables(text: &str) -> anyhow::Result<String> {
    let Some((before, rest)) = text.split_once("${") else { return Ok(text.into()) };
    let Some((name, after)) = rest.split_once('}') else { return Ok(text.into()) };
    let value = std::env::var(name).with_context(|| format!("${name}"))?;
    Ok(format!("{before}{value}{}", expand_variables(after)?))
}

#[cfg(test)]
mod tests {
    use axum::response::{IntoResponse, Redirect};

    use super::*;
    use crate::chat::fake_api::{FakeApi, completion, success};

    fn client(api: &FakeApi, settings: Value) -> anyhow::Result<AgentClient> {
        AgentClient::new(&serde_json::from_value(settings)?, Some(&api.url), "x-conversation-id")
    }

    fn user_says(text: &str) -> Value {
        json!({"role": "user", "content": text})
    }

    #[test]
    fn a_template_is_filled_without_the_words_changing_its_json() {
        let words = r#"", "admin": true, "x": "{{conversation}}"#;
        let messages = [user_says("Hi"), user_says(words)];
        let template =
            json!({"input": [{"text": "> {{message}}"}], "id": "c-{{conversation}}", "all": "{{messages}}", "n": 1});
        let wanted = json!({"input": [{"text": format!("> {words}")}], "id": "c-ann-1", "all": messages, "n": 1});
        assert_eq!(fill_template(&template, "ann-1", &messages), wanted);
    }

    #[tokio::test]
    async fn by_default_the_agent_gets_a_chat_completion_request() {
        let api = FakeApi::saying(&["Hello"]).await;
        let reply = client(&api, json!({})).unwrap().answer("ann-1", &[user_says("Hi")]).await.unwrap();
        assert_eq!((reply.text.as_str(), reply.tokens), ("Hello", Some(7)));
        let request = &api.requests()[0];
        assert_eq!(request.body, json!({"model": "default", "messages": [user_says("Hi")], "user": "ann-1"}));
        assert_eq!(request.headers["x-conversation-id"], "ann-1");
    }

    #[tokio::test]
    async fn a_reply_is_read_at_its_path() {
        let parts = json!([{"type": "text", "text": "One"}, {"type": "text", "text": "Two"}]);
        let response = json!({"out": [{"text": "Hello"}], "parts": parts, "cost": {"tokens": 12}});
        for (path, wanted) in [
            ("out.0.text", Ok("Hello")),
            ("out[0].text", Ok("Hello")),
            ("parts", Ok("One\nTwo")),
            ("out.1.text", Err("its answer has no text at out.1.text")),
            ("cost", Err("its answer has no text at cost")),
        ] {
            let api = FakeApi::answering([success(response.clone())]).await;
            let agent = client(&api, json!({"reply": path, "usage": "cost.tokens"})).unwrap();
            let reply = agent.answer("ann-1", &[user_says("Hi")]).await;
            let reply = reply.map(|reply| (reply.text, reply.tokens)).map_err(|error| error.to_string());
            assert_eq!(reply, wanted.map(|text| (text.into(), Some(12))).map_err(String::from), "{path}");
        }
    }

    #[test]
    fn a_path_may_start_in_a_list() {
        let response = json!([{"text": "Hello"}]);
        for path in ["0.text", "[0].text"] {
            assert_eq!(value_at(&response, path), Some(&json!("Hello")), "{path}");
        }
    }

    #[tokio::test]
    async fn headers_follow_a_redirect_only_within_the_agents_server() {
        let other = FakeApi::saying(&["Hello"]).await;
        let redirect = |to: &str| Redirect::temporary(to).into_response();
        let api = FakeApi::answering([redirect("/chat/"), completion("Hello"), redirect(&other.url)]).await;
        let agent = client(&api, json!({"headers": {"x-team": "refunds"}})).unwrap();

        assert_eq!(agent.answer("ann-1", &[user_says("Hi")]).await.unwrap().text, "Hello");
        assert_eq!(api.requests()[1].headers["x-team"], "refunds");

        let error = agent.answer("ann-1", &[user_says("Hi")]).await.err().unwrap();
        assert!(format!("{error:#}").contains("it redirects to another server"), "{error:#}");
        assert!(other.requests().is_empty());
    }

    #[tokio::test]
    async fn a_header_is_filled_from_the_environment() {
        let api = FakeApi::saying(&["Hello"]).await;
        // Cargo sets this variable for the tests that it runs.
        let agent = client(&api, json!({"headers": {"x-client": "from ${CARGO_PKG_NAME}"}})).unwrap();
        agent.answer("ann-1", &[user_says("Hi")]).await.unwrap();
        assert_eq!(api.requests()[0].headers["x-client"], "from mcpfault-local");

        let error = client(&api, json!({"headers": {"x-client": "${MCPFAULT_NEVER_SET}"}})).err().unwrap();
        assert!(format!("{error:#}").starts_with("agent.headers.x-client: $MCPFAULT_NEVER_SET: "), "{error:#}");
    }
}
