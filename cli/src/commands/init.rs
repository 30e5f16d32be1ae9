//! `mcpfault init`: drafts an experiment from the servers' tools.

use std::process::ExitCode;

use anyhow::Context;
use mcpfault_crds::file::{self, Venue};

use crate::{flags::ListingArguments, output::OutputFormat};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    servers: ListingArguments,
    /// Pods in the cluster that serve a model's API, by label. They are added as targets, with a stage that faults them.
    #[arg(long, value_name = "SELECTOR")]
    model_pods: Vec<String>,
    /// The experiment's name.
    #[arg(long, default_value = "first-experiment")]
    name: String,
}

pub async fn run(Arguments { servers, model_pods, name }: Arguments, output: OutputFormat) -> anyhow::Result<ExitCode> {
    let (listed, models) = servers.list_with_models(&model_pods).await?;
    let text = mcpfault_sweep::draft::experiment(&name, servers.cluster.namespace.as_deref(), &listed, &models)?;
    file::parse_for(Venue::Local, text.as_bytes(), 0).map_err(|error| anyhow::anyhow!("the draft {error}"))?;
    let document = file::documents(text.as_bytes())?.pop().context("the draft is empty")?;
    output.show(&document, || text);
    Ok(ExitCode::SUCCESS)
}
