//! What the pods of a namespace show of its agents that their calls do not: which images they run, and when they crashed.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt, api::ListParams};
use mcpfault_crds::workload;
use mcpfault_protocol::time::Time;

use super::connection::readable_error;

/// By the names of their workloads, as agents are named.
#[derive(Default)]
pub struct AgentPods(BTreeMap<String, Vec<Pod>>);

#[derive(Clone, Debug, PartialEq)]
pub struct Crash {
    pub pod: String,
    pub exit_code: i32,
    /// In whole seconds.
    pub at: Time,
}

impl AgentPods {
    pub async fn read(client: &Client) -> anyhow::Result<AgentPods> {
        let from_the_cache = ListParams::default().match_any();
        let pods =
            Api::<Pod>::default_namespaced(client.clone()).list(&from_the_cache).await.map_err(readable_error)?;
        let mut agents = AgentPods::default();
        // A pod that is being deleted may well be killed.
        for pod in pods.into_iter().filter(|pod| pod.metadata.deletion_timestamp.is_none()) {
            agents.0.entry(workload::name_of(&pod)).or_default().push(pod);
        }
        Ok(agents)
    }

    pub fn images(&self, agent: &str) -> BTreeSet<String> {
        let containers = self.of(agent).flat_map(|pod| &pod.spec).flat_map(|spec| &spec.containers);
        containers.filter_map(|container| container.image.clone()).collect()
    }

    pub fn last_crash(&self, agent: &str) -> Option<Crash> {
        self.of(agent).flat_map(crashes_of).max_by_key(|crash| crash.at)
    }

    fn of(&self, agent: &str) -> impl Iterator<Item = &Pod> {
        self.0.get(agent).into_iter().flatten()
    }
}

fn crashes_of(pod: &Pod) -> Vec<Crash> {
    let containers = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    let states = containers.flat_map(|container| container.state.iter().chain(&container.last_state));
    let mut crashes = Vec::new();
    for ended in states.filter_map(|state| state.terminated.as_ref()).filter(|ended| ended.exit_code != 0) {
        if let Some(at) = &ended.finished_at {
            crashes.push(Crash { pod: pod.name_any(), exit_code: ended.exit_code, at: Time(at.0.as_microsecond()) });
        }
    }
    crashes
}
