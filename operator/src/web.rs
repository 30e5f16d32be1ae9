//! `/metrics` and the probes.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{Router, http::StatusCode, routing::get};
use mcpfault_analysis::metrics::{self, Exposition};
use mcpfault_conductor::Conductor;
use parking_lot::Mutex;
use tokio::{net::TcpListener, time::Instant};

use crate::Context;

/// How long a finished run's series are still served, so that even a short run is scraped.
const LINGER: Duration = Duration::from_secs(600);

pub type Shared = Arc<Mutex<Conductor>>;

/// A run, and when it ended.
type Shown = (Shared, Option<Instant>);

/// The runs that have metrics, by namespace and name.
#[derive(Default)]
pub struct MetricsBoard {
    runs: Mutex<BTreeMap<(String, String), Shown>>,
    /// Whether the certificates are in place. A standby is ready too, since it serves the webhook.
    pub ready: AtomicBool,
}

impl MetricsBoard {
    pub fn show(&self, namespace: &str, name: &str, run: Shared) {
        let mut runs = self.runs.lock();
        runs.retain(|_, (_, ended)| ended.is_none_or(|ended| ended.elapsed() < LINGER));
        runs.insert((namespace.into(), name.into()), (run, None));
    }

    pub fn retire(&self, run: &Shared) {
        self.runs
            .lock()
            .values_mut()
            .filter(|(shown, _)| Arc::ptr_eq(shown, run))
            .for_each(|(_, ended)| *ended = Some(Instant::now()));
    }

    fn render(&self, leading: bool, halted: bool) -> String {
        let mut exposition = Exposition::new("mcpfault_");
        exposition.gauge("operator_leader", "1 on the replica that runs experiments.", &[], leading.into());
        exposition.gauge("operator_halted", "1 while all experiments are halted.", &[], halted.into());
        self.runs.lock().retain(|_, (_, ended)| ended.is_none_or(|ended| ended.elapsed() < LINGER));
        let runs: Vec<_> = self.runs.lock().values().cloned().collect();
        let running = runs.iter().filter(|(_, ended)| ended.is_none()).count();
        exposition.gauge("experiments_active", "Experiments that have not ended.", &[], running as f64);
        for (run, _) in &runs {
            exposition.add_run(run.lock().analysis());
        }
        exposition.into_text()
    }
}

pub async fn serve(listener: TcpListener, context: Arc<Context>) {
    let probed = context.clone();
    let routes = Router::new()
        .route(
            "/metrics",
            get(async move || {
                (
                    [("content-type", metrics::CONTENT_TYPE)],
                    context.board.render(context.lead.is_held(), context.halted.borrow().is_some()),
                )
            }),
        )
        .route("/healthz", get(async || "ok"))
        .route(
            "/readyz",
            get(
                async move || {
                    if probed.board.ready.load(Relaxed) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }
                },
            ),
        );
    if let Err(error) = axum::serve(listener, routes).await {
        tracing::error!(%error, "cannot serve metrics");
    }
}
