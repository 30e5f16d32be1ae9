//! `/metrics`, the probes, and the queries that `preflight` has us put.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use axum::{
    Router,
    http::StatusCode,
    routing::{get, post},
};
use mcpfault_analysis::metrics;
use tokio::net::TcpListener;

use crate::context::Context;

pub async fn serve(listener: TcpListener, context: Arc<Context>) {
    let probed = context.clone();
    let routes = Router::new()
        .route(
            "/metrics",
            get(async move || {
                (
                    [("content-type", metrics::CONTENT_TYPE)],
                    context.runs.render_metrics(context.leadership.is_held(), context.halted.borrow().is_some()),
                )
            }),
        )
        .route("/healthz", get(async || "ok"))
        .route(
            "/readyz",
            get(
                async move || {
                    if probed.runs.ready.load(Relaxed) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
                },
            ),
        );
    if let Err(error) = axum::serve(listener, routes).await {
        tracing::error!(%error, "cannot serve metrics");
    }
}

/// Takes a query, and gives the body of Prometheus's answer or why there is none.
pub async fn serve_queries(listener: TcpListener, context: Arc<Context>) {
    let ask = async move |query: String| {
        context.prometheus.ask(&query).await.map_err(|error| (StatusCode::BAD_GATEWAY, format!("{error:#}")))
    };
    if let Err(error) = axum::serve(listener, Router::new().route("/query", post(ask))).await {
        tracing::error!(%error, "cannot serve queries");
    }
}
