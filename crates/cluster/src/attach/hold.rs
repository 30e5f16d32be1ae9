//! The changes that keep a new pod from calls for the few seconds in which it gets the guard.
//!
//! A resident sidecar or a gateway waits by itself, and only has to be told to. A pod that gets a live sidecar has nothing
//! of ours in it, and is given nothing that could fail: no container, no image, no readiness gate. Its server gets a
//! start-up probe that begins late, and that asks no more of the server than its own probes do.

use json_patch::{CopyOperation, PatchOperation, jsonptr::PointerBuf};
use k8s_openapi::api::core::v1::{Container, Pod, PodSpec, Probe};
use mcpfault_crds::workload;
use mcpfault_protocol::link::GUARD_WAIT;
use serde_json::json;

use crate::attach::{
    gateway,
    patch::{add, add_annotation},
    port::declares_port,
    resident,
};

/// On a pod that was held: the experiment whose guard it waited for.
pub const ANNOTATION: &str = "mcpfault.dev/held-for";
const AWAIT_GUARD_VARIABLE: &str = "MCPFAULT_AWAIT_GUARD";
const DELAY_SECONDS: i32 = GUARD_WAIT.as_secs() as i32;
/// Kubernetes' defaults for a probe.
const PERIOD_SECONDS: i32 = 10;
const FAILURE_THRESHOLD: i32 = 3;

/// What is known of the server from the pods that run it already.
#[derive(Clone, Copy)]
pub struct KnownServer<'a> {
    pub port: u16,
    /// One of those, whose port the kubelet could connect to.
    pub reachable_in: Option<&'a Pod>,
}

/// The JSON Patch that holds a new pod. It is empty if the pod cannot be held.
pub fn pod_patch(pod: &Pod, server: KnownServer, experiment: &str) -> Vec<PatchOperation> {
    let mut changes = tell_our_container_to_wait(pod).unwrap_or_else(|| delay_the_server(pod, server));
    if !changes.is_empty() {
        changes.push(add_annotation(&pod.metadata, ANNOTATION, experiment));
    }
    changes
}

/// Whether [`pod_patch`] can hold a pod like this one, with nothing known of its server.
pub fn can_hold_unknown_server(pod: &Pod, port: u16) -> bool {
    !pod_patch(pod, KnownServer { port, reachable_in: None }, "").is_empty()
}

/// None unless the pod has a resident sidecar or is a gateway.
fn tell_our_container_to_wait(pod: &Pod) -> Option<Vec<PatchOperation>> {
    let spec = pod.spec.as_ref()?;
    let (list, containers, name) = if gateway::Gateway::of(spec).is_some() {
        ("containers", &spec.containers, gateway::CONTAINER)
    } else if resident::Resident::of(spec).is_some() {
        ("initContainers", spec.init_containers.as_ref()?, resident::CONTAINER)
    } else {
        return None;
    };
    let index = containers.iter().position(|container| container.name == name)?;
    // Both kinds have variables of their own to add to.
    containers[index].env.as_ref()?;
    Some(vec![add(
        &["spec", list, &index.to_string(), "env", "-"],
        json!({"name": AWAIT_GUARD_VARIABLE, "value": "true"}),
    )])
}

fn delay_the_server(pod: &Pod, server: KnownServer) -> Vec<PatchOperation> {
    let Some(PodSpec { containers, .. }) = &pod.spec else { return Vec::new() };
    let index = containers.iter().position(|container| declares_port(container, server.port)).unwrap_or(0);
    let Some(container) = containers.get(index) else { return Vec::new() };
    let index = index.to_string();
    let path_of = |probe| PointerBuf::from_tokens(["spec", "containers", &index, probe]);
    // A copy keeps any field that is newer than our types.
    let copy = |probe| PatchOperation::Copy(CopyOperation { from: path_of(probe), path: path_of("startupProbe") });

    // The container is restarted no sooner than its own probes would have had it.
    let (mut changes, failure_threshold) = if let Some(own) = &container.startup_probe {
        (Vec::new(), seconds_to_fail(own))
    } else if let Some(liveness) = &container.liveness_probe {
        (vec![copy("livenessProbe")], seconds_to_fail(liveness))
    } else if container.readiness_probe.is_some() {
        (vec![copy("readinessProbe")], i32::MAX)
    } else if server.reachable_in.is_some_and(|known| listens_alike(pod, container, known)) {
        let is_listening = json!({"tcpSocket": {"port": server.port}});
        (vec![add(&["spec", "containers", &index, "startupProbe"], is_listening)], i32::MAX)
    } else {
        // A probe that never passed would leave the pod unready for good.
        return Vec::new();
    };
    let own_delay = container.startup_probe.as_ref().and_then(|own| own.initial_delay_seconds).unwrap_or(0);
    for (field, value) in [
        ("initialDelaySeconds", own_delay.max(DELAY_SECONDS)),
        ("periodSeconds", 1),
        ("successThreshold", 1),
        ("failureThreshold", failure_threshold),
    ] {
        changes.push(add(&["spec", "containers", &index, "startupProbe", field], value.into()));
    }
    changes
}

/// Whether a new pod's container is sure enough to open the port that the `known` pod's has.
fn listens_alike(pod: &Pod, container: &Container, known: &Pod) -> bool {
    let mut containers = known.spec.iter().flat_map(|spec| &spec.containers);
    let Some(earlier) = containers.find(|earlier| earlier.name == container.name) else { return false };
    let is_run_alike =
        (&earlier.command, &earlier.args, &earlier.env) == (&container.command, &container.args, &container.env);
    let declares_its_ports = container.ports.is_some();
    workload::name_of(pod) == workload::name_of(known)
        && earlier.ports == container.ports
        && (declares_its_ports || is_run_alike)
}

fn seconds_to_fail(probe: &Probe) -> i32 {
    let period = probe.period_seconds.unwrap_or(PERIOD_SECONDS);
    let failing = period.saturating_mul(probe.failure_threshold.unwrap_or(FAILURE_THRESHOLD));
    failing.saturating_add(probe.initial_delay_seconds.unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn pod_of(workload: &str, spec: Value) -> Value {
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": workload, "uid": "1", "controller": true});
        json!({"metadata": {"ownerReferences": [owner]}, "spec": spec})
    }

    fn held_after(earlier: Option<Value>, mut pod: Value) -> Value {
        let earlier: Option<Pod> = earlier.map(|earlier| serde_json::from_value(earlier).unwrap());
        let new = serde_json::from_value(pod.clone()).unwrap();
        json_patch::patch(&mut pod, &pod_patch(&new, KnownServer { port: 80, reachable_in: earlier.as_ref() }, "day"))
            .unwrap();
        pod
    }

    fn held(spec: Value) -> Value {
        let pod = pod_of("tools", spec);
        held_after(Some(pod.clone()), pod)
    }

    #[test]
    fn the_start_up_probe_asks_what_the_servers_own_probes_ask_and_gives_up_no_sooner() {
        let asking = |path: &str| json!({"httpGet": {"path": path, "port": 80, "later": 1}});
        let with = |mut probe: Value, more: Value| {
            json_patch::merge(&mut probe, &more);
            probe
        };
        let slow = json!({"initialDelaySeconds": 20, "periodSeconds": 5, "failureThreshold": 6});
        for (probes, handler, delay, failure_threshold) in [
            (json!({}), json!({"tcpSocket": {"port": 80}}), 8, i32::MAX),
            (json!({"readinessProbe": with(asking("/r"), json!({"successThreshold": 3}))}), asking("/r"), 8, i32::MAX),
            (json!({"readinessProbe": asking("/r"), "livenessProbe": asking("/l")}), asking("/l"), 8, 30),
            (json!({"livenessProbe": with(asking("/l"), slow.clone())}), asking("/l"), 8, 50),
            (json!({"livenessProbe": asking("/l"), "startupProbe": with(asking("/s"), slow)}), asking("/s"), 20, 50),
        ] {
            let server = with(json!({"name": "server", "ports": [{"containerPort": 80}]}), probes);
            let pod = held(json!({"containers": [{"name": "logs"}, server.clone()]}));

            let timing = json!({
                "initialDelaySeconds": delay, "periodSeconds": 1, "successThreshold": 1, "failureThreshold": failure_threshold,
            });
            let wanted = with(server, json!({"startupProbe": with(handler, timing)}));
            assert_eq!(pod["spec"], json!({"containers": [{"name": "logs"}, wanted]}));
            assert_eq!(pod["metadata"]["annotations"][ANNOTATION], "day");
        }
    }

    #[test]
    fn a_pod_with_no_probe_is_left_alone_unless_its_port_is_sure_to_open() {
        let pod = |workload, ports: Value, argument| {
            pod_of(workload, json!({"containers": [{"name": "server", "ports": ports, "args": [argument]}]}))
        };
        let port = |number: u16| json!([{"containerPort": number}]);
        let (declared, undeclared) = (Some(pod("tools", port(80), "a")), Some(pod("tools", Value::Null, "a")));
        for (case, earlier, new, is_held) in [
            ("no pod is known to be reachable", None, pod("tools", port(80), "a"), false),
            ("a new revision", declared.clone(), pod("tools", port(80), "b"), true),
            ("a worker with the same labels", declared.clone(), pod("worker", port(80), "a"), false),
            ("the port has moved", declared, pod("tools", port(81), "a"), false),
            ("no port is declared", undeclared.clone(), pod("tools", Value::Null, "a"), true),
            ("the port may have moved", undeclared, pod("tools", Value::Null, "b"), false),
        ] {
            assert_eq!(held_after(earlier, new.clone()) != new, is_held, "{case}");
        }
    }

    #[test]
    fn a_resident_sidecar_and_a_gateway_are_only_told_to_wait() {
        let told = json!([{"name": AWAIT_GUARD_VARIABLE, "value": "true"}]);
        let ports = json!([{"name": "mcp", "containerPort": 17410}]);
        let sidecar = json!({"name": "mcpfault", "args": ["--resident=80"], "env": [], "ports": ports});
        let pod = held(json!({"initContainers": [sidecar], "containers": [{"name": "server"}]}));
        assert_eq!(pod["spec"]["initContainers"][0]["env"], told);
        assert_eq!(pod["spec"]["containers"], json!([{"name": "server"}]));

        let gateway = json!({"name": "mcpfault-gateway", "args": ["--gateway=http://a"], "env": []});
        assert_eq!(held(json!({"containers": [gateway]}))["spec"]["containers"][0]["env"], told);
    }
}
