//! The latest results that the agent got. They say which of its values it did not make up, and what was so before a write.

use std::{collections::VecDeque, sync::Arc};

use mcpfault_protocol::time::Time;
use mcpfault_wire::{envelope::Message, request::Request};
use memchr::memmem;
use parking_lot::Mutex;

const MAX_BYTES: usize = 128 << 10;
const MAX_RESULTS: usize = 64;

#[derive(Default)]
pub struct RecentResults(Mutex<VecDeque<Arc<Recent>>>);

pub struct Recent {
    pub at: Time,
    pub tool: Box<str>,
    /// These two are JSON.
    pub result: Box<str>,
    pub arguments: Box<str>,
    pub is_of_a_read: bool,
}

impl Recent {
    /// Whether it has this value anywhere, and not just as a part of a longer one.
    pub fn mentions(&self, value: &str) -> bool {
        self.text_after(value).is_some()
    }

    /// All that follows the first such mention.
    pub fn text_after(&self, value: &str) -> Option<&str> {
        let goes_on = |letter: char| letter.is_alphanumeric() || letter == '-' || letter == '_';
        let stands_alone = |&at: &usize| {
            let (before, after) = (&self.result[..at], &self.result[at + value.len()..]);
            let is_in_a_decimal = before.strip_suffix('.').is_some_and(|rest| rest.ends_with(char::is_numeric))
                || after.strip_prefix('.').is_some_and(|rest| rest.starts_with(char::is_numeric));
            (!before.ends_with(goes_on) || before.ends_with("\\n")) && !after.starts_with(goes_on) && !is_in_a_decimal
        };
        if value.is_empty() {
            return None;
        }
        let at = memmem::find_iter(self.result.as_bytes(), value).find(stands_alone)?;
        Some(&self.result[at + value.len()..])
    }

    fn bytes(&self) -> usize {
        self.result.len() + self.arguments.len()
    }
}

impl RecentResults {
    pub fn add(&self, request: &Request, message: &str, is_of_a_read: bool, now: Time) {
        let arguments = request.arguments.as_str();
        if message.len() + arguments.len() > MAX_BYTES / 2 {
            return;
        }
        let Some(result) = Message::new(message).result else { return };
        let mut results = self.0.lock();
        results.push_back(Arc::new(Recent {
            at: now,
            tool: request.public_name().into(),
            result: result.into(),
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
        self.0.lock().iter().any(|result| result.is_of_a_read && result.at <= until && has_it(&result.result))
    }

    /// Whether any result from before `until` had this id, even in the midst of prose.
    pub fn mentioned(&self, id: &str, until: Time) -> bool {
        self.0.lock().iter().any(|result| result.at <= until && result.mentions(id))
    }

    /// The latest first.
    pub fn before(&self, time: Time) -> Vec<Arc<Recent>> {
        self.0.lock().iter().rev().filter(|result| result.at <= time).cloned().collect()
    }
}
