//! What the operator's owner allows experiments to do.

use std::time::Duration;

use mcpfault_crds::{duration::GoDuration, experiment::Experiment};

use crate::attach::Obstacle;

#[derive(clap::Args)]
pub struct Limits {
    /// The longest that a run may last, pauses and manual stages included.
    #[arg(long, default_value = "2h")]
    max_duration: GoDuration,
    /// The most pods that one experiment may select.
    #[arg(long, default_value_t = 200)]
    max_pods: u32,
    /// A namespace where nothing happens, even if it opts in.
    #[arg(long)]
    forbidden_namespace: Vec<String>,
    /// Refuse experiments with `guard: false`.
    #[arg(long)]
    require_guard: bool,
    /// Refuse experiments with `recordPayloads`.
    #[arg(long)]
    forbid_payloads: bool,
    /// A namespace whose experiments may query Prometheus, or * for all.
    #[arg(long)]
    prometheus_namespace: Vec<String>,
}

impl Limits {
    pub fn forbids(&self, namespace: &str) -> bool {
        self.forbidden_namespace.iter().any(|forbidden| forbidden == namespace)
    }

    /// The first limit that a run breaks, given the pods that it selects and how long it has gone on.
    pub fn first_violation(&self, experiment: &Experiment, pods: u32, lasted: Duration) -> Option<Obstacle> {
        let namespace = &experiment.namespace;
        let longest = self.max_duration;
        let may_query = self.prometheus_namespace.iter().any(|allowed| allowed == namespace || allowed == "*");
        let (problem, chart_value) = if self.forbids(namespace) {
            (format!("namespace {namespace} is forbidden"), "limits.forbiddenNamespaces")
        } else if experiment.length() > longest.0 {
            (
                format!("the stages add up to {}, and a run may last {longest}", GoDuration(experiment.length())),
                "limits.maxDuration",
            )
        // A run of just the longest length ends by itself first.
        } else if lasted > longest.0 + Duration::from_secs(1) {
            (format!("it has gone on for {longest}, the longest that a run may"), "limits.maxDuration")
        } else if pods > self.max_pods {
            (format!("the targets select {pods} pods, and may select {}", self.max_pods), "limits.maxPods")
        } else if self.require_guard && !experiment.guard {
            ("spec.guard may not be false".into(), "limits.allowUnguarded")
        } else if self.forbid_payloads && experiment.record_payloads {
            ("spec.recordPayloads may not be used".into(), "limits.allowRecordPayloads")
        } else if !may_query && experiment.checks.iter().any(|check| check.query().is_some()) {
            (
                format!("namespace {namespace} may not use the prometheus check"),
                "prometheus.url and prometheus.namespaces",
            )
        } else {
            return None;
        };
        Some(Obstacle::new("NotAllowed", format!("{problem}: see {chart_value} in the operator's chart")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_limit_names_its_chart_value() {
        let limits = Limits {
            max_duration: GoDuration(Duration::from_secs(60)),
            max_pods: 2,
            forbidden_namespace: vec!["system".into()],
            require_guard: true,
            forbid_payloads: true,
            prometheus_namespace: vec!["watched".into()],
        };
        let query = "checks: [{prometheus: {query: up, min: 1}}],";
        for (namespace, spec, duration, pods, lasted, wanted) in [
            ("a", "", "1m", 2, 60, None),
            ("system", "", "1m", 1, 0, Some("limits.forbiddenNamespaces")),
            ("a", "", "61s", 1, 0, Some("limits.maxDuration")),
            ("a", "", "1s", 1, 62, Some("limits.maxDuration")),
            ("a", "", "1m", 3, 0, Some("limits.maxPods")),
            ("a", "guard: false,", "1m", 1, 0, Some("limits.allowUnguarded")),
            ("a", "recordPayloads: true,", "1m", 1, 0, Some("limits.allowRecordPayloads")),
            ("a", query, "1m", 1, 0, Some("prometheus.namespaces")),
            ("watched", query, "1m", 1, 0, None),
        ] {
            let text = format!(
                "{{apiVersion: mcpfault.dev/v1alpha1, kind: McpFaultExperiment, metadata: {{name: t, namespace: {namespace}}}, \
                 spec: {{{spec} targets: [{{selector: {{matchLabels: {{a: b}}}}}}], stages: [{{duration: {duration}}}]}}}}"
            );
            let experiment = mcpfault_crds::file::parse(text.as_bytes(), 0).unwrap().remove(0).experiment;
            let broken =
                limits.first_violation(&experiment, pods, Duration::from_secs(lasted)).map(|obstacle| obstacle.message);
            assert_eq!(
                broken.as_ref().map(|message| wanted.is_some_and(|wanted| message.contains(wanted))),
                wanted.map(|_| true),
                "{broken:?}"
            );
        }
    }
}
