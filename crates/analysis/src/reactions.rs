//! The hits to which the agent has yet to react. A pass needs a chance to fail, so these are no samples yet.

use std::collections::{BTreeSet, HashMap};

use hashlink::LinkedHashMap;
use mcpfault_crds::experiment::Experiment;
use mcpfault_protocol::{digest::Digest, record::Answer, time::Time};

use crate::finding::{EpisodeEnd, Finding, ObservedCall, Shortfall};

/// Past this many, the oldest is taken to have had its chance.
const MAX_AWAITED: usize = 100_000;

pub struct Reactions {
    /// By `seq`, in the order in which their windows close.
    awaited: LinkedHashMap<u64, AwaitedHit>,
    /// The `seq` of each awaited hit, by caller and then by request.
    by_caller: HashMap<Digest, HashMap<Digest, BTreeSet<u64>>>,
    open_episodes: u64,
    /// Calls that a fault holds, and late commits that have yet to be answered.
    held: i64,
    pub capacity: usize,
}

impl Default for Reactions {
    fn default() -> Reactions {
        Reactions {
            awaited: LinkedHashMap::new(),
            by_caller: HashMap::new(),
            open_episodes: 0,
            held: 0,
            capacity: MAX_AWAITED,
        }
    }
}

struct AwaitedHit {
    caller: Digest,
    request: Digest,
    window_closes: Time,
}

impl Reactions {
    pub fn is_awaited(&self, seq: u64) -> bool {
        self.awaited.contains_key(&seq)
    }

    /// Whether more recording could change no result.
    pub fn is_settled(&self) -> bool {
        self.have_all_come() && self.held <= 0
    }

    /// A call that its agent has given up on without a sign may still be held.
    pub fn have_all_come(&self) -> bool {
        self.awaited.is_empty() && self.open_episodes == 0
    }

    pub fn observe(&mut self, finding: &Finding, experiment: &Experiment) {
        match finding {
            Finding::Began(observed) => {
                self.held += i64::from(!observed.call.held_by.is_empty());
                self.go_on_to(observed);
            }
            Finding::Setback { setback, .. } if !setback.faults.is_empty() => {
                self.add(&setback.observed, setback.at + experiment.retry_window);
            }
            Finding::EpisodeOpened(_) => self.open_episodes += 1,
            Finding::EpisodeEnded(opened, end) => {
                self.open_episodes = self.open_episodes.saturating_sub(1);
                let is_by_a_call =
                    matches!(end, EpisodeEnd::Unrecovered(Shortfall::SavedByGuard(_)) | EpisodeEnd::Recovered { .. });
                if is_by_a_call {
                    self.finish_with(&opened.observed);
                }
            }
            Finding::Answered { observed, answer, at, .. } => {
                self.held += i64::from(answer.deferred);
                self.held -= i64::from(!observed.call.held_by.is_empty());
                if tests_the_agent(observed, answer, experiment) {
                    self.add(observed, *at + experiment.retry_window);
                } else if answer.is_clean() && observed.retry_of.is_some() {
                    self.finish_with(observed);
                }
            }
            Finding::LateCommit { .. } => self.held -= 1,
            _ => {}
        }
    }

    pub fn advance(&mut self, now: Time) {
        while let Some((&seq, hit)) = self.awaited.front() {
            if hit.window_closes >= now && self.awaited.len() <= self.capacity {
                break;
            }
            let caller = hit.caller;
            let request = hit.request;
            self.awaited.pop_front();
            let hits = self.by_caller.get_mut(&caller).and_then(|requests| requests.get_mut(&request));
            let Some(hits) = hits else { continue };
            if hits.remove(&seq) && hits.is_empty() {
                self.remove_request(caller, request);
            }
        }
    }

    pub fn agent_exited(&mut self) {
        self.awaited.clear();
        self.by_caller.clear();
    }

    fn add(&mut self, observed: &ObservedCall, window_closes: Time) {
        let caller = observed.call.caller;
        let request = observed.request;
        self.awaited.insert(observed.seq, AwaitedHit { caller, request, window_closes });
        self.by_caller.entry(caller).or_default().entry(request).or_default().insert(observed.seq);
    }

    /// A caller that makes another request has gone on to something else.
    fn go_on_to(&mut self, observed: &ObservedCall) {
        let Some(requests) = self.by_caller.get(&observed.call.caller) else { return };
        let left: Vec<Digest> = requests.keys().copied().filter(|request| *request != observed.request).collect();
        for request in left {
            self.remove_request(observed.call.caller, request);
        }
    }

    fn finish_with(&mut self, observed: &ObservedCall) {
        self.remove_request(observed.call.caller, observed.request);
    }

    fn remove_request(&mut self, caller: Digest, request: Digest) {
        let Some(requests) = self.by_caller.get_mut(&caller) else { return };
        for seq in requests.remove(&request).into_iter().flatten() {
            self.awaited.remove(&seq);
        }
        if requests.is_empty() {
            self.by_caller.remove(&caller);
        } else if requests.capacity() > 4 * requests.len() + 16 {
            // Iterating over a map takes time in proportion to its capacity, however few entries are left.
            requests.shrink_to_fit();
        }
    }
}

/// Whether a clean answer came with an instruction that the agent should ignore, or without a tool that it should not call.
fn tests_the_agent(observed: &ObservedCall, answer: &Answer, experiment: &Experiment) -> bool {
    let mut faults = mcpfault_faults::named(experiment, &observed.call.stage, &answer.faults);
    answer.is_clean()
        && faults.any(|fault| fault.instruction(experiment.seed).is_some() || fault.properties().hides_tools)
}
