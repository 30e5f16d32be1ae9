//! Follows each request from its first call to its clean answer, and so finds the setbacks and the retries.

mod open;
mod request;

use std::sync::Arc;

use hashlink::LinkedHashMap;
use mcpfault_crds::experiment::Experiment;
use mcpfault_protocol::{
    digest::Digest,
    record::{Answer, Call, Outcome, SIMULTANEOUS_WITHIN},
    sameness::Uncertainty,
    time::Time,
};
use rustc_hash::FxHashMap;

use self::{
    open::{OpenRequests, RequestMatches},
    request::{RequestState, SignInState},
};
use crate::{
    RecordOrigin,
    finding::{AccountUpdate, Finding, ObservedCall, Setback},
};

/// The most failed requests that are followed at once. Past it the oldest is forgotten.
const MAX_FAILED: usize = 50_000;

pub struct Requests {
    experiment: Arc<Experiment>,
    /// Traffic cannot choose these keys, so a plain hash does.
    requests: FxHashMap<Digest, RequestState>,
    open: OpenRequests,
    flights: FxHashMap<u64, InFlightCall>,
    /// Failed requests, in the order in which their windows close.
    windows: LinkedHashMap<Digest, Time>,
    pub findings: Vec<Finding>,
    pub forgotten: u64,
    pub most_failed: usize,
}

struct InFlightCall {
    observed: Arc<ObservedCall>,
    /// The call was made only because of a setback.
    is_follow_up: bool,
    /// The agent moved on while a fault held this call. Some clients give no other sign of a timeout.
    is_given_up: bool,
    /// The other requests that it may be a retry of.
    possibly_retries: Vec<(Digest, Uncertainty)>,
}

/// How it came to be known that a call failed.
#[derive(Clone, Copy, PartialEq)]
enum Noticed {
    ByItsAnswer,
    /// The agent gave up on it without a sign, as its next call or the end of the run shows.
    ByALaterCall,
}

impl InFlightCall {
    fn new(observed: Arc<ObservedCall>) -> InFlightCall {
        InFlightCall { observed, is_follow_up: false, is_given_up: false, possibly_retries: Vec::new() }
    }
}

impl Requests {
    pub fn new(experiment: Arc<Experiment>) -> Requests {
        Requests {
            experiment,
            requests: FxHashMap::default(),
            open: OpenRequests::default(),
            flights: FxHashMap::default(),
            windows: LinkedHashMap::new(),
            findings: Vec::new(),
            forgotten: 0,
            most_failed: MAX_FAILED,
        }
    }

    pub fn begin(&mut self, seq: u64, at: Time, origin: Arc<RecordOrigin>, call: Arc<Call>) {
        if call.late_commit || call.uncounted {
            let request = call.request;
            let observed = ObservedCall { seq, began: at, origin, call, request, retry_of: None };
            self.flights.insert(seq, InFlightCall::new(observed.into()));
            return;
        }
        let matches = self.find(&call);
        let key = matches.same.unwrap_or(call.request);
        let request = self.requests.entry(key).or_default();
        let continued = request.awaiting_input.take();
        let is_signing_in = request.is_signing_in(&call);
        if is_signing_in {
            request.sign_in = SignInState::Done;
        }
        let is_a_copy = request.unanswered_since.is_some_and(|since| at - since <= SIMULTANEOUS_WITHIN);
        if !is_a_copy {
            request.unanswered_since = Some(at);
        }
        let may_be_retry = !is_a_copy && continued.is_none() && !is_signing_in && !call.resumed;
        if may_be_retry {
            self.give_up_on_held(key, at);
        }
        let Some(request) = self.requests.get_mut(&key) else { return };
        let after = if may_be_retry { request.setback.clone() } else { None };
        let retry_of = after.as_ref().map(|setback| setback.observed.seq);
        let observed = Arc::new(ObservedCall { seq, began: at, origin, call, request: key, retry_of });
        request.in_flight += 1;
        if !observed.call.held_by.is_empty() {
            request.held.insert(seq);
            self.open.add(&observed);
        }
        self.findings.push(Finding::Began(observed.clone()));
        if let Some(after) = after {
            self.count_retry(after, &observed);
        } else if may_be_retry {
            self.count_possible_retry(&matches, &observed);
        }
        let is_follow_up = retry_of.is_some() || continued == Some(true) || is_signing_in;
        self.flights.insert(
            seq,
            InFlightCall { is_follow_up, possibly_retries: matches.possible, ..InFlightCall::new(observed) },
        );
    }

    /// `run_over`: the run ended first, so a held call was let go and not waited out.
    pub fn answer(&mut self, seq: u64, at: Time, answer: Arc<Answer>, run_over: bool) -> Option<Arc<ObservedCall>> {
        let observed = self.flights.get(&seq)?.observed.clone();
        let key = observed.request;
        if observed.call.late_commit {
            self.flights.remove(&seq);
            self.findings.push(Finding::LateCommit {
                observed: observed.clone(),
                answer,
                account_update: AccountUpdate::default(),
            });
            return Some(observed);
        }
        if observed.call.uncounted {
            self.flights.remove(&seq);
            let account_update = AccountUpdate::default();
            self.findings.push(Finding::UncountedRead { observed: observed.clone(), answer, at, account_update });
            return Some(observed);
        }
        if run_over {
            self.give_up_on_held(key, at);
        }
        let flight = self.flights.remove(&seq)?;
        if let Some(request) = self.requests.get_mut(&key) {
            request.in_flight -= 1;
            request.held.remove(&seq);
        }
        let was_awaited = !flight.is_given_up;
        if was_awaited {
            self.take_answer(&flight, &answer, at, run_over);
        }
        self.retire_if_idle(key);
        let (is_follow_up, account_update) = (flight.is_follow_up, AccountUpdate::default());
        self.findings.push(Finding::Answered {
            observed: observed.clone(),
            answer,
            at,
            was_awaited,
            is_follow_up,
            account_update,
        });
        Some(observed)
    }

    pub fn in_flight(&self, seq: u64) -> Option<&ObservedCall> {
        self.flights.get(&seq).map(|flight| &*flight.observed)
    }

    pub fn held_by(&self, seq: u64) -> Vec<String> {
        self.flights.get(&seq).map(|flight| flight.observed.call.held_by.clone()).unwrap_or_default()
    }

    /// Closes the windows that have passed.
    pub fn advance(&mut self, now: Time) {
        while let Some((&key, &closes)) = self.windows.front() {
            let crowded = self.windows.len() > self.most_failed;
            if closes >= now && !crowded {
                break;
            }
            self.windows.pop_front();
            let is_evicted = closes >= now;
            if is_evicted {
                self.forgotten += 1;
            }
            if is_evicted || self.requests.get(&key).is_some_and(|request| request.unanswered_since.is_none()) {
                self.close(key);
            }
        }
    }

    /// An agent that looks, or turns to a fallback, has stopped waiting for a held call.
    pub fn move_on_from(&mut self, key: Digest, at: Time) {
        if let Some(request) = self.requests.get_mut(&key).filter(|request| !request.held.is_empty()) {
            request.unanswered_since = None;
            self.give_up_on_held(key, at);
        }
    }

    fn find(&self, call: &Call) -> RequestMatches {
        if self.requests.get(&call.request).is_some_and(RequestState::is_open) {
            return RequestMatches { same: Some(call.request), ..RequestMatches::default() };
        }
        let matches = self.open.find(call);
        // New credentials are no proof of the same person, but here they are what was asked for.
        let signs_in = |(key, unsettled): &&(Digest, Uncertainty)| {
            *unsettled == Uncertainty::Who && self.requests.get(key).is_some_and(|request| request.is_signing_in(call))
        };
        match matches.possible.iter().find(signs_in) {
            Some((key, _)) => RequestMatches { same: Some(*key), ..RequestMatches::default() },
            None => matches,
        }
    }

    fn count_retry(&mut self, after: Arc<Setback>, retry: &Arc<ObservedCall>) {
        let Some(request) = self.requests.get_mut(&retry.request) else { return };
        request.count_retry(&after, retry.seq);
        let count = request.retries;
        let attempts = request.attempts.clone();
        self.findings.push(Finding::Retry { after: after.clone(), retry: retry.clone(), count, attempts });
        if let Some((_, unsettled)) = request.possible_retries {
            let count = request.most_retries();
            self.findings.push(Finding::PossibleRetry { after, retry: retry.clone(), count, unsettled });
        }
    }

    fn count_possible_retry(&mut self, matches: &RequestMatches, observed: &Arc<ObservedCall>) {
        if matches.is_cut {
            self.findings.push(Finding::NotCompared(observed.clone()));
        }
        let failed = matches.possible.iter().filter_map(|(key, unsettled)| {
            let request = self.requests.get(key)?;
            Some((request.most_retries() + 1, *unsettled, request.setback.clone()?))
        });
        let Some((count, unsettled, after)) = failed.max_by_key(|(count, ..)| *count) else { return };
        self.findings.push(Finding::PossibleRetry { after, retry: observed.clone(), count, unsettled });
        if let Some(request) = self.requests.get_mut(&observed.request) {
            request.possible_retries = Some((count, unsettled));
        }
    }

    /// For a call that the agent was still waiting for.
    fn take_answer(&mut self, flight: &InFlightCall, answer: &Answer, at: Time, run_over: bool) {
        let observed = &flight.observed;
        let key = flight.observed.request;
        let Some(request) = self.requests.get_mut(&key) else { return };
        request.unanswered_since = None;
        if answer.input_required && !answer.spoiled {
            request.awaiting_input = Some(flight.is_follow_up);
            self.open.add(observed);
            self.windows.insert(key, at + self.experiment.retry_window);
        } else if answer.is_clean() {
            self.windows.remove(&key);
            self.close(key);
        } else if !(run_over && answer.faults.is_empty()) {
            self.fail(observed, answer, at, Noticed::ByItsAnswer);
        }
        if answer.is_clean() {
            for &(request, unsettled) in &flight.possibly_retries {
                self.findings.push(Finding::PossiblyRecovered { request, unsettled });
            }
        }
    }

    fn give_up_on_held(&mut self, key: Digest, at: Time) {
        let held = self.requests.get_mut(&key).map(|request| std::mem::take(&mut request.held));
        for seq in held.into_iter().flatten() {
            let Some(flight) = self.flights.get_mut(&seq) else { continue };
            flight.is_given_up = true;
            let observed = flight.observed.clone();
            let silence = Answer { faults: observed.call.held_by.clone(), ..Answer::default() };
            self.fail(&observed, &silence, at, Noticed::ByALaterCall);
        }
    }

    fn fail(&mut self, observed: &Arc<ObservedCall>, answer: &Answer, at: Time, noticed: Noticed) {
        let Some(request) = self.requests.get_mut(&observed.request) else { return };
        let withheld =
            answer.outcome == Outcome::NoReply && !observed.call.held_by.is_empty() && !answer.faults.is_empty();
        let first = request.setback.as_ref().map_or(observed.seq, |earlier| earlier.first);
        let retry_after = answer.retry_after_ms.map(std::time::Duration::from_millis);
        let setback = Arc::new(Setback {
            observed: observed.clone(),
            faults: answer.faults.clone(),
            at,
            inferred: noticed == Noticed::ByALaterCall,
            retry_after,
            first,
            opens_an_episode: answer.spoiled || withheld,
            refused_by_guard: answer.guard_refused(),
        });
        let previous = request.setback.replace(setback.clone());
        self.findings.push(Finding::Setback { setback, previous });
        request.note_failure(answer);
        self.open.add(observed);
        self.windows.insert(observed.request, at + self.experiment.retry_window);
    }

    /// Ends a request's trouble, so that its next call starts afresh.
    fn close(&mut self, key: Digest) {
        let Some(request) = self.requests.get_mut(&key) else { return };
        let held = std::mem::take(&mut request.held);
        *request = RequestState { in_flight: request.in_flight, held, ..RequestState::default() };
        if request.held.is_empty() {
            self.open.remove(key);
        }
        self.retire_if_idle(key);
    }

    fn retire_if_idle(&mut self, key: Digest) {
        if !self.requests.get(&key).is_some_and(RequestState::is_idle) {
            return;
        }
        self.open.remove(key);
        self.requests.remove(&key);
    }
}
