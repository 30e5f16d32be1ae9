//! One account of each action that met trouble: what happened to it, and what its agent was shown.
//!
//! Recovery, the check on repeats and the checks on replies all read these accounts. They reach the first two as findings, and
//! the third as the standings that come with each answered call.

mod action;
mod episodes;
mod index;
mod likeness;
mod reads;
mod repeat_counter;
mod writes;

use std::{collections::BTreeMap, sync::Arc};

use hashlink::{LinkedHashMap, LinkedHashSet, LruCache};
use mcpfault_crds::experiment::Experiment;
use mcpfault_protocol::{digest::Digest, record::Answer, sameness::Sameness, time::Time};
use rustc_hash::FxHashMap;

use self::{
    action::{Account, CallAnswer, EpisodeState, RepeatCandidate},
    index::{AccountIndex, IndexKey, keys_of_a_read},
    repeat_counter::RepeatCounter,
};
use crate::{
    finding::{AccountUpdate, Finding, ObservedCall, RecoveryDoubt, Setback},
    standing::ShownToAgent,
};

/// The most that are open at once. Past it the oldest is forgotten.
const MAX_ACCOUNTS: usize = 50_000;
/// An account can be found by this many wordings of its request, and by this many values in its results.
const MAX_REQUESTS: usize = 32;
const MAX_VALUES: usize = 256;

/// Every account that is open, and the indexes by which later calls find them.
pub struct Accounts {
    experiment: Arc<Experiment>,
    /// By the `seq` of each one's first call.
    accounts: FxHashMap<u64, Account>,
    by_request: FxHashMap<Digest, u64>,
    index: AccountIndex,
    /// In the order in which they close.
    windows: LinkedHashMap<u64, Time>,
    /// Those that are kept past their windows, oldest first.
    lingering: LinkedHashSet<u64>,
    flights: FxHashMap<u64, InFlightAttempt>,
    /// The writes in flight that have no account.
    other_writes: BTreeMap<u64, Arc<ObservedCall>>,
    /// The `seq` of each caller's last clean read, and of the last search under each key that left accounts out.
    last_read: LruCache<Digest, u64>,
    last_cut: LruCache<IndexKey, u64>,
    repeats: RepeatCounter,
    pub findings: Vec<Finding>,
    /// The requests whose held calls the agent has stopped waiting for, as its next call shows, each with that call's start.
    pub moved_on: Vec<(Digest, Time)>,
    pub forgotten: u64,
    pub capacity: usize,
}

/// A call in flight that bears on an account.
#[derive(Default)]
struct InFlightAttempt {
    /// The action that it is an attempt at.
    account: Option<u64>,
    /// The writes that it may repeat.
    follows: Vec<(u64, RepeatCandidate)>,
}

impl Accounts {
    pub fn new(experiment: Arc<Experiment>) -> Accounts {
        Accounts {
            experiment,
            accounts: FxHashMap::default(),
            by_request: FxHashMap::default(),
            index: AccountIndex::default(),
            windows: LinkedHashMap::new(),
            lingering: LinkedHashSet::new(),
            flights: FxHashMap::default(),
            other_writes: BTreeMap::new(),
            last_read: LruCache::new(MAX_ACCOUNTS),
            last_cut: LruCache::new(MAX_ACCOUNTS),
            repeats: RepeatCounter::default(),
            findings: Vec::new(),
            moved_on: Vec::new(),
            forgotten: 0,
            capacity: MAX_ACCOUNTS,
        }
    }

    /// An answered call gets the standings of the accounts that it has changed.
    pub fn observe(&mut self, finding: &mut Finding) {
        match finding {
            Finding::Began(observed) => self.begin(observed),
            Finding::Setback { setback, .. } => self.fail(setback),
            Finding::PossiblyRecovered { request, unsettled } => {
                if let Some(account) = self.by_request.get(request).and_then(|id| self.accounts.get_mut(id)) {
                    account.doubt = Some(RecoveryDoubt::Uncertainty(*unsettled));
                }
            }
            Finding::Answered { observed, answer, at, was_awaited, is_follow_up, account_update } => {
                *is_follow_up |= self.answer(observed, answer, *was_awaited, *at, account_update);
            }
            Finding::UncountedRead { observed, answer, at, account_update } => {
                // No fault holds an uncounted read, so its agent was still waiting for the answer.
                let was_awaited = true;
                self.answer(observed, answer, was_awaited, *at, account_update);
            }
            Finding::LateCommit { observed, answer, account_update } => self.commit(observed, answer, account_update),
            Finding::ResultLost { write, at, is_again } => self.lose_result(write, *at, *is_again),
            Finding::ResultResent(seq) => self.remove(*seq),
            _ => {}
        }
    }

    fn begin(&mut self, observed: &Arc<ObservedCall>) {
        let call = &observed.call;
        let mut flight =
            InFlightAttempt { account: self.by_request.get(&observed.request).copied(), follows: Vec::new() };
        if call.may_write() && !call.resumed && !self.accounts.is_empty() {
            for (id, likeness) in self.writes_like(observed, flight.account) {
                flight.follows.extend(self.judge_as_repeat(id, observed, likeness));
                if likeness.sameness == Sameness::Yes {
                    flight.account = Some(id);
                }
            }
        }
        // Past its window, the same call is a new action.
        flight.account = flight.account.filter(|id| !self.lingering.contains(id));
        let faults = if call.held_by.is_empty() { &call.lost_to } else { &call.held_by };
        if flight.account.is_none() && !faults.is_empty() {
            flight.account = Some(self.open(observed, faults));
        }
        if let Some(id) = flight.account {
            self.add_attempt(id, observed);
        } else if call.writes == Some(true) {
            self.other_writes.insert(observed.seq, observed.clone());
        }
        if flight.account.is_some() || !flight.follows.is_empty() {
            self.flights.insert(observed.seq, flight);
        }
    }

    fn open(&mut self, observed: &Arc<ObservedCall>, faults: &[String]) -> u64 {
        let id = observed.seq;
        let mut account = Account::new(observed, faults);
        account.in_flight.insert(id);
        self.accounts.insert(id, account);
        if !observed.call.may_write() {
            return id;
        }
        self.index.add_write(id, &observed.call);
        self.adopt_copies(observed);
        id
    }

    fn add_attempt(&mut self, id: u64, observed: &ObservedCall) {
        let Some(account) = self.accounts.get_mut(&id) else { return };
        account.in_flight.insert(observed.seq);
        for request in [observed.request, observed.call.request] {
            if account.requests.len() < MAX_REQUESTS && !account.requests.contains(&request) {
                account.requests.push(request);
                self.by_request.insert(request, id);
            }
        }
        self.await_reads(id, &[]);
    }

    /// Files the account so that later reads find it, until one of them is a look.
    fn await_reads(&mut self, id: u64, in_result: &[Digest]) {
        let Some(account) = self.accounts.get_mut(&id) else { return };
        let first = account.first_call().clone();
        let tool_spec = self.experiment.tool(&first.origin.server, &first.call.tool);
        let has_related_tools =
            tool_spec.is_some_and(|tool_spec| tool_spec.fallbacks.is_some() || tool_spec.status_tools.is_some());
        if !account.is_a_write() && !has_related_tools {
            return;
        }
        for value in in_result {
            if account.in_results.len() < MAX_VALUES && !account.in_results.contains(value) {
                account.in_results.push(*value);
            }
        }
        self.index.add(id, keys_of_a_read(&first.call, &account.in_results));
    }

    fn fail(&mut self, setback: &Arc<Setback>) {
        let observed = &setback.observed;
        let known = self.flights.get(&observed.seq).and_then(|flight| flight.account);
        let known = known.or_else(|| self.by_request.get(&observed.request).copied());
        let id = match known.filter(|id| self.accounts.contains_key(id) && !self.lingering.contains(id)) {
            Some(id) => id,
            // The guard's refusal is news of another action, and a read's own failure is nothing to recover from.
            None if setback.refused_by_guard || (observed.call.seems_to_read() && !setback.opens_an_episode) => return,
            None => self.open(observed, &setback.faults),
        };
        self.flights.entry(observed.seq).or_default().account = Some(id);
        self.add_attempt(id, observed);
        let Some(account) = self.accounts.get_mut(&id) else { return };
        account.fail(setback);
        if setback.opens_an_episode && !matches!(account.episode, EpisodeState::Open(_)) {
            account.episode = EpisodeState::Open(setback.clone());
            self.findings.push(Finding::EpisodeOpened(setback.clone()));
        }
        self.windows.insert(id, setback.at + self.experiment.retry_window);
        // A setback that was not inferred is followed at once by its answer, which brings the review.
        if setback.inferred {
            self.review(id);
        }
    }

    /// True if the call was made for the sake of another action.
    fn answer(
        &mut self,
        observed: &Arc<ObservedCall>,
        answer: &Answer,
        was_awaited: bool,
        at: Time,
        account_update: &mut AccountUpdate,
    ) -> bool {
        self.other_writes.remove(&observed.seq);
        if self.accounts.is_empty() && self.flights.is_empty() && answer.guard.is_none() {
            return false;
        }
        let InFlightAttempt { account: own, follows } = self.flights.remove(&observed.seq).unwrap_or_default();
        if !follows.is_empty() {
            self.findings.extend(self.repeats.answered(observed, answer));
        } else if answer.guard_refused() {
            self.findings.push(Finding::RefusalUnexplained(observed.clone()));
        }
        let answered = CallAnswer {
            observed,
            answer,
            shown: ShownToAgent::by(&observed.call, answer, &self.experiment),
            was_awaited,
            at,
        };
        let mut changed = Vec::from_iter(own);
        for (id, candidate) in &follows {
            self.take_repeats_answer(*id, candidate, &answered);
            changed.push(*id);
        }
        if let Some(id) = own
            && let Some(account) = self.accounts.get_mut(&id)
        {
            account.answer(&answered);
            account_update.attempt_at = Some(id);
            self.await_reads(id, &answer.result_identifiers);
            // Its window may have passed while this call was awaited.
            if !self.windows.contains_key(&id) {
                self.windows.insert(id, at + self.experiment.retry_window);
            }
        }
        let effect = self.take_read(&answered, own);
        changed.extend(effect.changed);
        self.account_for(changed, account_update);
        effect.is_follow_up
    }

    fn commit(&mut self, commit: &ObservedCall, answer: &Answer, account_update: &mut AccountUpdate) {
        let Some(id) = self.by_request.get(&commit.call.request).copied() else { return };
        if let Some(account) = self.accounts.get_mut(&id) {
            account.commit(answer);
        }
        // A look that came too early found nothing. The next one counts.
        self.await_reads(id, &[]);
        self.windows.insert(id, commit.began + self.experiment.retry_window);
        self.account_for(vec![id], account_update);
    }

    fn account_for(&mut self, mut changed: Vec<u64>, account_update: &mut AccountUpdate) {
        changed.sort_unstable();
        changed.dedup();
        for id in changed {
            if let Some(account) = self.accounts.get(&id)
                && account.is_a_write()
            {
                account_update.standings.push(account.standing());
            }
            self.review(id);
        }
    }

    fn remove(&mut self, id: u64) {
        let Some(account) = self.accounts.remove(&id) else { return };
        self.windows.remove(&id);
        self.lingering.remove(&id);
        for request in &account.requests {
            if self.by_request.get(request) == Some(&id) {
                self.by_request.remove(request);
            }
        }
        let call = &account.first_call().call;
        if call.may_write() {
            self.index.remove_write(id, call);
        }
        self.index.remove(id, keys_of_a_read(call, &account.in_results));
    }
}
