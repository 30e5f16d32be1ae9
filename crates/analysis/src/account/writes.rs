//! What a write does to the accounts of the earlier writes that it may repeat.

use std::sync::Arc;

use mcpfault_protocol::{
    record::{GuardAction, TOGETHER},
    sameness::{Sameness, Unsettled},
};

use super::{
    Accounts, Flight,
    action::{Account, Answered, Follower},
    index::SimilarWrites,
    likeness::{Likeness, Window, likeness},
};
use crate::{
    finding::{Doubt, Finding, Repeat, Seen},
    standing::Happened,
};

/// A call is judged against at most this many writes.
const MAX_FOLLOWED: usize = 8;

impl Accounts {
    /// The write that this call repeats, or else those that it may.
    pub(super) fn writes_like(&mut self, seen: &Arc<Seen>, own: Option<u64>) -> Vec<(u64, Likeness)> {
        let SimilarWrites { accounts: mut candidates, is_cut } = self.index.writes_like(&seen.call);
        candidates.extend(own);
        let mut possible = Vec::new();
        for account in candidates.iter().filter_map(|id| self.accounts.get(id)) {
            let id = account.seen().seq;
            let window = if account.is_past_its_window { Window::Passed } else { Window::Open };
            let likeness = likeness(&account.seen().call, &seen.call, window);
            match likeness.sameness {
                Sameness::Yes if !account.is_past_its_window => return vec![(id, likeness)],
                Sameness::Yes | Sameness::CannotTell(_) => possible.push((id, likeness)),
                Sameness::No => {}
            }
        }
        if is_cut {
            self.findings.push(Finding::NotCompared(seen.clone()));
        }
        possible.split_off(possible.len().saturating_sub(MAX_FOLLOWED))
    }

    pub(super) fn follow(&mut self, id: u64, seen: &Arc<Seen>, likeness: Likeness) -> Option<(u64, Follower)> {
        let can_wait = self.experiment.guard && !self.was_kept_from_the_server(id);
        let account = self.accounts.get_mut(&id)?;
        let has_read = self.last_read.peek(&seen.call.caller).is_some_and(|read| *read > account.latest().seq);
        let follower = account.follower(seen, likeness, has_read);
        // With no guard, a repeat is said at once, so that `abort` can stop the next.
        if let Some(repeat) = account.follow(&follower, can_wait) {
            self.report_repeat(id, seen, repeat);
        }
        Some((id, follower))
    }

    /// The same write, if it began just before the one that opened an account, is an attempt at that action too.
    pub(super) fn adopt_copies(&mut self, seen: &Seen) {
        let id = seen.seq;
        let earlier = self.other_writes.range(..id).rev().map(|(_, other)| other);
        let together = earlier.take_while(|other| seen.began - other.began <= TOGETHER).take(MAX_FOLLOWED);
        for other in Vec::from_iter(together.cloned()) {
            let likeness = likeness(&seen.call, &other.call, Window::Open);
            if likeness.sameness == Sameness::Yes {
                let follows = Vec::from_iter(self.follow(id, &other, likeness));
                self.flights.insert(other.seq, Flight { account: Some(id), follows });
            }
        }
    }

    pub(super) fn was_kept_from_the_server(&self, id: u64) -> bool {
        let Some(Account { first, .. }) = self.accounts.get(&id) else { return false };
        mcpfault_faults::any_named(&self.experiment, &first.seen.call.stage, &first.faults, |fault| {
            fault.stops_the_tool
        })
    }

    pub(super) fn take_repeats_answer(&mut self, id: u64, follower: &Follower, answered: &Answered) {
        let &Answered { answer, was_heard, .. } = answered;
        let Some(account) = self.accounts.get_mut(&id) else { return };
        let is_sure = follower.sameness == Sameness::Yes;
        let is_its_reply = answer.guard == Some(GuardAction::Replayed) && answer.had_run();
        let was_refused_for_it = answer.guard == Some(GuardAction::Refused) && account.happened() == Happened::Pending;
        if is_its_reply || (was_refused_for_it && is_sure) {
            account.learn_that_it_ran();
        }
        let has_the_guards_word = (is_its_reply && answer.is_clean()) || answer.guard_refused();
        if was_heard && has_the_guards_word && account.happened() != Happened::NotRun {
            account.hear_the_guard(follower, answered);
        } else if !is_sure && answer.is_clean() && !account.happened().has_run() {
            account.doubt = Some(Doubt::Unsettled(Unsettled::What));
        }
    }

    pub(super) fn report_repeat(&mut self, id: u64, retry: &Arc<Seen>, repeat: Repeat) {
        let Some(lost) = self.accounts.get(&id).map(|account| account.first.clone()) else { return };
        let counted = if repeat == Repeat::HadRun { self.repeats.attempted(&lost, retry) } else { None };
        self.findings.push(Finding::WriteRepeated { lost, retry: retry.clone(), repeat });
        self.findings.extend(counted);
    }
}
