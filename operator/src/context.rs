//! What every part of the operator shares.

use std::sync::{Arc, atomic::AtomicBool};

use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Client, Resource};
use mcpfault_cluster::attach::InstallSettings;
use mcpfault_conductor::driver::PrometheusClient;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    admissions::AdmissionRouter, authority::Authorities, leader_election::Leadership, notify::Notifier,
    pod_claims::PodClaims, run_registry::RunRegistry, sweep_grid::SweepGrid, workloads::WorkloadNames,
};

pub struct Context {
    pub client: Client,
    pub install: InstallSettings,
    pub authorities: Mutex<Arc<Authorities>>,
    pub leadership: Arc<Leadership>,
    /// While all runs are halted: a message that says so.
    pub halted: watch::Sender<Option<String>>,
    pub prometheus: PrometheusClient,
    pub notifier: Notifier,
    pub accepts_spans: bool,
    pub claims: PodClaims,
    pub admissions: AdmissionRouter,
    pub workloads: WorkloadNames,
    pub runs: RunRegistry,
    pub sweep_grid: SweepGrid,
    /// Whether the certificates are in place. A standby is ready too, since it serves the webhook.
    pub is_ready: AtomicBool,
    pub stopping: CancellationToken,
}

impl Context {
    pub fn authorities(&self) -> Arc<Authorities> {
        self.authorities.lock().clone()
    }

    pub fn is_halted(&self) -> bool {
        self.halted.borrow().is_some()
    }
}

/// An API for each of the namespaces or, if none is given, one for the whole cluster.
pub fn apis<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(
    client: &Client,
    namespaces: &[String],
) -> Vec<Api<K>> {
    match namespaces {
        [] => vec![Api::all(client.clone())],
        namespaces => namespaces.iter().map(|namespace| Api::namespaced(client.clone(), namespace)).collect(),
    }
}
