//! Sets the conditions that say whether a run is attached and sees all the traffic. There is no I/O here.

use mcpfault_analysis::report::Report;
use mcpfault_cluster::attach::Obstacle;
use mcpfault_crds::status::{ConditionType, Phase, Pods, Status};
use mcpfault_protocol::{link::Unread, time::Time};

use crate::fleet::FleetSummary;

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
