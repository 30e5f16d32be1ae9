//! Serves `/metrics`, and `/healthz` and `/readyz` for the kubelet.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http::{Request, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, sync::Semaphore};

const METRICS_TYPE: &str = "text/plain; version=0.0.4";
const MAX_SCRAPERS: usize = 256;
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
pub enum Health {
    Ready,
    AwaitingGuard,
    Stalled,
}

fn respond(path: &str, health: Health, render: impl Fn() -> String) -> Response<String> {
    let unavailable = |why: &str| (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n"));
    let (status, text) = match (path, health) {
        ("/metrics", _) => (StatusCode::OK, render()),
        ("/healthz" | "/readyz", Health::Stalled) => unavailable("the proxy has stalled"),
        ("/readyz", Health::AwaitingGuard) => unavailable("the proxy is waiting for the guard's writes"),
        ("/healthz" | "/readyz", _) => (StatusCode::OK, "ok\n".into()),
        _ => (StatusCode::NOT_FOUND, "Try /metrics\n".into()),
    };
    let mut response = Response::new(text);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, http::HeaderValue::from_static(METRICS_TYPE));
    response
}

/// Answers scrapes with what `render` gives, until dropped.
pub async fn serve(
    listener: TcpListener,
    render: impl Fn() -> String + Send + Sync + 'static,
    health: impl Fn() -> Health + Send + Sync + 'static,
) {
    let sources = Arc::new((render, health));
    let scrapers = Arc::new(Semaphore::new(MAX_SCRAPERS));
    while let Ok(permit) = scrapers.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let sources = sources.clone();
        let answer = service_fn(move |request: Request<_>| {
            let (render, health) = &*sources;
            std::future::ready(Ok::<_, Infallible>(respond(request.uri().path(), health(), render)))
        });
        tokio::spawn(async move {
            // No connection keeps its permit for long, or idle ones could shut the kubelet's probe out.
            let serving = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), answer);
            drop(tokio::time::timeout(SCRAPE_TIMEOUT, serving).await);
            drop(permit);
        });
    }
}
