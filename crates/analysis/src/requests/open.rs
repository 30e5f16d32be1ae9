//! The requests that have yet to get a clean answer, found again by a call that words one of them otherwise.

use std::sync::Arc;

use mcpfault_protocol::{
    digest::Digest,
    record::Call,
    sameness::{FingerprintIndex, Sameness, Uncertainty},
};
use rustc_hash::FxHashMap;

use crate::finding::ObservedCall;

/// A call is followed as a possible retry of at most this many requests.
const MAX_POSSIBLE: usize = 32;

#[derive(Default)]
pub struct OpenRequests {
    index: FingerprintIndex,
    calls: FxHashMap<u64, Arc<ObservedCall>>,
    /// The `seq` of each request's first and latest call. Rewordings drift, so a new call is compared with both.
    ends: FxHashMap<Digest, (u64, u64)>,
}

#[derive(Default)]
pub struct RequestMatches {
    pub same: Option<Digest>,
    /// The latest first.
    pub possible: Vec<(Digest, Uncertainty)>,
    /// There were too many to compare it with all.
    pub is_cut: bool,
}

impl OpenRequests {
    pub fn add(&mut self, observed: &Arc<ObservedCall>) {
        let Some(fingerprint) = &observed.call.fingerprint else { return };
        let (first, latest) = self.ends.get(&observed.request).copied().unwrap_or((observed.seq, observed.seq));
        if observed.seq < latest {
            return;
        }
        if latest != first && latest != observed.seq {
            self.remove_call(latest);
        }
        self.ends.insert(observed.request, (first, observed.seq));
        if self.calls.insert(observed.seq, observed.clone()).is_none() {
            self.index.insert(observed.seq, fingerprint);
        }
    }

    pub fn remove(&mut self, request: Digest) {
        if let Some((first, latest)) = self.ends.remove(&request) {
            self.remove_call(first);
            self.remove_call(latest);
        }
    }

    pub fn find(&self, call: &Call) -> RequestMatches {
        let mut matches = RequestMatches::default();
        if self.calls.is_empty() {
            return matches;
        }
        let Some(fingerprint) = &call.fingerprint else { return matches };
        let candidates = self.index.candidates(fingerprint);
        for earlier in candidates.calls.iter().filter_map(|seq| self.calls.get(seq)) {
            match earlier.call.same_request(call) {
                Sameness::Yes => return RequestMatches { same: Some(earlier.request), ..RequestMatches::default() },
                Sameness::CannotTell(unsettled) if matches.possible.len() < MAX_POSSIBLE => {
                    matches.possible.push((earlier.request, unsettled));
                }
                Sameness::CannotTell(_) => matches.is_cut = true,
                Sameness::No => {}
            }
        }
        matches.is_cut |= candidates.is_truncated;
        matches
    }

    fn remove_call(&mut self, seq: u64) {
        let Some(observed) = self.calls.remove(&seq) else { return };
        if let Some(fingerprint) = &observed.call.fingerprint {
            self.index.remove(seq, fingerprint);
        }
    }
}
