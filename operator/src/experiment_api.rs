//! The requests that change an experiment on the API server.

use std::time::Duration;

use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use mcpfault_crds::{spec::McpFaultExperiment, status::Status};
use serde_json::json;

pub const FIELD_MANAGER: &str = "mcpfault-operator";
/// For one request. One that was sent as the API server went out of reach may never be answered.
pub const API_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn write_status(client: &Client, experiment: &McpFaultExperiment, status: &Status) -> kube::Result<()> {
    let api_version = McpFaultExperiment::api_version(&());
    let kind = McpFaultExperiment::kind(&());
    // The UID keeps this status off a new experiment of the same name.
    let patch =
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"uid": experiment.uid()}, "status": status});
    let how = PatchParams::apply(FIELD_MANAGER).force();
    api_of(client, experiment).patch_status(&experiment.name_any(), &how, &Patch::Apply(patch)).await.map(drop)
}

/// Sets an annotation or, given no value, takes it off.
pub async fn annotate(
    client: &Client,
    experiment: &McpFaultExperiment,
    key: &str,
    value: Option<&str>,
) -> kube::Result<()> {
    let patch = json!({"metadata": {"uid": experiment.uid(), "annotations": {key: value}}});
    api_of(client, experiment)
        .patch(&experiment.name_any(), &PatchParams::default(), &Patch::Merge(patch))
        .await
        .map(drop)
}

/// Whether a refusal with this code means that the experiment has been deleted, and perhaps made anew.
pub fn is_gone(code: u16) -> bool {
    [404, 409, 422].contains(&code)
}

fn api_of(client: &Client, experiment: &McpFaultExperiment) -> Api<McpFaultExperiment> {
    Api::namespaced(client.clone(), &experiment.namespace().unwrap_or_default())
}
