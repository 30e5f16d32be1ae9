//! What a tool's proxy has been told of the tasks that models are working on, and the writes that it has done for them.

use std::{collections::VecDeque, time::Duration};

use hashlink::{LinkedHashMap, LruCache};
use mcpfault_protocol::{
    digest::Digest,
    hidden::HiddenWrite,
    tasks::{
        ArgumentValue, AskedCall, OpenAsks, SentCall, TaskEvent, TaskId, TaskLinks, TaskNews, TieKind, names_tool,
    },
    time::Time,
};

const MAX_TASKS: usize = 2000;
const MAX_ASKS_EACH: usize = 32;
const MAX_WRITES: usize = 256;
/// A call may come a moment before the news of the answer that asked for it.
const NEWS_LAG: Duration = Duration::from_secs(1);

pub struct KnownTasks {
    links: TaskLinks,
    asks: OpenAsks,
    /// The task of each request that goes on with one.
    by_request: LruCache<u64, TaskId>,
    /// From the one that has been left alone longest.
    tasks: LinkedHashMap<TaskId, KnownTask>,
    /// The tasks whose latest answer a fault has cut off, each with when that no longer matters.
    cut_until: LinkedHashMap<TaskId, Time>,
    /// Oldest first.
    writes: VecDeque<DoneWrite>,
    window: Duration,
}

struct KnownTask {
    began: Time,
    source: Digest,
    /// When its model last asked for tools. None once a request has gone on from that answer.
    waits_since: Option<Time>,
    /// Its latest asks, from all of its answers.
    asked: VecDeque<AskedCall>,
    /// The ids of its writes that the guard holds.
    guarded: Vec<u64>,
}

/// A write that ran, in case a fault keeps its result from the model.
pub struct DoneWrite {
    pub write: HiddenWrite,
    pub arguments: Vec<ArgumentValue>,
    pub source: Digest,
    pub arrived: Time,
}

/// Whose a tool call is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallOrigin {
    Unknown,
    Task(TaskId),
    /// A fault cut it off, and a framework has mended it.
    HalfACall,
}

/// What a piece of news means for the guard.
pub enum GuardChange {
    None,
    Hold(Vec<HiddenWrite>),
    Release(Vec<u64>),
}

impl KnownTasks {
    pub fn new(window: Duration) -> KnownTasks {
        KnownTasks {
            links: TaskLinks::default(),
            asks: OpenAsks::default(),
            by_request: LruCache::new(MAX_TASKS),
            tasks: LinkedHashMap::new(),
            cut_until: LinkedHashMap::new(),
            writes: VecDeque::new(),
            window,
        }
    }

    pub fn has_open_asks(&self) -> bool {
        !self.asks.is_empty()
    }

    pub fn expects_half_a_call(&self, now: Time) -> bool {
        self.cut_until.back().is_some_and(|(_, until)| now <= *until)
    }

    pub fn learn(&mut self, TaskNews { request, event }: TaskNews, now: Time) -> GuardChange {
        match event {
            TaskEvent::Continued { follows } => {
                let task = match self.links.take_waiting(&follows) {
                    Some(link) if link.is_sure => Some(link.task),
                    Some(_) => None,
                    None => self.links.continued_before(&follows),
                };
                task.map_or(GuardChange::None, |task| self.go_on_with(task, request))
            }
            TaskEvent::Asked { source, known_as, mut asks, is_cut_by_a_fault } => {
                // A task is named after the first of its requests that was heard of.
                let task = self.by_request.get(&request).copied().unwrap_or(request);
                self.cut_until.remove(&task);
                if is_cut_by_a_fault {
                    self.cut_until.insert(task, now + self.window);
                } else {
                    // What a provider cuts off by itself is no doing of ours.
                    asks.retain(|ask| ask.cut.is_none());
                }
                self.note_asks(task, source, &asks, now);
                self.links.wait(task, &known_as);
                self.asks.open(task, source, asks);
                GuardChange::None
            }
            TaskEvent::Failed { source } => {
                let tasks = self.possible_tasks_of(request, source, now);
                GuardChange::Hold(tasks.into_iter().flat_map(|task| self.writes_of(task, request, now)).collect())
            }
        }
    }

    pub fn origin_of(&mut self, call: &SentCall, now: Time) -> CallOrigin {
        while let Some((&task, _)) = self.cut_until.front().filter(|(_, until)| now > **until) {
            self.close_asks(task);
        }
        match self.asks.tie(call) {
            Some(tie) if tie.kind == TieKind::Partial => CallOrigin::HalfACall,
            // It may be a true call of a task that we have not heard of, so one cut has at most one such call refused.
            Some(tie) if tie.kind == TieKind::FilledIn && tie.is_from_its_source && tie.is_first => {
                CallOrigin::HalfACall
            }
            Some(tie) if tie.kind == TieKind::Whole && tie.rivals.is_empty() => CallOrigin::Task(tie.place.task),
            _ => CallOrigin::Unknown,
        }
    }

    pub fn add_write(&mut self, write: DoneWrite) {
        if self.writes.len() >= MAX_WRITES {
            self.writes.pop_front();
        }
        self.writes.push_back(write);
    }

    /// The model is being shown the task's results, so its agent is not going to start again.
    fn go_on_with(&mut self, task: TaskId, request: u64) -> GuardChange {
        self.by_request.insert(request, task);
        self.close_asks(task);
        let Some(known) = self.tasks.get_mut(&task) else { return GuardChange::None };
        known.waits_since = None;
        GuardChange::Release(std::mem::take(&mut known.guarded))
    }

    fn close_asks(&mut self, task: TaskId) {
        self.cut_until.remove(&task);
        self.asks.close(task);
    }

    fn note_asks(&mut self, task: TaskId, source: Digest, asks: &[AskedCall], now: Time) {
        let new = || KnownTask { began: now, source, waits_since: None, asked: VecDeque::new(), guarded: Vec::new() };
        let mut known = self.tasks.remove(&task).unwrap_or_else(new);
        known.waits_since = Some(now);
        known.asked.extend(asks.iter().filter(|ask| ask.cut.is_none()).cloned());
        known.asked.drain(..known.asked.len().saturating_sub(MAX_ASKS_EACH));
        self.tasks.insert(task, known);
        if self.tasks.len() > MAX_TASKS
            && let Some((oldest, _)) = self.tasks.pop_front()
            && !self.cut_until.contains_key(&oldest)
        {
            self.asks.close(oldest);
            self.links.forget(oldest);
        }
    }

    /// A request that goes on from no known answer may be from an agent that sums its history up. It is then taken to be
    /// of each task of its source that has been left waiting.
    fn possible_tasks_of(&mut self, request: u64, source: Digest, now: Time) -> Vec<TaskId> {
        if let Some(task) = self.by_request.get(&request) {
            return vec![*task];
        }
        let is_left_waiting = |known: &KnownTask| {
            known.source == source
                && known.guarded.is_empty()
                && known.waits_since.is_some_and(|since| now - since <= self.window)
        };
        self.tasks.iter().filter(|(_, known)| is_left_waiting(known)).map(|(task, _)| *task).collect()
    }

    /// The writes that this pod has done for a task, each with an id for the guard.
    fn writes_of(&mut self, task: TaskId, request: u64, now: Time) -> Vec<HiddenWrite> {
        let Some(known) = self.tasks.get_mut(&task) else { return Vec::new() };
        let mut found = Vec::new();
        for ask in &known.asked {
            let is_recent = |done: &&DoneWrite| done.arrived + NEWS_LAG >= known.began;
            let of_its_tool =
                self.writes.iter().filter(is_recent).filter(|done| names_tool(&ask.tool, &done.write.tool));
            let its_writes = match of_its_tool.clone().rfind(|done| ask.is_within(&done.arguments)) {
                Some(done) => vec![done],
                // A framework has changed the arguments.
                None => of_its_tool.filter(|done| done.source == known.source).collect(),
            };
            for done in its_writes {
                // The guard may have had this write for an earlier request, and ids are never used twice.
                let id = done.write.id ^ request;
                if !known.guarded.contains(&id) {
                    known.guarded.push(id);
                    found.push(HiddenWrite { id, age: now - done.arrived, ..done.write.clone() });
                }
            }
        }
        found
    }
}
