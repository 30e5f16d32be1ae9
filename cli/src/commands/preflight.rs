//! `mcpfault preflight`

use std::process::ExitCode;

use anyhow::ensure;

use mcpfault_crds::file::Venue;

use crate::{
    Output,
    cluster::{ClusterArguments, forward},
    experiment_file::ExperimentFile,
    preflight::{self, Level, Preflight},
    terminal::table,
};

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 if it could start, 1 if it could not, 2 for bad input.")]
pub struct Arguments {
    #[command(flatten)]
    file: ExperimentFile,
    #[command(flatten)]
    request: forward::Request,
    #[command(flatten)]
    cluster: ClusterArguments,
}

pub async fn run(Arguments { file, request, cluster }: Arguments, output: Output) -> anyhow::Result<ExitCode> {
    let mut preflights = Vec::new();
    for manifest in file.all(Venue::Cluster)? {
        if let Some((flag, own)) = cluster.namespace.as_ref().zip(manifest.namespace.as_ref()) {
            ensure!(flag == own, "{} is in namespace {own}, and -n says {flag}", manifest.experiment.name);
        }
        let mut its_cluster = cluster.clone();
        its_cluster.namespace = manifest.namespace.clone().or(its_cluster.namespace);
        preflights.push(preflight::run(its_cluster.connect().await?, manifest, &request).await?);
    }
    output.show(&preflights, || preflights.iter().map(text).collect::<Vec<_>>().join("\n\n"));
    Ok(if preflights.iter().all(|preflight| preflight.can_start) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn text(Preflight { experiment, namespace, can_start, findings, .. }: &Preflight) -> String {
    let word = |level| match level {
        Level::Ok => "ok",
        Level::Note => "note",
        Level::Warning => "warning",
        Level::Blocked => "BLOCKED",
    };
    let rows: Vec<_> = findings
        .0
        .iter()
        .map(|finding| vec![word(finding.level).into(), finding.topic.into(), finding.message.clone()])
        .collect();
    let warnings = match findings.0.iter().filter(|finding| finding.level == Level::Warning).count() {
        0 => String::new(),
        1 => ", with 1 warning".into(),
        count => format!(", with {count} warnings"),
    };
    let outcome = if *can_start { format!("could start{warnings}") } else { "could not start".into() };
    format!("{}\n\n{namespace}/{experiment} {outcome}. Nothing was changed.", table(&rows))
}
