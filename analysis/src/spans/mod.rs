//! An agent's own spans: they hold the model's bill, and the replies that the user got.
//!
//! [`Spans::hear`] only files a span under its task, so that a flood of them costs little. A task is billed and its reply
//! judged later, a few at a time, once the calls of its time have been analysed.

mod bill;
mod facts;
mod judging;
mod span;
mod task;
mod threads;
mod twins;
mod waiting;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use hashlink::{LinkedHashMap, LinkedHashSet};
use mcpfault_crds::experiment::Experiment;
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    time::Time,
};

pub use self::{
    facts::{Loss, SpanFacts},
    span::{Reply, Span, SpanKind, Usage},
};
use self::{judging::Judging, task::Task, threads::Threads, twins::Twins};
use crate::{conversation::Exchange, finding::Finding, run::Run, tally::OTHER};

const MAX_TASKS: usize = 10_000;
const MAX_SPANS: usize = 200_000;
const MAX_REPLY_BYTES_WAITING: usize = 16 << 20;
const MAX_AGENTS: usize = 50;
/// The most work in one turn of the conductor's, which must never be kept from releasing a fault.
const MAX_BILLED_AT_ONCE: usize = 500;
const MAX_JUDGED_AT_ONCE: usize = 20;

/// How a run takes spans.
#[derive(Clone, Copy, Debug, Default)]
pub struct Listening {
    /// Only this run's agent knows the address, so every task counts, tied to calls or not.
    pub takes_all: bool,
    /// Not where a transcript has the replies.
    pub judges_replies: bool,
    /// Put aside those that the built-in judge is unsure of, for a model.
    pub keeps_unsure: bool,
    /// The agent sends its last spans before its command exits.
    pub ends_with_the_command: bool,
}

pub struct Spans {
    listening: Listening,
    /// No task that began earlier is judged, since its first calls went unseen.
    since: Time,
    seeded: HashKey,
    /// By the hash of the trace's id, from the one that has been left alone longest.
    tasks: LinkedHashMap<Digest, Task>,
    /// Those that have nothing to do with a model, as far as is known. They make room first.
    bystanders: LinkedHashSet<Digest>,
    spans: usize,
    reply_bytes: usize,
    /// The tasks that have changed, by the time through which calls must be analysed first.
    due: BTreeSet<(Time, Digest)>,
    due_at: HashMap<Digest, Time>,
    twins: Twins,
    threads: Threads,
    judging: Judging,
    /// The names that tokens are counted under, each with whether it has made a call.
    agents: BTreeMap<String, bool>,
    waiting: waiting::Waiting,
}

impl Spans {
    /// `key` is the run's own.
    pub fn new(listening: Listening, experiment: &Experiment, key: Option<HashKey>, since: Time) -> Spans {
        Spans {
            listening,
            since,
            seeded: HashKey::from_seed(experiment.seed),
            tasks: LinkedHashMap::new(),
            bystanders: LinkedHashSet::new(),
            spans: 0,
            reply_bytes: 0,
            due: BTreeSet::new(),
            due_at: HashMap::new(),
            twins: Twins::default(),
            threads: Threads::new(experiment),
            judging: Judging::new(experiment, key),
            agents: BTreeMap::new(),
            waiting: waiting::Waiting::default(),
        }
    }

    pub(crate) fn observe(&mut self, finding: &Finding, run: &Run) {
        self.threads.observe(finding, &run.experiment, run.now);
        let Finding::Began(seen) = finding else { return };
        self.waiting.call(seen.began, run);
        if self.agents.len() < MAX_AGENTS && self.agents.get(&seen.call.agent) != Some(&true) {
            self.agents.insert(seen.call.agent.clone(), true);
            let named = self.tasks.iter().filter(|(_, task)| task.service.as_ref() == Some(&seen.call.agent));
            for trace in Vec::from_iter(named.map(|(trace, _)| *trace)) {
                self.make_due(trace, run.now);
            }
        }
    }

    pub(crate) fn hear(&mut self, mut span: Span, run: &mut Run) {
        let trace = self.seeded.caller(&span.trace);
        let mut task = self.tasks.remove(&trace).unwrap_or_default();
        // A Collector may pass on the spans of a namesake in another namespace.
        let is_at_home =
            self.listening.takes_all || span.namespace.as_ref().is_none_or(|own| *own == run.experiment.namespace);
        if span.kind != SpanKind::Other && is_at_home {
            task.service.get_or_insert_with(|| span.service.clone());
        }
        span.reply = span.reply.filter(|_| self.listening.judges_replies);
        self.reply_bytes -= task.reply_bytes();
        let is_new = task.add(span, trace, &mut self.twins);
        self.reply_bytes += task.reply_bytes();
        self.spans += usize::from(is_new);
        let (is_an_agents, latest_end) = (task.is_an_agents, task.latest_end);
        self.tasks.insert(trace, task);
        if is_an_agents {
            self.bystanders.remove(&trace);
            self.make_due(trace, latest_end);
        } else {
            self.bystanders.insert(trace);
        }
        self.make_room(run);
    }

    fn make_due(&mut self, trace: Digest, at: Time) {
        if let Some(earlier) = self.due_at.insert(trace, at) {
            self.due.remove(&(earlier, trace));
        }
        self.due.insert((at, trace));
    }

    fn make_room(&mut self, run: &mut Run) {
        while self.tasks.len() > MAX_TASKS || self.spans > MAX_SPANS || self.reply_bytes > MAX_REPLY_BYTES_WAITING {
            let bystander = self.bystanders.front().filter(|_| self.reply_bytes <= MAX_REPLY_BYTES_WAITING);
            let Some(&trace) = bystander.or(self.tasks.front().map(|(trace, _)| trace)) else { return };
            self.bill(trace, run, true);
            let Some(task) = self.close(trace, run) else { return };
            if task.agent.is_some() && (!task.is_over() || task.reply.is_some()) {
                run.span_facts().loss.get_or_insert(Loss::TooMany);
            }
        }
    }

    /// Bills and judges some of the tasks that are due.
    pub(crate) fn tend(&mut self, run: &mut Run) {
        let mut judged = 0;
        for _ in 0..MAX_BILLED_AT_ONCE {
            let Some(&(at, trace)) = self.due.first().filter(|(at, _)| *at <= run.now && judged < MAX_JUDGED_AT_ONCE)
            else {
                return;
            };
            self.due.remove(&(at, trace));
            self.due_at.remove(&trace);
            self.bill(trace, run, false);
            judged += usize::from(self.judge(trace, run, false));
        }
    }

    pub(crate) fn has_work(&self, run: &Run) -> bool {
        self.due.first().is_some_and(|(at, _)| *at <= run.now)
    }

    /// Once the run is over, and no more spans are waited for.
    pub(crate) fn finish(&mut self, run: &mut Run) {
        let traces: Vec<Digest> = self.tasks.keys().copied().collect();
        for trace in &traces {
            self.bill(*trace, run, true);
            self.judge(*trace, run, true);
        }
        for trace in traces {
            self.close(trace, run);
        }
        self.threads = Threads::default();
        self.twins = Twins::default();
        self.judging.finish();
    }

    /// Its rulings stand from here on.
    fn close(&mut self, trace: Digest, run: &mut Run) -> Option<Task> {
        self.bystanders.remove(&trace);
        self.due_at.remove(&trace).map(|at| self.due.remove(&(at, trace)));
        let task = self.tasks.remove(&trace)?;
        self.spans -= task.spans();
        self.reply_bytes -= task.reply_bytes();
        self.judging.close(trace, run);
        Some(task)
    }

    fn ids_of(&self, trace: Digest, task: &Task) -> [Option<Digest>; 2] {
        [Some(trace), task.conversation.as_ref().map(|name| self.seeded.caller(name))]
    }

    fn bill(&mut self, trace: Digest, run: &mut Run, is_closed: bool) {
        let Some(task) = self.tasks.get(&trace).filter(|task| task.is_an_agents) else { return };
        let Some(agent) = task.agent.clone().or_else(|| self.agent_of(trace, task, is_closed)) else { return };
        let bill = task.bill(&agent, run, is_closed);
        self.waiting.task(task.latest_end);
        if !self.agents.contains_key(&agent) && self.agents.len() < MAX_AGENTS {
            self.agents.insert(agent.clone(), false);
        }
        let Some(task) = self.tasks.get_mut(&trace) else { return };
        let facts = run.span_facts();
        facts.tasks += u64::from(task.agent.replace(agent).is_none());
        facts.bill.take_back(&task.charged);
        facts.bill.add(&bill);
        task.charged = bill;
    }

    /// None for a task that is not known to be part of the run. The name never changes, so that no counter falls.
    fn agent_of(&self, trace: Digest, task: &Task, is_closed: bool) -> Option<String> {
        let callers: Vec<&String> =
            self.agents.iter().filter(|(_, has_called)| **has_called).map(|(name, _)| name).collect();
        let service = task.service.as_ref();
        let agent = match (self.threads.agent(self.ids_of(trace, task)), &callers[..]) {
            (Some(caller), _) => caller,
            _ if service.is_some_and(|service| callers.contains(&service)) => service?,
            _ if !self.listening.takes_all || !(is_closed || task.is_over()) => return None,
            (_, [only]) => only,
            _ => service?,
        };
        let has_room = self.agents.contains_key(agent) || self.agents.len() < MAX_AGENTS;
        Some(if has_room { agent } else { OTHER }.into())
    }

    /// Whether that took any work.
    fn judge(&mut self, trace: Digest, run: &mut Run, is_closed: bool) -> bool {
        let Some(task) = self.tasks.get(&trace) else { return false };
        let Some(spoke) = task.spoke() else {
            self.judging.withdraw(trace);
            return false;
        };
        if task.reply.is_none() || !(is_closed || task.is_over()) {
            return false;
        }
        let ids = self.ids_of(trace, task);
        // Only a call's end tells whether its write had run.
        if !is_closed && self.threads.has_open_calls(ids, spoke) {
            self.make_due(trace, run.now + waiting::LOOK_AGAIN);
            return false;
        }
        let began = task.began.unwrap_or(spoke);
        let is_within_the_run = began >= self.since && run.has_recorded(began, spoke);
        let calls = self.threads.calls(trace, ids[1], began, spoke);
        let Some(task) = self.tasks.get_mut(&trace) else { return false };
        self.reply_bytes -= task.reply_bytes();
        let Some(reply) = task.reply.take().filter(|_| is_within_the_run && task.agent.is_some()) else { return false };
        let conversation = task.conversation.clone();
        let turn = judging::Turn { trace, conversation, reply, began, spoke, calls };
        self.judging.judge(turn, &self.threads, self.listening.keeps_unsure, run)
    }

    /// With the rulings that a late span could still change.
    pub(crate) fn facts(&self, closed: &SpanFacts) -> SpanFacts {
        let mut facts = closed.clone();
        self.judging.add_open(&mut facts);
        facts
    }

    /// What whoever pointed an agent's spans at this very run must learn, if they gave less than they could.
    pub(crate) fn shortfall(&self, facts: &SpanFacts) -> Option<&'static str> {
        let has_judged_none = self.listening.judges_replies && facts.tied_replies == 0;
        (self.listening.takes_all && (facts.tasks == 0 || has_judged_none)).then(|| facts.why_no_reply())
    }

    pub(crate) fn take_unsure(&mut self) -> Vec<Exchange> {
        self.judging.take_unsure()
    }
}
