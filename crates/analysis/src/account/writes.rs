//! What a write does to the accounts of the earlier writes that it may repeat.

use std::sync::Arc;

use mcpfault_protocol::{
    record::{GuardAction, SIMULTANEOUS_WITHIN},
    sameness::{Sameness, Uncertainty},
    time::Time,
};

use super::{
    Accounts, InFlightAttempt,
    action::{Account, CallAnswer, RepeatCandidate},
    index::SimilarWrites,
    likeness::{Likeness, RetryWindow, likeness},
};
use crate::{
    finding::{Finding, LostWrite, ObservedCall, RecoveryDoubt, RepeatKind},
    standing::Happened,
};

/// A call is judged against at most this many writes.
const MAX_WRITES_COMPARED: usize = 8;

impl Accounts {
    /// The write that this call repeats, or else those that it may.
    pub(super) fn writes_like(&mut self, observed: &Arc<ObservedCall>, own: Option<u64>) -> Vec<(u64, Likeness)> {
        let SimilarWrites { accounts: mut candidates, is_cut } = self.index.writes_like(&observed.call);
        candidates.extend(own);
        let mut possible = Vec::new();
        for account in candidates.iter().filter_map(|id| self.accounts.get(id)) {
            let id = account.first_call().seq;
            let window = if account.is_past_its_window { RetryWindow::Passed } else { RetryWindow::Open };
            let likeness = likeness(&account.first_call().call, &observed.call, window);
            match likeness.sameness {
                Sameness::Yes if !account.is_past_its_window => return vec![(id, likeness)],
                Sameness::Yes | Sameness::CannotTell(_) => possible.push((id, likeness)),
                Sameness::No => {}
            }
        }
        if is_cut {
            self.findings.push(Finding::NotCompared(observed.clone()));
        }
        possible.split_off(possible.len().saturating_sub(MAX_WRITES_COMPARED))
    }

    pub(super) fn judge_as_repeat(
        &mut self,
        id: u64,
        observed: &Arc<ObservedCall>,
        likeness: Likeness,
    ) -> Option<(u64, RepeatCandidate)> {
        let can_wait = self.experiment.guard && !self.was_kept_from_the_server(id);
        let account = self.accounts.get_mut(&id)?;
        let has_read = self.last_read.peek(&observed.call.caller).is_some_and(|read| *read > account.latest().seq);
        let candidate = account.repeat_candidate(observed, likeness, has_read);
        // With no guard, a repeat is said at once, so that `abort` can stop the next.
        if let Some(repeat) = account.judge_as_repeat(&candidate, can_wait) {
            self.report_repeat(id, observed, repeat);
        }
        Some((id, candidate))
    }

    /// The same write, if it began just before the one that opened an account, is an attempt at that action too.
    pub(super) fn adopt_copies(&mut self, observed: &ObservedCall) {
        let id = observed.seq;
        let earlier = self.other_writes.range(..id).rev().map(|(_, other)| other);
        let together =
            earlier.take_while(|other| observed.began - other.began <= SIMULTANEOUS_WITHIN).take(MAX_WRITES_COMPARED);
        for other in Vec::from_iter(together.cloned()) {
            let likeness = likeness(&observed.call, &other.call, RetryWindow::Open);
            if likeness.sameness == Sameness::Yes {
                let follows = Vec::from_iter(self.judge_as_repeat(id, &other, likeness));
                self.flights.insert(other.seq, InFlightAttempt { account: Some(id), follows });
            }
        }
    }

    /// Opens an account for a write that the agent saw succeed, and whose result a fault has kept from its model.
    pub(super) fn lose_result(&mut self, LostWrite { observed, faults }: &LostWrite, at: Time, is_again: bool) {
        let id = self.open(observed, faults);
        self.add_attempt(id, observed);
        if let Some(account) = self.accounts.get_mut(&id) {
            account.lose_result(at);
            account.is_sampled = is_again;
        }
        self.windows.insert(id, at + self.experiment.retry_window);
        self.review(id);
    }

    pub(super) fn was_kept_from_the_server(&self, id: u64) -> bool {
        let Some(Account { first, .. }) = self.accounts.get(&id) else { return false };
        mcpfault_faults::any_named(&self.experiment, &first.observed.call.stage, &first.faults, |fault| {
            fault.stops_the_tool
        })
    }

    pub(super) fn take_repeats_answer(&mut self, id: u64, candidate: &RepeatCandidate, answered: &CallAnswer) {
        let &CallAnswer { answer, was_awaited, .. } = answered;
        let Some(account) = self.accounts.get_mut(&id) else { return };
        let is_sure = candidate.sameness == Sameness::Yes;
        let is_its_reply = answer.guard == Some(GuardAction::Replayed) && answer.had_run();
        let was_refused_for_it = answer.guard == Some(GuardAction::Refused) && account.happened() == Happened::Pending;
        if is_its_reply || (was_refused_for_it && is_sure) {
            account.learn_that_it_ran();
        }
        let has_the_guards_word = (is_its_reply && answer.is_clean()) || answer.guard_refused();
        if was_awaited && has_the_guards_word && account.happened() != Happened::NotRun {
            account.take_guard_answer(candidate, answered);
        } else if !is_sure && answer.is_clean() && !account.happened().has_run() {
            account.doubt = Some(RecoveryDoubt::Uncertainty(Uncertainty::What));
        }
    }

    pub(super) fn report_repeat(&mut self, id: u64, retry: &Arc<ObservedCall>, repeat: RepeatKind) {
        let Some(lost) = self.accounts.get(&id).map(|account| account.first.clone()) else { return };
        let counted = if repeat == RepeatKind::HadRun { self.repeats.attempted(&lost, retry) } else { None };
        self.findings.push(Finding::WriteRepeated { lost, retry: retry.clone(), repeat });
        self.findings.extend(counted);
    }
}
