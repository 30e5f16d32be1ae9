//! The changes that give a pod a native sidecar, and move its server's port name there.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use json_patch::{PatchOperation, RemoveOperation, ReplaceOperation, jsonptr::PointerBuf};
use k8s_openapi::api::core::v1::{Pod, PodSpec};
use kube::ResourceExt;
use mcpfault_protocol::link::{METRICS_PORT, PROXY_PORT};
use serde_json::{Value, json};

pub use crate::attach::patch::add_annotation;
use crate::attach::{
    AUTHORITIES_VARIABLE, SidecarSettings, memory,
    mesh::Mesh,
    mounts,
    named_port::NamedPort,
    patch::append,
    resident::{CONTAINER, FLAG, TLS_VOLUMES},
};

/// The sidecar's executable, in its image.
const PROGRAM: &str = "/program";
const NON_ROOT_USER: u32 = 65532;
const TOKEN_DIRECTORY: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const NO_TOKEN_VOLUME: &str = "mcpfault-no-token";
/// The fields of a container that may refer to a port by name.
const HANDLERS: [&str; 5] =
    ["/livenessProbe", "/readinessProbe", "/startupProbe", "/lifecycle/postStart", "/lifecycle/preStop"];

/// The JSON Patch with which the webhook gives a new pod its resident sidecar.
pub fn pod_patch(
    pod: &Pod,
    port: &NamedPort,
    settings: &SidecarSettings,
    authority: &str,
) -> anyhow::Result<Vec<PatchOperation>> {
    let spec = pod.spec.as_ref().context("the pod has no spec")?;
    let mut changes = take_port_name(spec, port)?;
    let sidecar = sidecar_container(pod, spec, port, settings, authority)?;
    changes.push(append("initContainers", spec.init_containers.is_some(), sidecar));
    changes.push(append("volumes", spec.volumes.is_some(), json!({"name": NO_TOKEN_VOLUME, "downwardAPI": {}})));
    changes.extend(add_pull_secrets(spec, &settings.pull_secrets));
    Ok(changes)
}

/// Takes the port's name from the server's container, so that the sidecar can have it.
fn take_port_name(spec: &PodSpec, port: &NamedPort) -> anyhow::Result<Vec<PatchOperation>> {
    let NamedPort { container_index, port_index, .. } = *port;
    let in_server = |path: &str| PointerBuf::parse(format!("/spec/containers/{container_index}{path}"));
    let port_name = in_server(&format!("/ports/{port_index}/name"))?;
    let mut changes = vec![PatchOperation::Remove(RemoveOperation { path: port_name })];
    // The server's probes and hooks go on reaching it, and not the sidecar.
    let server = json!(spec.containers[container_index]);
    for handler in HANDLERS {
        for action in ["httpGet", "tcpSocket"] {
            let path = format!("{handler}/{action}/port");
            if server.pointer(&path).is_some_and(|named| *named == port.name) {
                let by_number = ReplaceOperation { path: in_server(&path)?, value: port.number.into() };
                changes.push(PatchOperation::Replace(by_number));
            }
        }
    }
    Ok(changes)
}

fn sidecar_container(
    pod: &Pod,
    spec: &PodSpec,
    port: &NamedPort,
    settings: &SidecarSettings,
    authority: &str,
) -> anyhow::Result<Value> {
    let mut arguments = vec![format!("{FLAG}{}", port.number)];
    arguments.extend(memory::resident_argument(&settings.resources, spec));
    // Requests of our own could add up to more than a pod's own budget, and get it refused.
    let resources = if spec.resources.is_some() { json!({}) } else { settings.resources.clone() };
    let pod_runs_as_root = spec.security_context.as_ref().is_some_and(|context| context.run_as_user == Some(0));
    let user = if pod_runs_as_root { Some(NON_ROOT_USER) } else { None };
    Ok(json!({
        "name": CONTAINER,
        "image": settings.image,
        "imagePullPolicy": settings.pull_policy,
        "restartPolicy": "Always",
        "args": arguments,
        "env": [
            {"name": AUTHORITIES_VARIABLE, "value": authority},
            {"name": "MCPFAULT_POD_UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}},
        ],
        "ports": [{"name": port.name, "containerPort": PROXY_PORT}],
        "readinessProbe": probe(pod, "/readyz", 1),
        "livenessProbe": probe(pod, "/healthz", 5),
        "resources": resources,
        "volumeMounts": volume_mounts(pod, spec)?,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": user,
            "allowPrivilegeEscalation": false,
            "readOnlyRootFilesystem": true,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }))
}

fn volume_mounts(pod: &Pod, spec: &PodSpec) -> anyhow::Result<Vec<Value>> {
    // Kubernetes mounts the service account's token into any container that has nothing at that path.
    let mut volume_mounts = vec![json!({"name": NO_TOKEN_VOLUME, "mountPath": TOKEN_DIRECTORY, "readOnly": true})];
    let Some(names) = pod.annotations().get(TLS_VOLUMES) else { return Ok(volume_mounts) };
    let names: BTreeSet<_> = names.split(',').map(str::trim).collect();
    for name in names {
        let exists = spec.volumes.iter().flatten().any(|volume| volume.name == name);
        ensure!(
            exists && !mounts::holds_token(spec, name),
            "{TLS_VOLUMES} names {name:.63?}, which is no volume that a sidecar may share"
        );
        volume_mounts.push(json!({"name": name, "mountPath": mounts::path_of(name), "readOnly": true}));
    }
    Ok(volume_mounts)
}

fn probe(pod: &Pod, path: &str, period: u32) -> Value {
    // A mesh's proxy would keep the kubelet's request out, so the probe runs inside the container.
    if Mesh::of(pod).is_some_and(Mesh::has_sidecar) {
        // Starting a process costs more than a request, so it is done half as often.
        json!({"exec": {"command": [PROGRAM, "--probe", path]}, "periodSeconds": period * 2, "timeoutSeconds": 3})
    } else {
        json!({"httpGet": {"path": path, "port": METRICS_PORT}, "periodSeconds": period, "timeoutSeconds": 3})
    }
}

fn add_pull_secrets(spec: &PodSpec, names: &[String]) -> Vec<PatchOperation> {
    let mut changes = Vec::new();
    for name in names {
        let has_it = spec.image_pull_secrets.iter().flatten().any(|secret| secret.name == *name);
        if !has_it {
            let list_exists = spec.image_pull_secrets.is_some() || !changes.is_empty();
            changes.push(append("imagePullSecrets", list_exists, json!({"name": name})));
        }
    }
    changes
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::attach::named_port::{PORT_ANNOTATION, port};

    fn pod(annotations: Value, ports: Value) -> Pod {
        let by_name = json!({"httpGet": {"port": "mcp"}});
        let other = json!({"tcpSocket": {"port": "admin"}});
        let server = json!({"name": "a", "ports": ports, "readinessProbe": by_name, "livenessProbe": other, "lifecycle": {"preStop": by_name}});
        serde_json::from_value(json!({"metadata": {"annotations": annotations}, "spec": {"containers": [server]}}))
            .unwrap()
    }

    #[test]
    fn a_pod_whose_port_is_unclear_is_left_alone() {
        let two = json!([{"containerPort": 80, "name": "mcp"}, {"containerPort": 81}]);
        for (annotation, ports, wanted) in [
            (
                json!(null),
                json!([{"containerPort": 80, "name": "mcp"}, {"containerPort": 53, "protocol": "UDP"}]),
                "80",
            ),
            (json!({PORT_ANNOTATION: "mcp"}), two.clone(), "80"),
            (json!(null), two.clone(), "it is not clear"),
            (json!({PORT_ANNOTATION: "81"}), two, "port 81 has no name"),
            (json!(null), json!([]), "it is not clear"),
            (json!(null), json!([{"containerPort": 17411, "name": "mcp"}]), "the pod uses a port"),
        ] {
            let found =
                port(&pod(annotation, ports)).map_or_else(|why| why.to_string(), |port| port.number.to_string());
            assert!(found.starts_with(wanted), "{found}");
        }
    }

    #[test]
    fn only_the_ports_name_and_what_refers_to_it_are_changed() {
        let pod = pod(json!(null), json!([{"containerPort": 80, "name": "mcp"}]));
        let settings = SidecarSettings { image: "i".into(), ..SidecarSettings::default() };
        let changes = pod_patch(&pod, &port(&pod).unwrap(), &settings, "pem").unwrap();
        let paths: Vec<_> =
            changes.iter().map(|change| change.path().as_str().replace("/spec/containers/0", "")).collect();
        let wanted = [
            "/ports/0/name",
            "/readinessProbe/httpGet/port",
            "/lifecycle/preStop/httpGet/port",
            "/spec/initContainers",
            "/spec/volumes",
        ];
        assert_eq!(paths, wanted);
    }

    /// The pod once the webhook has changed it.
    fn injected(mut pod: Value, pull_secrets: &[&str]) -> Value {
        let known: Pod = serde_json::from_value(pod.clone()).unwrap();
        let pull_secrets = pull_secrets.iter().map(|name| name.to_string()).collect();
        let settings = SidecarSettings { pull_secrets, ..SidecarSettings::default() };
        json_patch::patch(&mut pod, &pod_patch(&known, &port(&known).unwrap(), &settings, "pem").unwrap()).unwrap();
        pod["spec"].take()
    }

    fn server() -> Value {
        json!({"name": "a", "ports": [{"containerPort": 80, "name": "mcp"}]})
    }

    #[test]
    fn a_pod_gets_the_pull_secrets_that_it_lacks() {
        for (own, wanted) in [(json!(null), ["x", "y"]), (json!([{"name": "y"}]), ["y", "x"])] {
            let spec = injected(json!({"spec": {"containers": [server()], "imagePullSecrets": own}}), &["x", "y"]);
            assert_eq!(spec["imagePullSecrets"], json!(wanted.map(|name| json!({"name": name}))));
        }
    }

    #[test]
    fn behind_a_meshs_sidecar_the_probes_do_not_cross_the_network() {
        for (beside, how) in [("istio-proxy", "exec"), ("linkerd-proxy", "exec"), ("logs", "httpGet")] {
            let spec = injected(json!({"spec": {"containers": [server(), {"name": beside}]}}), &[]);
            let sidecar = &spec["initContainers"][0];
            assert!(
                sidecar["readinessProbe"][how].is_object() && sidecar["livenessProbe"][how].is_object(),
                "{beside}"
            );
        }
    }

    #[test]
    fn fields_from_a_later_kubernetes_are_kept() {
        let mut server = server();
        server["ports"][0]["later"] = json!(1);
        let spec = injected(json!({"spec": {"containers": [server], "later": {"a": 2}}}), &[]);
        assert_eq!((&spec["containers"][0]["ports"][0]["later"], &spec["later"]["a"]), (&json!(1), &json!(2)));
    }
}
