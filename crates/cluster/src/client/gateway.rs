//! Checks a gateway's name and upstream before its manifests are made.

use std::fmt::Debug;

use anyhow::{Context, ensure};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{apps::v1::Deployment, core::v1::Service},
};
use kube::{Api, Client, Resource, ResourceExt};
use reqwest::Url;
use serde::de::DeserializeOwned;

use super::http_proxy::is_loopback;
use crate::attach::gateway::LABEL;

const MAX_NAME_CHARS: usize = 63;

pub fn is_service_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let has_good_ends = name.starts_with(|c: char| c.is_ascii_lowercase()) && !name.ends_with('-');
    name.len() <= MAX_NAME_CHARS && has_good_ends && name.chars().all(is_allowed)
}

pub fn upstream_url(upstream: &str, name: &str, namespace: Option<&str>) -> anyhow::Result<Url> {
    let url = Url::parse(upstream).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let url = url.context("--upstream must be a URL such as http://tools:8080 or https://tools.example.com")?;
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "--upstream must not hold credentials; have the agents send them"
    );
    let host = url.host_str().unwrap_or_default();
    ensure!(!is_loopback(host), "--upstream {host} would be the gateway's own pod: give the server's Service");
    ensure!(
        !is_host_of_service(host, name, namespace),
        "--name {name} is that of the server's own Service, which it would replace: choose another"
    );
    Ok(url)
}

/// Whether `host` is one of the names that the cluster's DNS gives this Service.
fn is_host_of_service(host: &str, name: &str, namespace: Option<&str>) -> bool {
    match host.split('.').collect::<Vec<_>>()[..] {
        [service] => service == name,
        [service, host_namespace] | [service, host_namespace, "svc", ..] => {
            service == name && namespace.is_none_or(|namespace| namespace == host_namespace)
        }
        _ => false,
    }
}

/// Applying the manifests would overwrite a Service or a Deployment of the same name.
pub async fn ensure_name_is_free(client: &Client, name: &str) -> anyhow::Result<()> {
    ensure_free::<Service>(client, name).await?;
    ensure_free::<Deployment>(client, name).await
}

async fn ensure_free<K>(client: &Client, name: &str) -> anyhow::Result<()>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Clone + DeserializeOwned + Debug,
{
    let existing = Api::<K>::default_namespaced(client.clone()).get_metadata_opt(name).await.ok().flatten();
    let is_free = existing.is_none_or(|existing| existing.labels().contains_key(LABEL));
    ensure!(
        is_free,
        "--name {name} is that of a {} that is no gateway, and would replace it: choose another",
        K::kind(&())
    );
    Ok(())
}
