//! The webhook. It gives labelled pods a resident sidecar, and at [`GUARD_PATH`] tells the runs of pods that come and go.
//! It never refuses anything: in doubt it leaves a pod alone, and says why.

mod guard;

use std::{sync::Arc, time::Duration};

use anyhow::Context as _;
use http_body_util::{BodyExt, Limited};
use hyper::{Request, Response, body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use json_patch::PatchOperation;
use k8s_openapi::{
    ByteString,
    api::{admissionregistration::v1::MutatingWebhookConfiguration, core::v1::Pod, networking::v1::NetworkPolicy},
};
use kube::{
    Api,
    api::{ListParams, Patch},
    core::{
        DynamicObject,
        admission::{AdmissionRequest, AdmissionResponse, AdmissionReview},
    },
};
use mcpfault_cluster::attach::{
    admission::{self, AdmissionContext},
    inject,
    resident::{self, Resident},
};
use mcpfault_crds::INJECT_LABEL;
use serde_json::json;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::timeout,
};

use crate::context::Context;

const GUARD_PATH: &str = "/guard";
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

/// `hosts` are the names of the Services that lead to it.
pub async fn serve(listener: TcpListener, hosts: Vec<String>, context: Arc<Context>) {
    let connection_permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let hosts = Arc::<[String]>::from(hosts);
    while let Ok(permit) = connection_permits.clone().acquire_owned().await {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let hosts = hosts.clone();
        let context = context.clone();
        tokio::spawn(async move {
            if let Ok(Err(error)) = timeout(REVIEW_TIMEOUT * 2, serve_connection(stream, &hosts, &context)).await {
                tracing::debug!("a connection to the webhook failed: {error:#}");
            }
            drop(permit);
        });
    }
}

async fn serve_connection(stream: TcpStream, hosts: &[String], context: &Context) -> anyhow::Result<()> {
    let stream = context.authorities().acceptor(hosts)?.accept(stream).await?;
    let answer = service_fn(|request: Request<Incoming>| async move {
        let is_for_the_guard = request.uri().path() == GUARD_PATH;
        let body = Limited::new(request.into_body(), MAX_REVIEW_BYTES).collect().await.map(|body| body.to_bytes());
        let review = review(&body.unwrap_or_default(), is_for_the_guard, context).await;
        let mut response = Response::new(serde_json::to_string(&review)?);
        response.headers_mut().insert("content-type", hyper::header::HeaderValue::from_static("application/json"));
        serde_json::Result::Ok(response)
    });
    Ok(http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), answer).await?)
}

async fn review(body: &[u8], is_for_the_guard: bool, context: &Context) -> AdmissionReview<DynamicObject> {
    let request = match parse_request(body) {
        Ok(request) => request,
        // It has no UID, so the API server takes it for a failure of the webhook, which the chart has it ignore.
        Err(error) => return AdmissionResponse::invalid(error).into_review(),
    };
    if is_for_the_guard {
        let changes = guard::changes(&request, &context.admissions).await;
        return respond(&request, Ok(changes)).into_review();
    }
    let changes =
        timeout(REVIEW_TIMEOUT, changes(&request, context)).await.context("the API server was slow").flatten();
    respond(&request, changes).into_review()
}

/// The pod is not read as one yet, so that one that cannot be read can still be told why it has no sidecar.
fn parse_request(body: &[u8]) -> anyhow::Result<AdmissionRequest<DynamicObject>> {
    Ok(serde_json::from_slice::<AdmissionReview<DynamicObject>>(body)?.try_into()?)
}

fn respond(
    request: &AdmissionRequest<DynamicObject>,
    changes: anyhow::Result<Vec<PatchOperation>>,
) -> AdmissionResponse {
    let mut response = AdmissionResponse::from(request);
    let changes = changes.unwrap_or_else(|why| {
        let warning = format!("no mcpfault sidecar, because {why:#}");
        tracing::warn!(namespace = request.namespace, "{warning}");
        response.warnings = Some(vec![warning]);
        let annotate = |pod: &DynamicObject| {
            inject::add_annotation(&pod.metadata, resident::NOT_INJECTED_ANNOTATION, &format!("{why:#}"))
        };
        request.object.iter().map(annotate).collect()
    });
    // The API server takes no patch for a deletion, not even an empty one.
    if changes.is_empty() {
        return response;
    }
    response.clone().with_patch(json_patch::Patch(changes)).unwrap_or(response)
}

/// A JSON Patch, which leaves alone any field that is newer than our types.
async fn changes(request: &AdmissionRequest<DynamicObject>, context: &Context) -> anyhow::Result<Vec<PatchOperation>> {
    let namespace = request.namespace.as_deref().unwrap_or_default();
    let pod: Pod = serde_json::from_value(json!(request.object)).context("the pod cannot be read")?;
    if pod.spec.as_ref().and_then(Resident::of).is_some() {
        return Ok(Vec::new());
    }
    let policies = Api::<NetworkPolicy>::namespaced(context.client.clone(), namespace);
    let pods = Api::<Pod>::namespaced(context.client.clone(), namespace);
    let all = ListParams::default();
    let pending = ListParams::default().labels(INJECT_LABEL).fields("status.phase=Pending").match_any();
    let (version, policies, pending) =
        tokio::try_join!(context.client.apiserver_version(), policies.list(&all), pods.list(&pending))?;
    let surroundings =
        AdmissionContext { namespace, version: &version, policies: &policies.items, pending: &pending.items };
    let port = admission::admit(&pod, &context.install, &surroundings)?;
    inject::pod_patch(&pod, &port, &context.install.sidecar, context.authorities().current())
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn a_pod_that_gets_no_sidecar_is_allowed_and_told_why() {
        for annotations in [json!(null), json!({"own": "kept"})] {
            let mut pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"annotations": annotations}});
            let request = json!({
                "uid": "review-1",
                "kind": {"group": "", "version": "v1", "kind": "Pod"},
                "resource": {"group": "", "version": "v1", "resource": "pods"},
                "operation": "CREATE",
                "userInfo": {},
                "object": pod,
            });
            let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
            let request = parse_request(review.to_string().as_bytes()).unwrap();

            let response = respond(&request, Err(anyhow::anyhow!("it is too small")));

            assert!(response.allowed && response.uid == "review-1");
            assert_eq!(response.warnings.unwrap(), ["no mcpfault sidecar, because it is too small"]);
            let patch: json_patch::Patch = serde_json::from_slice(&response.patch.unwrap()).unwrap();
            json_patch::patch(&mut pod, &patch).unwrap();
            let patched: &Value = &pod["metadata"]["annotations"];
            assert_eq!(patched[resident::NOT_INJECTED_ANNOTATION], "it is too small");
            assert_eq!(patched["own"], annotations["own"]);
        }
    }
}
