//! Serves `/metrics` and the probes, and passes the queries of `mcpfault preflight` on to Prometheus.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use axum::{
    Router,
    extract::State,
    http::StatusCode,
    response::IntoResponse,
    routing::{get, post},
};
use mcpfault_analysis::metrics::{self, Exposition};
use tokio::net::TcpListener;

use crate::context::Context;

pub async fn serve(listener: TcpListener, context: Arc<Context>) {
    let routes = Router::new()
        .route("/metrics", get(render_metrics))
        .route("/healthz", get(async || "ok"))
        .route("/readyz", get(readiness))
        .with_state(context);
    if let Err(error) = axum::serve(listener, routes).await {
        tracing::error!(%error, "cannot serve metrics");
    }
}

async fn render_metrics(State(context): State<Arc<Context>>) -> impl IntoResponse {
    let mut exposition = Exposition::new("mcpfault_");
    let is_leading = context.leadership.is_held();
    exposition.gauge("operator_leader", "1 on the replica that runs experiments.", &[], is_leading.into());
    exposition.gauge("operator_halted", "1 while all experiments are halted.", &[], context.is_halted().into());
    context.runs.add_metrics_to(&mut exposition);
    context.sweep_grid.add_metrics_to(&mut exposition);
    ([("content-type", metrics::CONTENT_TYPE)], exposition.into_text())
}

async fn readiness(State(context): State<Arc<Context>>) -> StatusCode {
    if context.is_ready.load(Relaxed) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
}

/// Takes a query, and gives the body of Prometheus's answer or why there is none.
pub async fn serve_queries(listener: TcpListener, context: Arc<Context>) {
    let ask = async move |query: String| {
        context.prometheus.query(&query).await.map_err(|error| (StatusCode::BAD_GATEWAY, format!("{error:#}")))
    };
    if let Err(error) = axum::serve(listener, Router::new().route("/query", post(ask))).await {
        tracing::error!(%error, "cannot serve queries");
    }
}
