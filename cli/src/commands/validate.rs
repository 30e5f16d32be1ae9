//! `mcpfault validate`: checks a file without running it.

use std::{path::PathBuf, process::ExitCode};

use anyhow::Context;
use mcpfault_analysis::count;
use mcpfault_crds::{
    duration::GoDuration,
    file::{Manifest, Venue},
};
use mcpfault_local::talk::script::ConversationsFile;
use serde_json::json;

use crate::{flags::ExperimentFile, output::OutputFormat};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    file: ExperimentFile,
    /// Check it for a run on this machine, which needs no targets.
    #[arg(long)]
    local: bool,
    /// For a conversations file: the experiment whose stages it must name.
    #[arg(long, value_name = "FILE")]
    experiment: Option<PathBuf>,
}

pub fn run(arguments: &Arguments, output: OutputFormat) -> anyhow::Result<ExitCode> {
    let bytes = arguments.file.bytes()?;
    if ConversationsFile::looks_like_one(&bytes) || arguments.experiment.is_some() {
        return validate_conversations(arguments, &bytes, output);
    }
    let venue = if arguments.local { Venue::Local } else { Venue::Cluster };
    let manifests = arguments.file.parse(&bytes, venue)?;
    let valid = manifests
        .iter()
        .map(|manifest| json!({"name": manifest.experiment.name, "valid": true, "nextRun": manifest.next_run}));
    output.show(&Vec::from_iter(valid), || manifests.iter().flat_map(outline).collect::<Vec<_>>().join("\n"));
    Ok(ExitCode::SUCCESS)
}

fn validate_conversations(arguments: &Arguments, bytes: &[u8], output: OutputFormat) -> anyhow::Result<ExitCode> {
    let name = arguments.file.path.display().to_string();
    let script = ConversationsFile::parse(bytes).context(name.clone())?;
    if let Some(path) = arguments.experiment.clone() {
        let manifest = ExperimentFile { path }.only(Venue::Local)?;
        script.check_stages(&manifest.experiment).context(name.clone())?;
    }
    let unchecked = if arguments.experiment.is_none() { "; --experiment checks their stages too" } else { "" };
    let valid = json!([{"name": name, "valid": true, "conversations": script.count()}]);
    output.show(&valid, || format!("{name} is valid: {}{unchecked}", count(script.count(), "conversation")));
    Ok(ExitCode::SUCCESS)
}

fn outline(Manifest { experiment, next_run, .. }: &Manifest) -> Vec<String> {
    let mut lines = vec![format!("{} is valid", experiment.name)];
    if let Some(time) = next_run {
        lines.push(format!("  next run: {time}"));
    }
    for stage in &experiment.stages {
        let faults: Vec<_> =
            stage.faults.iter().filter(|fault| fault.enabled).map(|fault| fault.name.as_str()).collect();
        let faults = if faults.is_empty() { "no faults".into() } else { faults.join(", ") };
        let length = stage.duration.map(|duration| format!(" for {}", GoDuration(duration))).unwrap_or_default();
        let manual = if stage.manual { " until `next`" } else { "" };
        lines.push(format!("  {}{length}{manual}: {faults}", stage.name));
    }
    let checks: Vec<_> = experiment.checks.iter().map(|check| check.name.as_str()).collect();
    lines.push(format!("  checks: {}", checks.join(", ")));
    lines
}
