//! Copies a report into the resource's status, and a status back into a report.

use mcpfault_crds::status::{CheckStatus, ConditionType, SETTLING, Status, Verdict, api_time};
use mcpfault_protocol::time::Time;

use super::{CheckReport, FORMAT_VERSION, Report};
use crate::plural::and_list;

impl Report {
    /// For a report that was stored before its run's last status, or is blank: takes that status's word.
    pub fn end_as(&mut self, status: &Status) {
        self.format_version = FORMAT_VERSION;
        self.phase = status.phase;
        self.verdict = status.verdict;
        self.causes = None;
        self.conditions.clone_from(&status.conditions);
        let kind = if status.phase.is_final() { ConditionType::Complete } else { ConditionType::Attached };
        self.failing_agents.clone_from(&status.failing_agents);
        let blame = self.blame().map(|blame| blame + "; ").unwrap_or_default();
        let why = status.condition(kind).map(|condition| condition.message.trim_start_matches(&blame).to_owned());
        self.reasons = why.into_iter().collect();
        if self.checks.is_empty() {
            self.checks = status.checks.iter().map(|check| CheckReport::named(&check.name)).collect();
            self.overall.totals = status.totals.clone();
        }
        for (check, last) in self.checks.iter_mut().zip(&status.checks) {
            check.result = last.result;
            check.message = last.message.clone();
            check.agents.clone_from(&last.agents);
        }
    }

    pub(super) fn state_conditions(&mut self, now: Time) {
        let mut status = Status { conditions: std::mem::take(&mut self.conditions), ..Status::default() };
        self.update(&mut status, now);
        self.conditions = status.conditions;
    }

    /// Such as "checks failed against careless-agent".
    pub fn blame(&self) -> Option<String> {
        let is_anyone_named = !self.failing_agents.is_empty();
        is_anyone_named.then(|| format!("checks failed against {}", and_list(&self.failing_agents)))
    }

    /// Brings a resource's status up to this report.
    pub fn update(&self, status: &mut Status, now: Time) {
        let check = |check: &CheckReport| CheckStatus {
            name: check.name.clone(),
            result: check.result,
            message: check.message.clone(),
            calls: check.evidence.first().map(|case| case.calls.clone()).unwrap_or_default(),
            agents: check.agents.clone(),
        };
        status.phase = self.phase;
        status.stage = self.stage.clone();
        status.verdict = self.verdict;
        status.bypassing_callers.clone_from(&self.bypassing_callers);
        status.failing_agents.clone_from(&self.failing_agents);
        status.seed = Some(self.seed);
        status.totals = self.overall.totals.clone();
        status.started_at = self.started_at.map(api_time);
        status.finished_at = self.finished_at.map(api_time);
        status.stage_started_at = self.stage_started_at.map(api_time);
        status.stage_ends_at = self.stage_ends_at.map(api_time);
        if let Some(worst) = self.interruptions.iter().max_by_key(|gap| (!gap.whole, gap.time)) {
            let reason = if worst.whole { "TotalsWhole" } else { "CallsMissed" };
            status.set_condition(ConditionType::Uninterrupted, false, reason, worst.message.clone(), now);
        }
        if !self.unknown_names.is_empty() {
            let names: Vec<_> = self.unknown_names.iter().take(10).map(String::as_str).collect();
            status.set_condition(ConditionType::NamesExist, false, "UnknownName", names.join(". "), now);
        } else if status.condition(ConditionType::NamesExist).is_some() {
            status.set_condition(ConditionType::NamesExist, true, "Found", String::new(), now);
        }
        status.checks = self.checks.iter().map(check).collect();
        let final_verdict = if self.phase.is_final() { self.verdict } else { None };
        match final_verdict {
            Some(Verdict::Passed) => status.conclude(Verdict::Passed, "every check passed".into(), now),
            Some(verdict) => {
                let reasons = self.blame().into_iter().chain(self.reasons.iter().take(10).cloned());
                status.conclude(verdict, reasons.collect::<Vec<_>>().join("; "), now);
            }
            None if self.is_settling => {
                let message = "the faults are over, and the agent has until spec.settle to react to them";
                status.set_condition(ConditionType::Complete, false, SETTLING, message.into(), now)
            }
            None => {
                status.set_condition(ConditionType::Complete, false, &format!("{:?}", self.phase), String::new(), now)
            }
        }
    }
}
