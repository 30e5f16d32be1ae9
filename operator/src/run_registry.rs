//! The runs whose metrics are served.

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use mcpfault_analysis::metrics::Exposition;
use mcpfault_conductor::driver::SharedConductor;
use parking_lot::Mutex;
use tokio::time::Instant;

/// How long a finished run's series are still served, so that even a short run is scraped.
const KEPT_AFTER_END: Duration = Duration::from_secs(600);

/// A run, and when it ended.
type RegisteredRun = (SharedConductor, Option<Instant>);

/// The runs that have metrics, by namespace and name.
#[derive(Default)]
pub struct RunRegistry {
    runs: Mutex<BTreeMap<(String, String), RegisteredRun>>,
    /// Whether the certificates are in place. A standby is ready too, since it serves the webhook.
    pub ready: AtomicBool,
}

impl RunRegistry {
    pub fn register(&self, namespace: &str, name: &str, run: SharedConductor) {
        let mut runs = self.runs.lock();
        runs.retain(|_, (_, ended)| ended.is_none_or(|ended| ended.elapsed() < KEPT_AFTER_END));
        runs.insert((namespace.into(), name.into()), (run, None));
    }

    pub fn mark_ended(&self, run: &SharedConductor) {
        self.runs
            .lock()
            .values_mut()
            .filter(|(registered, _)| Arc::ptr_eq(registered, run))
            .for_each(|(_, ended)| *ended = Some(Instant::now()));
    }

    /// Those that have not ended, of the namespaces that are `wanted`.
    pub fn running(&self, wanted: impl Fn(&str) -> bool) -> Vec<SharedConductor> {
        let runs = self.runs.lock();
        let chosen = runs.iter().filter(|((namespace, _), (_, ended))| ended.is_none() && wanted(namespace));
        chosen.map(|(_, (run, _))| run.clone()).collect()
    }

    pub fn render_metrics(&self, leading: bool, halted: bool) -> String {
        let mut exposition = Exposition::new("mcpfault_");
        exposition.gauge("operator_leader", "1 on the replica that runs experiments.", &[], leading.into());
        exposition.gauge("operator_halted", "1 while all experiments are halted.", &[], halted.into());
        self.runs.lock().retain(|_, (_, ended)| ended.is_none_or(|ended| ended.elapsed() < KEPT_AFTER_END));
        let runs: Vec<_> = self.runs.lock().values().cloned().collect();
        let running = runs.iter().filter(|(_, ended)| ended.is_none()).count();
        exposition.gauge("experiments_active", "Experiments that have not ended.", &[], running as f64);
        for (run, _) in &runs {
            let run = run.lock();
            // Its counters are behind until then, and must not be seen to fall.
            if !run.is_catching_up() {
                exposition.add_run(run.analysis());
            }
        }
        exposition.into_text()
    }
}
