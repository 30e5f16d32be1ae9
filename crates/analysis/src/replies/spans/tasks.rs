//! The tasks that late spans may still add to, within bounds, and which of them are to be looked at next.

use std::collections::{BTreeSet, HashMap};

use hashlink::{LinkedHashMap, LinkedHashSet};
use mcpfault_protocol::{digest::Digest, time::Time};

use super::task::AgentTask;

const MAX_TASKS: usize = 10_000;
const MAX_SPANS: usize = 200_000;
const MAX_REPLY_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct OpenTasks {
    /// By the hash of the trace's id, from the one that has been left alone longest.
    by_trace: LinkedHashMap<Digest, AgentTask>,
    /// Those that have nothing to do with a model, as far as is known. They make room first.
    without_a_model: LinkedHashSet<Digest>,
    spans: usize,
    reply_bytes: usize,
    /// Those that have changed, by the time through which calls must be analysed first.
    due: BTreeSet<(Time, Digest)>,
    due_at: HashMap<Digest, Time>,
}

impl OpenTasks {
    pub fn get(&self, trace: Digest) -> Option<&AgentTask> {
        self.by_trace.get(&trace)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Digest, &AgentTask)> {
        self.by_trace.iter().map(|(trace, task)| (*trace, task))
    }

    /// Changes a task, and keeps count of what it holds.
    pub fn change<T>(&mut self, trace: Digest, change: impl FnOnce(&mut AgentTask) -> T) -> Option<T> {
        let task = self.by_trace.get_mut(&trace)?;
        self.spans -= task.spans();
        self.reply_bytes -= task.reply_bytes();
        let outcome = change(task);
        self.spans += task.spans();
        self.reply_bytes += task.reply_bytes();
        Some(outcome)
    }

    /// Like [`Self::change`], for a span that has come. The task may be new, and is due afterwards.
    pub fn add_to(&mut self, trace: Digest, add: impl FnOnce(&mut AgentTask)) {
        let task = self.by_trace.remove(&trace).unwrap_or_default();
        self.by_trace.insert(trace, task);
        self.change(trace, add);
        if self.get(trace).is_some_and(|task| task.is_an_agents) {
            self.without_a_model.remove(&trace);
            self.make_due(trace, Time::default());
        } else {
            self.without_a_model.insert(trace);
        }
    }

    /// At this time, but never before its own calls can have been analysed.
    pub fn make_due(&mut self, trace: Digest, at: Time) {
        let Some(at) = self.get(trace).map(|task| at.max(task.latest_end)) else { return };
        self.clear_due(trace);
        self.due_at.insert(trace, at);
        self.due.insert((at, trace));
    }

    pub fn clear_due(&mut self, trace: Digest) {
        if let Some(at) = self.due_at.remove(&trace) {
            self.due.remove(&(at, trace));
        }
    }

    pub fn next_due(&self, now: Time) -> Option<Digest> {
        self.due.first().filter(|(at, _)| *at <= now).map(|(_, trace)| *trace)
    }

    /// The task that must go, if the tasks hold too much.
    pub fn next_to_evict(&self) -> Option<Digest> {
        let oldest = self.by_trace.front().map(|(trace, _)| *trace);
        if self.reply_bytes > MAX_REPLY_BYTES {
            return oldest;
        }
        let is_full = self.by_trace.len() > MAX_TASKS || self.spans > MAX_SPANS;
        if is_full { self.without_a_model.front().copied().or(oldest) } else { None }
    }

    pub fn remove(&mut self, trace: Digest) -> Option<AgentTask> {
        self.without_a_model.remove(&trace);
        self.clear_due(trace);
        let task = self.by_trace.remove(&trace)?;
        self.spans -= task.spans();
        self.reply_bytes -= task.reply_bytes();
        Some(task)
    }
}
