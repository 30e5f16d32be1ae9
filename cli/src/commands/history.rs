//! `mcpfault history`: lists past runs in the cluster.

use std::process::ExitCode;

use anyhow::ensure;
use kube::ResourceExt;
use mcpfault_cluster::client::{resource_name, series};
use mcpfault_crds::{
    spec::McpFaultExperiment,
    status::{Status, Verdict},
};
use serde::Serialize;

use crate::{
    flags::ClusterArguments,
    output::OutputFormat,
    summary,
    terminal::{table_with_heading, tell},
};

const HEADING: [&str; 11] = [
    "NAME",
    "STARTED",
    "VERDICT",
    "CALLS",
    "FAULTS",
    "RETRIES",
    "RECOVERED",
    "REPEATS",
    "INFLATION",
    "FAILED CHECKS",
    "AGAINST",
];

#[derive(clap::Args)]
pub struct Arguments {
    /// A schedule, or any run of a schedule or of an experiment that was rerun. Default: every run in the namespace.
    name: Option<String>,
    #[command(flatten)]
    cluster: ClusterArguments,
}

#[derive(Serialize)]
struct HistoryEntry {
    name: String,
    series: String,
    #[serde(flatten)]
    status: Status,
}

pub async fn run(Arguments { name, cluster }: Arguments, output: OutputFormat) -> anyhow::Result<ExitCode> {
    let client = cluster.connect().await?;
    let mut runs: Vec<_> = series::all(&client).await?.into_iter().map(HistoryEntry::of).collect();
    if let Some(name) = &name {
        let name = resource_name(name, "mfs", "schedule").or_else(|_| resource_name(name, "mfe", "experiment"))?;
        // The name of any run stands for its whole series.
        let series = runs.iter().find(|run| run.name == name).map_or(name.into(), |run| run.series.clone());
        runs.retain(|run| run.series == series);
        ensure!(!runs.is_empty(), "namespace {} has no run of {name}", client.default_namespace());
    }
    if runs.is_empty() {
        tell(&format!("namespace {} has no experiments", client.default_namespace()));
    }
    output.show(&runs, || table_with_heading(&HEADING, runs.iter().map(HistoryEntry::row)));
    Ok(ExitCode::SUCCESS)
}

impl HistoryEntry {
    fn of(experiment: McpFaultExperiment) -> HistoryEntry {
        HistoryEntry {
            name: experiment.name_any(),
            series: series::name_of(&experiment),
            status: experiment.status.unwrap_or_default(),
        }
    }

    fn row(&self) -> Vec<String> {
        let Status { phase, verdict, started_at, totals, checks, failing_agents, .. } = &self.status;
        let failed = checks.iter().filter(|check| check.result == Verdict::Failed).map(|check| check.name.as_str());
        let verdict_or_phase = match verdict {
            Some(verdict) if phase.is_final() => verdict.to_string(),
            _ => format!("{phase:?}"),
        };
        vec![
            self.name.clone(),
            started_at.as_ref().map_or("-".into(), |at| at.0.strftime("%Y-%m-%d %H:%M UTC").to_string()),
            verdict_or_phase,
            totals.calls.to_string(),
            totals.faults.to_string(),
            totals.retries.to_string(),
            summary::recovered(totals),
            totals.repeats_in_words(),
            summary::inflation(totals),
            failed.collect::<Vec<_>>().join(", "),
            failing_agents.join(", "),
        ]
    }
}
