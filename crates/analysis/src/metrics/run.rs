//! The state of a run as a whole.

use mcpfault_crds::status::{Phase, Verdict};
use mcpfault_protocol::time::Time;

use super::{Exposition, MetricLabels, UNREAD_HELP, run_labels};
use crate::{AbortCause, Analysis, report::Report};

impl Exposition {
    /// The figures of its calls, and its state.
    pub fn add_run(&mut self, analysis: &Analysis) {
        let run = run_labels(analysis);
        let report = analysis.report();
        self.add_calls(analysis);
        self.add_clock(analysis, &run);
        self.add_results(&report, &run);
        self.add_spans(analysis, &report, &run);
        self.gauge("paused", "1 while the run is paused.", &run, f64::from(report.phase == Phase::Paused));
        if matches!(report.phase, Phase::Running | Phase::Paused) {
            self.add_pods(&report, &run);
        }
        if report.phase == Phase::Aborted {
            let AbortCause { reason, check } = analysis.run.abort_cause.clone().unwrap_or("Interrupted".into());
            let labels = [&run[..], &[("reason", reason), ("check", check.as_deref().unwrap_or_default())]].concat();
            self.gauge("aborted", "1 for a run that was aborted, with why.", &labels, 1.0);
        }
        let help = "Hidden writes that could still be retried while a pod took calls with no guard.";
        // Where some may be exposed and none is known, the alert must still fire.
        let exposed = report.overall.totals.exposed_writes.map_or(0, |known| known.max(1));
        self.gauge("exposed_writes", help, &run, exposed as f64);
        let help = "Connections that were cut with a stream or a call perhaps open on them.";
        self.counter("cut_connections_total", help, &run, report.pods.cut_connections.into());
        self.counter(
            "lost_records_total",
            "Call records that were made and never analysed.",
            &run,
            report.lost_records,
        );
        for (reason, count) in &report.unread {
            let reason = reason.label();
            self.counter("unread_total", UNREAD_HELP, &[&run[..], &[("reason", &reason)]].concat(), *count);
        }
    }

    /// Times are values, so that a stage which no scrape saw running still shows.
    fn add_clock(&mut self, analysis: &Analysis, run: &MetricLabels) {
        let seconds = |time: Time| time.0 as f64 / 1e6;
        let help = "When the run started, or 0. It tells one run from the next of the same name.";
        self.gauge("start_time_seconds", help, run, analysis.started_at().map_or(0.0, seconds));
        let starts = &analysis.run.stage_starts;
        for (index, stage) in analysis.run.experiment.stages.iter().enumerate() {
            let labels = [run, &[("stage", &stage.name)]].concat();
            let is_active = index + 1 == starts.len() && analysis.run.stages_end().is_none();
            self.gauge("stage_active", "1 while the stage runs.", &labels, f64::from(is_active));
            if let Some(began) = starts.get(index) {
                self.gauge("stage_start_time_seconds", "When the stage began.", &labels, seconds(*began));
                let length = analysis.run.stage_length(index).as_secs_f64();
                self.gauge("stage_duration_seconds", "How long the stage has lasted.", &labels, length);
            }
        }
    }

    fn add_results(&mut self, report: &Report, run: &MetricLabels) {
        let results = [Verdict::Passed, Verdict::Failed, Verdict::Inconclusive];
        for verdict in [None].into_iter().chain(results.map(Some)) {
            let name = verdict.map_or("Undecided".into(), |verdict| verdict.to_string());
            let labels = [run, &[("verdict", &name)]].concat();
            self.gauge(
                "verdict",
                "1 for the verdict that the run has now.",
                &labels,
                f64::from(report.verdict == verdict),
            );
        }
        for check in &report.checks {
            for result in results {
                let name = result.to_string();
                let labels = [run, &[("check", &check.name), ("result", &name)]].concat();
                let help = "1 for the result that the check has now.";
                self.gauge("check_result", help, &labels, f64::from(check.result == result));
            }
        }
    }

    fn add_pods(&mut self, Report { pods, .. }: &Report, run: &MetricLabels) {
        for (state, count) in [("selected", pods.selected), ("attached", pods.attached), ("faulty", pods.faulty)] {
            self.gauge("pods", "The run's pods.", &[run, &[("state", state)]].concat(), count.into());
        }
        let help = "Connections that go to a server past its sidecar.";
        self.gauge("bypassing_connections", help, run, pods.bypassing_connections.into());
    }
}
