//! The runs of this operator, for serving their metrics and for handing them spans.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use mcpfault_analysis::metrics::Exposition;
use mcpfault_conductor::driver::SharedConductor;
use parking_lot::Mutex;
use tokio::time::Instant;

/// How long a finished run's series are still served, so that even a short run is scraped.
const KEPT_AFTER_END: Duration = Duration::from_secs(600);

#[derive(Clone)]
struct RegisteredRun {
    conductor: SharedConductor,
    ended_at: Option<Instant>,
}

impl RegisteredRun {
    fn is_running(&self) -> bool {
        self.ended_at.is_none()
    }

    fn has_expired(&self) -> bool {
        self.ended_at.is_some_and(|ended_at| ended_at.elapsed() >= KEPT_AFTER_END)
    }
}

/// The runs that have metrics, by namespace and name.
#[derive(Default)]
pub struct RunRegistry {
    runs: Mutex<BTreeMap<(String, String), RegisteredRun>>,
}

impl RunRegistry {
    pub fn register(&self, namespace: &str, name: &str, conductor: SharedConductor) {
        let mut runs = self.runs.lock();
        runs.retain(|_, run| !run.has_expired());
        runs.insert((namespace.into(), name.into()), RegisteredRun { conductor, ended_at: None });
    }

    pub fn mark_ended(&self, conductor: &SharedConductor) {
        for run in self.runs.lock().values_mut() {
            if Arc::ptr_eq(&run.conductor, conductor) {
                run.ended_at = Some(Instant::now());
            }
        }
    }

    /// Those that have not ended, of the namespaces that are `wanted`.
    pub fn running(&self, wanted: impl Fn(&str) -> bool) -> Vec<SharedConductor> {
        let runs = self.runs.lock();
        let chosen = runs.iter().filter(|((namespace, _), run)| run.is_running() && wanted(namespace));
        chosen.map(|(_, run)| run.conductor.clone()).collect()
    }

    pub fn add_metrics_to(&self, exposition: &mut Exposition) {
        self.runs.lock().retain(|_, run| !run.has_expired());
        let runs: Vec<_> = self.runs.lock().values().cloned().collect();
        let running = runs.iter().filter(|run| run.is_running()).count();
        exposition.gauge("experiments_active", "Experiments that have not ended.", &[], running as f64);
        for run in &runs {
            let conductor = run.conductor.lock();
            // Its counters are behind while it catches up, and must not be seen to fall.
            if !conductor.is_catching_up() {
                exposition.add_run(conductor.analysis());
            }
        }
    }
}
