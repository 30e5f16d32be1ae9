//! The servers that `tools` and `init` name: by URL, in a config, or as pods that a port-forward reaches.

use std::{collections::HashSet, path::PathBuf};

use anyhow::{Context, bail, ensure};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use mcpfault_cluster::client::pod_tools;
use mcpfault_crds::{file::Venue, spec::Protocol};
use mcpfault_ingest::tools::ServerTools;
use mcpfault_local::{Interrupts, config::HostConfig, listing::ToolLister, names};

use super::{
    cluster::{ClusterArguments, EndpointArguments},
    experiment_file::ExperimentFile,
};
use crate::frontend::CommandLine;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("which").required(true).multiple(true))]
pub struct ListingArguments {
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
    endpoint: EndpointArguments,
    #[command(flatten)]
    pub cluster: ClusterArguments,
}

/// Pods from a selector on the command line, or from a target of `-f`.
struct PodSelection {
    /// With a name, all the pods count as one server.
    name: Option<String>,
    selector: String,
    port: Option<String>,
    protocol: Protocol,
    cluster: ClusterArguments,
}

impl PodSelection {
    async fn workloads(&self, client: &kube::Client) -> anyhow::Result<Vec<pod_tools::Workload>> {
        pod_tools::workloads(client, self.name.clone(), &self.selector, self.port.as_deref()).await
    }
}

impl ListingArguments {
    pub async fn list(&self) -> anyhow::Result<Vec<ServerTools>> {
        self.list_servers(&self.pod_selections(&[])?).await
    }

    /// The servers, and then the workloads that serve a model's API: those that these selectors match, and any among the
    /// targets of `-f`.
    pub async fn list_with_models(&self, selectors: &[String]) -> anyhow::Result<(Vec<ServerTools>, Vec<ServerTools>)> {
        let selections = self.pod_selections(selectors)?;
        let servers = self.list_servers(&selections).await?;
        let mut models = Vec::new();
        for selection in selections.iter().filter(|selection| selection.protocol == Protocol::Model) {
            for workload in selection.workloads(&selection.cluster.connect().await?).await? {
                let pods = Some((workload.labels, workload.port));
                models.push(ServerTools { name: workload.name, tools: Vec::new(), pods });
            }
        }
        Ok((servers, models))
    }

    async fn list_servers(&self, selections: &[PodSelection]) -> anyhow::Result<Vec<ServerTools>> {
        // A server that we have started is stopped when its listing is dropped.
        let mut interrupts = Interrupts::new()?;
        tokio::select! {
            servers = self.list_all(selections) => servers,
            _ = interrupts.next() => bail!("interrupted"),
        }
    }

    async fn list_all(&self, selections: &[PodSelection]) -> anyhow::Result<Vec<ServerTools>> {
        let lister = ToolLister {
            frontend: &CommandLine,
            headers: &self.endpoint.headers,
            may_sign_in: true,
            client_id: self.client_id.as_deref(),
        };
        let mut servers = Vec::new();
        for (index, argument) in self.urls.iter().chain(&self.upstream).enumerate() {
            let (name, url) = names::name_and_url(argument)?;
            let name = name.map_or_else(|| names::default_name(index), String::from);
            ensure!(
                url.starts_with("http://") || url.starts_with("https://"),
                "{name} must be a URL such as http://127.0.0.1:8080/mcp; for an mcp.json, use --config, and for pods, -l"
            );
            let listed = lister.at_url(&name, url).await;
            servers.push(lister.server(name, listed)?);
        }
        if let Some(path) = &self.config {
            servers.extend(lister.all_in(&HostConfig::read(path)?).await?);
        }
        for selection in selections.iter().filter(|selection| selection.protocol == Protocol::Mcp) {
            servers.extend(self.in_cluster(&lister, selection).await?);
        }
        let mut names = HashSet::new();
        for server in &servers {
            ensure!(names.insert(&server.name), "two servers are named {}", server.name);
        }
        Ok(servers)
    }

    fn pod_selections(&self, model_selectors: &[String]) -> anyhow::Result<Vec<PodSelection>> {
        let by_label = |selector: &String, port, protocol| PodSelection {
            name: None,
            selector: selector.clone(),
            port,
            protocol,
            cluster: self.cluster.clone(),
        };
        let mut selections = Vec::new();
        selections.extend(self.selector.iter().map(|selector| by_label(selector, self.port.clone(), Protocol::Mcp)));
        selections.extend(model_selectors.iter().map(|selector| by_label(selector, None, Protocol::Model)));
        let Some(path) = self.file.clone() else { return Ok(selections) };
        let manifest = ExperimentFile { path }.only(Venue::Cluster)?;
        let cluster = self.cluster.for_manifest(&manifest)?;
        for target in manifest.spec.targets {
            let selector = target.selector.parsed().context("a selector is empty")?.to_string();
            let port = target.port.map(|port| match port {
                IntOrString::Int(number) => number.to_string(),
                IntOrString::String(name) => name,
            });
            let protocol = target.protocol.unwrap_or_default();
            selections.push(PodSelection { name: target.name, selector, port, protocol, cluster: cluster.clone() });
        }
        Ok(selections)
    }

    async fn in_cluster(&self, lister: &ToolLister<'_>, selection: &PodSelection) -> anyhow::Result<Vec<ServerTools>> {
        let client = selection.cluster.connect().await?;
        let mut servers = Vec::new();
        for workload in selection.workloads(&client).await? {
            let tools = workload.list_tools(&client, &self.endpoint.endpoint()).await;
            let server = lister.server(workload.name, tools)?;
            servers.push(ServerTools { pods: Some((workload.labels, workload.port)), ..server });
        }
        Ok(servers)
    }
}
