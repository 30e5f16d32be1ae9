//! `mcpfault halt`: sets or lifts the switch that stops every experiment.

use std::process::ExitCode;

use mcpfault_cluster::client::halt;
use serde_json::json;

use crate::{flags::ClusterArguments, output::OutputFormat};

#[derive(clap::Args)]
#[command(mut_arg("namespace", |namespace| namespace.help("The operator's namespace. Default: every one that has an operator")))]
pub struct Arguments {
    /// Let experiments start again.
    #[arg(long)]
    lift: bool,
    /// What each experiment's status is to give as the reason.
    #[arg(long, conflicts_with = "lift", default_value = "", hide_default_value = true)]
    reason: String,
    #[command(flatten)]
    cluster: ClusterArguments,
}

pub async fn run(Arguments { lift, reason, cluster }: Arguments, output: OutputFormat) -> anyhow::Result<ExitCode> {
    let client = cluster.connect().await?;
    let namespaces = halt::operator_namespaces(&client, cluster.namespace.as_deref()).await?;
    for namespace in &namespaces {
        if lift {
            halt::lift(&client, namespace).await?;
        } else {
            halt::set(&client, namespace, &reason).await?;
        }
    }
    let text = if lift {
        "experiments may start again"
    } else {
        "every experiment is being aborted, and none starts until: mcpfault halt --lift"
    };
    output.show(&json!({"halted": !lift, "operators": namespaces}), || text.into());
    Ok(ExitCode::SUCCESS)
}
