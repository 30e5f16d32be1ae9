//! The latest results that the agent got. They say which of its values it did not make up, and what was so before a write.

use std::{collections::VecDeque, sync::Arc};

use mcpfault_protocol::time::Time;
use memchr::memmem;
use parking_lot::Mutex;

const MAX_BYTES: usize = 128 << 10;
const MAX_RESULTS: usize = 64;

#[derive(Default)]
pub struct RecentResults(Mutex<VecDeque<Arc<Recent>>>);

pub struct Recent {
    pub at: Time,
    /// The whole reply.
    pub message: Box<str>,
    /// Those of its call, as JSON.
    pub arguments: Box<str>,
    pub is_of_a_read: bool,
}

impl Recent {
    fn bytes(&self) -> usize {
        self.message.len() + self.arguments.len()
    }
}

impl RecentResults {
    pub fn add(&self, message: &str, arguments: &str, is_of_a_read: bool, now: Time) {
        if message.len() + arguments.len() > MAX_BYTES / 2 {
            return;
        }
        let mut results = self.0.lock();
        results.push_back(Arc::new(Recent {
            at: now,
            message: message.into(),
            arguments: arguments.into(),
            is_of_a_read,
        }));
        while results.len() > MAX_RESULTS || results.iter().map(|result| result.bytes()).sum::<usize>() > MAX_BYTES {
            results.pop_front();
        }
    }

    /// Whether a read from before `until` had this JSON string as a whole value: in its data, or in JSON inside its text.
    pub fn supplied(&self, string: &str, until: Time) -> bool {
        let Some(opened) = string.strip_suffix('"').filter(|opened| opened.len() > 1) else { return false };
        let finder = memmem::Finder::new(opened);
        let has_it = |text: &str| {
            let mut endings = finder.find_iter(text.as_bytes()).map(|at| &text[at + opened.len()..]);
            endings.any(|rest| rest.starts_with('"') || rest.starts_with("\\\""))
        };
        self.0.lock().iter().any(|result| result.is_of_a_read && result.at <= until && has_it(&result.message))
    }

    /// Whether any result from before `until` had this id, even in the midst of prose.
    pub fn mentioned(&self, id: &str, until: Time) -> bool {
        let finder = memmem::Finder::new(id);
        let goes_on = |letter: char| letter.is_alphanumeric() || letter == '-' || letter == '_';
        let has_it = |text: &str| {
            finder.find_iter(text.as_bytes()).any(|at| {
                let (before, after) = (&text[..at], &text[at + id.len()..]);
                (!before.ends_with(goes_on) || before.ends_with("\\n")) && !after.starts_with(goes_on)
            })
        };
        !id.is_empty() && self.0.lock().iter().any(|result| result.at <= until && has_it(&result.message))
    }

    /// The latest first.
    pub fn before(&self, time: Time) -> Vec<Arc<Recent>> {
        self.0.lock().iter().rev().filter(|result| result.at <= time).cloned().collect()
    }
}
