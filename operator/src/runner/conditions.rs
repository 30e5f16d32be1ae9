//! Sets the conditions that say whether a run is attached and sees all the traffic. There is no I/O here.

use mcpfault_analysis::report::Report;
use mcpfault_cluster::attach::Obstacle;
use mcpfault_crds::status::{ConditionType, Phase, Pods, Status};
use mcpfault_protocol::{link::UnreadReason, time::Time};

use crate::fleet::FleetSummary;

/// Brings the status up to the report. `obstacle` is the first thing in the way of every pod being attached.
pub fn describe(status: &mut Status, report: &Report, summary: &FleetSummary, obstacle: Option<&Obstacle>, now: Time) {
    let mut report = report.clone();
    let is_starting = obstacle.is_some_and(|obstacle| obstacle.reason == "Starting");
    let is_obstructed = obstacle.is_some() && !is_starting;
    if report.phase == Phase::Attaching && summary.pods.attached == 0 && is_obstructed {
        report.phase = Phase::Pending;
    }
    status.pods = Pods { cut_connections: report.pods.cut_connections, ..summary.pods };

    let has_started = report.started_at.is_some();
    // A run that never started goes on showing the obstacle that kept it from starting.
    if report.phase.is_final() && (has_started || is_starting) {
        set_released(status, now);
    } else if let Some(obstacle) = obstacle {
        status.set_condition(ConditionType::Attached, false, obstacle.reason, obstacle.message.clone(), now);
    } else {
        let message = format!("attached to {} of {} pods", summary.pods.attached, summary.pods.selected);
        status.set_condition(ConditionType::Attached, true, "Attached", message, now);
    }

    if has_started {
        match blind_spot(&report, summary) {
            Some((reason, message)) => status.set_condition(ConditionType::SeesAllTraffic, false, reason, message, now),
            None => status.set_condition(ConditionType::SeesAllTraffic, true, "NothingMissed", String::new(), now),
        }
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

/// Why traffic has gone unseen, if any has: a condition's reason and message.
fn blind_spot(report: &Report, summary: &FleetSummary) -> Option<(&'static str, String)> {
    if let Some(exposure) = &report.exposure {
        return Some(("WritesExposed", exposure.clone()));
    }
    if let Some(remedy) = &summary.bypass {
        return Some(("ServiceBypassesSidecar", remedy.clone()));
    }
    if let Some(count) = report.unread.get(&UnreadReason::Tls) {
        let remedy = "Name the server's certificate and key in spec.targets[].tls; a server that asks for client certificates cannot be read";
        return Some(("UnreadableTls", format!("TLS connections passed through unread: {count}. {remedy}")));
    }
    let open = summary.pods.bypassing_connections;
    if open > 0 || !report.bypassing_callers.is_empty() {
        let callers = match &report.bypassing_callers[..] {
            [] => String::new(),
            callers => format!("{} bypassed the sidecar; ", callers.join(", ")),
        };
        let remedy = "For those that were open before it came, set spec.targets[].existingConnections to drain; for TLS and HTTP/2, \
            set existingConnections to reset, or use a resident sidecar. A resident one sees only what comes through its port's name";
        return Some(("BypassingConnections", format!("{callers}connections that bypass it now: {open}. {remedy}")));
    }
    let unread: Vec<_> = report.unread.iter().map(|(why, count)| format!("{count} {}", why.label())).collect();
    if !unread.is_empty() {
        return Some(("UnreadTraffic", format!("relayed without being read: {}", unread.join(", "))));
    }
    let causes: Vec<_> = report.blindness.iter().map(|why| why.explain()).collect();
    if !causes.is_empty() {
        return Some(("CallsMayBeMissed", format!("calls may have been missed: {}", causes.join("; "))));
    }
    None
}
