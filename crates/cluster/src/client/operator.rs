//! Finds the operator, and reads its settings from its Deployment.

use k8s_openapi::api::{apps::v1::Deployment, core::v1::PodSpec};
use kube::{Api, Client, ResourceExt, api::ListParams};

use crate::attach::InstallSettings;

/// Matches the Deployment and the pods of every install.
pub const SELECTOR: &str = "app.kubernetes.io/name=mcpfault";
/// The name that `make images` gives the sidecar's image.
pub const LOCAL_IMAGE: &str = concat!("localhost/mcpfault-sidecar:", env!("CARGO_PKG_VERSION"));

pub struct InstalledOperator {
    pub name: String,
    pub namespace: String,
    pub service_account: String,
    pub is_available: bool,
    pub install: InstallSettings,
}

impl InstalledOperator {
    /// The operators that work in this namespace.
    pub async fn find(client: &Client, namespace: &str) -> kube::Result<Vec<InstalledOperator>> {
        let deployments = Api::<Deployment>::all(client.clone()).list(&ListParams::default().labels(SELECTOR)).await?;
        let operators = deployments.iter().filter_map(InstalledOperator::from_deployment);
        Ok(operators.filter(|operator| operator.install.works_in(namespace)).collect())
    }

    fn from_deployment(deployment: &Deployment) -> Option<InstalledOperator> {
        let pod: &PodSpec = deployment.spec.as_ref()?.template.spec.as_ref()?;
        let install = pod
            .containers
            .iter()
            .find_map(|container| InstallSettings::from_arguments(container.args.as_ref()?).ok())?;
        Some(InstalledOperator {
            name: deployment.name_any(),
            namespace: deployment.namespace()?,
            service_account: pod.service_account_name.clone().unwrap_or_else(|| "default".into()),
            is_available: deployment.status.as_ref().and_then(|status| status.available_replicas).unwrap_or(0) > 0,
            install,
        })
    }
}
