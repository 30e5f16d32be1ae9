//! `mcpfault gateway`

use std::{fmt::Debug, process::ExitCode};

use anyhow::{Context, ensure};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{apps::v1::Deployment, core::v1::Service},
};
use kube::{Api, Client, Resource, ResourceExt};
use mcpfault_cluster::attach::gateway::{LABEL, Settings};
use reqwest::Url;
use serde::de::DeserializeOwned;
use serde_json::json;

use crate::{
    Output,
    cluster::{
        ClusterArguments, is_loopback,
        operator::{LOCAL_IMAGE, Operator},
    },
    terminal::tell,
};

const MAX_NAME_CHARS: usize = 63;

#[derive(clap::Args)]
pub struct Arguments {
    /// For its Deployment and its Service.
    #[arg(long)]
    name: String,
    /// The server, by http or https. It may be outside the cluster.
    #[arg(long, value_name = "URL")]
    upstream: String,
    /// The Service's port.
    #[arg(long, default_value_t = 8080, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    #[arg(long, default_value_t = 2, value_parser = clap::value_parser!(u32).range(1..=1000))]
    replicas: u32,
    /// A ConfigMap whose ca.crt vouches for an https server, in place of the public authorities.
    #[arg(long, value_name = "NAME")]
    ca_configmap: Option<String>,
    /// The sidecar's image. Default: the operator's, with its pull secrets.
    #[arg(long)]
    image: Option<String>,
    #[command(flatten)]
    cluster: ClusterArguments,
}

pub async fn run(arguments: Arguments, output: Output) -> anyhow::Result<ExitCode> {
    let Arguments { name, upstream, port, replicas, ca_configmap, image, cluster } = arguments;
    ensure!(
        is_service_name(&name),
        "--name must be 1 to 63 lower-case letters, digits and '-', and start with a letter"
    );
    let url = upstream_url(&upstream, &name, cluster.namespace.as_deref())?;
    ensure!(ca_configmap.is_none() || url.scheme() == "https", "--ca-configmap is for an https upstream");
    // The manifests can be made with no cluster at hand.
    let client = cluster.connect().await.ok();
    if let Some(client) = &client {
        ensure_free::<Service>(client, &name).await?;
        ensure_free::<Deployment>(client, &name).await?;
    }
    let (image, pull_secrets) = match image {
        Some(image) => (image, Vec::new()),
        None => operators_image(client.as_ref()).await,
    };
    let settings = Settings {
        name: &name,
        namespace: cluster.namespace.as_deref(),
        // A path or a query may hold a key. Agents send their own, so the manifests need neither.
        upstream: &url.origin().ascii_serialization(),
        image: &image,
        pull_secrets: &pull_secrets,
        replicas,
        port,
        ca_config_map: ca_configmap.as_deref(),
    };
    let documents = [settings.deployment(), settings.service()];
    let yaml = documents.iter().map(serde_saphyr::to_string).collect::<Result<Vec<_>, _>>()?.join("---\n");
    output.show(&json!({"apiVersion": "v1", "kind": "List", "items": documents}), || yaml.trim_end().into());

    let host = cluster.namespace.map_or(name.clone(), |namespace| format!("{name}.{namespace}"));
    tell(&format!("point the agents at http://{host}:{port}, with the path that they use now"));
    tell(&format!("an experiment selects it with: selector: {{matchLabels: {{{LABEL}: {name}}}}}"));
    Ok(ExitCode::SUCCESS)
}

fn is_service_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let has_good_ends = name.starts_with(|c: char| c.is_ascii_lowercase()) && !name.ends_with('-');
    name.len() <= MAX_NAME_CHARS && has_good_ends && name.chars().all(is_allowed)
}

fn upstream_url(upstream: &str, name: &str, namespace: Option<&str>) -> anyhow::Result<Url> {
    let url = Url::parse(upstream).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let url = url.context("--upstream must be a URL such as http://tools:8080 or https://tools.example.com")?;
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "--upstream must not hold credentials; have the agents send them"
    );
    let host = url.host_str().unwrap_or_default();
    ensure!(!is_loopback(host), "--upstream {host} would be the gateway's own pod: give the server's Service");
    let is_same_service = match host.split('.').collect::<Vec<_>>()[..] {
        [service] => service == name,
        [service, within] | [service, within, "svc", ..] => {
            service == name && namespace.is_none_or(|own| own == within)
        }
        _ => false,
    };
    ensure!(
        !is_same_service,
        "--name {name} is that of the server's own Service, which it would replace: choose another"
    );
    Ok(url)
}

/// Applied, the manifests would overwrite what has their name.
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

/// With its pull secrets.
async fn operators_image(client: Option<&Client>) -> (String, Vec<String>) {
    let found = async { Operator::find(client?, client?.default_namespace()).await.ok()?.pop() };
    match found.await {
        Some(operator) => (operator.install.sidecar.image, operator.install.sidecar.pull_secrets),
        None => {
            tell(&format!("found no operator to take the image from, so it is {LOCAL_IMAGE}; --image sets another"));
            (LOCAL_IMAGE.into(), Vec::new())
        }
    }
}
