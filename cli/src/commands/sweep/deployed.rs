//! `mcpfault sweep` with no command: sweeps the agents of a cluster.

use anyhow::{anyhow, ensure};
use mcpfault_cluster::{chat_webhook, client::targets};
use mcpfault_crds::{
    file::{Manifest, Venue},
    matching::Globs,
    spec::Spec,
};
use mcpfault_local::Interrupts;
use mcpfault_sweep::{
    SweepEnd, SweepFiles, UNBOUNDED_FAULTS,
    deployed::{DeployedEnd, DeployedOptions, DeployedSweep},
    fault_names,
};
use serde_json::json;

use super::{
    arguments::Arguments,
    deployed_progress::{DeployedTerminal, plan_text},
};
use crate::{flags::ExperimentFile, frontend::CommandLine, output::OutputFormat, pages};

/// None after a dry run.
pub async fn run(arguments: &Arguments, output: OutputFormat) -> anyhow::Result<Option<SweepEnd>> {
    let deployed = &arguments.deployed;
    let manifest = arguments.facts.clone().map(|path| ExperimentFile { path }.only(Venue::Sweep)).transpose()?;
    let mut spec = spec_of(manifest.as_ref())?;
    let choices = deployed.pod_choices();
    ensure!(
        !choices.is_empty() || !spec.targets.is_empty(),
        "give an agent's command after --, or the pods of deployed agents' servers with -l"
    );
    let scope = arguments.scope();
    refuse_unbounded(scope.faults.as_deref().unwrap_or_default())?;
    if let Some(file) = &deployed.notify_url_file {
        chat_webhook::read_url(file).await.map_err(|why| anyhow!("--notify-url-file {}: {why}", file.display()))?;
    }
    let client = match &manifest {
        Some(manifest) => deployed.cluster.for_manifest(manifest)?.connect().await?,
        None => deployed.cluster.connect().await?,
    };
    if !choices.is_empty() {
        spec.targets = targets::of(&client, &choices).await?;
    }
    let options = DeployedOptions {
        namespace: client.default_namespace().into(),
        is_a_dry_run: deployed.dry_run || spec.dry_run == Some(true),
        spec,
        out: arguments.out.clone(),
        scope,
        hits: deployed.hits,
        stage_timeout: deployed.stage_timeout,
        max_share: f64::from(deployed.max_share) / 100.0,
        baseline: arguments.baseline.clone(),
        failed: arguments.failed.clone(),
    };
    let sweep = DeployedSweep {
        files: SweepFiles::claim(&options.out, &CommandLine, pages::of_sweep)?,
        user: DeployedTerminal { arguments, namespace: options.namespace.clone() },
        endpoint: deployed.endpoint.endpoint(),
        options,
        client,
    };
    match sweep.run(Interrupts::new()?).await? {
        DeployedEnd::Swept(end) => Ok(Some(*end)),
        DeployedEnd::Planned(plan) => {
            output.show(&plan, || format!("{}\n\nThis was a dry run, and no fault was tried.", plan_text(&plan)));
            Ok(None)
        }
    }
}

fn spec_of(manifest: Option<&Manifest>) -> anyhow::Result<Spec> {
    match manifest {
        Some(manifest) => Ok(manifest.spec.clone()),
        None => Ok(serde_json::from_value(json!({"targets": [], "stages": []}))?),
    }
}

fn refuse_unbounded(patterns: &[String]) -> anyhow::Result<()> {
    for pattern in patterns {
        let globs = Globs::new(Some(std::slice::from_ref(pattern)));
        ensure!(
            fault_names().any(|name| globs.matches(name) && !UNBOUNDED_FAULTS.contains(&name)),
            "--fault {pattern}: it would hit every later call of that session or token, so it is not swept on live traffic. Write an experiment for it"
        );
    }
    Ok(())
}
