//! What a new sidecar is made from, and what is known of one that runs.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{ContainerState, EnvVar, Pod};
use mcpfault_protocol::link::PodPlan;
use serde_json::Value;

use crate::attach::obstacle::Obstacle;

/// The environment variable that holds the certificate authorities which a sidecar trusts.
pub const AUTHORITIES_VARIABLE: &str = "MCPFAULT_AUTHORITIES";

#[derive(clap::Args, Default)]
pub struct SidecarSettings {
    /// The sidecar's image. An experiment can never choose it.
    #[arg(long = "sidecar-image")]
    pub image: String,
    #[arg(long = "sidecar-pull-policy", default_value = "IfNotPresent")]
    pub pull_policy: String,
    /// A pull secret to add to a pod that gets a resident sidecar. It is looked for in that pod's namespace.
    #[arg(long = "sidecar-pull-secret")]
    pub pull_secrets: Vec<String>,
    /// A resident sidecar's requests and limits, as JSON.
    #[arg(long = "sidecar-resources", default_value = "{}", value_parser = |text: &str| serde_json::from_str::<Value>(text))]
    pub resources: Value,
}

/// Our authorities' certificates, as PEM.
pub struct TrustedAuthorities<'a> {
    /// The one for new sidecars.
    pub current: &'a str,
    pub known: &'a [String],
}

impl TrustedAuthorities<'_> {
    /// The one that a running sidecar has in its environment, if it is ours.
    pub(crate) fn authority_of(&self, pod: &str, environment: &Option<Vec<EnvVar>>) -> Result<String, Obstacle> {
        if let Some(authority) = authority_in(environment)
            && self.known.contains(authority)
        {
            return Ok(authority.clone());
        }
        let message =
            format!("the sidecar in pod {pod} trusts a certificate that this operator does not have: restart the pod");
        Err(Obstacle::new("ForeignSidecar", message))
    }
}

/// A sidecar process that is running.
#[derive(Clone, Debug, PartialEq)]
pub struct RunningSidecar {
    /// Tells it from any that came before it in the pod.
    pub container: String,
    pub address: IpAddr,
    pub authority: String,
    /// The kubelet has not yet said that it runs, which it does a second or so late.
    pub is_unconfirmed: bool,
}

/// The certificate authorities that the pod's sidecars trust.
pub fn authorities_in(pod: &Pod) -> impl Iterator<Item = String> {
    let resident = pod.spec.iter().flat_map(|spec| spec.init_containers.iter().flatten()).map(|own| &own.env);
    let ephemeral = pod.spec.iter().flat_map(|spec| spec.ephemeral_containers.iter().flatten()).map(|own| &own.env);
    resident.chain(ephemeral).filter_map(authority_in).cloned()
}

pub(crate) fn authority_in(environment: &Option<Vec<EnvVar>>) -> Option<&String> {
    environment.iter().flatten().find(|variable| variable.name == AUTHORITIES_VARIABLE)?.value.as_ref()
}

/// Why a container will not start, such as an image that cannot be pulled.
pub(crate) fn why_stuck(state: &ContainerState) -> Option<String> {
    let waiting = state.waiting.as_ref()?;
    let reason = waiting.reason.as_ref()?;
    let is_an_error = ["Err", "BackOff", "Invalid"].iter().any(|part| reason.contains(part));
    if !is_an_error {
        return None;
    }
    Some(waiting.message.as_ref().unwrap_or(reason).clone())
}

/// What comes next in attaching to a pod.
#[derive(Clone, Debug, PartialEq)]
pub enum AttachStep {
    /// Add this ephemeral container. `previous_failure` says how the sidecar before it failed, if it did.
    Inject { container: Value, previous_failure: Option<String> },
    Connect {
        sidecar: RunningSidecar,
        plan: PodPlan,
        /// For a live one: the container to take its place, should it speak another version of the link.
        successor: Option<Value>,
    },
    /// The running sidecar lacks a mount, and must give up its ports to one that has it.
    Retire { sidecar: RunningSidecar, successor: Value },
}
