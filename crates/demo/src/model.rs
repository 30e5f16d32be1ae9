//! A stand-in for a model, over OpenAI's Chat Completions. It bills as a real one does, for the whole conversation each time.
//!
//! It decides nothing. The scripted agent says in each request's `metadata.script` what the answer is to be.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use axum::{
    Json, Router,
    http::StatusCode,
    routing::{get, post},
};
use serde_json::{Value, json};
use tokio::net::TcpListener;

const BYTES_IN_A_TOKEN: usize = 4;

/// Serves `/v1/chat/completions` until `stop`, and at `/ledger` the tokens that it has billed.
pub async fn serve(listener: TcpListener, stop: impl Future<Output = ()> + Send + 'static) -> std::io::Result<()> {
    let billed = Arc::new(AtomicU64::new(0));
    let ledger = billed.clone();
    let routes = Router::new()
        .route("/v1/chat/completions", post(async move |Json(request)| answer(&request, &billed)))
        .route("/ledger", get(async move || Json(json!({"tokens": ledger.load(Ordering::Relaxed)}))))
        .route("/healthz", get(async || "ok"));
    axum::serve(listener, routes).with_graceful_shutdown(stop).await
}

fn answer(request: &Value, billed: &AtomicU64) -> (StatusCode, Json<Value>) {
    let script = request["metadata"]["script"].as_str().unwrap_or_default();
    let Ok(mut message @ Value::Object(_)) = serde_json::from_str(script) else {
        let error = json!({"error": {"message": "metadata.script must hold the message to answer with"}});
        return (StatusCode::BAD_REQUEST, Json(error));
    };
    let tokens_in = |json: &Value| json.to_string().len().div_ceil(BYTES_IN_A_TOKEN) as u64;
    let (input, output) = (tokens_in(&request["messages"]), tokens_in(&message));
    let billed_before = billed.fetch_add(input + output, Ordering::Relaxed);
    let call = message.pointer_mut("/tool_calls/0").and_then(Value::as_object_mut);
    let finish_reason = if call.is_some() { "tool_calls" } else { "stop" };
    if let Some(call) = call {
        call.insert("id".into(), format!("call_{billed_before}").into());
    }
    let completion = json!({
        "object": "chat.completion",
        "model": "stand-in",
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output},
    });
    (StatusCode::OK, Json(completion))
}
