//! Reaches the cluster that kubectl would.

use std::{path::PathBuf, time::Duration};

use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};

use super::http_proxy;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Which cluster and namespace are meant. Each is as kubectl's flag of that name.
pub struct KubeFlags {
    pub namespace: Option<String>,
    pub context: Option<String>,
    pub kubeconfig: Option<PathBuf>,
}

impl KubeFlags {
    /// The client's default namespace is the one that is meant.
    pub async fn connect(&self) -> anyhow::Result<Client> {
        let options = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &options).await?,
            (None, Some(_)) => Config::from_kubeconfig(&options).await?,
            (None, None) => Config::infer().await.map_err(|error| anyhow::anyhow!("cannot find a cluster: {error}"))?,
        };
        // In a pod there may be no kubeconfig.
        let kubeconfig = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => Kubeconfig::read(),
        };
        http_proxy::choose(&mut config, &kubeconfig.unwrap_or_default(), self.context.as_deref())?;
        if let Some(namespace) = &self.namespace {
            config.default_namespace.clone_from(namespace);
        }
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.read_timeout = Some(CONNECT_TIMEOUT * 3);
        Ok(Client::try_from(config)?)
    }
}

/// Gives the API server's own message, where there is one, without the library's wrapping.
pub fn readable_error(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(refusal) => anyhow::anyhow!("{}", refusal.message),
        error => anyhow::Error::new(error).context("cannot reach the cluster"),
    }
}
