//! A namespace must opt in, with a label, before any experiment may run in it.

use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use mcpfault_crds::OPT_IN_LABEL;

use crate::attach::obstacle::Obstacle;

pub fn is_opted_in(namespace: &Namespace) -> bool {
    namespace.labels().get(OPT_IN_LABEL).is_some_and(|value| value == "true")
}

pub fn not_opted_in(namespace: &str) -> Obstacle {
    let command = format!("kubectl label namespace {namespace} {OPT_IN_LABEL}=true");
    Obstacle::new(
        "NamespaceNotEnabled",
        format!("namespace {namespace} has not opted in. To allow experiments: {command}"),
    )
}
