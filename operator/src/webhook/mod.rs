//! The webhook that gives labelled pods a resident sidecar. It never refuses a pod: in doubt it leaves it alone, and says why.

mod inject;
mod policies;

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context as _, ensure};
use http_body_util::{BodyExt, Limited};
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use k8s_openapi::{
    ByteString,
    api::{admissionregistration::v1::MutatingWebhookConfiguration, core::v1::Pod, networking::v1::NetworkPolicy},
};
use kube::{Api, ResourceExt, api::Patch};
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::timeout,
};

use crate::{
    attach::resident::{self, Resident},
    context::Context,
};

pub const PORT: u16 = 8443;
const MAX_REVIEW_BYTES: usize = 4 << 20;
const MAX_CONNECTIONS: usize = 64;
/// Within the five seconds that the chart gives the webhook.
const REVIEW_TIMEOUT: Duration = Duration::from_secs(4);

/// Has the API server trust each of our authorities.
pub async fn register(context: &Context, name: &str) -> anyhow::Result<()> {
    let api = Api::<MutatingWebhookConfiguration>::all(context.client.clone());
    let bundle = ByteString(context.authorities().certificates().concat().into());
    for webhook in api.get(name).await?.webhooks.into_iter().flatten() {
        if webhook.client_config.ca_bundle.as_ref() != Some(&bundle) {
            let patch = json!({"webhooks": [{"name": webhook.name, "clientConfig": {"caBundle": bundle}}]});
            api.patch(name, &Default::default(), &Patch::Strategic(patch)).await?;
        }
    }
    Ok(())
}

pub async fn serve(listener: TcpListener, host: String, context: Arc<Context>) {
    let (places, host) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), Arc::<str>::from(host));
    while let Ok(place) = places.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (host, context) = (host.clone(), context.clone());
        tokio::spawn(async move {
            if let Ok(Err(error)) = timeout(REVIEW_TIMEOUT * 2, converse(stream, &host, &context)).await {
                tracing::debug!("a connection to the webhook failed: {error:#}");
            }
            drop(place);
        });
    }
}

async fn converse(stream: TcpStream, host: &str, context: &Context) -> anyhow::Result<()> {
    let stream = context.authorities().acceptor(host)?.accept(stream).await?;
    let answer = service_fn(|request: Request<Incoming>| async move {
        let body = Limited::new(request.into_body(), MAX_REVIEW_BYTES).collect().await.map(|body| body.to_bytes());
        let review: Value = serde_json::from_slice(&body.unwrap_or_default()).unwrap_or_default();
        let mut response = Response::new(review_pod(&review["request"], context).await.to_string());
        response.headers_mut().insert("content-type", hyper::header::HeaderValue::from_static("application/json"));
        Ok::<_, Infallible>(response)
    });
    Ok(http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), answer).await?)
}

async fn review_pod(request: &Value, context: &Context) -> Value {
    let (pod, namespace) = (&request["object"], request["namespace"].as_str().unwrap_or_default());
    let changes =
        timeout(REVIEW_TIMEOUT, changes(pod, namespace, context)).await.context("the API server was slow").flatten();
    let warnings = Vec::from_iter(changes.as_ref().err().map(|why| format!("no mcpfault sidecar, because {why:#}")));
    let changes =
        changes.unwrap_or_else(|why| vec![inject::annotation(pod, resident::LEFT_ALONE, &format!("{why:#}"))]);
    warnings.iter().for_each(|warning| tracing::warn!(namespace, "{warning}"));
    let patch = ByteString(json!(changes).to_string().into());
    let response =
        json!({"uid": request["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch, "warnings": warnings});
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}

/// A JSON Patch, which leaves alone any field that is newer than our types.
async fn changes(pod: &Value, namespace: &str, context: &Context) -> anyhow::Result<Vec<Value>> {
    let pod: Pod = serde_json::from_value(pod.clone()).context("the pod cannot be read")?;
    if pod.spec.as_ref().and_then(Resident::of).is_some() {
        return Ok(Vec::new());
    }
    ensure!(!context.limits.forbids(namespace), "namespace {namespace} is forbidden");
    let port = inject::port(&pod)?;
    let policies = Api::<NetworkPolicy>::namespaced(context.client.clone(), namespace);
    let (version, policies) =
        tokio::try_join!(context.client.apiserver_version(), async { policies.list(&Default::default()).await })?;
    let minor = version.minor.trim_end_matches('+').parse::<u32>().unwrap_or(0);
    ensure!(
        version.major != "1" || minor >= 33,
        "it takes Kubernetes 1.33 for a Service to find a native sidecar's port"
    );
    if let Some(policy) =
        policies.iter().find(|policy| policies::would_cut_off(policy, &policies.items, pod.labels(), &port))
    {
        anyhow::bail!(
            "NetworkPolicy {} allows port {} and not 17410, the sidecar's: allow both",
            policy.name_any(),
            port.number
        );
    }
    inject::changes(&pod, &port, &context.sidecar, context.authorities().current())
}
