//! `mcpfault validate`

use std::process::ExitCode;

use mcpfault_crds::{
    duration::GoDuration,
    file::{Manifest, Venue},
};
use serde_json::json;

use crate::{Output, experiment_file::ExperimentFile};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: ExperimentFile,
    /// Check it for a run on this machine, which needs no targets.
    #[arg(long)]
    local: bool,
}

pub fn run(arguments: &Arguments, output: Output) -> anyhow::Result<ExitCode> {
    let manifests = arguments.file.all(if arguments.local { Venue::Local } else { Venue::Cluster })?;
    let valid = manifests
        .iter()
        .map(|manifest| json!({"name": manifest.experiment.name, "valid": true, "nextRun": manifest.next_run}));
    output.show(&Vec::from_iter(valid), || manifests.iter().flat_map(outline).collect::<Vec<_>>().join("\n"));
    Ok(ExitCode::SUCCESS)
}

fn outline(Manifest { experiment, next_run, .. }: &Manifest) -> Vec<String> {
    let mut lines = vec![format!("{} is valid", experiment.name)];
    lines.extend(next_run.map(|time| format!("  next run: {time}")));
    for stage in &experiment.stages {
        let faults: Vec<_> =
            stage.faults.iter().filter(|fault| fault.enabled).map(|fault| fault.name.as_str()).collect();
        let faults = if faults.is_empty() { "no faults".into() } else { faults.join(", ") };
        let length = stage.duration.map(|duration| format!(" for {}", GoDuration(duration))).unwrap_or_default();
        lines.push(format!("  {}{length}{}: {faults}", stage.name, if stage.manual { " until `next`" } else { "" }));
    }
    let checks: Vec<_> = experiment.checks.iter().map(|check| check.name.as_str()).collect();
    lines.into_iter().chain([format!("  checks: {}", checks.join(", "))]).collect()
}
