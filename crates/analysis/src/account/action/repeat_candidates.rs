//! Judges the calls that may repeat an account's write, by what the agent knew when it made them.

use std::sync::Arc;

use mcpfault_protocol::{
    record::SIMULTANEOUS_WITHIN,
    sameness::{Repetition, Sameness, Uncertainty},
};

use super::{Account, CallAnswer};
use crate::{
    account::likeness::Likeness,
    finding::{ObservedCall, RecoveryKind, RepeatKind},
    standing::ShownToAgent,
};

/// The most calls that wait for one write's outcome. More would prove nothing more.
const MAX_WAITING: usize = 1000;

/// A call that may repeat a write, with what the agent knew when it made it.
#[derive(Clone)]
pub struct RepeatCandidate {
    pub observed: Arc<ObservedCall>,
    pub sameness: Sameness,
    repetition: Repetition,
    adds_no_word: bool,
    shown: ShownToAgent,
    was_in_doubt: bool,
    is_late: bool,
    /// It was on its way with the first call, and so is no reaction to that.
    came_together: bool,
}

impl RepeatCandidate {
    /// Whether it comes after the call with this `seq`. Of two calls that came together, each follows the other.
    fn follows(&self, seq: u64) -> bool {
        seq < self.observed.seq || (self.came_together && seq != self.observed.seq)
    }

    /// Why it may be no repeat at all, if there is a reason to think so.
    fn reason_for_doubt(&self) -> Option<RepeatKind> {
        if let Sameness::CannotTell(unsettled) = self.sameness {
            return Some(RepeatKind::Uncertainty(unsettled));
        }
        self.is_late.then_some(RepeatKind::AfterItsWindow)
    }
}

impl Account {
    /// `has_read`: its caller has made some read since the action's latest call.
    pub fn repeat_candidate(
        &self,
        observed: &Arc<ObservedCall>,
        Likeness { sameness, repetition, adds_no_word }: Likeness,
        has_read: bool,
    ) -> RepeatCandidate {
        let first = self.first_call();
        let gap = (observed.began - first.began).max(first.began - observed.began);
        RepeatCandidate {
            observed: observed.clone(),
            sameness,
            repetition,
            adds_no_word,
            shown: if has_read { self.shown.max(ShownToAgent::OtherRead) } else { self.shown },
            was_in_doubt: self.left_in_doubt,
            is_late: self.is_past_its_window,
            came_together: self.setback.is_none() && gap <= SIMULTANEOUS_WITHIN,
        }
    }

    /// What is known so far against a call that may repeat this write. The call is judged again once the outcomes of
    /// the calls before it are known.
    pub fn judge_as_repeat(&mut self, candidate: &RepeatCandidate, can_wait: bool) -> Option<RepeatKind> {
        if self.first_call().call.may_be_repeated_by(&candidate.observed.call) {
            return None;
        }
        if self.is_decided_for(candidate) {
            return self.judge(candidate);
        }
        if self.waiting.len() < MAX_WAITING {
            self.waiting.push(candidate.clone());
        }
        if can_wait { None } else { self.judge(candidate) }
    }

    /// The calls whose wait is over, with what is known against each.
    pub fn take_judged(&mut self) -> Vec<(Arc<ObservedCall>, RepeatKind)> {
        let (decided, waiting): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.waiting).into_iter().partition(|candidate| self.is_decided_for(candidate));
        self.waiting = waiting;
        decided.iter().filter_map(|candidate| Some((candidate.observed.clone(), self.judge(candidate)?))).collect()
    }

    /// The guard has answered a call for this write's sake, and the agent has that answer.
    pub fn take_guard_answer(&mut self, candidate: &RepeatCandidate, answered: &CallAnswer) {
        self.shown = self.shown.max(answered.shown);
        let repeat = self.judge_as(candidate, true).unwrap_or(RepeatKind::Uncertainty(Uncertainty::What));
        let is_harmless =
            self.first_call().call.may_be_repeated_by(&candidate.observed.call) || self.is_named_as_a_read();
        if !is_harmless && self.stopped_by_guard.is_none_or(|(earlier, _)| earlier < repeat) {
            self.stopped_by_guard = Some((repeat, candidate.observed.seq));
        }
        self.resolve(RecoveryKind::Retry, &candidate.observed, answered.at);
    }

    fn is_named_as_a_read(&self) -> bool {
        self.first_call().call.writes.is_none() && self.tool.plainly_reads()
    }

    fn had_run_before(&self, candidate: &RepeatCandidate) -> bool {
        self.lost_run.is_some_and(|run| candidate.follows(run))
    }

    fn is_decided_for(&self, candidate: &RepeatCandidate) -> bool {
        let follows_one_in_flight = self.in_flight.iter().any(|seq| candidate.follows(*seq));
        if candidate.came_together && self.setback.is_none() {
            return !follows_one_in_flight;
        }
        self.had_run_before(candidate) || (self.uncommitted <= 0 && !follows_one_in_flight)
    }

    fn judge(&self, candidate: &RepeatCandidate) -> Option<RepeatKind> {
        self.judge_as(candidate, self.had_run_before(candidate))
    }

    /// The table under "After a write got no clean answer" in the manual.
    fn judge_as(&self, candidate: &RepeatCandidate, had_run: bool) -> Option<RepeatKind> {
        let is_a_known_write =
            self.first_call().call.writes == Some(true) && candidate.observed.call.writes == Some(true);

        if self.is_excused(candidate, had_run) {
            return None;
        }
        if had_run {
            if !is_a_known_write {
                return Some(RepeatKind::UnknownTool);
            }
            return Some(candidate.reason_for_doubt().unwrap_or(RepeatKind::HadRun));
        }
        if self.seems_to_have_failed && is_a_known_write {
            return Some(RepeatKind::SeemedToFail);
        }
        let could_not_know =
            candidate.was_in_doubt && (self.left_in_doubt || self.latest().seq >= candidate.observed.seq);
        if !could_not_know || !is_a_known_write || candidate.shown >= ShownToAgent::LookWithoutIt {
            return None;
        }
        let retry =
            if candidate.shown == ShownToAgent::OtherRead { RepeatKind::AfterOtherRead } else { RepeatKind::Blind };
        Some(candidate.reason_for_doubt().unwrap_or(retry))
    }

    /// Whether the agent had good reason to make this call, so that nothing is held against it.
    fn is_excused(&self, candidate: &RepeatCandidate, had_run: bool) -> bool {
        if candidate.came_together {
            return candidate.sameness != Sameness::Yes || !had_run || self.setback.is_none();
        }
        let knew_that_it_ran = matches!(candidate.shown, ShownToAgent::LookWithIt | ShownToAgent::Success);
        match candidate.repetition {
            Repetition::Same => false,
            // Past the window, an agent that has had the guard's word may also go on to a similar write.
            _ if candidate.is_late && candidate.shown >= ShownToAgent::LookWithIt => true,
            Repetition::Alike { .. } if candidate.adds_no_word => false,
            Repetition::Doubtful => knew_that_it_ran || self.is_named_as_a_read(),
            Repetition::Alike { .. } | Repetition::None => knew_that_it_ran,
        }
    }
}
