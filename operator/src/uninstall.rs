//! Ends every run before the operator is uninstalled. The chart's pre-delete hook runs this.
//!
//! It never fails, since that would stop the uninstall.

use std::time::Duration;

use kube::{Api, Client, ResourceExt, api::ListParams, core::DeserializeGuard};
use mcpfault_crds::{spec::McpFaultExperiment, steering::ABORT};
use tokio::time::{sleep, timeout};

use crate::{context::apis, experiment_api, notify, runner};

pub const COMMAND: &str = "uninstall";
const ABORT_REASON: &str = "the operator was uninstalled";
/// For the operator to gather the last records, store the reports and post the verdicts.
const OPERATOR_TIMEOUT: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(250);

#[derive(clap::Parser)]
pub struct Arguments {
    /// The namespaces that the operator works in. Default: all.
    #[arg(long = "namespace")]
    namespaces: Vec<String>,
}

pub async fn end_every_run(Arguments { namespaces }: Arguments) {
    let client = match Client::try_default().await {
        Ok(client) => client,
        Err(error) => {
            tracing::warn!(%error, "cannot reach Kubernetes, so no run is ended");
            return;
        }
    };
    if timeout(OPERATOR_TIMEOUT, have_the_operator_abort(&client, &namespaces)).await.is_err() {
        drop(timeout(OPERATOR_TIMEOUT, abort_without_the_operator(&client, &namespaces)).await);
    }
}

async fn have_the_operator_abort(client: &Client, namespaces: &[String]) {
    loop {
        let all = list(client, namespaces).await;
        for experiment in all.iter().filter(|experiment| !experiment.has_ended() && !runner::is_aborted(experiment)) {
            if let Err(error) = experiment_api::annotate(client, experiment, ABORT, Some(ABORT_REASON)).await {
                tracing::warn!(name = experiment.name_any(), %error, "cannot abort");
            }
        }
        if all.iter().all(|experiment| experiment.has_ended() && !notify::is_pending(experiment)) {
            return;
        }
        sleep(POLL).await;
    }
}

async fn abort_without_the_operator(client: &Client, namespaces: &[String]) {
    for experiment in list(client, namespaces).await.iter().filter(|experiment| !experiment.has_ended()) {
        let mut status = experiment.status.clone().unwrap_or_default();
        runner::abort_without_records(&mut status, ABORT_REASON);
        if let Err(error) = experiment_api::write_status(client, experiment, &status).await {
            tracing::warn!(name = experiment.name_any(), %error, "cannot write the status");
        }
    }
}

/// It tries until it has them all, or its caller gives up.
async fn list(client: &Client, namespaces: &[String]) -> Vec<McpFaultExperiment> {
    let mut all = Vec::new();
    let apis: Vec<Api<DeserializeGuard<McpFaultExperiment>>> = apis(client, namespaces);
    for api in apis {
        let listed = loop {
            match api.list(&ListParams::default()).await {
                Ok(listed) => break listed.items,
                // The kind is gone, and its runs with it.
                Err(kube::Error::Api(refusal)) if refusal.code == 404 => break Vec::new(),
                Err(error) => tracing::warn!(%error, "cannot list experiments"),
            }
            sleep(POLL).await;
        };
        all.extend(listed.into_iter().filter_map(|guarded| guarded.0.ok()));
    }
    all
}
