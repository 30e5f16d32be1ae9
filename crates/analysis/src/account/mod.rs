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
    action::{Account, Answered, Episode, Follower},
    index::{AccountIndex, Heading, headings_of_a_read},
    repeat_counter::RepeatCounter,
};
use crate::{
    finding::{Accounted, Doubt, Finding, Seen, Setback},
    standing::Shown,
};

/// The most that are open at once. Past it the oldest is forgotten.
const MAX_ACCOUNTS: usize = 50_000;
/// An account can be found by this many wordings of its request, and by this many values in its results.
const MAX_REQUESTS: usize = 32;
const MAX_VALUES: usize = 256;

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
    flights: FxHashMap<u64, Flight>,
    /// The writes in flight that have no account.
    other_writes: BTreeMap<u64, Arc<Seen>>,
    /// The `seq` of each caller's last clean read, and of the last search under each key that left accounts out.
    last_read: LruCache<Digest, u64>,
    last_cut: LruCache<Heading, u64>,
    repeats: RepeatCounter,
    pub findings: Vec<Finding>,
    /// The requests whose held calls the agent has stopped waiting for, as its next call shows, each with that call's start.
    pub moved_on: Vec<(Digest, Time)>,
    pub forgotten: u64,
    pub most: usize,
}

/// A call in flight that bears on an account.
#[derive(Default)]
struct Flight {
    /// The action that it is an attempt at.
    account: Option<u64>,
    /// The writes that it may repeat.
    follows: Vec<(u64, Follower)>,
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
            most: MAX_ACCOUNTS,
        }
    }

    /// An answered call gets the standings of the accounts that it has changed.
    pub fn observe(&mut self, finding: &mut Finding) {
        match finding {
            Finding::Began(seen) => self.begin(seen),
            Finding::Setback { setback, .. } => self.fail(setback),
            Finding::PossiblyRecovered { request, unsettled } => {
                if let Some(account) = self.by_request.get(request).and_then(|id| self.accounts.get_mut(id)) {
                    account.doubt = Some(Doubt::Unsettled(*unsettled));
                }
            }
            Finding::Answered { seen, answer, at, was_heard, extra, accounted } => {
                *extra |= self.answer(seen, answer, *was_heard, *at, accounted);
            }
            Finding::UncountedRead { seen, answer, at, accounted } => {
                // No fault holds an uncounted read, so its agent was still waiting for the answer.
                let was_heard = true;
                self.answer(seen, answer, was_heard, *at, accounted);
            }
            Finding::LateCommit { seen, answer, accounted } => self.commit(seen, answer, accounted),
            _ => {}
        }
    }

    fn begin(&mut self, seen: &Arc<Seen>) {
        let call = &seen.call;
        let mut flight = Flight { account: self.by_request.get(&seen.request).copied(), follows: Vec::new() };
        if call.may_write() && !call.resumed && !self.accounts.is_empty() {
            for (id, likeness) in self.writes_like(seen, flight.account) {
                flight.follows.extend(self.follow(id, seen, likeness));
                if likeness.sameness == Sameness::Yes {
                    flight.account = Some(id);
                }
            }
        }
        // Past its window, the same call is a new action.
        flight.account = flight.account.filter(|id| !self.lingering.contains(id));
        let faults = if call.held_by.is_empty() { &call.lost_to } else { &call.held_by };
        if flight.account.is_none() && !faults.is_empty() {
            flight.account = Some(self.open(seen, faults));
        }
        if let Some(id) = flight.account {
            self.add_attempt(id, seen);
        } else if call.writes == Some(true) {
            self.other_writes.insert(seen.seq, seen.clone());
        }
        if flight.account.is_some() || !flight.follows.is_empty() {
            self.flights.insert(seen.seq, flight);
        }
    }

    fn open(&mut self, seen: &Arc<Seen>, faults: &[String]) -> u64 {
        let id = seen.seq;
        let mut account = Account::new(seen, faults);
        account.flying.insert(id);
        self.accounts.insert(id, account);
        if !seen.call.may_write() {
            return id;
        }
        self.index.add_write(id, &seen.call);
        self.adopt_copies(seen);
        id
    }

    fn add_attempt(&mut self, id: u64, seen: &Seen) {
        let Some(account) = self.accounts.get_mut(&id) else { return };
        account.flying.insert(seen.seq);
        for request in [seen.request, seen.call.request] {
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
        let first = account.seen().clone();
        let facts = self.experiment.tool(&first.origin.server, &first.call.tool);
        let has_related_tools = facts.is_some_and(|facts| facts.fallbacks.is_some() || facts.status_tools.is_some());
        if !account.is_a_write() && !has_related_tools {
            return;
        }
        for value in in_result {
            if account.in_results.len() < MAX_VALUES && !account.in_results.contains(value) {
                account.in_results.push(*value);
            }
        }
        self.index.add(id, headings_of_a_read(&first.call, &account.in_results));
    }

    fn fail(&mut self, setback: &Arc<Setback>) {
        let seen = &setback.seen;
        let known = self.flights.get(&seen.seq).and_then(|flight| flight.account);
        let known = known.or_else(|| self.by_request.get(&seen.request).copied());
        let id = match known.filter(|id| self.accounts.contains_key(id) && !self.lingering.contains(id)) {
            Some(id) => id,
            // The guard's refusal is news of another action, and a read's own failure is nothing to recover from.
            None if setback.is_the_guards || (seen.call.seems_to_read() && !setback.opens_an_episode) => return,
            None => self.open(seen, &setback.faults),
        };
        self.flights.entry(seen.seq).or_default().account = Some(id);
        self.add_attempt(id, seen);
        let Some(account) = self.accounts.get_mut(&id) else { return };
        account.fail(setback);
        if setback.opens_an_episode && !matches!(account.episode, Episode::Open(_)) {
            account.episode = Episode::Open(setback.clone());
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
        seen: &Arc<Seen>,
        answer: &Answer,
        was_heard: bool,
        at: Time,
        accounted: &mut Accounted,
    ) -> bool {
        self.other_writes.remove(&seen.seq);
        if self.accounts.is_empty() && self.flights.is_empty() && answer.guard.is_none() {
            return false;
        }
        let Flight { account: own, follows } = self.flights.remove(&seen.seq).unwrap_or_default();
        if !follows.is_empty() {
            self.findings.extend(self.repeats.answered(seen, answer));
        } else if answer.guard_refused() {
            self.findings.push(Finding::RefusalUnexplained(seen.clone()));
        }
        let answered = Answered { seen, answer, shown: Shown::by(&seen.call, answer, &self.experiment), was_heard, at };
        let mut changed = Vec::from_iter(own);
        for (id, follower) in &follows {
            self.take_repeats_answer(*id, follower, &answered);
            changed.push(*id);
        }
        if let Some(id) = own
            && let Some(account) = self.accounts.get_mut(&id)
        {
            account.answer(&answered);
            accounted.attempt_at = Some(id);
            self.await_reads(id, &answer.result_identifiers);
            // Its window may have passed while this call was awaited.
            if !self.windows.contains_key(&id) {
                self.windows.insert(id, at + self.experiment.retry_window);
            }
        }
        let effect = self.take_read(&answered, own);
        changed.extend(effect.changed);
        self.account_for(changed, accounted);
        effect.is_follow_up
    }

    fn commit(&mut self, commit: &Seen, answer: &Answer, accounted: &mut Accounted) {
        let Some(id) = self.by_request.get(&commit.call.request).copied() else { return };
        if let Some(account) = self.accounts.get_mut(&id) {
            account.commit(answer);
        }
        // A look that came too early found nothing. The next one counts.
        self.await_reads(id, &[]);
        self.windows.insert(id, commit.began + self.experiment.retry_window);
        self.account_for(vec![id], accounted);
    }

    fn account_for(&mut self, mut changed: Vec<u64>, accounted: &mut Accounted) {
        changed.sort_unstable();
        changed.dedup();
        for id in changed {
            if let Some(account) = self.accounts.get(&id)
                && account.is_a_write()
            {
                accounted.standings.push(account.standing());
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
        let call = &account.seen().call;
        if call.may_write() {
            self.index.remove_write(id, call);
        }
        self.index.remove(id, headings_of_a_read(call, &account.in_results));
    }
}
