//! What more than one of the checks needs to know of the cluster.

use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        authorization::v1::SelfSubjectAccessReview,
        core::v1::{Namespace, Pod, Service},
        networking::v1::NetworkPolicy,
    },
    apimachinery::pkg::version::Info,
};
use kube::{Api, Client, Resource, api::ListParams};
use serde_json::{Value, json};

use super::findings::Findings;
use crate::client::{
    operator::{self, InstalledOperator},
    readable_error,
};

/// Whatever the user may not read is None or empty here, and a warning has said so.
pub struct ClusterFacts {
    pub client: Client,
    pub version: Info,
    pub namespace: Option<Namespace>,
    /// The operators that work in the namespace.
    pub operators: Option<Vec<InstalledOperator>>,
    /// One of the first operator's pods.
    pub operator_pod: Option<OperatorPod>,
    pub services: Vec<Service>,
    pub policies: Vec<NetworkPolicy>,
}

pub struct OperatorPod {
    pub pod: Pod,
    pub namespace: Namespace,
}

impl ClusterFacts {
    /// Gives None if the client's namespace does not exist.
    pub async fn read(client: Client, findings: &mut Findings) -> anyhow::Result<Option<ClusterFacts>> {
        let version = client.apiserver_version().await.map_err(readable_error)?;
        let namespace = Api::<Namespace>::all(client.clone()).get_opt(client.default_namespace()).await;
        let namespace = match findings.ok_or_warn("namespace", "its labels", namespace) {
            Some(None) => return Ok(None),
            found => found.flatten(),
        };
        let operators = InstalledOperator::find(&client, client.default_namespace()).await;
        let operators = findings.ok_or_warn("operator", "that one runs, or its limits", operators);
        let operator_pod = match operators.iter().flatten().next() {
            Some(operator) => pod_of(&client, operator).await,
            None => None,
        };
        let all = ListParams::default();
        let services = Api::default_namespaced(client.clone()).list(&all).await.map(|list| list.items);
        let policies = Api::default_namespaced(client.clone()).list(&all).await.map(|list| list.items);
        Ok(Some(ClusterFacts {
            version,
            namespace,
            operators,
            operator_pod,
            services: findings.ok_or_warn("network", "Services", services).unwrap_or_default(),
            policies: findings.ok_or_warn("network", "NetworkPolicies", policies).unwrap_or_default(),
            client,
        }))
    }

    pub fn operator(&self) -> Option<&InstalledOperator> {
        self.operators.as_ref()?.first()
    }

    pub fn namespace_name(&self) -> &str {
        self.client.default_namespace()
    }

    /// The API for a kind of resource in the experiment's namespace.
    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::default_namespaced(self.client.clone())
    }

    /// Whether the person may do what these `resourceAttributes` say. A review is not stored.
    pub async fn allows(&self, attributes: Value) -> kube::Result<bool> {
        let review = serde_json::from_value(json!({"spec": {"resourceAttributes": attributes}}));
        let review: SelfSubjectAccessReview = review.map_err(kube::Error::SerdeError)?;
        let answer = Api::all(self.client.clone()).create(&Default::default(), &review).await?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }

    /// The `resourceAttributes` of adding a sidecar to a pod.
    pub fn injection_attributes(&self) -> Value {
        json!({"namespace": self.namespace_name(), "verb": "patch", "resource": "pods", "subresource": "ephemeralcontainers"})
    }
}

async fn pod_of(client: &Client, operator: &InstalledOperator) -> Option<OperatorPod> {
    let pods = Api::<Pod>::namespaced(client.clone(), &operator.namespace);
    let pods = pods.list(&ListParams::default().labels(operator::SELECTOR)).await.ok()?;
    let pod = pods.into_iter().max_by_key(crate::attach::is_serving)?;
    let namespace = Api::all(client.clone()).get(&operator.namespace).await.ok()?;
    Some(OperatorPod { pod, namespace })
}
