//! A check's query goes through the loop to a server of the test's own, and its answer comes back to the conductor.
#![cfg(test)]

use std::sync::Arc;

use mcpfault_conductor::{
    Conductor, SidecarId,
    driver::{Driver, Links, PrometheusClient},
};
use mcpfault_crds::experiment::Experiment;
use mcpfault_protocol::{digest::HashKey, link::Order, time::Time};
use reqwest::header::HeaderMap;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
    task::JoinHandle,
};

struct NoSidecars;

impl Links for NoSidecars {
    type TransportEvent = std::convert::Infallible;

    async fn next(&mut self) -> Self::TransportEvent {
        std::future::pending().await
    }

    fn handle(&mut self, event: Self::TransportEvent, _: &mut Conductor, _: Time) {
        match event {}
    }

    fn send(&mut self, id: SidecarId, order: Order) {
        panic!("{order:?} for {id:?}, which never joined");
    }
}

/// Answers one request, and gives its head.
async fn serve_once(status: &str, body: &str) -> (reqwest::Url, JoinHandle<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/base/", listener.local_addr().unwrap()).parse().unwrap();
    let response = format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    let served = tokio::spawn(async move {
        let mut stream = BufReader::new(listener.accept().await.unwrap().0);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(stream.read_line(&mut head).await.unwrap(), 0);
        }
        stream.write_all(response.as_bytes()).await.unwrap();
        head
    });
    (url, served)
}

#[tokio::test]
async fn an_answer_out_of_range_aborts_the_run() {
    let answer = json!({"data": {"resultType": "scalar", "result": [0, "7"]}});
    let (url, served) = serve_once("200 OK", &answer.to_string()).await;
    let files = tempfile::tempdir().unwrap();
    std::fs::write(files.path().join("token"), "for-the-test\n").unwrap();
    let spec = json!({
        "targets": [{"selector": {"matchLabels": {"a": "b"}}}],
        "stages": [{"duration": "1m"}],
        "checks": [{"name": "errors", "prometheus": {"query": "up", "max": 1}, "abort": true}],
    });
    let experiment = Experiment::new("test", "default", &serde_json::from_value(spec).unwrap(), 0).unwrap();
    let mut conductor = Conductor::new("run".into(), Arc::new(experiment), HashKey::from_seed(0));
    conductor.start(Time::now());

    let tenant = HeaderMap::from_iter([("x-scope-orgid".parse().unwrap(), "shop".parse().unwrap())]);
    let mut driver = Driver::new(conductor, PrometheusClient::with_credentials(&url, files.path(), tenant).unwrap());
    while !driver.conductor().lock().is_finished() {
        driver.step(&mut NoSidecars).await;
    }

    let reasons = driver.conductor().lock().analysis().report().reasons;
    assert_eq!(reasons.last().unwrap(), "the run was aborted: check errors failed");
    let head = served.await.unwrap();
    assert!(head.starts_with("GET /base/api/v1/query?query=up "), "{head}");
    assert!(head.contains("authorization: Bearer for-the-test\r\n"), "{head}");
    assert!(head.contains("x-scope-orgid: shop\r\n"), "{head}");
}

#[tokio::test]
async fn a_bad_query_gives_its_explanation_and_any_other_refusal_only_its_status() {
    for (status, wanted) in [("400 Bad Request", Ok("why")), ("403 Forbidden", Err("HTTP 403 Forbidden"))] {
        let (url, _) = serve_once(status, "why").await;
        let answer =
            PrometheusClient::with_system_trust(&url).unwrap().query("up").await.map_err(|error| error.to_string());
        assert_eq!(answer.as_deref().map_err(String::as_str), wanted);
    }
}
