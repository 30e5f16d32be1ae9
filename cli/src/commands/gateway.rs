//! `mcpfault gateway`: prints the manifests of a gateway.

use std::process::ExitCode;

use anyhow::ensure;
use kube::Client;
use mcpfault_cluster::{
    attach::gateway::{GatewaySettings, LABEL},
    client::{
        gateway::{ensure_name_is_free, is_service_name, upstream_url},
        operator::{InstalledOperator, LOCAL_IMAGE},
    },
};
use serde_json::json;

use crate::{flags::ClusterArguments, output::OutputFormat, terminal::tell};

#[derive(clap::Args)]
pub struct Arguments {
    /// For its Deployment and its Service.
    #[arg(long)]
    name: String,
    /// The MCP server or the model's API, by http or https. It may be outside the cluster.
    #[arg(long, value_name = "URL")]
    upstream: String,
    /// The Service's port.
    #[arg(long, default_value_t = 8080, value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
    /// How many pods the Deployment has.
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

pub async fn run(arguments: Arguments, output: OutputFormat) -> anyhow::Result<ExitCode> {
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
        ensure_name_is_free(client, &name).await?;
    }
    let (image, pull_secrets) = match image {
        Some(image) => (image, Vec::new()),
        None => image_of_operator(client.as_ref()).await,
    };
    let settings = GatewaySettings {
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
    tell("if it leads to a model's API, give that target protocol: model");
    Ok(ExitCode::SUCCESS)
}

/// The sidecar's image and its pull secrets, as the operator has them.
async fn image_of_operator(client: Option<&Client>) -> (String, Vec<String>) {
    let operators = match client {
        Some(client) => InstalledOperator::find(client, client.default_namespace()).await.unwrap_or_default(),
        None => Vec::new(),
    };
    match operators.into_iter().next_back() {
        Some(operator) => (operator.install.sidecar.image, operator.install.sidecar.pull_secrets),
        None => {
            tell(&format!("found no operator to take the image from, so it is {LOCAL_IMAGE}; --image sets another"));
            (LOCAL_IMAGE.into(), Vec::new())
        }
    }
}
