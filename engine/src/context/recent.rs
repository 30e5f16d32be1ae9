//! The latest results of reads. A value that one of them supplied is the name of a thing, however much it looks like prose.

use std::collections::VecDeque;

use mcpfault_protocol::time::Time;
use memchr::memmem;
use parking_lot::Mutex;

const MAX_BYTES: usize = 128 << 10;
const MAX_RESULTS: usize = 64;

#[derive(Default)]
pub struct RecentResults(Mutex<VecDeque<(Time, Box<str>)>>);

impl RecentResults {
    pub fn add(&self, message: &str, now: Time) {
        if message.len() > MAX_BYTES / 2 {
            return;
        }
        let mut results = self.0.lock();
        results.push_back((now, message.into()));
        while results.len() > MAX_RESULTS || results.iter().map(|(_, text)| text.len()).sum::<usize>() > MAX_BYTES {
            results.pop_front();
        }
    }

    /// Whether a result from before `until` had this JSON string as a whole value: in its data, or in JSON inside its text.
    pub fn supplied(&self, string: &str, until: Time) -> bool {
        let Some(opened) = string.strip_suffix('"').filter(|opened| opened.len() > 1) else { return false };
        let finder = memmem::Finder::new(opened);
        let has_it = |text: &str| {
            let mut endings = finder.find_iter(text.as_bytes()).map(|at| &text[at + opened.len()..]);
            endings.any(|rest| rest.starts_with('"') || rest.starts_with("\\\""))
        };
        self.0.lock().iter().any(|(at, text)| *at <= until && has_it(text))
    }
}
