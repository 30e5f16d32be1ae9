//! The switch that aborts every run, and lets none start.

use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, runtime::watcher::Config};
use mcpfault_crds::HALT_CONFIG_MAP;

use crate::{context::Context, watching};

/// Returns once the switch has been read, and keeps `context.halted` up to date from then on.
pub async fn watch(context: Arc<Context>) {
    let by_name = Config::default().fields(&format!("metadata.name={HALT_CONFIG_MAP}"));
    let api = Api::<ConfigMap>::default_namespaced(context.client.clone());
    let mut states = watching::states(watching::watch(&context.lead, api, by_name));
    let mut read = context.halted.subscribe();
    tokio::spawn(async move {
        while let Some(switches) = states.next().await {
            let message = switches.first().map(|switch| message(switch, context.client.default_namespace()));
            context.halted.send_replace(message);
        }
    });
    drop(read.changed().await);
}

fn message(switch: &ConfigMap, namespace: &str) -> String {
    let reason = switch.data.as_ref().and_then(|data| data.get("reason")).filter(|reason| !reason.is_empty());
    let reason = reason.map(|reason| format!(" ({reason:.200})")).unwrap_or_default();
    format!(
        "all experiments are halted{reason}. To lift that: kubectl -n {namespace} delete configmap {HALT_CONFIG_MAP}"
    )
}
