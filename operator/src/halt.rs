//! The switch that aborts every run, and lets none start.

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod};
use kube::{Api, ResourceExt, api::ListParams, runtime::watcher::Config};
use mcpfault_cluster::attach::TrustedAuthorities;
use mcpfault_conductor::SidecarId;
use mcpfault_crds::{HALT_CONFIG_MAP, OPT_IN_LABEL};
use mcpfault_protocol::link::Order;
use tokio::time::{sleep, timeout};

use crate::{
    context::Context,
    link::{self, MAX_DIALS_AT_ONCE, SidecarEndpoint},
    watching,
};

/// The runs that are halted need their links until their last records are in.
const RUNS_END_WITHIN: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(200);
const PODS_EACH_PAGE: u32 = 250;

/// Returns once the switch has been read, and keeps `context.halted` up to date from then on.
pub async fn watch(context: Arc<Context>) {
    let by_name = Config::default().fields(&format!("metadata.name={HALT_CONFIG_MAP}"));
    let api = Api::<ConfigMap>::default_namespaced(context.client.clone());
    let mut states = watching::states(watching::watch(&context.leadership, api, by_name));
    let mut first_reading = context.halted.subscribe();
    tokio::spawn(async move {
        while let Some(switches) = states.next().await {
            let message = switches.first().map(|switch| message(switch, context.client.default_namespace()));
            let is_halted = message.is_some();
            let was_halted = context.halted.send_replace(message).is_some();
            if is_halted && !was_halted {
                tokio::spawn(empty_every_guard(context.clone()));
            }
        }
    });
    drop(first_reading.changed().await);
}

/// A guard outlives its run, its experiment and its operator, so it is looked for in every pod.
async fn empty_every_guard(context: Arc<Context>) {
    let until_runs_have_ended = async {
        sleep(POLL).await;
        while !context.claims.is_idle() {
            sleep(POLL).await;
        }
    };
    drop(timeout(RUNS_END_WITHIN, until_runs_have_ended).await);
    let namespaces = match namespaces_of(&context).await {
        Ok(namespaces) => namespaces,
        Err(error) => {
            tracing::warn!(%error, "cannot look for guards");
            return;
        }
    };
    for namespace in namespaces {
        if let Err(error) = empty_guards_in(&context, &namespace).await {
            tracing::warn!(namespace, %error, "cannot look for guards");
        }
    }
}

async fn namespaces_of(context: &Context) -> kube::Result<Vec<String>> {
    if !context.install.namespaces.is_empty() {
        return Ok(context.install.namespaces.clone());
    }
    let opted_in = ListParams::default().labels(&format!("{OPT_IN_LABEL}=true"));
    let namespaces = Api::<Namespace>::all(context.client.clone()).list_metadata(&opted_in).await?;
    Ok(namespaces.iter().map(ResourceExt::name_any).collect())
}

async fn empty_guards_in(context: &Context, namespace: &str) -> kube::Result<()> {
    let pods = Api::<Pod>::namespaced(context.client.clone(), namespace);
    let mut page = ListParams::default().limit(PODS_EACH_PAGE);
    loop {
        let listed = pods.list(&page).await?;
        futures::stream::iter(listed.items)
            .for_each_concurrent(MAX_DIALS_AT_ONCE, |pod| empty_guard(context, pod))
            .await;
        let token = listed.metadata.continue_.unwrap_or_default();
        if token.is_empty() {
            return Ok(());
        }
        page = page.continue_token(&token);
    }
}

async fn empty_guard(context: &Context, pod: Pod) {
    let authorities = context.authorities();
    let trust = TrustedAuthorities { current: authorities.current(), known: &authorities.certificates() };
    let uid = pod.uid().unwrap_or_default();
    let Some(sidecar) = mcpfault_cluster::attach::running_sidecar(&pod, &trust) else { return };
    // The halt has been lifted meanwhile, and a new run has the pod.
    if context.claims.is_held(&uid) {
        return;
    }
    let endpoint = SidecarEndpoint::new(SidecarId(0), &sidecar, &uid);
    if let Err(error) = link::send_one_order(context, &endpoint, Order::EmptyGuard).await {
        tracing::warn!(pod = pod.name_any(), "cannot empty the guard: {error:#}");
    }
}

fn message(switch: &ConfigMap, namespace: &str) -> String {
    let reason = match switch.data.as_ref().and_then(|data| data.get("reason")) {
        Some(reason) if !reason.is_empty() => format!(" ({reason:.200})"),
        _ => String::new(),
    };
    format!(
        "all experiments are halted{reason}. To lift that: kubectl -n {namespace} delete configmap {HALT_CONFIG_MAP}"
    )
}
