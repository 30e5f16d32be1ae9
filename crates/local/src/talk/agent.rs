//! The agent under test, as something to send a turn to.

use std::time::Duration;

use anyhow::Context;
use mcpfault_ingest::transcript::message::text_of;
use reqwest::header::{HeaderMap, HeaderName};
use serde_json::{Value, json};

use super::script::AgentSettings;
use crate::{
    chat::post::{self, post},
    secrets::{self, without_keys},
};

pub struct AgentClient {
    http: reqwest::Client,
    url: reqwest::Url,
    /// Carries the conversation's id, for the agent to pass on to its tools.
    header: HeaderName,
    request: Value,
    reply: String,
    usage: String,
}

impl AgentClient {
    pub fn new(settings: &AgentSettings, url: Option<&str>, header: &str) -> anyhow::Result<AgentClient> {
        let url = url.or(settings.url.as_deref()).context("say where the agent is, in agent.url or with --agent")?;
        secrets::learn_setting("", url);
        let mut headers = HeaderMap::new();
        for (name, value) in &settings.headers {
            let parsed = || {
                let value = expand_variables(value)?;
                secrets::learn_setting(name, &value);
                anyhow::Ok((name.parse::<HeaderName>()?, value.parse()?))
            };
            headers.extend([parsed().with_context(|| format!("agent.headers.{name}"))?]);
        }
        let timeout = settings.timeout.map_or(Duration::from_secs(120), |timeout| timeout.0);
        let chat = json!({"model": settings.model.as_deref().unwrap_or("default"), "messages": "{{messages}}", "user": "{{conversation}}"});
        Ok(AgentClient {
            http: reqwest::Client::builder().default_headers(headers).timeout(timeout).build()?,
            url: post::url(url).context("the agent's address")?,
            header: header.parse()?,
            request: settings.request.clone().unwrap_or(chat),
            reply: settings.reply.clone().unwrap_or_else(|| "choices.0.message.content".into()),
            usage: settings.usage.clone().unwrap_or_else(|| "usage.total_tokens".into()),
        })
    }

    /// With nothing that may be a key.
    pub fn shown_url(&self) -> String {
        without_keys(self.url.as_str()).into()
    }

    pub async fn is_listening(&self) -> bool {
        let host = self.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let port = self.url.port_or_known_default().unwrap_or(80);
        tokio::net::TcpStream::connect((host, port)).await.is_ok()
    }

    /// The agent's reply to the last of `messages`, and the model tokens that it reports.
    pub async fn answer(&self, conversation: &str, messages: &[Value]) -> anyhow::Result<(String, Option<u64>)> {
        let header = if self.header == "traceparent" {
            format!("00-{conversation}-0000000000000001-01")
        } else {
            conversation.into()
        };
        let body = fill_template(&self.request, conversation, messages);
        let response = post(self.http.post(self.url.clone()).header(&self.header, header).json(&body))
            .await
            .with_context(|| self.shown_url())?;
        let at = |path: &str| response.pointer(&format!("/{}", path.replace(['.', '['], "/").replace(']', "")));
        Ok((
            at(&self.reply).and_then(text_of).with_context(|| format!("its answer has no text at {}", self.reply))?,
            at(&self.usage).and_then(Value::as_u64),
        ))
    }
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
    let Some((before, (name, after))) =
        text.split_once("${").and_then(|(before, rest)| Some((before, rest.split_once('}')?)))
    else {
        return Ok(text.into());
    };
    Ok(format!("{before}{}{}", std::env::var(name).with_context(|| format!("${name}"))?, expand_variables(after)?))
}
