//! What keeps a run from passing, other than its checks, and what else its report is to warn of.

use mcpfault_crds::{experiment::Experiment, matching::Method};
use mcpfault_protocol::link::TurnedAwayReason;

use super::{Cause, CauseKind, FaultReport, Report};
use crate::{Analysis, RunEnding, plural::count};

impl Analysis {
    pub(super) fn causes(&self, report: &Report) -> Vec<Cause> {
        let mut causes = Vec::new();
        let mut add = |kind, message| causes.push(Cause { kind, message });
        let ending = self.run.ending.as_ref().map(|(_, ending)| ending);
        match ending {
            Some(RunEnding::Aborted(why)) => add(CauseKind::Aborted, format!("the run was aborted: {why}")),
            Some(RunEnding::CommandExited(Some(how))) => {
                add(CauseKind::CommandFailed, format!("the command failed: {how}"))
            }
            _ => {}
        }
        if !self.finished {
            return causes;
        }
        if report.faults.iter().all(|fault| !fault.enabled) {
            add(CauseKind::NoFault, "the experiment has no enabled fault".into());
        }
        for fault in report.faults.iter().filter(|fault| fault.enabled && fault.fired == 0) {
            let why =
                self.why_held_back(fault).unwrap_or_else(|| why_silent(fault, &self.run.experiment, report, ending));
            add(
                CauseKind::FaultNeverFired,
                format!("fault {} in stage {} never fired: {why}", fault.name, fault.stage),
            );
        }
        if let Some(message) = self.run.bypasses.doubt() {
            add(CauseKind::Bypassed, message);
        }
        if let Some(message) = report.exposure.clone()
            && self.exposures.exposed.is_before_verdict
        {
            add(CauseKind::ExposedWrite, message);
        }
        if self.lost_records > 0 {
            add(CauseKind::LostRecords, format!("lost {}", count(self.lost_records, "record")));
        }
        for (why, connections) in &self.turned_away {
            add(CauseKind::TurnedAway, explain_turning_away(*why, *connections));
        }
        let unread = self.run.tallies.sum(|tally| tally.unread_extras);
        if unread > 0 {
            let calls = count(unread, "call");
            add(CauseKind::UnreadReply, format!("the reply to {calls} made after a fault could not be read"));
        }
        if let Some(message) = self.lost_commits() {
            add(CauseKind::LostCommit, message);
        }
        for name in self.run.unknown_names.iter().filter(|name| name.misdirects_a_fault) {
            add(CauseKind::WrongName, name.message.clone());
        }
        for gap in self.run.interruptions.iter().filter(|gap| !gap.whole) {
            add(CauseKind::Interrupted, gap.message.clone());
        }
        causes
    }

    pub(super) fn warnings(&self, report: &Report) -> Vec<String> {
        let mut warnings = report.unknown_names.clone();
        if report.overall.forwarded_in_doubt > 0 {
            let writes = count(report.overall.forwarded_in_doubt, "write");
            warnings.push(format!(
                "the guard forwarded {writes} that may have repeated a hidden one: see forwardedInDoubt in the trace"
            ));
        }
        if self.unguarded > 0 {
            let requests = count(self.unguarded, "request");
            warnings.push(format!(
                "{requests} went to the server unread while the guard held a write, and may have repeated it"
            ));
        }
        warnings.extend(report.exposure.clone());
        warnings.extend(self.lost_commits());
        let too_late = self.run.tallies.sum(|tally| tally.too_late);
        if too_late > 0 {
            let writes = count(too_late, "write");
            warnings
                .push(format!("a stdio server was ended before it had answered {writes} that lateCommit kept back"));
        }
        warnings.extend(self.run.bypasses.warning());
        // A request may have been on a connection that was turned away.
        if self.finished && self.started_at().is_some() && self.turned_away.is_empty() {
            let was_asked = |server: &String| report.servers.iter().any(|row| row.name == *server);
            let unused = self.run.model_apis.iter().filter(|(server, _)| !was_asked(server));
            warnings.extend(unused.map(|(server, advice)| format!("no request to a model came to {server}: {advice}")));
        }
        warnings
    }

    fn why_held_back(&self, fault: &FaultReport) -> Option<String> {
        let (check, _) = self.run.readings.iter().find(|(_, readings)| readings.held_back.contains(&fault.stage))?;
        Some(format!("it was held back while check {check} had no good reading, and hit no call at other times"))
    }

    fn lost_commits(&self) -> Option<String> {
        let lost = self.run.tallies.uncommitted();
        if lost == 0 || !self.finished {
            return None;
        }
        Some(format!("lateCommit may have lost {}: the server is not known to have got it", count(lost, "write")))
    }
}

fn explain_turning_away(why: TurnedAwayReason, connections: u64) -> String {
    let cause = match why {
        TurnedAwayReason::ServerDown => "the server was down for a time",
        TurnedAwayReason::OutOfFiles => "the proxy ran out of file descriptors",
    };
    match connections {
        0 => format!("{cause}, so calls may have gone unseen"),
        _ => format!("{cause}, and the calls on {} went unseen", count(connections, "connection")),
    }
}

fn is_only_for(method: Method, fault: &FaultReport, experiment: &Experiment) -> bool {
    let mut faults = experiment.stages.iter().filter(|stage| stage.name == fault.stage).flat_map(|stage| &stage.faults);
    faults.any(|own| own.name == fault.name && mcpfault_faults::methods(own) == [method])
}

fn why_silent(fault: &FaultReport, experiment: &Experiment, report: &Report, ending: Option<&RunEnding>) -> String {
    if let Some(remark) = fault.remarks.iter().max_by_key(|remark| remark.calls) {
        return remark.message.clone();
    }
    if !report.turned_away.is_empty() {
        return "a server could not be reached".into();
    }
    let Some(stage) = report.stages.iter().find(|stage| stage.name == fault.stage) else {
        if matches!(ending, Some(RunEnding::CommandExited(_))) {
            let advice = "shorten the stages, or give it more to do";
            return format!("the run ended before that stage, since the agent had finished: {advice}");
        }
        return "the run ended before that stage".into();
    };
    if is_only_for(Method::Model, fault, experiment) {
        match stage.figures.totals.model_requests {
            Some(_) => "no request to a model matched it".into(),
            None if experiment.sees_a_model => "no request to a model reached the proxy in that stage".into(),
            None => "it is for a model, and needs --model-api or a target with protocol: model".into(),
        }
    } else if is_only_for(Method::Initialize, fault, experiment) {
        let why = "a client may have shaken hands before that stage, and revision 2026-07-28 has no handshake";
        format!("no initialize matched it: {why}")
    } else if report.overall.totals.calls == 0 {
        "no call reached the proxy: the agent may bypass it, or be refused by the server, as on a wrong path".into()
    } else if stage.figures.totals.calls == 0 {
        "no call reached the proxy in that stage".into()
    } else if stage.figures.totals.refused > 0 {
        "no call matched it, or the guard refused those that did".into()
    } else {
        let called: Vec<_> = report
            .tools
            .iter()
            .filter(|tool| tool.figures.totals.calls > 0)
            .take(10)
            .map(|tool| tool.name.as_str())
            .collect();
        format!("no call matched it; the run's calls include {}", called.join(", "))
    }
}
