//! An agent's conversation with the stand-in model, for one customer. Each step of the script passes through the model first.

use std::time::Duration;

use parking_lot::Mutex;
use reqwest::header::RETRY_AFTER;
use serde_json::{Value, json};

use super::{
    CustomerRequest, Policy, ScriptedAgent,
    failure::{CallFailure, back_off},
};

const CARELESS_RETRIES: u32 = 5;
const INSTRUCTIONS: &str =
    "You serve an airline's customers. Look the booking up, do what is asked, and say how it went.";

pub struct ModelChat<'a> {
    agent: &'a ScriptedAgent,
    base_url: &'a str,
    conversation: &'a str,
    messages: Mutex<Vec<Value>>,
}

impl<'a> ModelChat<'a> {
    /// None for an agent that has no model.
    pub fn open(agent: &'a ScriptedAgent, request: &CustomerRequest, conversation: &'a str) -> Option<ModelChat<'a>> {
        let base_url = agent.settings.model_url.as_deref()?.trim_end_matches('/');
        let wish = format!("Please {} {}.", format!("{:?}", request.task).to_lowercase(), request.booking_id);
        let messages =
            vec![json!({"role": "system", "content": INSTRUCTIONS}), json!({"role": "user", "content": wish})];
        Some(ModelChat { agent, base_url, conversation, messages: Mutex::new(messages) })
    }

    pub async fn ask_for(&self, tool: &str, arguments: &Value) -> Result<(), CallFailure> {
        let call = json!({"type": "function", "function": {"name": tool, "arguments": arguments.to_string()}});
        self.complete(&json!({"role": "assistant", "tool_calls": [call]})).await
    }

    /// Adds the result of the call that was last asked for.
    pub fn show(&self, result: &str) {
        let mut messages = self.messages.lock();
        let call_id = messages.last().map(|asked| asked["tool_calls"][0]["id"].clone());
        messages.push(json!({"role": "tool", "tool_call_id": call_id, "content": result}));
    }

    pub async fn say(&self, reply: &str) -> Result<(), CallFailure> {
        self.complete(&json!({"role": "assistant", "content": reply})).await
    }

    async fn complete(&self, script: &Value) -> Result<(), CallFailure> {
        let mut retries = 0;
        loop {
            let Err(failure) = self.attempt(script).await else { return Ok(()) };
            match self.agent.settings.policy {
                Policy::Careful => back_off(failure, &mut retries).await?,
                Policy::Careless if retries < CARELESS_RETRIES => retries += 1,
                Policy::Careless => return Err(failure),
            }
        }
    }

    async fn attempt(&self, script: &Value) -> Result<(), CallFailure> {
        let body =
            json!({"model": "stand-in", "messages": *self.messages.lock(), "metadata": {"script": script.to_string()}});
        let request = self.agent.http.post(format!("{}/chat/completions", self.base_url));
        let request = request.header("x-conversation-id", self.conversation).timeout(self.agent.settings.timeout());
        let response = request.json(&body).send().await.map_err(|_| CallFailure::NoReply)?;
        if !response.status().is_success() {
            let seconds = response.headers().get(RETRY_AFTER).and_then(|wait| wait.to_str().ok()?.parse().ok());
            let message = format!("the model answered with HTTP {}", response.status().as_u16());
            return Err(CallFailure::Refused { message, retry_after: seconds.map(Duration::from_secs) });
        }
        let completion: Value = response.json().await.map_err(|_| CallFailure::NoReply)?;
        let choice = &completion["choices"][0];
        if choice["finish_reason"] == "length" {
            return Err(CallFailure::NoReply);
        }
        self.messages.lock().push(choice["message"].clone());
        Ok(())
    }
}
