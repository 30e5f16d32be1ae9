//! The latest results that the agent got. They say which of its values it did not make up, and what was so before a write.
//!
//! Every result is kept and few are asked about, so keeping one costs a copy and no more.

use std::{
    collections::VecDeque,
    ops::Range,
    sync::{Arc, OnceLock},
};

use mcpfault_protocol::time::Time;
use mcpfault_wire::envelope::Message;
use memchr::memmem::Finder;
use parking_lot::Mutex;

const MAX_BYTES: usize = 128 << 10;
const MAX_RESULTS: usize = 64;

#[derive(Default)]
pub struct RecentResults(Mutex<ResultQueue>);

#[derive(Default)]
struct ResultQueue {
    results: VecDeque<Arc<RecentResult>>,
    bytes: usize,
}

pub struct RecentResult {
    pub at: Time,
    /// The tool's name, its arguments and its whole reply, one after another.
    text: String,
    arguments: Range<usize>,
    result: OnceLock<Range<usize>>,
}

impl RecentResult {
    /// `arguments` and `reply` are JSON.
    pub fn new(tool: &str, arguments: &str, reply: &str, at: Time) -> RecentResult {
        let text = [tool, arguments, reply].concat();
        RecentResult { at, text, arguments: tool.len()..tool.len() + arguments.len(), result: OnceLock::new() }
    }

    pub fn tool(&self) -> &str {
        &self.text[..self.arguments.start]
    }

    pub fn arguments(&self) -> &str {
        &self.text[self.arguments.clone()]
    }

    pub fn result(&self) -> &str {
        let range = self.result.get_or_init(|| {
            let Some(result) = Message::new(self.reply()).result else { return 0..0 };
            let start = result.as_ptr().addr() - self.text.as_ptr().addr();
            start..start + result.len()
        });
        &self.text[range.clone()]
    }

    /// Whether it has this value anywhere, and not just as a part of a longer one.
    pub fn mentions(&self, value: &str) -> bool {
        self.text_after(value).is_some()
    }

    /// All that follows the first such mention.
    pub fn text_after(&self, value: &str) -> Option<&str> {
        self.find(&Finder::new(value))
    }

    fn reply(&self) -> &str {
        &self.text[self.arguments.end..]
    }

    fn find(&self, value: &Finder) -> Option<&str> {
        let length = value.needle().len();
        if length == 0 || value.find(self.reply().as_bytes()).is_none() {
            return None;
        }
        let result = self.result();
        let at = value.find_iter(result.as_bytes()).find(|at| stands_alone(&result[..*at], &result[at + length..]))?;
        Some(&result[at + length..])
    }
}

fn stands_alone(before: &str, after: &str) -> bool {
    let goes_on = |letter: char| letter.is_alphanumeric() || letter == '-' || letter == '_';
    let is_in_a_decimal = before.strip_suffix('.').is_some_and(|rest| rest.ends_with(char::is_numeric))
        || after.strip_prefix('.').is_some_and(|rest| rest.starts_with(char::is_numeric));
    let starts_a_word = !before.ends_with(goes_on) || before.ends_with("\\n");
    let ends_a_word = !after.starts_with(goes_on);
    starts_a_word && ends_a_word && !is_in_a_decimal
}

impl RecentResults {
    pub fn add(&self, tool: &str, arguments: &str, reply: &str, now: Time) {
        if reply.len() + arguments.len() > MAX_BYTES / 2 {
            return;
        }
        let recent = Arc::new(RecentResult::new(tool, arguments, reply, now));
        let mut queue = self.0.lock();
        queue.bytes += recent.text.len();
        queue.results.push_back(recent);
        while queue.results.len() > MAX_RESULTS || queue.bytes > MAX_BYTES {
            let Some(oldest) = queue.results.pop_front() else { return };
            queue.bytes -= oldest.text.len();
        }
    }

    /// The results from before `until` that had this JSON string as a whole value: in their data, or in JSON inside their text.
    pub fn supplying(&self, string: &str, until: Time) -> Vec<Arc<RecentResult>> {
        let Some(opened) = string.strip_suffix('"').filter(|opened| opened.len() > 1) else { return Vec::new() };
        let finder = Finder::new(opened);
        let has_it = |text: &str| {
            let mut endings = finder.find_iter(text.as_bytes()).map(|at| &text[at + opened.len()..]);
            endings.any(|rest| rest.starts_with('"') || rest.starts_with("\\\""))
        };
        self.0.lock().results.iter().filter(|recent| recent.at <= until && has_it(recent.reply())).cloned().collect()
    }

    /// The latest result from before `until` that had this id, even in the midst of prose.
    pub fn latest_mention(&self, id: &str, until: Time) -> Option<Arc<RecentResult>> {
        let finder = Finder::new(id);
        self.0.lock().results.iter().rev().find(|recent| recent.at <= until && recent.find(&finder).is_some()).cloned()
    }

    /// The latest first.
    pub fn before(&self, time: Time) -> Vec<Arc<RecentResult>> {
        self.0.lock().results.iter().rev().filter(|recent| recent.at <= time).cloned().collect()
    }
}
