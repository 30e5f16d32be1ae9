//! A server on loopback for tests. It gives prepared answers in order, and records each request.

use std::{collections::VecDeque, sync::Arc};

use axum::{
    Json, Router,
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinHandle};

pub struct FakeApi {
    pub url: String,
    requests: Arc<Mutex<Vec<RecordedRequest>>>,
    server: JoinHandle<std::io::Result<()>>,
}

#[derive(Clone)]
pub struct RecordedRequest {
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Value,
}

impl FakeApi {
    pub async fn answering(answers: impl IntoIterator<Item = Response>) -> FakeApi {
        let answers = Arc::new(Mutex::new(VecDeque::from_iter(answers)));
        let requests = Arc::new(Mutex::new(Vec::new()));
        let recorded = requests.clone();
        let answer = move |uri: Uri, headers: HeaderMap, Json(body): Json<Value>| async move {
            recorded.lock().push(RecordedRequest { uri, headers, body });
            answers.lock().pop_front().unwrap_or_else(|| failure(418, "the test has no more answers"))
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        FakeApi { url, requests, server }
    }

    /// Answers with one chat completion for each text.
    pub async fn saying(texts: &[&str]) -> FakeApi {
        FakeApi::answering(texts.iter().map(|text| completion(text))).await
    }

    pub fn requests(&self) -> Vec<RecordedRequest> {
        self.requests.lock().clone()
    }
}

impl Drop for FakeApi {
    fn drop(&mut self) {
        self.server.abort();
    }
}

pub fn success(body: Value) -> Response {
    Json(body).into_response()
}

pub fn completion(text: &str) -> Response {
    success(json!({"choices": [{"message": {"content": text}}], "usage": {"total_tokens": 7}}))
}

/// It allows a retry at once, so that no test waits for the backoff.
pub fn failure(status: u16, body: &str) -> Response {
    failure_with_retry_after(status, body, "0")
}

pub fn failure_with_retry_after(status: u16, body: &str, retry_after: &str) -> Response {
    (StatusCode::from_u16(status).unwrap(), [("retry-after", retry_after)], body.to_owned()).into_response()
}
