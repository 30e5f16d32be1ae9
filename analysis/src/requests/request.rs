//! What is known of one request while a call of it is in flight, or its last answer was not clean.

use std::{collections::BTreeSet, sync::Arc};

use mcpfault_protocol::{
    record::{Answer, Call},
    sameness::Unsettled,
    time::Time,
};

use crate::finding::{Recovery, Seen, Setback};

const MAX_ATTEMPTS_NAMED: usize = 20;
const UNAUTHORIZED: u16 = 401;

#[derive(Default)]
pub struct Request {
    pub retries: u32,
    pub attempts: Vec<u64>,
    /// Its first call may itself have been a retry: the how-manieth, and what is not known.
    pub possible_retries: Option<(u32, Unsettled)>,
    /// Set once a call that may have been this request got a clean answer.
    pub possibly_recovered: Option<Unsettled>,
    pub flying: u32,
    /// Calls that a fault holds, and that the agent is not known to have given up on.
    pub held: BTreeSet<u64>,
    /// When the calls that have had no answer yet began.
    pub unanswered_since: Option<Time>,
    pub setback: Option<Arc<Setback>>,
    /// Set after `input_required`, to whether the call that got it was a retry.
    pub awaiting_input: Option<bool>,
    pub sign_in: SignIn,
    pub episode: Option<Arc<Setback>>,
    /// The call under which its fallback and status calls find it.
    pub watched: Option<Arc<Seen>>,
    /// A call of it that the server carried out, unknown to the agent.
    pub ran: Option<Arc<Seen>>,
    /// Calls that the agent gave up on while a fault held them, and that may turn out to have run.
    pub fates_pending: u32,
    /// A clean status or a refusal, with its `seq` and time, which recovers the request if one of those did.
    pub recovered_if_it_ran: Option<(Recovery, u64, Time)>,
}

/// One re-send with new credentials after a 401 is what the protocol asks for, and no retry.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum SignIn {
    #[default]
    NotAsked,
    Asked,
    Done,
}

impl Request {
    pub fn is_idle(&self) -> bool {
        self.flying == 0 && self.setback.is_none() && self.awaiting_input.is_none()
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

    pub fn note_failure(&mut self, seen: &Arc<Seen>, answer: &Answer) {
        if answer.had_run() {
            self.ran.get_or_insert_with(|| seen.clone());
        }
        if self.sign_in != SignIn::Done {
            self.sign_in = if answer.http_status == Some(UNAUTHORIZED) { SignIn::Asked } else { SignIn::NotAsked };
        }
    }

    pub fn is_signing_in(&self, call: &Call) -> bool {
        let credentials = |call: &Call| call.fingerprint.as_ref().and_then(|print| print.sender.credentials);
        let has_new_ones = |setback: &Arc<Setback>| credentials(&setback.seen.call) != credentials(call);
        self.sign_in == SignIn::Asked && self.setback.as_ref().is_some_and(has_new_ones)
    }

    /// Whether this call, which got a clean answer, carried out a write that had run already.
    pub fn is_done_twice_by(&self, call: &Call, answer: &Answer) -> bool {
        let repeats = |ran: &Arc<Seen>| ran.call.writes == Some(true) && !ran.call.may_be_repeated_by(call);
        answer.executed && call.writes == Some(true) && self.ran.as_ref().is_some_and(repeats)
    }
}
