//! The flags that say which cluster is meant, and how to speak to a server in one of its pods.

use std::path::PathBuf;

use kube::Client;
use mcpfault_cluster::client::{ClusterRun, KubeFlags, forward::McpEndpoint};

#[derive(Clone, clap::Args)]
pub struct ClusterArguments {
    /// The namespace, as for kubectl.
    #[arg(short, long)]
    pub namespace: Option<String>,
    /// The kubeconfig's context.
    #[arg(long)]
    context: Option<String>,
    /// The kubeconfig file.
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl ClusterArguments {
    /// These flags, with the file's namespace if it names one. It is an error if `-n` names another.
    pub fn for_manifest(&self, manifest: &mcpfault_crds::file::Manifest) -> anyhow::Result<ClusterArguments> {
        if let (Some(flag), Some(in_file)) = (&self.namespace, &manifest.namespace) {
            anyhow::ensure!(
                flag == in_file,
                "{} is in namespace {in_file}, and -n says {flag}",
                manifest.experiment.name
            );
        }
        let namespace = manifest.namespace.clone().or(self.namespace.clone());
        Ok(ClusterArguments { namespace, ..self.clone() })
    }

    pub fn are_given(&self) -> bool {
        self.namespace.is_some() || self.context.is_some() || self.kubeconfig.is_some()
    }

    /// The client's default namespace is the one that is meant.
    pub async fn connect(&self) -> anyhow::Result<Client> {
        let ClusterArguments { namespace, context, kubeconfig } = self.clone();
        KubeFlags { namespace, context, kubeconfig }.connect().await
    }

    pub async fn find_run(&self, name: &str) -> anyhow::Result<ClusterRun> {
        ClusterRun::find(&self.connect().await?, name).await
    }
}

#[derive(clap::Args)]
pub struct ExperimentName {
    /// The experiment.
    pub name: String,
    #[command(flatten)]
    pub cluster: ClusterArguments,
}

impl ExperimentName {
    pub async fn find(&self) -> anyhow::Result<ClusterRun> {
        self.cluster.find_run(&self.name).await
    }
}

#[derive(clap::Args)]
pub struct EndpointArguments {
    /// The pods' MCP path.
    #[arg(long = "path", value_name = "PATH", default_value = "/mcp")]
    mcp_path: String,
    /// A header to send when asking for tools, such as 'Authorization: Bearer ...'.
    #[arg(short = 'H', long = "header", value_name = "NAME: VALUE")]
    pub headers: Vec<String>,
}

impl EndpointArguments {
    pub fn endpoint(&self) -> McpEndpoint {
        McpEndpoint { path: self.mcp_path.clone(), headers: self.headers.clone() }
    }
}
