//! How an episode ends. It is recovered only if the task got done, and once.

use std::sync::Arc;

use mcpfault_crds::matching::Method;
use mcpfault_protocol::{digest::Digest, record::Answer, time::Time};

use super::Requests;
use crate::finding::{EpisodeEnd, Finding, Recovery, Seen, Setback, Shortfall};

impl Requests {
    pub(super) fn succeed(&mut self, seen: &Seen, answer: &Answer, at: Time) {
        let key = seen.request;
        let is_done_twice = self.requests.get(&key).is_some_and(|request| request.is_done_twice_by(&seen.call, answer));
        self.windows.remove(&key);
        self.close(key, |opened| match is_done_twice {
            true => EpisodeEnd::Unrecovered(Shortfall::DoneTwice(seen.seq)),
            false => recovered(Recovery::Retry, opened, seen.seq, at),
        });
    }

    /// Applies a fallback or status call to the requests that it is related to. True if one had an open episode.
    pub(super) fn help_others(&mut self, seen: &Seen, answer: &Answer, at: Time, is_given_up: bool) -> bool {
        if seen.call.method != Method::CallTool {
            return false;
        }
        let is_clean = answer.is_clean() && !is_given_up;
        let mut helped = false;
        for (troubled, how) in self.follow_ups.related(seen, &answer.result_identifiers, is_clean) {
            let key = troubled.request;
            self.note_moving_on(key, seen);
            let Some(request) = self.requests.get(&key) else { continue };
            if request.episode.as_ref().is_none_or(|opened| opened.seen.seq > seen.seq) {
                continue;
            }
            helped = true;
            match how {
                _ if !is_clean => {}
                Recovery::StatusCheck if troubled.call.may_write() => self.recover_if_it_ran(key, how, seen.seq, at),
                _ if request.is_done_twice_by(&seen.call, answer) => {
                    self.end_episode(key, |_| EpisodeEnd::Unrecovered(Shortfall::DoneTwice(seen.seq)));
                }
                _ => self.end_episode(key, |opened| recovered(how, opened, seen.seq, at)),
            }
        }
        helped
    }

    /// An agent that turns to a fallback or status tool has stopped waiting for a held call.
    fn note_moving_on(&mut self, key: Digest, follow_up: &Seen) {
        let Some(request) = self.requests.get_mut(&key) else { return };
        if request.held.first().is_some_and(|held| *held < follow_up.seq) {
            request.unanswered_since = None;
            self.give_up_on_held(key, follow_up.began);
        }
    }

    /// The agent has been told what became of a write, by call `by`.
    pub(super) fn recover_if_it_ran(&mut self, key: Digest, how: Recovery, by: u64, at: Time) {
        let Some(request) = self.requests.get_mut(&key) else { return };
        if request.ran.as_ref().is_some_and(|ran| ran.seq < by || how == Recovery::Retry) {
            self.end_episode(key, |opened| recovered(how, opened, by, at));
        } else if request.fates_pending > 0 {
            request.recovered_if_it_ran.get_or_insert((how, by, at));
        } else if let Some(watched) = request.watched.as_ref().filter(|_| request.ran.is_some()) {
            // It was asked before a late commit, and answered after it.
            self.follow_ups.watch(watched, &[]);
        }
    }

    /// Takes the answer of a held call that the agent had given up on.
    pub(super) fn learn_fate(&mut self, seen: &Arc<Seen>, answer: &Answer, at: Time) {
        let key = seen.request;
        let Some(request) = self.requests.get_mut(&key).filter(|request| request.setback.is_some()) else { return };
        request.fates_pending = request.fates_pending.saturating_sub(1);
        if answer.had_run() {
            request.ran.get_or_insert_with(|| seen.clone());
        }
        let Some((how, by, told)) = request.recovered_if_it_ran.take() else { return };
        // Its window may have passed while this was awaited.
        if !self.windows.contains_key(&key) {
            self.windows.insert(key, at);
        }
        self.recover_if_it_ran(key, how, by, told);
    }

    pub(super) fn committed_late(&mut self, commit: &Arc<Seen>, answer: &Answer) {
        let Some(request) = self.requests.get_mut(&commit.request).filter(|_| answer.had_run()) else { return };
        request.ran.get_or_insert_with(|| commit.clone());
        // A status call that came too early found nothing. The next one counts.
        if let Some(watched) = &request.watched {
            self.follow_ups.watch(watched, &[]);
        }
    }

    pub(super) fn leave_unrecovered(&mut self, key: Digest) {
        let Some(request) = self.requests.get(&key) else { return };
        let kinds = [Recovery::Fallback, Recovery::StatusCheck];
        let is_unrelatable = |watched: &Arc<Seen>| self.follow_ups.is_unrelatable(watched.seq, watched.seq, &kinds);
        let shortfall = match request.possibly_recovered {
            Some(unsettled) => Shortfall::Unsettled(unsettled),
            None if request.watched.as_ref().is_some_and(is_unrelatable) => Shortfall::Unrelatable,
            None => Shortfall::NoCleanAnswer,
        };
        self.close(key, |_| EpisodeEnd::Unrecovered(shortfall));
    }

    pub(super) fn leave_undecided(&mut self, key: Digest, now: Time) {
        self.close(key, |opened| EpisodeEnd::Undecided { open_for: now - opened.seen.began });
    }

    pub(super) fn end_episode(&mut self, key: Digest, end: impl FnOnce(&Setback) -> EpisodeEnd) {
        if let Some(opened) = self.requests.get_mut(&key).and_then(|request| request.episode.take()) {
            let end = end(&opened);
            self.findings.push(Finding::EpisodeEnded(opened, end));
        }
    }
}

fn recovered(how: Recovery, opened: &Setback, by: u64, at: Time) -> EpisodeEnd {
    EpisodeEnd::Recovered { how, by, took: at - opened.seen.began }
}
