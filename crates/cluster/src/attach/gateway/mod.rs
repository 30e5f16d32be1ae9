//! A gateway: the proxy in pods of its own, with no privilege.
//!
//! Its manifests hold no certificate, so they can be kept in git and outlive a rotation. The operator introduces itself by
//! adding a container that writes its authority to a volume of the gateway's, and exits.

mod manifests;

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use kube::ResourceExt;
use mcpfault_crds::spec::ExistingConnections;
use mcpfault_protocol::link::{GATEWAY_TRUST_DIRECTORY, PROXY_PORT, PodPlan};
use serde_json::{Value, json};

pub use self::manifests::GatewaySettings;
use crate::attach::{
    ephemeral::{self, EphemeralState},
    obstacle::Obstacle,
    pod_status::restarts_if_running,
    sidecar::{AttachStep, RunningSidecar, TrustedAuthorities},
};

/// On a gateway's objects and pods, with its name as the value.
pub const LABEL: &str = "mcpfault.dev/gateway";
pub(crate) const CONTAINER: &str = "mcpfault-gateway";
/// Followed by the server's URL.
const FLAG: &str = "--gateway=";
const TRUST_VOLUME: &str = "trust";

pub struct Gateway<'a> {
    container: &'a Container,
    pub upstream: &'a str,
}

impl<'a> Gateway<'a> {
    pub fn of(spec: &'a PodSpec) -> Option<Gateway<'a>> {
        let container = spec.containers.iter().find(|container| container.name == CONTAINER)?;
        let upstream = container.args.iter().flatten().find_map(|argument| argument.strip_prefix(FLAG))?;
        Some(Gateway { container, upstream })
    }

    pub(crate) fn next_step(
        &self,
        pod: &Pod,
        spec: &PodSpec,
        address: Option<IpAddr>,
        trust: &TrustedAuthorities,
    ) -> Result<AttachStep, Obstacle> {
        let name = pod.name_any();
        let introduce = |previous_failure| {
            Ok(AttachStep::Inject { container: self.introduction(pod, spec, trust), previous_failure })
        };
        let introduced = match ephemeral::newest(pod, spec) {
            Some((container, EphemeralState::Ended(None))) => container,
            None => return introduce(None),
            Some((_, EphemeralState::Ended(failure))) => return introduce(failure),
            Some((_, EphemeralState::Stuck(why))) => {
                return Err(ephemeral::not_started(&name, &why, self.container.image.as_deref().unwrap_or_default()));
            }
            Some((_, EphemeralState::Starting | EphemeralState::Running)) => return Err(Obstacle::starting(&name)),
        };
        let Ok(authority) = trust.authority_of(&name, &introduced.env) else { return introduce(None) };
        let statuses = pod.status.as_ref().and_then(|status| status.container_statuses.as_ref());
        let restarts = restarts_if_running(statuses, CONTAINER).ok_or_else(|| Obstacle::starting(&name))?;
        let address = address.ok_or_else(|| Obstacle::starting(&name))?;
        let container = format!("{CONTAINER}, restart {restarts}, after {}", introduced.name);
        let plan = PodPlan { port: PROXY_PORT, existing_connections: ExistingConnections::Keep, tls: None };
        Ok(AttachStep::Connect {
            sidecar: RunningSidecar { container, address, authority, is_unconfirmed: false },
            plan,
            successor: None,
        })
    }

    /// The container that writes our authority to the gateway's volume. It runs the gateway's own image, which the node has.
    fn introduction(&self, pod: &Pod, spec: &PodSpec, trust: &TrustedAuthorities) -> Value {
        let mut container = ephemeral::base_container(pod, spec, trust.current);
        let rest = json!({
            "image": self.container.image,
            "imagePullPolicy": "IfNotPresent",
            "args": ["--introduce"],
            "volumeMounts": [{"name": TRUST_VOLUME, "mountPath": GATEWAY_TRUST_DIRECTORY}],
            "securityContext": {"runAsNonRoot": true},
        });
        json_patch::merge(&mut container, &rest);
        container
    }
}
