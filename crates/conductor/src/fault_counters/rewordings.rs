//! Recognises a request that comes again in other words, so that `per: request` counts it as one.

use std::sync::Arc;

use hashlink::LinkedHashMap;
use mcpfault_protocol::{
    digest::Digest,
    sameness::{self, Fingerprint, FingerprintIndex},
};

/// The first wording of each request, so that its rewordings share its counters.
#[derive(Default)]
pub struct FirstWordings {
    index: FingerprintIndex,
    /// Oldest first.
    known: LinkedHashMap<u64, (Digest, Arc<Fingerprint>)>,
    last_id: u64,
}

impl FirstWordings {
    /// Past this many, the oldest request is known again only in the same words.
    const CAPACITY: usize = 20_000;

    /// The digest under which this call's request is counted.
    pub fn request_of(&mut self, request: Digest, fingerprint: Option<&Arc<Fingerprint>>, may_write: bool) -> Digest {
        let Some(fingerprint) = fingerprint else { return request };
        let candidates = self.index.candidates(fingerprint).calls;
        for (first_request, first_wording) in candidates.iter().filter_map(|id| self.known.get(id)) {
            if *first_request == request
                || sameness::compare(first_wording, fingerprint).is_taken_as_same_request(may_write)
            {
                return *first_request;
            }
        }
        self.last_id += 1;
        self.index.insert(self.last_id, fingerprint);
        self.known.insert(self.last_id, (request, fingerprint.clone()));
        if self.known.len() > FirstWordings::CAPACITY
            && let Some((id, (_, oldest))) = self.known.pop_front()
        {
            self.index.remove(id, &oldest);
        }
        request
    }
}
