//! The Deployment and the Service that `mcpfault gateway` makes.

use k8s_openapi::api::core::v1::PodSpec;
use mcpfault_protocol::link::{GATEWAY_TRUST_DIRECTORY, METRICS_PORT, PROXY_PORT};
use serde_json::{Value, json};

use super::{CONTAINER, FLAG, LABEL, TRUST_VOLUME};
use crate::attach::memory;

const CA_DIRECTORY: &str = "/upstream-ca";

/// What a person chooses of a gateway.
pub struct GatewaySettings<'a> {
    pub name: &'a str,
    pub namespace: Option<&'a str>,
    /// The server's scheme, host and port.
    pub upstream: &'a str,
    pub image: &'a str,
    pub pull_secrets: &'a [String],
    pub replicas: u32,
    /// The Service's port.
    pub port: u16,
    /// A ConfigMap whose `ca.crt` vouches for the server.
    pub ca_config_map: Option<&'a str>,
}

impl GatewaySettings<'_> {
    pub fn deployment(&self) -> Value {
        let resources = json!({"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"memory": "256Mi"}});
        let mut arguments = vec![format!("{FLAG}{}", self.upstream)];
        arguments.extend(memory::resident_argument(&resources, &PodSpec::default()));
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
            "args": arguments,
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
