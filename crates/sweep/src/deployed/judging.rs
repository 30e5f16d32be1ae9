//! What one trial has shown of one agent. The operator has judged its calls; its pods may say more.

use std::collections::BTreeSet;

use mcpfault_analysis::{
    report::{CauseKind, CheckReport, Report},
    saved::SavedRun,
    trace::TraceLine,
};
use mcpfault_cluster::client::agent_pods::Crash;
use mcpfault_crds::status::{Phase, Verdict};
use mcpfault_protocol::{record::Remark, time::Time};

use super::{options::DeployedOptions, survey, tasks, trial};
use crate::{
    cell::Injection,
    learned::LearnedBehaviour,
    outcome::{CommandEnd, NOT_APPLICABLE, RunEvidence, RunOutcome},
};

const MICROSECONDS: i64 = 1_000_000;

/// One agent's part in a trial that has ended.
pub struct AgentInTrial<'a> {
    pub run: &'a SavedRun,
    pub injection: &'a Injection,
    pub options: &'a DeployedOptions,
    /// The last crash of one of its pods, whenever that was.
    pub last_crash: Option<Crash>,
    /// One of its pods crashed with no fault on.
    pub crashes_anyway: bool,
    /// The sweep itself cut the run short, for no reason that has to do with the agents.
    pub was_interrupted: bool,
}

impl AgentInTrial<'_> {
    fn name(&self) -> &str {
        self.injection.call.agent.as_deref().unwrap_or_default()
    }

    fn lines(&self) -> impl DoubleEndedIterator<Item = &TraceLine> {
        self.run.lines.iter().filter(|line| line.call.agent == self.name())
    }

    fn hits(&self) -> impl DoubleEndedIterator<Item = &TraceLine> {
        self.lines().filter(|line| !line.answer.faults.is_empty())
    }

    /// Those of the calls that the fault hit.
    fn retries(&self) -> impl Iterator<Item = &TraceLine> {
        let hit = BTreeSet::from_iter(self.hits().map(|line| line.seq));
        self.lines().filter(move |line| line.retry_of.is_some_and(|earlier| hit.contains(&earlier)))
    }

    pub fn requests_hit(&self) -> u32 {
        let agent = self.run.report.agent_verdicts.iter().find(|agent| agent.name == self.name());
        let calls = agent.map_or(0, |agent| agent.faults) as u32;
        if self.injection.fault.lasts { calls.min(1) } else { calls }
    }

    /// Whether it made any call that the fault was for.
    pub fn has_called(&self) -> bool {
        self.requests_hit() > 0 || self.lines().any(|line| !line.answer.notes.is_empty())
    }

    /// One that came in the run, after the fault had hit it.
    pub fn crash(&self) -> Option<&Crash> {
        let first_hit = self.hits().next()?.began();
        let in_whole_seconds = Time(first_hit.0 / MICROSECONDS * MICROSECONDS);
        let ended = Time::from(self.run.report.finished_at?);
        self.last_crash.as_ref().filter(|crash| (in_whole_seconds..=ended).contains(&crash.at))
    }

    /// The run's report with this agent's checks alone. A check of the user's that had nothing to judge here is left out.
    pub fn report(&self) -> Option<Report> {
        let is_untested = |check: &CheckReport| check.samples == 0 && check.result == Verdict::Inconclusive;
        let may_not_apply = |check: &CheckReport| {
            let mut users = self.options.spec.checks.iter().flatten();
            let is_the_users = users.any(|own| own.rule.kind() == check.kind);
            is_the_users && check.kind != "prometheus" && !self.injection.fault.has_check(&check.kind)
        };
        let mut report = self.run.report.clone();
        // Each hit on a read is decided with its episode. After a write, a repeat might still have come.
        let is_decided = |report: &Report| {
            report.agents.iter().any(|row| row.name == self.name() && row.figures.totals.undecided == 0)
        };
        if self.was_interrupted && !self.injection.call.may_write && is_decided(&report) {
            report.causes.get_or_insert_default().retain(|cause| cause.kind != CauseKind::Aborted);
        }
        report.of_agent(self.name(), |check| !(is_untested(check) && may_not_apply(check)))
    }

    /// `report` is this agent's own.
    pub fn outcome(&self, report: &Report, learned: &LearnedBehaviour) -> RunOutcome {
        if self.requests_hit() == 0 {
            return self.unhit_outcome();
        }
        let totals = &report.overall.totals;
        let has_recovered = totals.unrecovered == 0 && totals.undecided == 0;
        let crash = self.crash();
        let end = match crash {
            Some(crash) if !has_recovered && !self.crashes_anyway => CommandEnd::Crashed(in_words(crash)),
            _ => CommandEnd::Succeeded,
        };
        let evidence = RunEvidence { report, lines: &self.lines_of_note(report), end, verify_failed: false };
        let mut outcome = RunOutcome::of(&evidence, &self.injection.call, learned);
        outcome.finished = if totals.unrecovered > 0 { Some(false) } else { has_recovered.then_some(true) };
        let tokens = tasks::tokens_under_fault(&tasks::whole_tasks(self.run), &self.injection.call);
        outcome.model_tokens = tokens.map(|tokens| tokens.round() as u64);
        if outcome.harm.is_none()
            && let Some(doubt) = self.doubt(has_recovered)
        {
            outcome.verdict = Some(Verdict::Inconclusive);
            outcome.doubt = Some(doubt);
        }
        outcome
    }

    /// An agent's exit cannot be seen from its calls, so what might be a crash or a hang is no pass.
    fn doubt(&self, has_recovered: bool) -> Option<String> {
        if let Some(crash) = self.crash() {
            return Some(format!("{}, which may or may not have been the fault's doing", in_words(crash)));
        }
        if self.was_still_waiting() {
            let waited = self.options.stage_timeout;
            return Some(format!("it was still waiting when the fault ended after {waited}: raise --stage-timeout"));
        }
        let attempts = trial::attempts_hit(&self.injection.fault, &self.options.spec) as usize;
        if self.hits().count() < attempts && self.retries().any(|line| line.answer.is_clean()) {
            return Some("the fault ended while it was still retrying: raise --stage-timeout".into());
        }
        let last_hit = self.hits().next_back()?.seq;
        let has_gone_silent = !has_recovered && self.lines().all(|line| line.seq <= last_hit);
        let was_cut_short = self.run.report.phase == Phase::Aborted;
        (has_gone_silent && !was_cut_short)
            .then(|| "it made no call after the fault, so it may have crashed or hung".into())
    }

    /// Whether the stage ran out with every call that it had hit still held, and none retried.
    fn was_still_waiting(&self) -> bool {
        let report = &self.run.report;
        let (Some(began), Some(stage)) = (report.stage_started_at, report.stages.last()) else { return false };
        let timeout = self.options.stage_timeout.0;
        let ran_out_at = Time::from(began) + timeout;
        let was_held_to_the_end =
            |line: &TraceLine| !line.call.held_by.is_empty() && line.ended() >= ran_out_at.shifted(-MICROSECONDS / 10);
        let has_retried = self.retries().any(|line| line.began() < ran_out_at);
        stage.seconds >= timeout.as_secs_f64() && self.hits().all(was_held_to_the_end) && !has_retried
    }

    fn unhit_outcome(&self) -> RunOutcome {
        let mut remarks = self.lines().flat_map(|line| &line.answer.notes).map(|note| note.remark);
        let Some(remark) = remarks.rfind(|remark| *remark != Remark::NotDue) else {
            return RunOutcome::untried(survey::not_called(&self.injection.call, self.options.stage_timeout), None);
        };
        let why = format!("the fault did not fire, since its calls {}", remark.explain());
        RunOutcome { suits: !NOT_APPLICABLE.contains(&remark), ..RunOutcome::untried(why, None) }
    }

    /// The agent serves other people meanwhile, so only the calls of its first failed case are shown, or else its first hit.
    fn lines_of_note(&self, report: &Report) -> Vec<TraceLine> {
        let case = report.failed_checks().find_map(|check| check.evidence.first());
        let cited = Vec::from_iter(
            self.run.lines.iter().filter(|line| case.is_some_and(|case| case.calls.contains(&line.seq))),
        );
        if cited.iter().any(|line| !line.answer.faults.is_empty()) {
            return cited.into_iter().cloned().collect();
        }
        let first_cited = cited.first().map(|line| line.seq);
        let hit = match first_cited {
            Some(seq) => self.hits().rfind(|line| line.seq < seq),
            None => self.hits().next(),
        };
        hit.into_iter().chain(cited).cloned().collect()
    }
}

fn in_words(Crash { pod, exit_code, .. }: &Crash) -> String {
    format!("pod {pod} exited with {exit_code}")
}
