//! The servers that `tools` and `init` name: by URL, in a config, or as pods that a port-forward reaches.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, bail, ensure};
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::util::intstr::IntOrString};
use kube::{Api, ResourceExt, api::ListParams};
use mcpfault_crds::{file::Venue, workload};
use mcpfault_ingest::tools::{Listing, Server};
use mcpfault_local::{Interrupts, config::Config, names};

use crate::{
    cluster::{ClusterArguments, forward, plainly},
    experiment_file::ExperimentFile,
    local_listing::Asking,
    terminal::warn,
};

/// Labels that differ between the pods of one workload, or between its revisions.
const GENERATED: [&str; 5] = [
    "pod-template-hash",
    "controller-revision-hash",
    "pod-template-generation",
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
];

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).multiple(true))]
pub struct Servers {
    /// A server's Streamable HTTP endpoint.
    #[arg(value_name = "[NAME=]URL", group = "which")]
    urls: Vec<String>,
    /// The same, as `run` takes it.
    #[arg(long, value_name = "[NAME=]URL", group = "which")]
    upstream: Vec<String>,
    /// The servers of this mcp.json, or of another host's config. Those on stdio are started, and stopped again.
    #[arg(long, value_name = "FILE", group = "which")]
    config: Option<PathBuf>,
    /// Sign in as this OAuth client, where a server's authorization server does not register new ones.
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Pods in the cluster, by label. Each workload among them is a server.
    #[arg(short = 'l', long, group = "which")]
    selector: Vec<String>,
    /// The targets of this experiment, in the cluster.
    #[arg(short = 'f', long = "filename", value_name = "FILE", group = "which")]
    file: Option<PathBuf>,
    /// The pods' MCP port, by number or name, where they declare several.
    #[arg(long)]
    port: Option<String>,
    #[command(flatten)]
    request: forward::Request,
    #[command(flatten)]
    pub cluster: ClusterArguments,
}

impl Servers {
    pub async fn list(&self) -> anyhow::Result<Vec<Server>> {
        // A server that we have started is stopped when its listing is dropped.
        let mut interrupts = Interrupts::new()?;
        tokio::select! {
            servers = self.list_all() => servers,
            _ = interrupts.next() => bail!("interrupted"),
        }
    }

    async fn list_all(&self) -> anyhow::Result<Vec<Server>> {
        let asking = Asking { headers: &self.request.headers, may_sign_in: true, client_id: self.client_id.as_deref() };
        let mut servers = Vec::new();
        for (place, argument) in self.urls.iter().chain(&self.upstream).enumerate() {
            let (name, url) = names::name_and_url(argument)?;
            let name = name.map_or_else(|| names::default_name(place), String::from);
            ensure!(
                url.starts_with("http://") || url.starts_with("https://"),
                "{name} must be a URL such as http://127.0.0.1:8080/mcp; for an mcp.json, use --config, and for pods, -l"
            );
            let listed = asking.at_url(&name, url).await;
            servers.push(server(name, listed)?);
        }
        if let Some(path) = &self.config {
            servers.extend(in_config(Config::read(path)?, &asking).await?);
        }
        let mut selections: Vec<_> =
            self.selector.iter().map(|selector| (None, selector.clone(), self.port.clone())).collect();
        for target in self
            .file
            .clone()
            .map(|path| ExperimentFile { path }.one(Venue::Cluster, None))
            .transpose()?
            .into_iter()
            .flat_map(|manifest| manifest.spec.targets)
        {
            let port = target.port.map(|port| match port {
                IntOrString::Int(number) => number.to_string(),
                IntOrString::String(name) => name,
            });
            selections.push((target.name, target.selector.parsed().context("a selector is empty")?.to_string(), port));
        }
        for (name, selector, port) in selections {
            servers.extend(self.in_cluster(name, &selector, port.as_deref()).await?);
        }
        let twice =
            servers.iter().enumerate().find(|(i, server)| servers[..*i].iter().any(|other| other.name == server.name));
        twice.map_or(Ok(()), |(_, server)| bail!("two servers are named {}", server.name)).map(|()| servers)
    }

    async fn in_cluster(
        &self,
        name: Option<String>,
        selector: &str,
        port: Option<&str>,
    ) -> anyhow::Result<Vec<Server>> {
        let client = self.cluster.connect().await?;
        let namespace = client.default_namespace().to_owned();
        let api = Api::<Pod>::default_namespaced(client);
        let pods =
            api.list(&ListParams::default().labels(selector).fields("status.phase=Running")).await.map_err(plainly)?;
        let staying = pods.into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none());
        let workloads: BTreeMap<_, _> =
            staying.map(|pod| (name.clone().unwrap_or_else(|| workload::name_of(&pod)), pod)).collect();
        ensure!(!workloads.is_empty(), "{selector} matches no running pod in namespace {namespace}");
        let mut servers = Vec::new();
        for (name, pod) in workloads {
            let port = port_of(&pod, port)?;
            let tools = forward::tools(&api, &pod.name_any(), port, &self.request).await;
            let mut labels = pod.labels().clone();
            labels.retain(|key, _| !GENERATED.contains(&key.as_str()));
            servers.push(Server { pods: Some((labels, port)), ..server(name, tools)? });
        }
        Ok(servers)
    }
}

/// It fails only if no server can be listed.
async fn in_config(config: Config, asking: &Asking<'_>) -> anyhow::Result<Vec<Server>> {
    config.warnings.iter().for_each(|warning| warn(warning));
    config.left_alone.iter().for_each(|why| warn(&format!("a server is left out: {why}")));
    let mut servers = Vec::new();
    for (place, entry) in config.servers.iter().enumerate() {
        let is_the_last_hope = servers.is_empty() && place + 1 == config.servers.len();
        match server(entry.name.clone(), asking.in_config(entry).await) {
            Ok(server) => servers.push(server),
            Err(error) if is_the_last_hope => return Err(error),
            Err(error) => warn(&format!("a server is left out: {error:#}")),
        }
    }
    Ok(servers)
}

fn server(name: String, listed: anyhow::Result<Listing>) -> anyhow::Result<Server> {
    let Listing { tools, warning } = listed.with_context(|| format!("cannot list the tools of {name}"))?;
    if let Some(warning) = warning {
        warn(&format!("{name}: {warning}"));
    }
    Ok(Server { name, tools, pods: None })
}

fn port_of(pod: &Pod, wanted: Option<&str>) -> anyhow::Result<u16> {
    if let Some(number) = wanted.and_then(|wanted| wanted.parse().ok()) {
        return Ok(number);
    }
    let declared =
        pod.spec.iter().flat_map(|spec| &spec.containers).flat_map(|container| container.ports.iter().flatten());
    let mut tcp: Vec<_> =
        declared.filter(|port| port.protocol.as_deref().is_none_or(|protocol| protocol == "TCP")).collect();
    // A resident sidecar has taken the name of the server's port.
    let named = tcp.iter().any(|port| port.name.as_deref() == wanted);
    tcp.retain(|port| wanted.is_none() || port.name.as_deref() == wanted.filter(|_| named));
    let [port] = tcp[..] else {
        bail!("it is not clear which port of pod {} is the server's: give its number with --port", pod.name_any())
    };
    Ok(port.container_port.try_into()?)
}
