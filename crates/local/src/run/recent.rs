//! The latest calls of a run, for a live view.

use std::collections::VecDeque;

use mcpfault_analysis::trace::Line;

const MAX_RECENT: usize = 100;

#[derive(Clone, Default)]
pub struct Recent(VecDeque<Line>);

impl Recent {
    /// Oldest first.
    pub fn lines(&self) -> &VecDeque<Line> {
        &self.0
    }

    pub fn add(&mut self, lines: &[Line]) {
        self.0.extend(lines[lines.len().saturating_sub(MAX_RECENT)..].iter().cloned());
        self.0.drain(..self.0.len().saturating_sub(MAX_RECENT));
    }
}
