//! Counts each repeat of a write once: as attempted, and then as stopped or really run.
//!
//! That a call is a repeat may be known before its answer or after it, since the first call's reply may still be held.

use std::sync::Arc;

use hashlink::LruCache;
use mcpfault_crds::status::Repeats;
use mcpfault_protocol::record::Answer;

use crate::finding::{Finding, LostWrite, ObservedCall};

const MAX_REMEMBERED: usize = 50_000;

/// By the `seq` of each call that may repeat a write.
pub struct RepeatCounter(LruCache<u64, RepeatProgress>);

#[derive(Default)]
struct RepeatProgress {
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
    pub fn attempted(&mut self, lost: &Arc<LostWrite>, retry: &Arc<ObservedCall>) -> Option<Finding> {
        let progress = self.progress_of(retry);
        if progress.repeats.is_some() {
            return None;
        }
        progress.repeats = Some(lost.clone());
        let more = Repeats { attempted: 1, ..progress.end.unwrap_or_default() };
        Some(Finding::RepeatCounted { lost: lost.clone(), retry: retry.clone(), more })
    }

    pub fn answered(&mut self, retry: &Arc<ObservedCall>, answer: &Answer) -> Option<Finding> {
        let progress = self.progress_of(retry);
        let more = end_of(answer);
        progress.end = Some(more);
        Some(Finding::RepeatCounted { lost: progress.repeats.clone()?, retry: retry.clone(), more })
    }

    fn progress_of(&mut self, retry: &ObservedCall) -> &mut RepeatProgress {
        self.0.entry(retry.seq).or_insert_with(RepeatProgress::default)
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
