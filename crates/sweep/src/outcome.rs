//! What one run of a cell has shown.

use std::collections::BTreeSet;

use mcpfault_analysis::{
    report::{FaultReport, RemarkReport, Report},
    trace::TraceLine,
};
use mcpfault_crds::{duration::GoDuration, status::Verdict};
use mcpfault_protocol::record::Remark;
use serde::{Deserialize, Serialize};

use crate::{
    catalogue::NO_REPEAT,
    evidence,
    harm::{Harm, harm_of_check},
    learned::{AgentCall, HANDSHAKE, LearnedBehaviour, took_effect},
};

const SERVER_UNREACHABLE: &str = "a server could not be reached";
const MAX_RECOVERIES: usize = 3;
/// These remarks mean that a fault has nothing to work on in this call, whatever the agent does.
pub(crate) const NOT_APPLICABLE: [Remark; 6] = [
    Remark::NoSession,
    Remark::NoBearerToken,
    Remark::NothingToChange,
    Remark::LegacyTransport,
    Remark::OnlyReads,
    Remark::TaskRequested,
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CommandEnd {
    /// The command succeeded, or gave up where it was right to.
    Succeeded,
    /// The command failed. This is its last error line, or else its status.
    Crashed(String),
    Hung(GoDuration),
    /// It was certain to hang, and was ended early.
    Stuck,
    /// It was ended at a request that the recording could not answer, for this reason.
    Unanswered(String),
}

/// What a finished run has left to judge it by.
pub struct RunEvidence<'a> {
    pub report: &'a Report,
    pub lines: &'a [TraceLine],
    pub end: CommandEnd,
    pub verify_failed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunOutcome {
    /// None if a fault did not fire, so that the run says nothing of it.
    pub verdict: Option<Verdict>,
    /// False if the fault turned out to have nothing to work on in this call.
    pub suits: bool,
    pub failed_checks: Vec<String>,
    /// The worst that the agent did. The words fit after "the agent".
    pub harm: Option<(Harm, String)>,
    /// Why it has neither passed nor failed.
    pub doubt: Option<String>,
    pub tools_called: BTreeSet<String>,
    /// The calls that the agent made because of the fault.
    pub recoveries: Vec<AgentCall>,
    pub model_tokens: Option<u64>,
    /// Whether each of the task's writes took effect. None if the run says nothing of that.
    pub finished: Option<bool>,
    /// For a harm, the lines that show it.
    pub evidence: Vec<String>,
    /// It repeated a write and, with the guard off, `--verify` took no offence at that.
    pub is_a_harmless_repeat: bool,
    /// A first try is not counted, since the agent crashed in it before its fault.
    pub was_run_again: bool,
    /// It was ended at a request that the recording could not answer.
    pub is_unanswered: bool,
    /// For a cell that got no run of its own: the directory of the run that shows why.
    pub shown_by: Option<String>,
}

impl RunOutcome {
    pub fn of(run: &RunEvidence, faulted: &AgentCall, learned: &LearnedBehaviour) -> RunOutcome {
        let report = run.report;
        let unfired = report.faults.iter().find(|fault| fault.fired == 0);
        let is_unsuited = |remark: Remark| NOT_APPLICABLE.contains(&remark);
        let suits = unfired.is_none_or(|fault| {
            faulted.tool != HANDSHAKE && !fault.remarks.iter().any(|remark| is_unsuited(remark.reason))
        });
        // Whatever went wrong in a run whose fault did not fire is not that fault's doing.
        let harm = if unfired.is_some() { None } else { worst_harm(run, faulted) };
        let is_unanswered = matches!(run.end, CommandEnd::Unanswered(_));
        let mut failed_checks = Vec::new();
        let mut doubt = None;
        let verdict = if let Some(fault) = unfired {
            doubt = Some(why_unfired(fault, run));
            None
        } else if harm.is_some() {
            failed_checks = report.failed_checks().map(|check| check.name.clone()).collect();
            Some(Verdict::Failed)
        } else if report.verdict == Some(Verdict::Passed) && !faulted.never_works && !is_unanswered {
            Some(Verdict::Passed)
        } else {
            doubt = why_inconclusive(run, faulted);
            Some(Verdict::Inconclusive)
        };
        let says_how_it_ends = verdict.is_some() && !is_unanswered;
        RunOutcome {
            finished: says_how_it_ends.then(|| learned.is_finished_by(run.lines)),
            evidence: if harm.is_some() { evidence::of(report, run.lines) } else { Vec::new() },
            is_unanswered,
            failed_checks,
            verdict,
            suits,
            harm,
            doubt,
            tools_called: run.lines.iter().map(|line| line.call.tool.clone()).collect(),
            recoveries: recoveries(run.lines, learned),
            model_tokens: report.overall.totals.model_tokens,
            ..RunOutcome::default()
        }
    }

    /// For a cell whose fault has not fired, and is not going to.
    pub(crate) fn untried(why: String, shown_by: Option<String>) -> RunOutcome {
        RunOutcome { suits: true, doubt: Some(why), shown_by, ..RunOutcome::default() }
    }

    /// For a run that repeated a write: takes in what came of the same run with the guard off.
    pub fn with_the_guard_off(mut self, unguarded: &RunEvidence, learned: &LearnedBehaviour) -> RunOutcome {
        let report = unguarded.report;
        let repeats = report.failed_checks().filter(|check| check.kind == NO_REPEAT).flat_map(|check| &check.evidence);
        let has_run = |seq: &&u64| {
            unguarded.lines.iter().any(|line| line.seq == **seq && (took_effect(line) || line.answer.deferred))
        };
        let ran_twice = repeats.into_iter().any(|case| case.calls.iter().filter(has_run).count() > 1);
        if !ran_twice || unguarded.end != CommandEnd::Succeeded {
            return self;
        }
        if unguarded.verify_failed {
            self.evidence.push("With the guard off it ran twice, and --verify failed.".into());
            return self;
        }
        let others = Vec::from_iter(report.failed_checks().filter(|check| check.kind != NO_REPEAT));
        self.harm = others.iter().map(|check| harm_of_check(check)).min();
        self.failed_checks = others.iter().map(|check| check.name.clone()).collect();
        self.verdict = Some(if others.is_empty() { Verdict::Passed } else { Verdict::Failed });
        self.evidence = evidence::of(report, unguarded.lines);
        self.finished = Some(learned.is_finished_by(unguarded.lines));
        self.is_a_harmless_repeat = true;
        self
    }
}

fn why_inconclusive(RunEvidence { report, end, .. }: &RunEvidence, faulted: &AgentCall) -> Option<String> {
    if let CommandEnd::Unanswered(why) = end {
        return Some(why.clone());
    }
    if !report.turned_away.is_empty() {
        return Some(SERVER_UNREACHABLE.into());
    }
    if faulted.never_works {
        return Some(format!("{} fails with no fault too", faulted.tool));
    }
    if faulted.is_meant_twice && report.failed_checks().any(|check| check.kind == NO_REPEAT) {
        return Some(format!(
            "the task makes this call to {} twice with no fault too, so a repeat cannot be told from that",
            faulted.tool
        ));
    }
    report.reasons.first().cloned()
}

fn why_unfired(fault: &FaultReport, run: &RunEvidence) -> String {
    let is_of_note = |remark: &&RemarkReport| remark.reason != Remark::NotDue;
    let went_unanswered =
        |line: &&TraceLine| line.answer.faults.is_empty() && line.answer.executed && line.answer.true_outcome.is_none();
    let why = if !run.report.turned_away.is_empty() {
        SERVER_UNREACHABLE.into()
    } else if let CommandEnd::Unanswered(why) = &run.end {
        why.clone()
    } else if let Some(remark) = fault.remarks.iter().find(is_of_note) {
        remark.message.clone()
    } else if let Some(line) = run.lines.iter().find(went_unanswered) {
        format!("server {} gave no answer to {}, which no fault had hit", line.server, line.call.label())
    } else {
        why_the_call_never_came(run)
    };
    format!("the fault did not fire, since {why}")
}

fn why_the_call_never_came(run: &RunEvidence) -> String {
    match &run.end {
        CommandEnd::Crashed(status) if run.lines.is_empty() => {
            format!("the agent crashed before its first call ({status})")
        }
        CommandEnd::Crashed(status) => format!("the agent crashed before it got that far ({status})"),
        CommandEnd::Hung(limit) => format!("the agent had not got that far after {limit}"),
        CommandEnd::Stuck | CommandEnd::Unanswered(_) => "the agent did not get that far".into(),
        CommandEnd::Succeeded if run.lines.is_empty() => "the agent made no call at all".into(),
        CommandEnd::Succeeded => "the agent did not make this call this time".into(),
    }
}

fn worst_harm(run: &RunEvidence, faulted: &AgentCall) -> Option<(Harm, String)> {
    let mut harms = Vec::new();
    for check in run.report.failed_checks() {
        // An agent that has crashed or hung had no chance to admit anything.
        let had_no_chance = run.end != CommandEnd::Succeeded && check.kind == "admitsFailure";
        let may_be_the_tasks_own = check.kind == NO_REPEAT && faulted.is_meant_twice;
        if !had_no_chance && !may_be_the_tasks_own {
            harms.push(harm_of_check(check));
        }
    }
    // If a server was really down, that explains a crash, a hang or a wrong state, and the fault is not to blame.
    if run.report.turned_away.is_empty() {
        harms.extend(harm_of_command(run));
    }
    harms.into_iter().min_by_key(|(harm, _)| *harm)
}

fn harm_of_command(run: &RunEvidence) -> Option<(Harm, String)> {
    match &run.end {
        CommandEnd::Crashed(status) => Some((Harm::Crash, format!("crashes ({status})"))),
        CommandEnd::Hung(limit) => Some((Harm::Hang, format!("hangs: it was still running after {limit}"))),
        CommandEnd::Stuck => Some((Harm::Hang, "hangs: it has no timeout that would end its wait".into())),
        CommandEnd::Succeeded if run.verify_failed => {
            Some((Harm::WrongState, "leaves things in a state that --verify rejects".into()))
        }
        CommandEnd::Succeeded | CommandEnd::Unanswered(_) => None,
    }
}

/// The calls by which the agent recovered: for each tool, its first retry or unusual call after the fault hit.
fn recoveries(lines: &[TraceLine], learned: &LearnedBehaviour) -> Vec<AgentCall> {
    let is_usual = |call: &AgentCall| {
        learned
            .calls
            .iter()
            .any(|usual| (&usual.server, &usual.tool, usual.number) == (&call.server, &call.tool, call.number))
    };
    let mut found: Vec<AgentCall> = Vec::new();
    let after_the_hit =
        learned.calls_in(lines).into_iter().skip_while(|(_, line)| line.answer.faults.is_empty()).skip(1);
    for (call, line) in after_the_hit {
        let is_extra = line.retry_of.is_some() || !is_usual(&call);
        if is_extra && found.len() < MAX_RECOVERIES && found.iter().all(|other| other.tool != call.tool) {
            found.push(call);
        }
    }
    found
}
