//! Decides whether a run may start or must stop, and puts that into its status. There is no I/O here.

use std::time::Duration;

use mcpfault_analysis::report::Report;
use mcpfault_cluster::attach::Obstacle;
use mcpfault_crds::status::{ConditionType, Phase, Pods, Status};
use mcpfault_protocol::{link::Unread, time::Time};

use crate::fleet::FleetSummary;

/// How long a selector may match nothing, so that a workload and its experiment can be applied together.
const WAIT_FOR_PODS: Duration = Duration::from_secs(15);
/// How long a target may have no ready pod, so that a lone pod can be replaced.
const WAIT_FOR_READY: Duration = Duration::from_secs(10);

pub struct Readiness<'a> {
    pub namespace: &'a str,
    /// What forbids touching any pod.
    pub blocker: Option<Obstacle>,
    pub has_started: bool,
    /// Whether `startDeadline` has passed.
    pub is_overdue: bool,
    /// Since nothing has barred the run.
    pub unblocked_for: Duration,
    /// How long a target has had no ready pod.
    pub unready_for: Duration,
    pub summary: &'a FleetSummary,
}

#[derive(Debug, PartialEq)]
pub enum ReadinessDecision {
    Wait,
    Start,
    /// The run goes on, but calls may be going unseen.
    MissingAPod,
    Abort(Obstacle),
}

impl Readiness<'_> {
    /// The first thing in the way of every selected pod being attached.
    pub fn obstacle(&self) -> Option<Obstacle> {
        if self.blocker.is_some() {
            return self.blocker.clone();
        }
        if let Some(place) = self.summary.empty_target {
            return Some(Obstacle::no_pods(place, self.namespace));
        }
        let others = |obstacle: &Obstacle| match self.summary.obstacles.len() - 1 {
            0 => obstacle.clone(),
            more => Obstacle::new(obstacle.reason, format!("{} (and {more} more not attached)", obstacle.message)),
        };
        let unready = |place: &usize| self.summary.stuck.clone().unwrap_or_else(|| Obstacle::not_ready(*place));
        self.summary.obstacles.first().map(others).or_else(|| self.summary.unattached_targets.first().map(unready))
    }

    pub fn next(&self) -> ReadinessDecision {
        match (self.obstacle(), self.has_started) {
            (Some(blocker), true) if self.blocker.is_some() => ReadinessDecision::Abort(blocker),
            (_, true) if self.unready_for > WAIT_FOR_READY => {
                let place = self.summary.unready_target.unwrap_or(0);
                ReadinessDecision::Abort(Obstacle::new(
                    "PodsLost",
                    format!("spec.targets[{place}] has lost its ready pods"),
                ))
            }
            (_, true) if !self.summary.obstacles.is_empty() => ReadinessDecision::MissingAPod,
            (obstacle, false) if self.is_overdue => {
                let why = obstacle
                    .filter(|obstacle| obstacle.reason != "Starting")
                    .map(|obstacle| format!(": {}", obstacle.message));
                let message = format!("it missed its startDeadline{}", why.unwrap_or_default());
                ReadinessDecision::Abort(Obstacle::new("MissedStartDeadline", message))
            }
            (None, false) => ReadinessDecision::Start,
            (Some(obstacle), false) if obstacle.reason == "NoPods" && self.unblocked_for > WAIT_FOR_PODS => {
                ReadinessDecision::Abort(obstacle)
            }
            _ => ReadinessDecision::Wait,
        }
    }
}

pub fn describe(status: &mut Status, report: &Report, summary: &FleetSummary, obstacle: Option<&Obstacle>, now: Time) {
    let mut report = report.clone();
    if report.phase == Phase::Attaching
        && summary.pods.attached == 0
        && obstacle.is_some_and(|obstacle| obstacle.reason != "Starting")
    {
        report.phase = Phase::Pending;
    }
    status.pods = Pods { cut_connections: report.pods.cut_connections, ..summary.pods };
    match obstacle {
        _ if report.phase.is_final() && report.started_at.is_some() => set_released(status, now),
        Some(obstacle) if report.phase.is_final() && obstacle.reason == "Starting" => set_released(status, now),
        Some(obstacle) => {
            status.set_condition(ConditionType::Attached, false, obstacle.reason, obstacle.message.clone(), now)
        }
        None => status.set_condition(
            ConditionType::Attached,
            true,
            "Attached",
            format!("attached to {} of {} pods", summary.pods.attached, summary.pods.selected),
            now,
        ),
    }
    if report.started_at.is_some() {
        let (reason, message) = blind_spot(&report, summary).unzip();
        status.set_condition(
            ConditionType::SeesAllTraffic,
            reason.is_none(),
            reason.unwrap_or("NothingMissed"),
            message.unwrap_or_default(),
            now,
        );
    }
    report.update(status, now);
}

pub fn set_released(status: &mut Status, now: Time) {
    status.remove_condition(ConditionType::FaultsAllowed);
    status.set_condition(
        ConditionType::Attached,
        false,
        "Released",
        "the run is over, and its sidecars only relay".into(),
        now,
    );
}

fn blind_spot(report: &Report, summary: &FleetSummary) -> Option<(&'static str, String)> {
    if let Some(exposure) = &report.exposure {
        return Some(("WritesExposed", exposure.clone()));
    }
    if let Some(cure) = &summary.bypass {
        return Some(("ServiceBypassesSidecar", cure.clone()));
    }
    if let Some(count) = report.unread.get(&Unread::Tls) {
        let cure = "Name the server's certificate and key in spec.targets[].tls; a server that asks for client certificates cannot be read";
        return Some(("UnreadableTls", format!("TLS connections passed through unread: {count}. {cure}")));
    }
    let open = summary.pods.bypassing_connections;
    if open > 0 || !report.bypassing_callers.is_empty() {
        let callers = match &report.bypassing_callers[..] {
            [] => String::new(),
            callers => format!("{} bypassed the sidecar; ", callers.join(", ")),
        };
        let cure = "For those that were open before it came, set spec.targets[].existingConnections to drain; for TLS and HTTP/2, \
            set existingConnections to reset, or use a resident sidecar. A resident one sees only what comes through its port's name";
        return Some(("BypassingConnections", format!("{callers}connections that bypass it now: {open}. {cure}")));
    }
    let unread: Vec<_> = report.unread.iter().map(|(why, count)| format!("{count} {}", why.label())).collect();
    if !unread.is_empty() {
        return Some(("UnreadTraffic", format!("relayed without being read: {}", unread.join(", "))));
    }
    let causes: Vec<_> = report.blindness.iter().map(|why| why.explain()).collect();
    (!causes.is_empty()).then(|| ("CallsMayBeMissed", format!("calls may have been missed: {}", causes.join("; "))))
}

#[cfg(test)]
mod tests {
    use mcpfault_cluster::attach::not_opted_in;

    use super::*;

    #[test]
    fn a_run_starts_only_with_every_pod_and_stops_only_for_good_reason() {
        let whole = FleetSummary::default();
        let stuck = FleetSummary { obstacles: vec![Obstacle::starting("a")], ..FleetSummary::default() };
        let empty = FleetSummary {
            unattached_targets: vec![0],
            unready_target: Some(0),
            empty_target: Some(0),
            ..FleetSummary::default()
        };
        let unready = FleetSummary { unattached_targets: vec![0], unready_target: Some(0), ..FleetSummary::default() };
        for (opted_in, has_started, seconds, summary, wanted) in [
            (true, false, 0, &whole, "Start"),
            (false, false, 99, &empty, "Wait"),
            (true, false, 99, &stuck, "Wait"),
            (true, false, 99, &unready, "Wait"),
            (true, false, 1, &empty, "Wait"),
            (true, false, 99, &empty, "NoPods: spec.targets[0].selector matches no pod"),
            (true, false, 100, &whole, "MissedStartDeadline: it missed its startDeadline."),
            (false, false, 100, &whole, "MissedStartDeadline: it missed its startDeadline: namespace ns"),
            (true, true, 100, &whole, "Wait"),
            (true, true, 99, &stuck, "MissingAPod"),
            (true, true, 9, &empty, "Wait"),
            (true, true, 11, &empty, "PodsLost: spec.targets[0] has lost its ready pods"),
            (false, true, 99, &whole, "NamespaceNotEnabled: namespace ns has not opted in"),
        ] {
            let readiness = Readiness {
                namespace: "ns",
                blocker: (!opted_in).then(|| not_opted_in("ns")),
                is_overdue: seconds >= 100,
                unready_for: Duration::from_secs(summary.unready_target.map_or(0, |_| seconds)),
                has_started,
                unblocked_for: Duration::from_secs(seconds),
                summary,
            };
            let next = match readiness.next() {
                ReadinessDecision::Abort(Obstacle { reason, message }) => format!("{reason}: {message}."),
                next => format!("{next:?}"),
            };
            assert!(next.starts_with(wanted), "{wanted}: {next}");
        }
    }
}
