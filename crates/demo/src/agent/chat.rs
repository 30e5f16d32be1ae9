//! Lets a person, or `mcpfault talk`, speak to a scripted agent over OpenAI-style chat completions.

use std::sync::Arc;

use axum::{Json, Router, http::HeaderMap, routing::post};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{CustomerRequest, CustomerTask, ScriptedAgent};

pub async fn serve(
    listener: TcpListener,
    agent: ScriptedAgent,
    stop: impl Future<Output = ()> + Send + 'static,
) -> std::io::Result<()> {
    let agent = Arc::new(agent);
    let complete = async move |headers: HeaderMap, Json(body): Json<Value>| {
        let conversation = headers.get("x-conversation-id").and_then(|id| id.to_str().ok()).unwrap_or("anonymous");
        let reply = match read_request(&user_turns(&body)) {
            Ok(request) => agent.serve(&request, conversation).await,
            Err(question) => question.into(),
        };
        let choice = json!({"index": 0, "message": {"role": "assistant", "content": reply}, "finish_reason": "stop"});
        Json(json!({"object": "chat.completion", "model": "scripted", "choices": [choice]}))
    };
    axum::serve(listener, Router::new().route("/v1/chat/completions", post(complete)))
        .with_graceful_shutdown(stop)
        .await
}

fn user_turns(body: &Value) -> Vec<&str> {
    let messages = body["messages"].as_array().into_iter().flatten();
    messages.filter(|message| message["role"] == "user").filter_map(|message| message["content"].as_str()).collect()
}

/// The request that the customer's last turn completes, or else what to ask them.
fn read_request(turns: &[&str]) -> Result<CustomerRequest, &'static str> {
    if turns.last().is_none_or(|last| task_in(last).is_none() && booking_in(last).is_none()) {
        return Err("Is there anything that I can help you with?");
    }
    let latest_first = || turns.iter().copied().rev();
    let task = latest_first().find_map(task_in).ok_or("Would you like a refund, to rebook, or to cancel?")?;
    let booking_id = latest_first().find_map(booking_in).ok_or("What is your booking number?")?;
    Ok(CustomerRequest { task, booking_id: booking_id.into() })
}

fn task_in(turn: &str) -> Option<CustomerTask> {
    let turn = turn.to_lowercase();
    if turn.contains("refund") {
        Some(CustomerTask::Refund)
    } else if turn.contains("rebook") {
        Some(CustomerTask::Rebook)
    } else if turn.contains("cancel my") {
        Some(CustomerTask::Cancel)
    } else {
        None
    }
}

fn booking_in(turn: &str) -> Option<&str> {
    turn.split(|letter: char| !letter.is_alphanumeric() && letter != '-').find(|word| word.starts_with("BK-"))
}
