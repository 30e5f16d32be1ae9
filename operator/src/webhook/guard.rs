//! Has a new pod wait for the guard, and a pod that is being deleted or evicted send its late commits first.

use std::time::Duration;

use json_patch::PatchOperation;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    core::{
        DynamicObject,
        admission::{AdmissionRequest, Operation},
    },
};
use serde_json::json;
use tokio::time::timeout;

use crate::admissions::AdmissionRouter;

/// Within the three seconds that the chart gives this path.
const ANSWER_WITHIN: Duration = Duration::from_secs(2);

pub async fn changes(request: &AdmissionRequest<DynamicObject>, runs: &AdmissionRouter) -> Vec<PatchOperation> {
    timeout(ANSWER_WITHIN, ask(request, runs)).await.unwrap_or_default()
}

async fn ask(request: &AdmissionRequest<DynamicObject>, runs: &AdmissionRouter) -> Vec<PatchOperation> {
    let namespace = request.namespace.as_deref().unwrap_or_default();
    let is_an_eviction = request.sub_resource.as_deref() == Some("eviction");
    if request.operation == Operation::Create && !is_an_eviction {
        let Ok(pod) = serde_json::from_value::<Pod>(json!(request.object)) else { return Vec::new() };
        return runs.on_creation(namespace, &pod, request.dry_run).await;
    }
    if !request.dry_run {
        // The request has no name where a whole collection is deleted.
        let pod_name = request.old_object.as_ref().map_or_else(|| request.name.clone(), ResourceExt::name_any);
        runs.on_deletion(namespace, &pod_name).await;
    }
    Vec::new()
}
