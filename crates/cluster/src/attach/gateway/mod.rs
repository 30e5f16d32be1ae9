//! A gateway: the proxy in pods of its own, with no privilege.
//!
//! Its manifests hold no certificate, so they can be kept in git and outlive a rotation. The operator introduces itself by
//! adding a container that writes its authority to a volume of the gateway's, and exits.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use kube::ResourceExt;
use mcpfault_crds::spec::ExistingConnections;
use mcpfault_protocol::link::{GATEWAY_TRUST_DIRECTORY, METRICS_PORT, PROXY_PORT, PodPlan};
use serde_json::{Value, json};

use crate::attach::{
    ephemeral::{self, State},
    memory,
    obstacle::Obstacle,
    sidecar::{Running, Step, Trust},
};

/// On a gateway's objects and pods, with its name as the value.
pub const LABEL: &str = "mcpfault.dev/gateway";
pub(crate) const CONTAINER: &str = "mcpfault-gateway";
/// Followed by the server's URL.
const FLAG: &str = "--gateway=";
const TRUST_VOLUME: &str = "trust";
const CA_DIRECTORY: &str = "/upstream-ca";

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

    pub(crate) fn next(
        &self,
        pod: &Pod,
        spec: &PodSpec,
        address: Option<IpAddr>,
        trust: &Trust,
    ) -> Result<Step, Obstacle> {
        let name = pod.name_any();
        let introduce = |after| Ok(Step::Inject { container: self.introduction(pod, spec, trust), after });
        let introduced = match ephemeral::newest(pod, spec) {
            Some((container, State::Ended(None))) => container,
            None => return introduce(None),
            Some((_, State::Ended(failure))) => return introduce(failure),
            Some((_, State::Stuck(why))) => {
                return Err(ephemeral::not_started(&name, &why, self.container.image.as_deref().unwrap_or_default()));
            }
            Some((_, State::Starting | State::Running)) => return Err(Obstacle::starting(&name)),
        };
        let Ok(authority) = trust.of(&name, &introduced.env) else { return introduce(None) };
        let mut statuses = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
        let status = statuses.find(|status| {
            status.name == CONTAINER && status.state.as_ref().is_some_and(|state| state.running.is_some())
        });
        let restarts = status.ok_or_else(|| Obstacle::starting(&name))?.restart_count;
        let address = address.ok_or_else(|| Obstacle::starting(&name))?;
        let container = format!("{CONTAINER}, restart {restarts}, after {}", introduced.name);
        let plan = PodPlan { port: PROXY_PORT, existing_connections: ExistingConnections::Keep, tls: None };
        Ok(Step::Connect {
            sidecar: Running { container, address, authority, is_unconfirmed: false },
            plan,
            successor: None,
        })
    }

    /// It runs the gateway's own image, which the node has already.
    fn introduction(&self, pod: &Pod, spec: &PodSpec, trust: &Trust) -> Value {
        let mut container = ephemeral::new(pod, spec, trust.current);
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

/// What a person chooses of a gateway.
pub struct Settings<'a> {
    pub name: &'a str,
    pub namespace: Option<&'a str>,
    /// The server's scheme, host and port.
    pub upstream: &'a str,
    pub image: &'a str,
    pub pull_secrets: &'a [String],
    pub replicas: u32,
    /// The Service's.
    pub port: u16,
    /// A ConfigMap whose `ca.crt` vouches for the server.
    pub ca_config_map: Option<&'a str>,
}

impl Settings<'_> {
    pub fn deployment(&self) -> Value {
        let resources = json!({"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"memory": "256Mi"}});
        let held_calls = memory::resident_argument(&resources, &PodSpec::default());
        let probe = |path: &str, period: u32| json!({"httpGet": {"path": path, "port": METRICS_PORT}, "periodSeconds": period, "timeoutSeconds": 3});
        let mut environment =
            vec![json!({"name": "MCPFAULT_POD_UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}})];
        let mut mounts = vec![json!({"name": TRUST_VOLUME, "mountPath": GATEWAY_TRUST_DIRECTORY, "readOnly": true})];
        let mut volumes = vec![json!({"name": TRUST_VOLUME, "emptyDir": {}})];
        if let Some(name) = self.ca_config_map {
            environment.push(json!({"name": "SSL_CERT_FILE", "value": format!("{CA_DIRECTORY}/ca.crt")}));
            mounts.push(json!({"name": "upstream-ca", "mountPath": CA_DIRECTORY, "readOnly": true}));
            volumes.push(json!({"name": "upstream-ca", "configMap": {"name": name}}));
        }
        let container = json!({
            "name": CONTAINER,
            "image": self.image,
            "args": Vec::from_iter([format!("{FLAG}{}", self.upstream)].into_iter().chain(held_calls)),
            "env": environment,
            "ports": [{"name": "mcp", "containerPort": PROXY_PORT}],
            "readinessProbe": probe("/readyz", 1),
            "livenessProbe": probe("/healthz", 5),
            "resources": resources,
            "volumeMounts": mounts,
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
        });
        let mut pod = json!({
            "automountServiceAccountToken": false,
            "securityContext": {"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [container],
            "volumes": volumes,
        });
        if !self.pull_secrets.is_empty() {
            pod["imagePullSecrets"] = self.pull_secrets.iter().map(|name| json!({"name": name})).collect();
        }
        let template = json!({"metadata": {"labels": self.labels()}, "spec": pod});
        let spec =
            json!({"replicas": self.replicas, "selector": {"matchLabels": {LABEL: self.name}}, "template": template});
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": self.metadata(), "spec": spec})
    }

    pub fn service(&self) -> Value {
        let spec = json!({
            "selector": {LABEL: self.name},
            "ports": [{"name": "http", "port": self.port, "targetPort": "mcp"}],
            // On the older HTTP+SSE, a call and the stream that brings its reply must meet in one pod.
            "sessionAffinity": "ClientIP",
        });
        json!({"apiVersion": "v1", "kind": "Service", "metadata": self.metadata(), "spec": spec})
    }

    fn labels(&self) -> Value {
        json!({LABEL: self.name, "app": self.name, "app.kubernetes.io/name": CONTAINER})
    }

    fn metadata(&self) -> Value {
        let mut metadata = json!({"name": self.name, "labels": self.labels()});
        if let Some(namespace) = self.namespace {
            metadata["namespace"] = namespace.into();
        }
        metadata
    }
}
