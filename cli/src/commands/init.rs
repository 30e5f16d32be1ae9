//! `mcpfault init`

use std::process::ExitCode;

use anyhow::Context;
use mcpfault_crds::file::{self, Venue};

use crate::{flags::ListingArguments, output::OutputFormat};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    servers: ListingArguments,
    /// The experiment's name.
    #[arg(long, default_value = "first-experiment")]
    name: String,
}

pub async fn run(Arguments { servers, name }: Arguments, output: OutputFormat) -> anyhow::Result<ExitCode> {
    let text = mcpfault_sweep::draft::experiment(&name, servers.cluster.namespace.as_deref(), &servers.list().await?)?;
    file::parse_for(Venue::Local, text.as_bytes(), 0).map_err(|error| anyhow::anyhow!("the draft {error}"))?;
    output.show(&file::documents(text.as_bytes())?.pop().context("the draft is empty")?, || text);
    Ok(ExitCode::SUCCESS)
}
