//! Whether a pod that comes or goes during the run could take a retry without the guard. There is no I/O here.

use k8s_openapi::api::core::v1::Pod;
use mcpfault_crds::file::Manifest;
use mcpfault_protocol::link::GUARD_WAIT;

use super::{
    facts::ClusterFacts,
    findings::Findings,
    pods::{SelectedPod, SidecarKind},
};
use crate::attach::hold;

const TOPIC: &str = "rollouts";
const HOW_IT_IS_REPORTED: &str = "The report would list that as exposedWrites";

pub fn check(cluster: &ClusterFacts, manifest: &Manifest, pods: &[&SelectedPod], findings: &mut Findings) {
    let Some(operator) = cluster.operator() else { return };
    if !mcpfault_faults::may_hide_a_write(&manifest.experiment) {
        return;
    }
    for selected in pods {
        if operator.install.webhook.is_some() {
            with_the_webhook(selected, findings);
        } else {
            without_the_webhook(selected, findings);
        }
    }
}

fn with_the_webhook(SelectedPod { server, pod, port, .. }: &SelectedPod, findings: &mut Findings) {
    let seconds = GUARD_WAIT.as_secs();
    let waits =
        format!("{server}: while a hidden write may be retried, a new pod waits up to {seconds} s for the guard");
    if hold::can_hold_unknown_server(pod, port.unwrap_or_default()) {
        findings.ok(TOPIC, waits);
    } else {
        findings.ok(
            TOPIC,
            format!(
                "{waits}. It has no probe, so that holds only if its server listens beyond loopback, and keeps its port"
            ),
        );
    }
}

fn without_the_webhook(SelectedPod { server, pod, sidecar, .. }: &SelectedPod, findings: &mut Findings) {
    let risk = "Hiding stops as soon as a new pod is seen, but one that is ready at once could take the retry of an earlier write";
    let remedy = match sidecar {
        SidecarKind::Live => {
            "Turn the webhook on, or give the server a readiness probe with an initialDelaySeconds of 5 or more"
        }
        SidecarKind::Resident | SidecarKind::Gateway => "Turn the webhook on, or change no pods during the run",
    };
    if *sidecar == SidecarKind::Live && starts_slowly(pod) {
        findings
            .ok(TOPIC, format!("{server}: the webhook is off, but its probe gives a new pod time to get the guard"));
    } else {
        findings.warn(
            TOPIC,
            format!(
                "{server}: the webhook is off, so no pod waits for the guard. {risk}. {HOW_IT_IS_REPORTED}. {remedy}"
            ),
        );
    }
    findings.note(
        TOPIC,
        "with the webhook off, a late commit can be lost if its server stops as soon as its pod is deleted",
    );
}

fn starts_slowly(pod: &Pod) -> bool {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let mut probes = containers.flat_map(|container| [&container.startup_probe, &container.readiness_probe]).flatten();
    probes.any(|probe| probe.initial_delay_seconds.unwrap_or(0) >= 5)
}
