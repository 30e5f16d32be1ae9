use axum::response::{IntoResponse, Redirect};
use serde_json::json;

use super::{
    fake_api::{FakeApi, completion, failure, failure_with_retry_after, success},
    model::Model,
};

fn model_at(api: &FakeApi) -> Model {
    Model::new(&api.url, None).unwrap()
}

async fn ask(model: &Model) -> Result<String, String> {
    model.complete(&[json!({"role": "user", "content": "Hi"})]).await.map_err(|error| format!("{error:#}"))
}

#[tokio::test]
async fn a_base_url_and_a_whole_endpoint_get_the_same_request() {
    for path in ["/v1?v=2", "/v1/?v=2", "/v1/chat/completions?v=2"] {
        let api = FakeApi::saying(&["Hello"]).await;
        let model = Model::new(&format!("{}{path}", api.url), Some("small".into())).unwrap();
        assert_eq!(ask(&model).await.unwrap(), "Hello");
        let request = &api.requests()[0];
        assert_eq!(request.uri, "/v1/chat/completions?v=2");
        let messages = json!([{"role": "user", "content": "Hi"}]);
        assert_eq!(request.body, json!({"model": "small", "messages": messages, "temperature": 0}));
    }
}

#[tokio::test]
async fn a_transient_error_is_retried() {
    for status in [408, 429, 500, 502, 503, 504, 529] {
        let api = FakeApi::answering([failure(status, "busy"), completion("Hello")]).await;
        assert_eq!(ask(&model_at(&api)).await.unwrap(), "Hello", "{status}");
        assert_eq!(api.requests().len(), 2, "{status}");
    }
}

#[tokio::test]
async fn after_five_retries_the_last_error_is_given() {
    let api = FakeApi::answering((1..=7).map(|attempt| failure(503, &format!("attempt {attempt}")))).await;
    let error = ask(&model_at(&api)).await.unwrap_err();
    assert_eq!(error, "the model did not answer: HTTP 503 Service Unavailable: attempt 6");
    assert_eq!(api.requests().len(), 6);
}

#[tokio::test]
async fn a_permanent_error_is_not_retried() {
    for status in [400, 401, 404] {
        let api = FakeApi::answering([failure(status, "no"), completion("Hello")]).await;
        let error = ask(&model_at(&api)).await.unwrap_err();
        assert!(error.contains(&format!("HTTP {status}")), "{error}");
        assert_eq!(api.requests().len(), 1, "{status}");
    }
}

#[tokio::test]
async fn a_retry_after_of_over_two_minutes_is_taken_for_a_no() {
    for (retry_after, requests) in
        [("121", 1), ("Fri, 01 Jan 2100 00:00:00 GMT", 1), ("Sat, 01 Jan 2000 00:00:00 GMT", 2)]
    {
        let api = FakeApi::answering([failure_with_retry_after(429, "busy", retry_after), completion("Hello")]).await;
        assert_eq!(ask(&model_at(&api)).await.is_ok(), requests == 2, "{retry_after}");
        assert_eq!(api.requests().len(), requests, "{retry_after}");
    }
}

#[tokio::test]
async fn a_refused_temperature_is_never_sent_again() {
    let api =
        FakeApi::answering([failure(400, "Temperature is not supported"), completion("One"), completion("Two")]).await;
    let model = model_at(&api);
    assert_eq!(ask(&model).await.unwrap(), "One");
    assert_eq!(ask(&model).await.unwrap(), "Two");
    let had_one: Vec<_> = api.requests().iter().map(|request| request.body.get("temperature").is_some()).collect();
    assert_eq!(had_one, [true, false, false]);
}

#[tokio::test]
async fn an_answer_that_is_no_completion_is_an_error_that_says_why() {
    for (answer, wanted) in [
        (success(json!({"error": {"code": 402, "message": "no credit"}})), "HTTP 402 Payment Required: no credit"),
        (success(json!({"choices": [{"error": "the provider left"}]})), "the provider left"),
        (success(json!({"choices": []})), "has no choices[0].message"),
        ("<html>".into_response(), "its answer is not JSON: <html>"),
        (" ".repeat((4 << 20) + 1).into_response(), "larger than 4 MiB"),
    ] {
        let api = FakeApi::answering([answer]).await;
        let error = ask(&model_at(&api)).await.unwrap_err();
        assert!(error.contains(wanted), "{error}");
    }
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let api = FakeApi::answering([Redirect::temporary("/elsewhere").into_response(), completion("Hello")]).await;
    let error = ask(&model_at(&api)).await.unwrap_err();
    assert!(error.contains("HTTP 307"), "{error}");
    assert_eq!(api.requests().len(), 1);
}

#[tokio::test]
async fn an_error_quotes_only_the_start_of_the_body_and_no_key() {
    let body = format!("bad key sk-proj-q7Zt4KpW9xLm2VbN8cRd5HsJ {}", "x".repeat(1000));
    let api = FakeApi::answering([failure(401, &body)]).await;
    let error = ask(&model_at(&api)).await.unwrap_err();
    assert_eq!(error, format!("the model did not answer: HTTP 401 Unauthorized: bad key *** {}", "x".repeat(288)));
}
