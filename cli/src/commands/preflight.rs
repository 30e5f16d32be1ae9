//! `mcpfault preflight`: prints what an experiment would do in the cluster.

use std::process::ExitCode;

use mcpfault_cluster::preflight::{self, Preflight, Purpose, Severity};
use mcpfault_conductor::driver::PrometheusClient;
use mcpfault_crds::file::Venue;

use crate::{
    flags::{ClusterArguments, EndpointArguments, ExperimentFile},
    output::OutputFormat,
    terminal::table,
};

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 if it could start, 1 if it could not, 2 for bad input.")]
pub struct Arguments {
    #[command(flatten)]
    file: ExperimentFile,
    #[command(flatten)]
    endpoint: EndpointArguments,
    /// Put the checks' queries to this Prometheus. Default: to the operator's, through a port-forward to its pod.
    #[arg(long, value_name = "URL")]
    prometheus: Option<reqwest::Url>,
    #[command(flatten)]
    cluster: ClusterArguments,
}

pub async fn run(arguments: Arguments, output: OutputFormat) -> anyhow::Result<ExitCode> {
    let Arguments { file, endpoint, prometheus, cluster } = arguments;
    let prometheus = prometheus.as_ref().map(PrometheusClient::with_system_trust).transpose()?;
    let mut preflights = Vec::new();
    for manifest in file.all(Venue::Cluster)? {
        let client = cluster.for_manifest(&manifest)?.connect().await?;
        preflights
            .push(preflight::run(client, manifest, Purpose::Apply, &endpoint.endpoint(), prometheus.as_ref()).await?);
    }
    output.show(&preflights, || preflights.iter().map(text).collect::<Vec<_>>().join("\n\n"));
    Ok(if preflights.iter().all(|preflight| preflight.can_start) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn text(Preflight { experiment, namespace, can_start, findings, .. }: &Preflight) -> String {
    let label = |level| match level {
        Severity::Ok => "ok",
        Severity::Note => "note",
        Severity::Warning => "warning",
        Severity::Blocked => "BLOCKED",
    };
    let rows: Vec<_> = findings
        .all()
        .iter()
        .map(|finding| vec![label(finding.level).into(), finding.topic.into(), finding.message.clone()])
        .collect();
    let warning_count = findings.all().iter().filter(|finding| finding.level == Severity::Warning).count();
    let warnings = match warning_count {
        0 => String::new(),
        1 => ", with 1 warning".into(),
        count => format!(", with {count} warnings"),
    };
    let outcome = if *can_start { format!("could start{warnings}") } else { "could not start".into() };
    format!("{}\n\n{namespace}/{experiment} {outcome}. Nothing was changed.", table(&rows))
}
