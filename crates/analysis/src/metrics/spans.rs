//! The figures that a model's tokens and an agent's replies give rise to.

use super::{Exposition, MetricLabels};
use crate::{Analysis, report::Report};

impl Exposition {
    pub(super) fn add_spans(&mut self, analysis: &Analysis, report: &Report, run: &MetricLabels) {
        let Some(summary) = analysis.replies.summary() else { return };
        for (stage, agent, usage) in summary.bill.cells() {
            for (direction, tokens) in [("input", usage.input), ("output", usage.output)] {
                let labels = [run, &[("stage", stage), ("agent", agent), ("direction", direction)]].concat();
                self.counter(
                    "model_tokens_total",
                    "The model's tokens, from its API or the agent's spans.",
                    &labels,
                    tokens,
                );
            }
        }
        for usage in &report.model_tokens {
            let labels = [run, &[("stage", &usage.stage)]].concat();
            self.gauge("model_tokens_per_task", "The model's tokens for each task.", &labels, usage.tokens_per_reply);
        }
        for stage in &report.stages {
            let Some(inflation) = stage.figures.totals.model_token_inflation else { continue };
            let labels = [run, &[("stage", &stage.name)]].concat();
            let help = "The model's tokens for each task over the baseline stage's.";
            self.gauge("model_token_inflation_ratio", help, &labels, inflation);
        }
        for (check, counts) in &summary.rulings.0 {
            for (ruling, replies) in [("fine", counts.fine()), ("unsure", counts.unsure), ("wrong", counts.wrong)] {
                let labels = [run, &[("check", check), ("ruling", ruling)]].concat();
                self.gauge("replies", "The replies that a check has judged, by how.", &labels, replies as f64);
            }
        }
    }
}
