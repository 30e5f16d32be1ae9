//! Pods, experiments and well-behaved sidecars, for the tests of the fleet and the runner.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use mcpfault_cluster::attach::{AUTHORITIES_VARIABLE, SidecarSettings, TrustedAuthorities};
use mcpfault_conductor::{Conductor, SidecarId};
use mcpfault_crds::{experiment::Experiment, spec::McpFaultExperiment};
use mcpfault_protocol::{
    digest::HashKey,
    link::{Batch, Notice, Order, Redirect, RedirectStatus},
    time::Time,
};
use serde_json::{Value, json};

use crate::{
    fleet::{Fleet, FleetTask},
    link::LinkEvent,
};

/// Counted from 2030-01-01T00:00:00Z.
pub fn at(millis: i64) -> Time {
    Time(1_893_456_000_000_000 + millis * 1000)
}

/// `changes` is merged into the resource.
pub fn resource(changes: Value) -> McpFaultExperiment {
    let mut resource = json!({
        "metadata": {"name": "test", "namespace": "shop", "uid": "test-uid", "creationTimestamp": "2030-01-01T00:00:00Z"},
        "spec": {
            "targets": [{"selector": {"matchLabels": {"app": "tools"}}}],
            "stages": [{"name": "faults", "duration": "10m", "faults": [{"error": {}}]}],
        },
    });
    json_patch::merge(&mut resource, &changes);
    serde_json::from_value(resource).unwrap()
}

pub fn conductor(resource: &McpFaultExperiment) -> Conductor {
    let experiment = Experiment::new("test", "shop", &resource.spec, 1).unwrap();
    Conductor::new("run".into(), Arc::new(experiment), HashKey::from_seed(1))
}

/// A ready pod with no sidecar, whose UID is its name. `changes` is merged into it.
pub fn pod(name: &str, changes: Value) -> Pod {
    let mut pod = json!({
        "metadata": {"name": name, "uid": name},
        "spec": {"containers": [{"name": "server", "ports": [{"containerPort": 8080}]}]},
        "status": {"phase": "Running", "podIP": "127.0.0.1", "conditions": [{"type": "Ready", "status": "True"}]},
    });
    json_patch::merge(&mut pod, &changes);
    serde_json::from_value(pod).unwrap()
}

/// A pod that has had this many live sidecars, of which the last is in this state.
pub fn pod_with_sidecars(name: &str, count: usize, state: Value) -> Pod {
    let container = |number| json!({"name": format!("mcpfault-{number}"), "env": [{"name": AUTHORITIES_VARIABLE, "value": "ours"}]});
    let containers: Vec<_> = (1..=count).map(container).collect();
    let status = json!({"name": format!("mcpfault-{count}"), "state": state});
    pod(name, json!({"spec": {"ephemeralContainers": containers}, "status": {"ephemeralContainerStatuses": [status]}}))
}

pub fn pod_with_a_sidecar(name: &str) -> Pod {
    pod_with_sidecars(name, 1, json!({"running": {}}))
}

pub fn with_new_sidecars<T>(follow: impl FnOnce((&SidecarSettings, &TrustedAuthorities)) -> T) -> T {
    let settings = SidecarSettings { image: "sidecar".into(), ..SidecarSettings::default() };
    follow((&settings, &TrustedAuthorities { current: "ours", known: &["ours".into()] }))
}

pub fn batch(redirect: Redirect, through: Time) -> Batch {
    let redirect_status = RedirectStatus { redirect, is_server_reachable: true, ..RedirectStatus::default() };
    Batch { run: "run".into(), through, redirect_status, ..Batch::default() }
}

/// The fleet's tasks, each as a few words.
pub fn take_tasks(fleet: &mut Fleet) -> Vec<String> {
    fleet.take_tasks().iter().map(describe_task).collect()
}

fn describe_task(task: &FleetTask) -> String {
    match task {
        FleetTask::Inject(new) => format!("inject {} into {}", new.container["name"].as_str().unwrap(), new.pod_name),
        FleetTask::Dial(endpoint) => format!("dial {} as {}", endpoint.pod_uid, endpoint.id.0),
        FleetTask::Send(SidecarId(id), order) => {
            let name = format!("{order:?}");
            format!("send {id} {}", name.split(['(', ' ']).next().unwrap())
        }
        FleetTask::Retire(SidecarId(id)) => format!("retire {id}"),
        FleetTask::Release(SidecarId(id)) => format!("release {id}"),
        FleetTask::Close(SidecarId(id)) => format!("close {id}"),
    }
}

/// Has every sidecar take its call, and follow the orders that wait. Gives the fleet's tasks, and those orders.
pub fn answer(fleet: &mut Fleet, conductor: &mut Conductor, now: Time) -> (Vec<String>, Vec<(SidecarId, Order)>) {
    let tasks = fleet.take_tasks();
    for task in &tasks {
        if let FleetTask::Dial(endpoint) = task {
            fleet.on_link(endpoint.id, LinkEvent::Up, conductor, now);
        }
    }
    let orders = conductor.take_orders();
    for (id, order) in orders.clone() {
        let notices = match order {
            Order::Ping(ping) => vec![Notice::Pong { ping, now }, Notice::Batch(batch(Redirect::Active, now))],
            Order::Release => vec![Notice::Batch(Batch { last: true, ..batch(Redirect::Active, now) })],
            _ => Vec::new(),
        };
        for notice in notices {
            fleet.on_link(id, LinkEvent::Notice(notice.into()), conductor, now);
        }
    }
    (tasks.iter().map(describe_task).collect(), orders)
}
