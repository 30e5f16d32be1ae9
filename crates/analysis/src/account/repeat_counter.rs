//! Counts each repeat of a write once: as attempted, and then as stopped or really run.
//!
//! That a call is a repeat may be known before its answer or after it, since the first call's reply may still be held.

use std::sync::Arc;

use hashlink::LruCache;
use mcpfault_crds::status::Repeats;
use mcpfault_protocol::record::Answer;

use crate::finding::{Finding, LostWrite, Seen};

const MAX_REMEMBERED: usize = 50_000;

/// By the `seq` of each call that may repeat a write.
pub struct RepeatCounter(LruCache<u64, Known>);

#[derive(Default)]
struct Known {
    /// The write that the call repeats, once that is known.
    repeats: Option<Arc<LostWrite>>,
    /// Whether it was stopped or really ran, once it has its answer.
    end: Option<Repeats>,
}

impl Default for RepeatCounter {
    fn default() -> RepeatCounter {
        RepeatCounter(LruCache::new(MAX_REMEMBERED))
    }
}

impl RepeatCounter {
    pub fn attempted(&mut self, lost: &Arc<LostWrite>, retry: &Arc<Seen>) -> Option<Finding> {
        let known = self.known_of(retry);
        if known.repeats.is_some() {
            return None;
        }
        known.repeats = Some(lost.clone());
        let more = Repeats { attempted: 1, ..known.end.unwrap_or_default() };
        Some(Finding::RepeatCounted { lost: lost.clone(), retry: retry.clone(), more })
    }

    pub fn answered(&mut self, retry: &Arc<Seen>, answer: &Answer) -> Option<Finding> {
        let known = self.known_of(retry);
        let more = end_of(answer);
        known.end = Some(more);
        Some(Finding::RepeatCounted { lost: known.repeats.clone()?, retry: retry.clone(), more })
    }

    fn known_of(&mut self, retry: &Seen) -> &mut Known {
        self.0.entry(retry.seq).or_insert_with(Known::default)
    }
}

fn end_of(answer: &Answer) -> Repeats {
    if answer.deferred || (answer.executed && answer.had_run()) {
        Repeats { really_run: 1, ..Repeats::default() }
    } else if !answer.executed || answer.server_refused() {
        Repeats { stopped: 1, ..Repeats::default() }
    } else {
        Repeats::default()
    }
}
