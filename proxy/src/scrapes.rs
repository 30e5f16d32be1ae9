//! Serves `/metrics`, and `/healthz` for the kubelet.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http::{Request, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use mcpfault_analysis::metrics::{self, Exposition};
use tokio::{net::TcpListener, sync::Semaphore};

use crate::Sidecar;

const MAX_SCRAPERS: usize = 256;
const PATIENCE: Duration = Duration::from_secs(10);

/// Answers scrapes with what `render` gives, until dropped.
pub async fn serve(
    listener: TcpListener,
    render: impl Fn() -> String + Send + Sync + 'static,
    is_alive: impl Fn() -> bool + Send + Sync + 'static,
) {
    let (pages, scrapers) = (Arc::new((render, is_alive)), Arc::new(Semaphore::new(MAX_SCRAPERS)));
    while let Ok(place) = scrapers.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let pages = pages.clone();
        let answer = service_fn(move |request: Request<_>| {
            let (render, is_alive) = &*pages;
            let (status, text) = match request.uri().path() {
                "/metrics" => (StatusCode::OK, render()),
                "/healthz" if is_alive() => (StatusCode::OK, "ok\n".into()),
                "/healthz" => (StatusCode::SERVICE_UNAVAILABLE, "the proxy has stalled\n".into()),
                _ => (StatusCode::NOT_FOUND, "Try /metrics\n".into()),
            };
            let mut response = Response::new(text);
            *response.status_mut() = status;
            response.headers_mut().insert(CONTENT_TYPE, http::HeaderValue::from_static(metrics::CONTENT_TYPE));
            std::future::ready(Ok::<_, Infallible>(response))
        });
        tokio::spawn(async move {
            // No connection keeps its place for long, or idle ones could shut the kubelet's probe out.
            let serving = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), answer);
            drop(tokio::time::timeout(PATIENCE, serving).await);
            drop(place);
        });
    }
}

impl Sidecar {
    /// This pod's own view, as `mcpfault_sidecar_*`.
    pub fn metrics(&self) -> String {
        let mut exposition = Exposition::new("mcpfault_sidecar_");
        if let Some(view) = &*self.view.lock() {
            exposition.add_calls(view);
        }
        let leased = self.run.load().as_ref().is_some_and(|run| !run.is_over());
        exposition.gauge("plan_active", "1 while the sidecar holds a leased plan.", &[], f64::from(leased));
        exposition.gauge("connections", "Open client connections.", &[], self.connections.len() as f64);
        for (reason, count) in self.unread.lock().clone() {
            exposition.counter("unread_total", metrics::UNREAD_HELP, &[("reason", &reason.label())], count);
        }
        exposition.into_text()
    }
}
