//! The servers that `tools` and `init` name: by URL, in a config, or as pods that a port-forward reaches.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use mcpfault_cluster::client::pod_tools;
use mcpfault_crds::file::Venue;
use mcpfault_ingest::tools::Server;
use mcpfault_local::{Interrupts, config::Config, listing::ToolLister, names};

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

impl ListingArguments {
    pub async fn list(&self) -> anyhow::Result<Vec<Server>> {
        // A server that we have started is stopped when its listing is dropped.
        let mut interrupts = Interrupts::new()?;
        tokio::select! {
            servers = self.list_all() => servers,
            _ = interrupts.next() => bail!("interrupted"),
        }
    }

    async fn list_all(&self) -> anyhow::Result<Vec<Server>> {
        let lister = ToolLister {
            frontend: &CommandLine,
            headers: &self.endpoint.headers,
            may_sign_in: true,
            client_id: self.client_id.as_deref(),
        };
        let mut servers = Vec::new();
        for (place, argument) in self.urls.iter().chain(&self.upstream).enumerate() {
            let (name, url) = names::name_and_url(argument)?;
            let name = name.map_or_else(|| names::default_name(place), String::from);
            ensure!(
                url.starts_with("http://") || url.starts_with("https://"),
                "{name} must be a URL such as http://127.0.0.1:8080/mcp; for an mcp.json, use --config, and for pods, -l"
            );
            let listed = lister.at_url(&name, url).await;
            servers.push(lister.server(name, listed)?);
        }
        if let Some(path) = &self.config {
            servers.extend(lister.all_in(&Config::read(path)?).await?);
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
            servers.extend(self.in_cluster(&lister, name, &selector, port.as_deref()).await?);
        }
        let twice =
            servers.iter().enumerate().find(|(i, server)| servers[..*i].iter().any(|other| other.name == server.name));
        twice.map_or(Ok(()), |(_, server)| bail!("two servers are named {}", server.name)).map(|()| servers)
    }

    async fn in_cluster(
        &self,
        lister: &ToolLister<'_>,
        name: Option<String>,
        selector: &str,
        port: Option<&str>,
    ) -> anyhow::Result<Vec<Server>> {
        let client = self.cluster.connect().await?;
        let mut servers = Vec::new();
        for workload in pod_tools::workloads(&client, name, selector, port).await? {
            let tools = workload.list_tools(&client, &self.endpoint.endpoint()).await;
            servers
                .push(Server { pods: Some((workload.labels, workload.port)), ..lister.server(workload.name, tools)? });
        }
        Ok(servers)
    }
}
