//! `mcpfault pause`, `resume`, `next`, `toggle` and `abort`. Each sets an annotation, and waits to see it followed.

use std::process::ExitCode;

use mcpfault_cluster::client::ClusterRun;
use mcpfault_conductor::SteeringAction;
use serde_json::{Value, json};

use crate::{
    flags::{ClusterArguments, ExperimentName},
    output::OutputFormat,
    terminal::warn,
};

#[derive(clap::Args)]
pub struct ToggleArguments {
    #[command(flatten)]
    experiment: ExperimentName,
    /// The fault's name, which is its kind if it was given none.
    fault: String,
    /// Whether it is to apply, whatever its `enabled` says.
    #[arg(value_parser = ["on", "off"])]
    state: String,
}

#[derive(clap::Args)]
pub struct AbortArguments {
    /// The experiment.
    #[arg(required_unless_present = "all", conflicts_with = "all")]
    name: Option<String>,
    /// Every experiment in the namespace that has not ended.
    #[arg(long)]
    all: bool,
    /// With --all: in every namespace.
    #[arg(short = 'A', long, conflicts_with_all = ["name", "namespace"])]
    all_namespaces: bool,
    /// What the verdict is to give as the reason.
    #[arg(long, default_value = "true", hide_default_value = true)]
    reason: String,
    #[command(flatten)]
    cluster: ClusterArguments,
}

pub async fn run(experiment: ExperimentName, action: SteeringAction, output: OutputFormat) -> anyhow::Result<ExitCode> {
    let run = experiment.find().await?;
    let SteeringResult { json, text } = steer(&run, &action).await?;
    output.show(&json, || text);
    Ok(ExitCode::SUCCESS)
}

pub async fn toggle(
    ToggleArguments { experiment, fault, state }: ToggleArguments,
    output: OutputFormat,
) -> anyhow::Result<ExitCode> {
    run(experiment, SteeringAction::Toggle { fault, on: state == "on" }, output).await
}

pub async fn abort(
    AbortArguments { name, all_namespaces, reason, cluster, .. }: AbortArguments,
    output: OutputFormat,
) -> anyhow::Result<ExitCode> {
    // In the annotation, "false" would mean no abort.
    let reason = if reason.trim() == "false" { "true".into() } else { reason };
    let action = SteeringAction::Abort { reason };
    if let Some(name) = name {
        return run(ExperimentName { name, cluster }, action, output).await;
    }
    let client = cluster.connect().await?;
    let runs = ClusterRun::all_unfinished(&client, all_namespaces).await?;
    // A run that cannot be aborted must not keep the others going, so errors wait until the end.
    let outcomes = futures::future::join_all(runs.iter().map(|run| steer(run, &action))).await;
    let json: Vec<_> = outcomes.iter().flatten().map(|result| &result.json).collect();
    let mut lines: Vec<_> = outcomes.iter().flatten().map(|result| result.text.clone()).collect();
    if !all_namespaces {
        lines.push(format!("that was namespace {}; -A covers all", client.default_namespace()));
    }
    let mut text = lines.join("\n");
    if runs.is_empty() {
        text = format!("no experiment is running\n{text}");
    }
    output.show(&json, || text);
    for outcome in outcomes {
        outcome?;
    }
    Ok(ExitCode::SUCCESS)
}

/// What came of an action, in both output formats.
struct SteeringResult {
    json: Value,
    text: String,
}

async fn steer(run: &ClusterRun, action: &SteeringAction) -> anyhow::Result<SteeringResult> {
    let status = run.steer_and_wait(action, warn).await?;
    let name = &run.experiment.name;
    let stage = status.stage.as_ref().map(|stage| format!(" in stage {stage}")).unwrap_or_default();
    let text = match action {
        SteeringAction::Toggle { fault, on } => format!("{name}: fault {fault} is {}", if *on { "on" } else { "off" }),
        _ => format!("{name}: {:?}{stage}", status.phase),
    };
    let json =
        json!({"name": name, "namespace": run.experiment.namespace, "phase": status.phase, "stage": status.stage});
    Ok(SteeringResult { json, text })
}
