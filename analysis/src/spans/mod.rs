//! An agent's own spans: they hold the model's bill, and the replies that the user got.
//!
//! [`Spans::hear`] only files a span under its task, so that a flood of them costs little. A task is billed and its reply
//! judged later, a few at a time, once the calls of its time have been analysed.

mod judging;
mod span;
mod task;
mod tasks;
mod threads;
mod twins;
mod waiting;

use std::collections::BTreeMap;

use mcpfault_crds::experiment::Experiment;
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    time::Time,
};

pub use self::span::{Reply, Span, SpanKind};
use self::{judging::Judging, task::Task, tasks::Tasks, threads::Threads, twins::Twins};
pub use crate::heard::{Loss, SpanFacts, Usage};
use crate::{conversation::Exchange, finding::Finding, run::Run, tally::OTHER};

const MAX_AGENTS: usize = 50;
/// The most work in one turn of the conductor's, which must never be kept from releasing a fault.
const MAX_BILLED_AT_ONCE: usize = 500;
const MAX_BYTES_JUDGED_AT_ONCE: usize = 16 << 10;
/// What a reply costs besides its words.
const BYTES_FOR_EACH: usize = 500;
/// The same for the turn in which the run ends.
const MAX_BYTES_JUDGED_AT_THE_END: usize = 4 << 20;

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
    tasks: Tasks,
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
            tasks: Tasks::default(),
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
            for trace in Vec::from_iter(named.map(|(trace, _)| trace)) {
                self.tasks.make_due(trace, run.now);
            }
        }
    }

    pub(crate) fn hear(&mut self, mut span: Span, run: &mut Run) {
        let trace = self.seeded.caller(&span.trace);
        // A Collector may pass on the spans of a namesake in another namespace.
        let is_at_home =
            self.listening.takes_all || span.namespace.as_ref().is_none_or(|own| *own == run.experiment.namespace);
        span.reply = span.reply.filter(|_| self.listening.judges_replies);
        self.tasks.add_to(trace, |task| {
            if span.kind != SpanKind::Other && is_at_home {
                task.service.get_or_insert_with(|| span.service.clone());
            }
            task.add(span, trace, &mut self.twins);
        });
        while let Some(oldest) = self.tasks.one_too_many() {
            self.bill(oldest, run, true);
            let task = self.close(oldest, run);
            if task.is_some_and(|task| task.agent.is_some() && (!task.is_over() || task.reply.is_some())) {
                run.span_facts().loss.get_or_insert(Loss::TooMany);
            }
        }
    }

    /// Bills and judges some of the tasks that are due.
    pub(crate) fn tend(&mut self, run: &mut Run) {
        let mut judged = 0;
        for _ in 0..MAX_BILLED_AT_ONCE {
            let Some(trace) = self.tasks.next_due(run.now).filter(|_| judged < MAX_BYTES_JUDGED_AT_ONCE) else {
                return;
            };
            self.tasks.make_undue(trace);
            self.bill(trace, run, false);
            judged += self.judge(trace, run, false);
        }
    }

    pub(crate) fn has_work(&self, run: &Run) -> bool {
        self.tasks.next_due(run.now).is_some()
    }

    /// Once the run is over, and no more spans are waited for.
    pub(crate) fn finish(&mut self, run: &mut Run) {
        let traces: Vec<Digest> = self.tasks.iter().map(|(trace, _)| trace).collect();
        let mut judged = 0;
        for trace in &traces {
            self.bill(*trace, run, true);
            if judged < MAX_BYTES_JUDGED_AT_THE_END {
                judged += self.judge(*trace, run, true);
            } else {
                run.span_facts().loss.get_or_insert(Loss::TooMany);
            }
        }
        for trace in traces {
            self.close(trace, run);
        }
        self.tasks = Tasks::default();
        self.threads = Threads::default();
        self.twins = Twins::default();
        self.judging.finish();
    }

    /// Its rulings stand from here on.
    fn close(&mut self, trace: Digest, run: &mut Run) -> Option<Task> {
        self.judging.close(trace, run);
        self.tasks.remove(trace)
    }

    fn ids_of(&self, trace: Digest, task: &Task) -> [Option<Digest>; 2] {
        [Some(trace), task.conversation.as_ref().map(|name| self.seeded.caller(name))]
    }

    fn bill(&mut self, trace: Digest, run: &mut Run, is_closed: bool) {
        let Some(task) = self.tasks.get(trace).filter(|task| task.is_an_agents) else { return };
        let Some(agent) = task.agent.clone().or_else(|| self.agent_of(trace, task, is_closed)) else { return };
        let bill = task.bill(&agent, run, is_closed);
        self.waiting.task(task.latest_end);
        if !self.agents.contains_key(&agent) && self.agents.len() < MAX_AGENTS {
            self.agents.insert(agent.clone(), false);
        }
        let facts = run.span_facts();
        self.tasks.change(trace, |task| {
            facts.tasks += u64::from(task.agent.replace(agent).is_none());
            facts.bill.take_back(&task.charged);
            facts.bill.add(&bill);
            task.charged = bill;
        });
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

    /// Gives the work that it took, in bytes.
    fn judge(&mut self, trace: Digest, run: &Run, is_closed: bool) -> usize {
        let Some(task) = self.tasks.get(trace) else { return 0 };
        let Some(spoke) = task.spoke() else {
            self.judging.withdraw(trace);
            return 0;
        };
        if task.reply.is_none() || !(is_closed || task.is_over()) {
            return 0;
        }
        let ids = self.ids_of(trace, task);
        // Only a call's end tells whether its write had run.
        if !is_closed && self.threads.has_open_calls(ids, spoke) {
            self.tasks.make_due(trace, run.now + waiting::LOOK_AGAIN);
            return 0;
        }
        let began = task.began.unwrap_or(spoke);
        let is_of_the_run = task.agent.is_some() && began >= self.since && run.has_recorded(began, spoke);
        let conversation = task.conversation.clone();
        let reply = self.tasks.change(trace, |task| task.reply.take()).flatten();
        let Some(reply) = reply.filter(|_| is_of_the_run) else { return 0 };
        let work = reply.text.len() + BYTES_FOR_EACH;
        let calls = self.threads.calls(trace, ids[1], began, spoke);
        let turn = judging::Turn { trace, conversation, reply, began, spoke, calls };
        let was_read = self.judging.judge(turn, &self.threads, self.listening.keeps_unsure, run);
        if was_read { work } else { 0 }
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
