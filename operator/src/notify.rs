//! Posts a summary to the chart's webhook when a run ends.

use std::path::PathBuf;

use kube::ResourceExt;
use mcpfault_cluster::{chat_webhook, sweep_marks};
use mcpfault_crds::{
    spec::McpFaultExperiment,
    status::{ConditionType, Status, Verdict},
};

/// On an experiment whose verdict has yet to be posted.
pub const PENDING_ANNOTATION: &str = "mcpfault.dev/notification-owed";

#[derive(clap::Args)]
pub struct Notifier {
    /// A file that holds the URL of a Slack-compatible webhook. A `ca.crt` beside it is trusted too.
    #[arg(long = "notify-url-file", value_name = "FILE")]
    url_file: Option<PathBuf>,
    /// A verdict to post about.
    #[arg(long = "notify-verdict", value_parser = |name: &str| serde_json::from_value::<Verdict>(name.into()))]
    verdicts: Vec<Verdict>,
}

pub fn is_pending(experiment: &McpFaultExperiment) -> bool {
    experiment.annotations().contains_key(PENDING_ANNOTATION)
}

impl Notifier {
    /// A sweep makes dozens of experiments, and posts once for them all.
    pub fn wants(&self, experiment: &McpFaultExperiment, status: &Status) -> bool {
        let is_of_a_sweep = experiment.labels().contains_key(sweep_marks::SWEEP_LABEL);
        let is_chosen = status.verdict.is_some_and(|verdict| self.verdicts.contains(&verdict));
        self.url_file.is_some() && is_chosen && !is_of_a_sweep
    }

    /// None if its verdict is not one to post. An error says why it could not be posted, in words that are safe to show.
    pub async fn post(&self, experiment: &McpFaultExperiment) -> Option<Result<(), String>> {
        let status = experiment.status.as_ref()?;
        if !self.wants(experiment, status) {
            return None;
        }
        let lines = summary(&experiment.namespace().unwrap_or_default(), &experiment.name_any(), status);
        Some(chat_webhook::post(self.url_file.as_ref()?, &lines).await)
    }
}

fn summary(namespace: &str, name: &str, status: &Status) -> [String; 4] {
    let Status { verdict, totals, checks, .. } = status;
    let verdict = verdict.unwrap_or(Verdict::Inconclusive);
    let passed = checks.iter().filter(|check| check.result == Verdict::Passed).count();
    let why = status.condition(ConditionType::Complete).map(|complete| complete.message.clone());
    [
        format!("mcpfault: {namespace}/{name}: {verdict}"),
        why.unwrap_or_default(),
        format!(
            "checks passed {passed} of {}, calls {}, faults {}, retries {}, recovered {}, repeats {}",
            checks.len(),
            totals.calls,
            totals.faults,
            totals.retries,
            totals.recoveries().unwrap_or_else(|| "0 of 0".into()),
            totals.repeats_in_words()
        ),
        format!("For the evidence: mcpfault report -n {namespace} {name}"),
    ]
}
