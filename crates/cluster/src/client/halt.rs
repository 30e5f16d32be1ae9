//! The switch that stops every experiment: a ConfigMap in the operator's namespace.

use std::collections::BTreeSet;

use anyhow::ensure;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::{
    Api, Client, ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use mcpfault_crds::HALT_CONFIG_MAP;
use serde_json::json;

use super::{connection::readable_error, operator};

/// The namespaces that have an operator, or with `only`, just that one. It is an error if there is none.
pub async fn operator_namespaces(client: &Client, only: Option<&str>) -> anyhow::Result<BTreeSet<String>> {
    let deployments: Api<Deployment> = match only {
        Some(namespace) => Api::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    };
    let ours = ListParams::default().labels(operator::SELECTOR);
    let operators = deployments.list_metadata(&ours).await.map_err(readable_error)?;
    let namespaces: BTreeSet<_> = operators.iter().filter_map(ResourceExt::namespace).collect();
    let advice = only.map(|name| format!(" in namespace {name}; leave -n out")).unwrap_or_default();
    ensure!(!namespaces.is_empty(), "found no operator{advice}");
    Ok(namespaces)
}

pub async fn set(client: &Client, namespace: &str, reason: &str) -> anyhow::Result<()> {
    let switch = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": HALT_CONFIG_MAP},
        "data": {"reason": reason},
    });
    let maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    maps.patch(HALT_CONFIG_MAP, &PatchParams::apply("mcpfault").force(), &Patch::Apply(switch))
        .await
        .map_err(readable_error)?;
    Ok(())
}

pub async fn lift(client: &Client, namespace: &str) -> anyhow::Result<()> {
    let maps = Api::<ConfigMap>::namespaced(client.clone(), namespace);
    match maps.delete(HALT_CONFIG_MAP, &Default::default()).await {
        Ok(_) => Ok(()),
        Err(kube::Error::Api(refusal)) if refusal.code == 404 => Ok(()),
        Err(error) => Err(readable_error(error)),
    }
}
