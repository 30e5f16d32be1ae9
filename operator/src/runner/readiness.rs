//! Decides whether a run may start or must stop. There is no I/O here.

use std::time::Duration;

use mcpfault_cluster::attach::Obstacle;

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
    /// How long the run has had no blocker.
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
        if let Some(blocker) = &self.blocker {
            return Some(blocker.clone());
        }
        let summary = self.summary;
        if let Some(target_index) = summary.empty_target {
            return Some(Obstacle::no_pods(target_index, self.namespace));
        }
        if let Some(first) = summary.obstacles.first() {
            let more = summary.obstacles.len() - 1;
            if more == 0 {
                return Some(first.clone());
            }
            return Some(Obstacle::new(first.reason, format!("{} (and {more} more not attached)", first.message)));
        }
        let target_index = *summary.unattached_targets.first()?;
        Some(summary.stuck.clone().unwrap_or_else(|| Obstacle::not_ready(target_index)))
    }

    pub fn next(&self) -> ReadinessDecision {
        if self.has_started { self.next_while_running() } else { self.next_before_start() }
    }

    fn next_while_running(&self) -> ReadinessDecision {
        if let Some(blocker) = &self.blocker {
            return ReadinessDecision::Abort(blocker.clone());
        }
        if self.unready_for > WAIT_FOR_READY {
            let target_index = self.summary.unready_target.unwrap_or(0);
            let message = format!("spec.targets[{target_index}] has lost its ready pods");
            return ReadinessDecision::Abort(Obstacle::new("PodsLost", message));
        }
        if self.summary.obstacles.is_empty() { ReadinessDecision::Wait } else { ReadinessDecision::MissingAPod }
    }

    fn next_before_start(&self) -> ReadinessDecision {
        let obstacle = self.obstacle();
        if self.is_overdue {
            let why = match obstacle {
                Some(obstacle) if obstacle.reason != "Starting" => format!(": {}", obstacle.message),
                _ => String::new(),
            };
            let message = format!("it missed its startDeadline{why}");
            return ReadinessDecision::Abort(Obstacle::new("MissedStartDeadline", message));
        }
        let Some(obstacle) = obstacle else { return ReadinessDecision::Start };
        if obstacle.reason == "NoPods" && self.unblocked_for > WAIT_FOR_PODS {
            ReadinessDecision::Abort(obstacle)
        } else {
            ReadinessDecision::Wait
        }
    }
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
                blocker: if opted_in { None } else { Some(not_opted_in("ns")) },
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
