//! This pod's own analysis of its latest run, which it serves as `mcpfault_sidecar_*`.

use std::sync::Arc;

use mcpfault_analysis::{
    Analysis, RecordOrigin, RunEnding,
    metrics::{Exposition, UNREAD_HELP},
};
use mcpfault_crds::experiment::Experiment;
use mcpfault_protocol::{link::Plan, record::Record, time::Time};
use mcpfault_proxy::{Proxy, ProxyLimits, RecordObserver};
use parking_lot::Mutex;

#[derive(Default)]
pub struct PodMetrics(Mutex<Option<Arc<Mutex<Analysis>>>>);

struct AnalysisFeed {
    analysis: Arc<Mutex<Analysis>>,
    origin: Arc<RecordOrigin>,
}

impl PodMetrics {
    /// Drops the last run's analysis, and gives the observer that feeds the new one.
    pub fn start_run(&self, plan: &Plan, limits: &ProxyLimits) -> Box<dyn RecordObserver> {
        // One pod gives no verdict.
        let unchecked = Experiment { checks: Vec::new(), ..plan.experiment.clone() };
        let analysis = Arc::new(Mutex::new(Analysis::new(Arc::new(unchecked)).with_capacity(limits.records / 4)));
        *self.0.lock() = Some(analysis.clone());
        Box::new(AnalysisFeed {
            analysis,
            origin: Arc::new(RecordOrigin { server: plan.server.clone(), pod: String::new() }),
        })
    }

    pub fn render(&self, proxy: &Proxy) -> String {
        let mut exposition = Exposition::new("mcpfault_sidecar_");
        let latest = self.0.lock().clone();
        if let Some(analysis) = latest {
            exposition.add_calls(&analysis.lock());
        }
        exposition.gauge("plan_active", "1 while the sidecar holds a leased plan.", &[], f64::from(proxy.has_lease()));
        exposition.gauge("connections", "Open client connections.", &[], proxy.connections() as f64);
        for (reason, count) in proxy.unread() {
            exposition.counter("unread_total", UNREAD_HELP, &[("reason", &reason.label())], count);
        }
        exposition.into_text()
    }
}

impl RecordObserver for AnalysisFeed {
    fn record(&mut self, record: &Record) {
        self.analysis.lock().record(&self.origin, record.clone());
    }

    fn amend(&mut self, experiment: &Experiment, stage: usize, at: Time) {
        let mut analysis = self.analysis.lock();
        analysis.enter_stage(stage, at);
        analysis.amend(experiment);
    }

    fn advance(&mut self, through: Time) {
        self.analysis.lock().advance(through);
    }

    fn end(&mut self, at: Time) {
        let mut analysis = self.analysis.lock();
        analysis.end(at, RunEnding::Completed);
        analysis.finish();
    }
}
