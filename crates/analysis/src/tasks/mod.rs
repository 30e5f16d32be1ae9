//! Follows each task through its requests to a model, and ties to it the tool calls that the model asked for.
//!
//! `requests` finds each request's task, `ties` each call's, and `results` what the model was shown of that call. All that
//! they learn comes out as findings.

mod requests;
mod results;
mod task;
mod ties;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use hashlink::{LinkedHashMap, LruCache};
use mcpfault_crds::matching::Method;
use mcpfault_protocol::{
    digest::Digest,
    tasks::{AskPlace, OpenAsks, TaskId, TaskLinks},
    time::Time,
};
use rustc_hash::FxHashMap;

use self::task::{Progress, Task, TiedCall};
use crate::finding::Finding;

const MAX_TASKS: usize = 10_000;
/// For the calls of all open tasks together.
const MAX_CALLS: usize = 20_000;
/// A task in which nothing has happened for so long is over, unless `retryWindow` is longer.
const IDLE_AFTER: Duration = Duration::from_secs(600);

/// A task is named by the `seq` of its first request.
pub struct Tasks {
    /// From the one that has been left alone longest.
    open: LinkedHashMap<TaskId, Task>,
    links: TaskLinks,
    asks: OpenAsks,
    /// The task of each request to a model, and of each call, by its `seq`.
    by_seq: FxHashMap<u64, TaskId>,
    /// The tasks whose latest request failed or is held, by `Task::sent`.
    to_retry: FxHashMap<Digest, TaskId>,
    /// The conversation of each task that has replied.
    conversations: LruCache<TaskId, TaskId>,
    /// The asks that have each value, since it may be the opening words of another agent's task.
    asks_by_value: LruCache<Digest, AskPlace>,
    /// The latest calls for which no model is known to have asked. An agent may act on an answer before that has ended.
    untied: VecDeque<TiedCall>,
    /// The latest name of the agent at each source. Only its calls to tools give one.
    agents: LruCache<Digest, String>,
    /// For each source, the task whose model last asked it for a tool.
    last_asked: LruCache<Digest, TaskId>,
    retry_window: Duration,
    pub capacity: usize,
    pub findings: Vec<Finding>,
}

impl Tasks {
    pub fn new(retry_window: Duration) -> Tasks {
        Tasks {
            open: LinkedHashMap::new(),
            links: TaskLinks::default(),
            asks: OpenAsks::default(),
            by_seq: FxHashMap::default(),
            to_retry: FxHashMap::default(),
            conversations: LruCache::new(MAX_TASKS),
            asks_by_value: LruCache::new(MAX_TASKS),
            untied: VecDeque::new(),
            agents: LruCache::new(MAX_TASKS),
            last_asked: LruCache::new(MAX_TASKS),
            retry_window,
            capacity: MAX_TASKS,
            findings: Vec::new(),
        }
    }

    pub fn name_agent(&mut self, source: Digest, name: &str) {
        if self.agents.get(&source).is_none_or(|known| known != name) {
            self.agents.insert(source, name.into());
        }
    }

    /// The task of a call or a request that has had no answer yet.
    pub fn task_of(&self, seq: u64) -> Option<TaskId> {
        self.by_seq.get(&seq).copied()
    }

    pub fn observe(&mut self, finding: &Finding, now: Time) {
        if self.open.is_empty() {
            return;
        }
        if let Finding::Began(observed) = finding {
            match observed.call.method {
                Method::Model => self.begin_request(observed),
                Method::CallTool => self.begin_call(observed, now),
                _ => {}
            }
        } else if let Some(answered) = finding.answered_call(now) {
            if answered.observed.call.is_to_a_model() {
                self.answer_request(answered)
            } else {
                self.answer_call(answered)
            }
        }
    }

    /// Ends the tasks that have been left alone too long, or for which there is no room.
    pub fn advance(&mut self, now: Time) {
        while let Some((&id, task)) = self.open.front() {
            let is_idle = now - task.touched > IDLE_AFTER.max(self.retry_window);
            if !is_idle && self.open.len() <= self.capacity.min(MAX_TASKS) && self.by_seq.len() <= MAX_CALLS {
                break;
            }
            self.end(id, !is_idle);
        }
    }

    /// `is_cut_short` is false if the agent has exited.
    pub fn finish(&mut self, is_cut_short: bool) {
        let mut ids = Vec::from_iter(self.open.keys().copied());
        // An inner task ends before the one that it works for.
        ids.sort_unstable_by(|first, second| second.cmp(first));
        for id in ids {
            self.end(id, is_cut_short);
        }
    }

    /// Whether a task that has met trouble may yet go on to its reply.
    pub fn awaits_a_reply(&self, now: Time) -> bool {
        let is_going_on = |task: &&Task| now - task.touched <= self.retry_window;
        let was_hit =
            |call: &TiedCall| call.answered.as_ref().is_some_and(|answered| !answered.answer.faults.is_empty());
        let has_been_hit = |task: &Task| task.was_hit || task.calls.values().any(was_hit);
        self.open.values().rev().take_while(is_going_on).any(has_been_hit)
    }

    fn touch(&mut self, id: TaskId, now: Time) -> Option<&mut Task> {
        let task = self.open.to_back(&id)?;
        task.touched = now;
        Some(task)
    }

    fn end_if_over(&mut self, id: TaskId) {
        if self.open.get(&id).is_some_and(Task::is_over) {
            self.end(id, false);
        }
    }

    fn end(&mut self, id: TaskId, is_cut_short: bool) {
        let Some(mut task) = self.open.remove(&id) else { return };
        self.asks.close(id);
        self.stop_awaiting_retry(id, task.sent);
        task.take_asks();
        if let Some(parent_id) = task.parent
            && let Some(parent) = self.open.get_mut(&parent_id)
        {
            // Its reply went to the outer agent's model, and not to the user.
            self.by_seq.extend(task.calls.keys().map(|seq| (*seq, parent_id)));
            parent.calls.append(&mut task.calls);
            parent.add_tokens(task.tokens.unwrap_or(0));
            parent.has_unseen_calls |= task.has_unseen_calls;
            parent.doubt = parent.doubt.or(task.doubt);
            return;
        }
        for seq in task.calls.keys() {
            self.by_seq.remove(seq);
        }
        if matches!(task.progress, Progress::Replied(_)) {
            self.conversations.insert(id, task.conversation);
        } else {
            self.links.forget(id);
        }
        self.findings.push(Finding::TaskEnded(Arc::new(task.end(id, is_cut_short))));
    }

    fn stop_awaiting_retry(&mut self, id: TaskId, sent: Digest) {
        if self.to_retry.get(&sent) == Some(&id) {
            self.to_retry.remove(&sent);
        }
    }
}
