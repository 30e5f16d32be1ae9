//! The latest calls of a run, for a live view.

use std::collections::VecDeque;

use mcpfault_analysis::trace::TraceLine;

const MAX_RECENT: usize = 100;

#[derive(Clone, Default)]
pub struct RecentCalls(VecDeque<TraceLine>);

impl RecentCalls {
    /// Oldest first.
    pub fn lines(&self) -> &VecDeque<TraceLine> {
        &self.0
    }

    pub fn add(&mut self, lines: &[TraceLine]) {
        let first_kept = lines.len().saturating_sub(MAX_RECENT);
        self.0.extend(lines[first_kept..].iter().cloned());
        let excess = self.0.len().saturating_sub(MAX_RECENT);
        self.0.drain(..excess);
    }
}
