//! Settings that are valid, and would surprise their author on the day. There is no I/O here.

use k8s_openapi::jiff::Timestamp;
use mcpfault_crds::{
    file::Manifest,
    spec::{ExistingConnections, Spec},
};
use mcpfault_protocol::time::Time;

use super::{
    findings::Findings,
    pods::{SelectedPod, SidecarKind},
};
use crate::attach::Obstacle;

pub fn check(manifest: &Manifest, pods: &[&SelectedPod], findings: &mut Findings) {
    // A schedule gives each of its runs a time and a deadline.
    if manifest.next_run.is_none() {
        check_start(&manifest.spec, Timestamp::now(), findings);
    }
    for selected in pods.iter().filter(|selected| selected.sidecar == SidecarKind::Live) {
        check_connections(manifest, selected.target, findings);
    }
    let experiment = &manifest.experiment;
    if !experiment.guard && !experiment.dry_run {
        findings.warn("safety", "the guard is off, so a retry after a lost reply really writes twice");
    }
}

fn check_start(spec: &Spec, now: Timestamp, findings: &mut Findings) {
    const TOPIC: &str = "start";
    let start_at = spec.start_at.as_ref().map(|time| time.0);
    let Some(deadline) = spec.start_deadline else {
        let why = "If something holds it up, it starts by itself once that is mended, perhaps hours later";
        return findings.warn(TOPIC, format!("it has no startDeadline. {why}: set one, such as 5m"));
    };
    match start_at {
        Some(at) if Time(at.as_microsecond()) + deadline.0 < Time(now.as_microsecond()) => {
            findings.block(
                TOPIC,
                Obstacle::new("MissedStartDeadline", format!("its startDeadline ran out {deadline} after {at}")),
            );
        }
        Some(at) if at > now => {
            findings.note(TOPIC, format!("it starts at {at}, and the cluster may have changed by then"))
        }
        _ => findings.ok(TOPIC, format!("it gives up if it has not started within {deadline}")),
    }
}

fn check_connections(manifest: &Manifest, target_index: usize, findings: &mut Findings) {
    const TOPIC: &str = "connections";
    let target = &manifest.spec.targets[target_index];
    let field = format!("spec.targets[{target_index}].existingConnections");
    let consequence = "so any agent that keeps an older connection would go unseen, and the run could then not pass";
    match target.existing_connections.unwrap_or_default() {
        ExistingConnections::Keep if target.tls.is_some() => {
            return findings
                .warn(TOPIC, format!("{field} is keep, {consequence}. With TLS, use reset or a resident sidecar"));
        }
        ExistingConnections::Keep => {
            return findings.warn(TOPIC, format!("{field} is keep, {consequence}: set it to drain"));
        }
        _ if manifest.experiment.dry_run => {
            return findings.note(
                TOPIC,
                "a dry run moves no connection, so it does not count the calls of those that are open now",
            );
        }
        ExistingConnections::Drain if target.tls.is_some() => {
            findings.warn(
                TOPIC,
                format!("drain cannot move a TLS connection, {consequence}: use reset or a resident sidecar"),
            );
        }
        ExistingConnections::Drain => {
            findings.ok(TOPIC, "those on plain HTTP/1.1 move to the sidecar between two calls, and back afterwards")
        }
        ExistingConnections::Reset => {
            findings.warn(TOPIC, format!("{field} is reset, which cuts a stream or a slow call that is silent for 2 s. On plain HTTP/1.1, drain cuts nothing"));
        }
    }
    if manifest.experiment.traffic.headers.is_some() {
        let why = "since their requests are unread until then. Only traffic.from and fromNamespaces can";
        findings.warn(TOPIC, format!("traffic.headers cannot narrow which old connections are moved or reset, {why}"));
    }
}
