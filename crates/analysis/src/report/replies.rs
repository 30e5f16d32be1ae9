//! Adds to a report the checks on replies, and the model's tokens.

use mcpfault_crds::experiment::Experiment;

use super::Report;
use crate::{Analysis, check_report::add_checks_on_replies, replies::TaskSummary};

impl Analysis {
    /// The report must be of this run. Its verdict is to be worked out afterwards.
    pub(super) fn add_replies_to(&self, report: &mut Report) {
        let Some(summary) = self.replies.summary() else { return };
        add_checks_on_replies(&mut report.checks, self.replies.conclude(&summary, self.experiment()));
        if report.model_tokens.is_empty() {
            add_bill_to(report, &summary, self.experiment());
        }
        let mut warnings = summary.warnings();
        // Whatever the verdict, whoever gave the wrong file must learn of it.
        if let Some(doubt) = self.replies.transcript_doubt()
            && report.failed_checks().next().is_some()
        {
            warnings.push(doubt.into());
        } else if self.finished {
            warnings.extend(self.replies.span_shortfall(&summary).map(String::from));
        }
        warnings.retain(|warning| !report.warnings.contains(warning));
        report.warnings.extend(warnings);
    }
}

fn add_bill_to(report: &mut Report, summary: &TaskSummary, experiment: &Experiment) {
    let bill = &summary.bill;
    report.overall.totals.model_tokens = bill.total(|_, _| true);
    report.overall.totals.model_tokens_estimated = summary.has_estimates.then_some(true);
    for row in &mut report.agents {
        row.figures.totals.model_tokens = bill.total(|_, agent| agent == row.name);
    }
    report.model_tokens = summary.tokens_by_task(experiment);
    for row in &mut report.stages {
        let totals = &mut row.figures.totals;
        totals.model_tokens = bill.total(|stage, _| stage == row.name);
        if let Some(usage) = report.model_tokens.iter().find(|usage| usage.stage == row.name && totals.faults > 0) {
            totals.model_token_inflation = usage.against_baseline;
        }
    }
    let inflations = report.stages.iter().filter_map(|row| row.figures.totals.model_token_inflation);
    report.overall.totals.model_token_inflation = inflations.reduce(f64::max);
}
