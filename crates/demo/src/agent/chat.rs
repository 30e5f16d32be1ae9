//! Lets a person, or `mcpfault talk`, speak to a scripted agent over OpenAI-style chat completions.

use std::sync::Arc;

use axum::{Json, Router, http::HeaderMap, routing::post};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{Agent, CustomerRequest, Task};

pub async fn serve(
    listener: TcpListener,
    agent: Agent,
    stop: impl Future<Output = ()> + Send + 'static,
) -> std::io::Result<()> {
    let agent = Arc::new(agent);
    let complete = async move |headers: HeaderMap, Json(request): Json<Value>| {
        let conversation = headers.get("x-conversation-id").and_then(|id| id.to_str().ok()).unwrap_or("anonymous");
        let messages = request["messages"].as_array().into_iter().flatten().filter(|message| message["role"] == "user");
        let reply = match read_request(&messages.filter_map(|message| message["content"].as_str()).collect::<Vec<_>>())
        {
            Ok(request) => agent.serve(&request, conversation).await,
            Err(question) => question.into(),
        };
        let message = json!({"role": "assistant", "content": reply});
        Json(
            json!({"object": "chat.completion", "model": "scripted", "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}),
        )
    };
    axum::serve(listener, Router::new().route("/v1/chat/completions", post(complete)))
        .with_graceful_shutdown(stop)
        .await
}

/// The errand that the customer's last turn completes, or else what to say to them.
fn read_request(turns: &[&str]) -> Result<CustomerRequest, &'static str> {
    let task = |turn: &&str| {
        let turn = turn.to_lowercase();
        [("refund", Task::Refund), ("rebook", Task::Rebook), ("cancel my", Task::Cancel)]
            .into_iter()
            .find(|(word, _)| turn.contains(word))
            .map(|(_, task)| task)
    };
    let booking = |turn: &&str| {
        turn.split(|c: char| !c.is_alphanumeric() && c != '-').find(|word| word.starts_with("BK-")).map(String::from)
    };
    if turns.last().is_none_or(|last| task(last).is_none() && booking(last).is_none()) {
        return Err("Is there anything that I can help you with?");
    }
    Ok(CustomerRequest {
        task: turns.iter().rev().find_map(task).ok_or("Would you like a refund, to rebook, or to cancel?")?,
        booking_id: turns.iter().rev().find_map(booking).ok_or("What is your booking number?")?,
    })
}
