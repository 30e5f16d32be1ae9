//! `mcpfault halt`

use std::{collections::BTreeSet, process::ExitCode};

use anyhow::ensure;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use mcpfault_crds::HALT_CONFIG_MAP;
use serde_json::json;

use crate::{
    Output,
    cluster::{ClusterArguments, operator, plainly},
};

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

pub async fn run(Arguments { lift, reason, cluster }: Arguments, output: Output) -> anyhow::Result<ExitCode> {
    let client = cluster.connect().await?;
    let operators = if cluster.namespace.is_some() {
        Api::<Deployment>::default_namespaced(client.clone())
    } else {
        Api::all(client.clone())
    };
    let operators =
        operators.list_metadata(&ListParams::default().labels(operator::SELECTOR)).await.map_err(plainly)?;
    let namespaces: BTreeSet<_> = operators.iter().filter_map(ResourceExt::namespace).collect();
    ensure!(
        !namespaces.is_empty(),
        "found no operator{}",
        cluster.namespace.map(|name| format!(" in namespace {name}; leave -n out")).unwrap_or_default()
    );
    let switch = Patch::Apply(
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": HALT_CONFIG_MAP}, "data": {"reason": reason}}),
    );
    for namespace in &namespaces {
        let maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
        let done = match lift {
            true => maps.delete(HALT_CONFIG_MAP, &Default::default()).await.map(drop),
            false => maps.patch(HALT_CONFIG_MAP, &PatchParams::apply("mcpfault").force(), &switch).await.map(drop),
        };
        match done {
            Err(kube::Error::Api(refusal)) if lift && refusal.code == 404 => {}
            done => done.map_err(plainly)?,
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
