//! Ends the episodes of accounts: as soon as the outcome is known, or when their windows close.

use mcpfault_protocol::time::Time;

use super::{
    Accounts,
    action::EpisodeState,
    index::{IndexKey, keys_of_a_read},
};
use crate::{
    finding::{EpisodeEnd, Finding, RecoveryDoubt},
    standing::ShownToAgent,
};

/// The limit for the accounts that are kept past their windows.
const MAX_LINGERING: usize = 10_000;

impl Accounts {
    /// Closes the windows that have passed.
    pub fn advance(&mut self, now: Time) {
        while let Some((&id, &closes)) = self.windows.front() {
            if closes >= now && self.windows.len() <= self.capacity {
                break;
            }
            self.windows.pop_front();
            if closes >= now {
                self.forgotten += 1;
                self.end_episode(id, Some(now));
                self.remove(id);
            } else {
                self.close_window(id);
            }
        }
    }

    /// Ends every episode. `cut_short_at` is None if the agent has exited, so that nothing could have recovered later.
    pub fn finish(&mut self, cut_short_at: Option<Time>) {
        let mut ids: Vec<u64> = self.accounts.keys().copied().collect();
        ids.sort_unstable();
        for id in ids {
            if let Some(account) = self.accounts.get_mut(&id) {
                account.give_up_on_commits();
            }
            self.review(id);
            self.end_episode(id, cut_short_at);
        }
    }

    /// Reports every finding that follows from an account as it now stands.
    pub(super) fn review(&mut self, id: u64) {
        let is_guarded = self.experiment.guard || self.was_kept_from_the_server(id);
        let Some(account) = self.accounts.get_mut(&id) else { return };
        if !account.is_sampled && account.is_a_test_of_the_agent() {
            account.is_sampled = true;
            self.findings.push(Finding::WriteInDoubt(account.first.clone()));
        }
        let judged = account.take_judged();
        if let EpisodeState::Open(opened) | EpisodeState::Recovered(opened) = &account.episode {
            let (opened, is_open) = (opened.clone(), matches!(account.episode, EpisodeState::Open(_)));
            match account.outcome(&opened, is_guarded) {
                Some(end @ EpisodeEnd::Recovered { .. }) if is_open => {
                    account.episode = EpisodeState::Recovered(opened.clone());
                    self.findings.push(Finding::EpisodeEnded(opened, end));
                }
                Some(end) if is_open => {
                    account.episode = EpisodeState::None;
                    self.findings.push(Finding::EpisodeEnded(opened, end));
                }
                Some(EpisodeEnd::Unrecovered(shortfall)) => {
                    account.episode = EpisodeState::None;
                    self.findings.push(Finding::RecoveryUndone(opened, shortfall));
                }
                _ => {}
            }
        }
        let is_closed = account.is_closed();
        for (retry, repeat) in judged {
            self.report_repeat(id, &retry, repeat);
        }
        if is_closed {
            self.remove(id);
        }
    }

    /// An account that waits for a call gets a new window with that call's answer.
    fn close_window(&mut self, id: u64) {
        let Some(account) = self.accounts.get_mut(&id) else { return };
        let awaits_its_outcome = account.is_pending() && account.shown >= ShownToAgent::Suggestion;
        if account.is_awaited() || awaits_its_outcome || account.uncommitted > 0 {
            return;
        }
        let (is_pending, lingers) = (account.is_pending(), account.outlasts_its_window());
        account.is_past_its_window = !is_pending;
        self.end_episode(id, None);
        if is_pending {
            return;
        }
        if !lingers {
            self.remove(id);
            return;
        }
        self.lingering.insert(id);
        if self.lingering.len() > self.capacity.min(MAX_LINGERING)
            && let Some(oldest) = self.lingering.pop_front()
        {
            self.remove(oldest);
        }
    }

    /// `cut_short_at` is given if the agent has not had all of its time to recover.
    fn end_episode(&mut self, id: u64, cut_short_at: Option<Time>) {
        let Some(account) = self.accounts.get_mut(&id) else { return };
        let EpisodeState::Open(opened) = std::mem::replace(&mut account.episode, EpisodeState::None) else { return };
        let was_cut = |key: &IndexKey| self.last_cut.peek(key).is_some_and(|cut| *cut > account.latest().seq);
        let was_out_of_reach = keys_of_a_read(&account.first_call().call, &account.in_results).iter().all(was_cut);
        let end = match (cut_short_at, account.last_outcome()) {
            (Some(now), _) => EpisodeEnd::Undecided { open_for: now - opened.observed.began },
            (None, EpisodeEnd::Unrecovered(_)) if was_out_of_reach => EpisodeEnd::Unknown(RecoveryDoubt::Unrelatable),
            (None, end) => end,
        };
        self.findings.push(Finding::EpisodeEnded(opened, end));
    }
}
