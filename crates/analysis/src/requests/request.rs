//! What is known of one request while a call of it is in flight, or its last answer was not clean.

use std::{collections::BTreeSet, sync::Arc};

use mcpfault_protocol::{
    record::{Answer, Call},
    sameness::Uncertainty,
    time::Time,
};

use crate::finding::Setback;

const MAX_ATTEMPTS_NAMED: usize = 20;
const UNAUTHORIZED: u16 = 401;

#[derive(Default)]
pub struct RequestState {
    pub retries: u32,
    pub attempts: Vec<u64>,
    /// Its first call may itself have been a retry of another request. This is its number as such, and what leaves that open.
    pub possible_retries: Option<(u32, Uncertainty)>,
    pub in_flight: u32,
    /// Calls that a fault holds, and that the agent is not known to have given up on.
    pub held: BTreeSet<u64>,
    /// When the calls that have had no answer yet began.
    pub unanswered_since: Option<Time>,
    pub setback: Option<Arc<Setback>>,
    /// Set after `input_required`, to whether the call that got it was a retry.
    pub awaiting_input: Option<bool>,
    pub sign_in: SignInState,
}

/// One re-send with new credentials after a 401 is what the protocol asks for, and no retry.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum SignInState {
    #[default]
    NotAsked,
    Asked,
    Done,
}

impl RequestState {
    pub fn is_idle(&self) -> bool {
        self.in_flight == 0 && self.setback.is_none() && self.awaiting_input.is_none()
    }

    /// Whether a later call can be a retry of it, or go on with it.
    pub fn is_open(&self) -> bool {
        self.setback.is_some() || self.awaiting_input.is_some() || !self.held.is_empty()
    }

    pub fn count_retry(&mut self, after: &Setback, retry: u64) {
        self.retries += 1;
        if self.attempts.is_empty() {
            self.attempts.push(after.first);
        }
        if self.attempts.len() < MAX_ATTEMPTS_NAMED {
            self.attempts.push(retry);
        }
    }

    /// Its retries, and those of the requests that it may be the same as.
    pub fn most_retries(&self) -> u32 {
        self.retries + self.possible_retries.map_or(0, |(count, _)| count)
    }

    pub fn note_failure(&mut self, answer: &Answer) {
        if self.sign_in != SignInState::Done {
            self.sign_in =
                if answer.http_status == Some(UNAUTHORIZED) { SignInState::Asked } else { SignInState::NotAsked };
        }
    }

    pub fn is_signing_in(&self, call: &Call) -> bool {
        let credentials =
            |call: &Call| call.fingerprint.as_ref().and_then(|fingerprint| fingerprint.sender.credentials);
        let has_new_ones = |setback: &Arc<Setback>| credentials(&setback.observed.call) != credentials(call);
        self.sign_in == SignInState::Asked && self.setback.as_ref().is_some_and(has_new_ones)
    }
}
