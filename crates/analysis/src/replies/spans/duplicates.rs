//! Finds the model calls that two instrumentations have both reported, such as a framework's and the model client's.
//!
//! They need not share a trace, and some servers give every response one id. So they are known by their counts and times.

use hashlink::LruCache;
use mcpfault_protocol::{digest::Digest, sameness::name_digest, time::Time};

use super::span::Span;
use crate::replies::summary::TokenUsage;

const MAX_COUNTS: usize = 20_000;
const MAX_WITH_ONE_COUNT: usize = 32;

/// A span, by its trace and its own id.
pub type SpanLocation = (Digest, u64);

struct ReportedCall {
    location: SpanLocation,
    began: Time,
    ended: Time,
    scopes: Vec<Digest>,
}

/// By service and tokens.
pub struct DuplicateCalls(LruCache<(Digest, TokenUsage), Vec<ReportedCall>>);

impl Default for DuplicateCalls {
    fn default() -> DuplicateCalls {
        DuplicateCalls(LruCache::new(MAX_COUNTS))
    }
}

impl DuplicateCalls {
    /// The span that told of this call first, if this is not that one.
    pub fn first_of(&mut self, span: &Span, trace: Digest, usage: TokenUsage) -> Option<SpanLocation> {
        let scope = name_digest(&span.scope);
        let key = (name_digest(&span.service), usage);
        let mut alike = self.0.remove(&key).unwrap_or_default();
        let is_its_duplicate = |other: &&mut ReportedCall| {
            other.began < span.ended && span.began < other.ended && !other.scopes.contains(&scope)
        };
        let mut first = None;
        if let Some(duplicate) = alike.iter_mut().find(is_its_duplicate) {
            duplicate.scopes.push(scope);
            first = Some(duplicate.location);
        } else {
            alike.drain(..alike.len().saturating_sub(MAX_WITH_ONE_COUNT - 1));
            alike.push(ReportedCall {
                location: (trace, span.id),
                began: span.began,
                ended: span.ended,
                scopes: vec![scope],
            });
        }
        self.0.insert(key, alike);
        first
    }
}
