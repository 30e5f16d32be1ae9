//! Works a report's verdict out from its checks and its causes. Nothing else sets a verdict.

use mcpfault_crds::status::Verdict;
use serde::{Deserialize, Serialize};

use super::{AgentVerdict, CheckReport, Report};
use crate::Analysis;

/// Something other than a check that keeps a run from passing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cause {
    pub kind: CauseKind,
    pub message: String,
}

/// In the order in which they are given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CauseKind {
    /// The checks were made on another experiment's calls, so none of their results stands.
    WrongTrace,
    CommandFailed,
    VerifyFailed,
    Aborted,
    NoFault,
    FaultNeverFired,
    Bypassed,
    ExposedWrite,
    /// It stands for the checks that are Inconclusive, and is not stored.
    Check,
    LostRecords,
    TurnedAway,
    UnreadReply,
    LostCommit,
    WrongName,
    Interrupted,
    /// One of the conversations of `talk` could not be held to its end.
    Conversation,
}

impl CauseKind {
    fn fails_the_run(self) -> bool {
        matches!(self, CauseKind::CommandFailed | CauseKind::VerifyFailed)
    }
}

impl AgentVerdict {
    /// An agent that was named and never hit has not been put to the test.
    fn cause(&self) -> Option<Cause> {
        let message = format!("no fault hit a call of {}", self.name);
        (self.faults == 0).then_some(Cause { kind: CauseKind::FaultNeverFired, message })
    }
}

impl Report {
    /// The report as it stands for one agent that a fault names: that agent's checks, figures and verdict.
    /// `counts` says which of its checks are kept.
    pub fn of_agent(&self, name: &str, counts: impl Fn(&CheckReport) -> bool) -> Option<Report> {
        let mut agent = self.agent_verdicts.iter().find(|agent| agent.name == name)?.clone();
        agent.checks.retain(counts);
        let row = self.agents.iter().find(|row| row.name == name);
        let mut report = Report {
            checks: agent.checks.clone(),
            overall: row.map(|row| row.figures.clone()).unwrap_or_default(),
            agents: row.into_iter().cloned().collect(),
            agent_verdicts: vec![agent],
            ..self.clone()
        };
        report.causes_mut();
        report.decide();
        Some(report)
    }

    pub fn add_cause(&mut self, kind: CauseKind, message: String) {
        self.causes_mut().push(Cause { kind, message });
        self.decide();
    }

    /// For a report from a cluster: takes in the transcript that was given to this analysis of its trace.
    pub fn add_replies_of(&mut self, analysis: &Analysis) {
        self.causes_mut();
        analysis.add_replies_to(self);
        self.agent_verdicts = analysis.agent_verdicts();
        self.decide();
    }

    pub(super) fn decide(&mut self) {
        let mut causes = self.causes.clone().unwrap_or_default();
        if let Some(wrong) = causes.iter().find(|cause| cause.kind == CauseKind::WrongTrace).cloned() {
            for check in &mut self.checks {
                check.void();
            }
            self.agent_verdicts.clear();
            causes = vec![wrong];
        }
        for index in 0..self.agent_verdicts.len() {
            let agent = &self.agent_verdicts[index];
            let own_causes = causes.iter().cloned().chain(agent.cause()).collect();
            let (verdict, reasons) = self.verdict_from(&agent.checks, own_causes);
            let agent = &mut self.agent_verdicts[index];
            agent.verdict = verdict;
            agent.reasons = reasons.into_iter().map(|reason| reason.message).collect();
        }
        causes.extend(self.agent_verdicts.iter().filter_map(AgentVerdict::cause));
        let (verdict, reasons) = self.verdict_from(&self.checks, causes);
        self.verdict = verdict;
        self.reasons = reasons.into_iter().map(|reason| reason.message).collect();
        self.name_failing_agents();
        if self.phase.is_final() {
            self.state_conditions(self.finished_at.map(Into::into).unwrap_or_default());
        }
    }

    /// The verdict and its reasons. A run that is not over has no verdict unless it has failed.
    fn verdict_from(&self, checks: &[CheckReport], mut causes: Vec<Cause>) -> (Option<Verdict>, Vec<Cause>) {
        let checks_that_are = |result: Verdict| {
            let settled = checks.iter().filter(move |check| check.result == result && !check.is_provisional);
            settled.map(|check| Cause { kind: CauseKind::Check, message: format!("{}: {}", check.name, check.message) })
        };
        let of_kinds =
            |is_wanted: fn(CauseKind) -> bool| causes.iter().filter(move |cause| is_wanted(cause.kind)).cloned();
        let failures = Vec::from_iter(checks_that_are(Verdict::Failed).chain(of_kinds(CauseKind::fails_the_run)));
        let aborts = Vec::from_iter(of_kinds(|kind| kind == CauseKind::Aborted));
        if !failures.is_empty() {
            (Some(Verdict::Failed), [failures, aborts].concat())
        } else if !self.phase.is_final() {
            (None, Vec::new())
        } else if causes.first().is_some_and(|cause| cause.kind == CauseKind::WrongTrace) {
            (Some(Verdict::Inconclusive), causes)
        } else if !aborts.is_empty() && self.started_at.is_none() {
            // The run never started, and every other cause follows from that.
            (Some(Verdict::Inconclusive), aborts)
        } else {
            causes.extend(checks_that_are(Verdict::Inconclusive));
            causes.sort_by_key(|cause| cause.kind);
            (Some(if causes.is_empty() { Verdict::Passed } else { Verdict::Inconclusive }), causes)
        }
    }

    /// A stored report may lack its causes, as may one that was made from a status. Its reasons then stand in for them,
    /// so that it never gets a better verdict.
    fn causes_mut(&mut self) -> &mut Vec<Cause> {
        let has_no_failed_check = self.failed_checks().next().is_none();
        let kind = match self.verdict {
            Some(Verdict::Failed) if has_no_failed_check => CauseKind::CommandFailed,
            _ => CauseKind::Interrupted,
        };
        let reasons = &self.reasons;
        self.causes
            .get_or_insert_with(|| reasons.iter().map(|message| Cause { kind, message: message.clone() }).collect())
    }
}
