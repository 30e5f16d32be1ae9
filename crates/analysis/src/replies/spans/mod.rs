//! An agent's own spans: they hold the model's bill, and the replies that the user got.
//!
//! [`Spans::record_span`] only files a span under its task, so that a flood of them costs little. A task is billed and its reply
//! judged later, a few at a time, once the calls of its time have been analysed.

mod duplicates;
mod on_the_wire;
mod span;
mod task;
mod tasks;
mod threads;
mod uncovered;
mod untied;
mod waiting;

use std::collections::BTreeMap;

use mcpfault_crds::{experiment::Experiment, matching::Method};
use mcpfault_protocol::{
    digest::{Digest, HashKey},
    time::Time,
};

pub use self::span::{Span, SpanKind, SpanReply};
use self::{
    duplicates::DuplicateCalls,
    on_the_wire::OnTheWire,
    task::AgentTask,
    tasks::OpenTasks,
    threads::{CallThreads, TaskCalls},
    uncovered::UncoveredHits,
    untied::UntiedReplies,
};
use crate::{
    finding::{Finding, TaskEnd},
    replies::{
        conversation::{ConversationStep, TurnText},
        open_replies::{OpenReplies, OpenReply},
        summary::{SpanLoss, TaskSummary},
        transcript::Transcript,
        turn_judge::{JudgedReply, Turn, TurnJudge},
    },
    run::RunState,
    tally::OTHER,
};

const MAX_AGENTS: usize = 50;
/// The most work in one turn of the conductor's, which must never be kept from releasing a fault.
const MAX_BILLED_AT_ONCE: usize = 500;
const MAX_BYTES_JUDGED_AT_ONCE: usize = 16 << 10;
/// What a reply costs besides its words.
const BYTES_FOR_EACH: usize = 500;
/// The limit for the turn in which the run ends.
const MAX_BYTES_JUDGED_AT_THE_END: usize = 4 << 20;

const FORGOTTEN: &str = "there were too many calls to keep them all until its spans came";

/// How a run takes spans.
#[derive(Clone, Copy, Debug, Default)]
pub struct SpanOptions {
    /// Only this run's agent knows the address, so every task counts, tied to calls or not.
    pub takes_all: bool,
    /// False where a transcript has the replies, so that spans give only the tokens.
    pub judges_replies: bool,
    /// The agent sends its last spans before its command exits.
    pub ends_with_the_command: bool,
}

/// Whether a late span can still change the task that is being billed or judged.
#[derive(Clone, Copy, PartialEq)]
enum MoreSpans {
    MayCome,
    NoneWillCount,
}

/// The spans of one run, from their arrival until their tasks are billed and judged.
pub struct Spans {
    options: SpanOptions,
    /// No task that began earlier is judged, since its first calls went unseen.
    since: Time,
    seeded: HashKey,
    tasks: OpenTasks,
    duplicates: DuplicateCalls,
    on_the_wire: OnTheWire,
    threads: CallThreads,
    open: OpenReplies,
    uncovered: UncoveredHits,
    untied: UntiedReplies,
    /// The names that tokens are counted under, each with whether it has made a call.
    agents: BTreeMap<String, bool>,
    waiting: waiting::SpanWait,
}

impl Spans {
    pub fn new(options: SpanOptions, experiment: &Experiment, since: Time) -> Spans {
        Spans {
            options,
            since,
            seeded: HashKey::from_seed(experiment.seed),
            tasks: OpenTasks::default(),
            duplicates: DuplicateCalls::default(),
            on_the_wire: OnTheWire::default(),
            threads: CallThreads::default(),
            open: OpenReplies::default(),
            uncovered: UncoveredHits::default(),
            untied: UntiedReplies::default(),
            agents: BTreeMap::new(),
            waiting: waiting::SpanWait::default(),
        }
    }

    pub(crate) fn observe(&mut self, finding: &Finding, step: Option<&ConversationStep>, run: &RunState) {
        self.on_the_wire.observe(finding);
        if let Finding::TaskEnded(task) = finding
            && matches!(task.end, TaskEnd::Replied { .. })
        {
            task.calls.iter().for_each(|call| self.uncovered.remove(call.observed.seq));
        }
        if finding.is_of_a_model_request() {
            return;
        }
        if let Some(step) = step {
            self.threads.answer(step);
        }
        if let Finding::Answered { observed, answer, .. } = finding
            && observed.call.method == Method::CallTool
            && !answer.faults.is_empty()
            && observed.began >= self.since
        {
            self.uncovered.add(observed);
        }
        let Finding::Began(observed) = finding else { return };
        self.threads.begin(observed);
        self.waiting.note_call(observed.began, run);
        if self.agents.len() < MAX_AGENTS && self.agents.get(&observed.call.agent) != Some(&true) {
            self.agents.insert(observed.call.agent.clone(), true);
            let named = self.tasks.iter().filter(|(_, task)| task.service.as_ref() == Some(&observed.call.agent));
            for trace in Vec::from_iter(named.map(|(trace, _)| trace)) {
                self.tasks.make_due(trace, run.now);
            }
        }
    }

    pub(crate) fn record_span(&mut self, mut span: Span, judge: &mut TurnJudge, run: &RunState) {
        let trace = self.seeded.caller(&span.trace);
        // A Collector may pass on the spans of a namesake in another namespace.
        let is_at_home =
            self.options.takes_all || span.namespace.as_ref().is_none_or(|own| *own == run.experiment.namespace);
        if !self.options.judges_replies {
            span.reply = None;
        }
        self.tasks.add_to(trace, |task| {
            if span.kind != SpanKind::Other && is_at_home {
                task.service.get_or_insert_with(|| span.service.clone());
            }
            task.add(span, trace, &mut self.duplicates);
        });
        while let Some(oldest) = self.tasks.next_to_evict() {
            self.bill(oldest, judge, run, MoreSpans::NoneWillCount);
            let task = self.close(oldest, judge);
            if task.is_some_and(|task| task.agent.is_some() && (!task.is_over() || task.reply.is_some())) {
                judge.summary_mut().loss.get_or_insert(SpanLoss::TooMany);
            }
        }
    }

    /// Bills and judges some of the tasks that are due.
    pub(crate) fn process_due_spans(&mut self, judge: &mut TurnJudge, run: &RunState) {
        let mut judged = 0;
        for _ in 0..MAX_BILLED_AT_ONCE {
            if judged >= MAX_BYTES_JUDGED_AT_ONCE {
                return;
            }
            let Some(trace) = self.tasks.next_due(run.now) else { return };
            self.tasks.clear_due(trace);
            self.bill(trace, judge, run, MoreSpans::MayCome);
            judged += self.judge(trace, judge, run, MoreSpans::MayCome);
        }
    }

    pub(crate) fn has_work(&self, run: &RunState) -> bool {
        self.tasks.next_due(run.now).is_some()
    }

    /// Once the run is over, and no more spans are waited for. Gives the replies that are to be tied to calls by time.
    pub(crate) fn finish(&mut self, judge: &mut TurnJudge, run: &RunState) -> Option<Transcript> {
        let traces: Vec<Digest> = self.tasks.iter().map(|(trace, _)| trace).collect();
        let mut judged = 0;
        for trace in &traces {
            self.bill(*trace, judge, run, MoreSpans::NoneWillCount);
            if judged < MAX_BYTES_JUDGED_AT_THE_END {
                judged += self.judge(*trace, judge, run, MoreSpans::NoneWillCount);
            } else {
                judge.summary_mut().loss.get_or_insert(SpanLoss::TooMany);
            }
        }
        for trace in traces {
            self.close(trace, judge);
        }
        let mut transcript = None;
        if self.may_tie_by_time()
            && let Some((untied, turns)) = std::mem::take(&mut self.untied).into_transcript()
        {
            self.uncovered.mark_covered_by_turns(turns);
            transcript = Some(untied);
        }
        let summary = judge.summary_mut();
        summary.uncovered_hits = self.count_uncovered(summary, run);
        // A finished run is kept for some time, for its metrics.
        *self =
            Spans { agents: std::mem::take(&mut self.agents), ..Spans::new(self.options, &run.experiment, self.since) };
        transcript
    }

    pub(crate) fn judges_replies(&self) -> bool {
        self.options.judges_replies
    }

    pub(crate) fn is_tied_by_ids(&self) -> bool {
        !self.uncovered.tied_agents.is_empty()
    }

    fn count_uncovered(&self, summary: &TaskSummary, run: &RunState) -> u64 {
        let has_a_check_on_replies = run.experiment.checks.iter().any(|check| check.settings.rule.reads_replies());
        // An agent that sends no ids and no replies gives its tokens all the same.
        let gives_only_tokens = !self.is_tied_by_ids() && summary.tasks > 0 && summary.replies == 0;
        if gives_only_tokens {
            return 0;
        }
        let of_any_agent = self.options.takes_all || has_a_check_on_replies;
        self.uncovered.count(of_any_agent, of_any_agent && summary.replies > 0)
    }

    /// Forgets a task. No late span can change its rulings from here on.
    fn close(&mut self, trace: Digest, judge: &mut TurnJudge) -> Option<AgentTask> {
        self.open.close(trace, judge);
        let task = self.tasks.remove(trace)?;
        if task.has_a_model_call {
            let [_, conversation] = self.ids_of(trace, &task);
            // With no span around them, the calls came before the one that gave the reply.
            let began = if task.has_enclosing_span { task.began.unwrap_or_default() } else { Time::default() };
            let has_a_reply = task.replied_at().is_some();
            self.uncovered.mark_covered(trace, Time::default(), Time::MAX, has_a_reply);
            if let Some(conversation) = conversation {
                self.uncovered.mark_covered(conversation, began, task.latest_end, has_a_reply);
            }
            if self.may_tie_by_time() {
                self.untied.note(trace, &task);
            }
        }
        Some(task)
    }

    pub(crate) fn may_tie_by_time(&self) -> bool {
        self.options.takes_all
            && self.options.judges_replies
            && !self.is_tied_by_ids()
            && !self.on_the_wire.has_tied_a_reply()
    }

    /// The ids that a task's calls may carry: its trace's, and its conversation's.
    fn ids_of(&self, trace: Digest, task: &AgentTask) -> [Option<Digest>; 2] {
        [Some(trace), task.conversation.as_ref().map(|name| self.seeded.caller(name))]
    }

    fn bill(&mut self, trace: Digest, judge: &mut TurnJudge, run: &RunState, more: MoreSpans) {
        let is_closed = more == MoreSpans::NoneWillCount;
        let Some(task) = self.tasks.get(trace).filter(|task| task.is_an_agents) else { return };
        let Some(agent) = task.agent.clone().or_else(|| self.agent_of(trace, task, is_closed)) else { return };
        let bill = task.bill(&agent, run, is_closed, &self.on_the_wire);
        self.waiting.note_task(task.latest_end);
        if let Some(tied) = self.threads.agent(self.ids_of(trace, task))
            && task.has_a_model_call
            && self.uncovered.tied_agents.len() < MAX_AGENTS
        {
            self.uncovered.tied_agents.insert(tied.into());
        }
        if !self.agents.contains_key(&agent) && self.agents.len() < MAX_AGENTS {
            self.agents.insert(agent.clone(), false);
        }
        let summary = judge.summary_mut();
        self.tasks.change(trace, |task| {
            if task.agent.is_none() {
                summary.tasks += 1;
            }
            task.agent = Some(agent);
            summary.bill.take_back(&task.charged);
            summary.bill.add(&bill);
            task.charged = bill;
        });
    }

    /// None for a task that is not known to be part of the run. The name never changes, so that no counter falls.
    fn agent_of(&self, trace: Digest, task: &AgentTask, is_closed: bool) -> Option<String> {
        let callers: Vec<&String> =
            self.agents.iter().filter(|(_, has_called)| **has_called).map(|(name, _)| name).collect();
        let service = task.service.as_ref();
        let agent = if let Some(caller) = self.threads.agent(self.ids_of(trace, task)) {
            caller
        } else if service.is_some_and(|service| callers.contains(&service)) {
            service?
        } else if !self.options.takes_all || !(is_closed || task.is_over()) {
            return None;
        } else if let [only] = callers[..] {
            only
        } else {
            service?
        };
        let has_room = self.agents.contains_key(agent) || self.agents.len() < MAX_AGENTS;
        Some(if has_room { agent } else { OTHER }.into())
    }

    /// Gives the work that it took, in bytes.
    fn judge(&mut self, trace: Digest, judge: &mut TurnJudge, run: &RunState, more: MoreSpans) -> usize {
        let is_closed = more == MoreSpans::NoneWillCount;
        let Some(task) = self.tasks.get(trace) else { return 0 };
        let Some(replied_at) = task.replied_at() else {
            self.open.withdraw(trace);
            return 0;
        };
        if task.reply.is_none() || !(is_closed || task.is_over()) {
            return 0;
        }
        let ids = self.ids_of(trace, task);
        let [_, conversation_id] = ids;
        // Only a call's end tells whether its write had run.
        if !is_closed && self.threads.has_open_calls(ids, replied_at) {
            self.tasks.make_due(trace, run.now + waiting::LOOK_AGAIN);
            return 0;
        }
        let began = task.began.unwrap_or(replied_at);
        let is_of_the_run = task.agent.is_some() && began >= self.since && run.has_recorded(began, replied_at);
        let (conversation, has_enclosing_span) = (task.conversation.clone(), task.has_enclosing_span);
        let Some(reply) = self.tasks.change(trace, |task| task.reply.take()).flatten() else { return 0 };
        if !is_of_the_run {
            return 0;
        }
        let work = reply.text.len() + BYTES_FOR_EACH;
        let TaskCalls { earlier, own } = self.threads.calls(trace, conversation_id, began, replied_at);
        if own.iter().any(|step| self.on_the_wire.has_reply_to(step.seq)) {
            return 0;
        }
        let is_tied = !earlier.is_empty() || !own.is_empty();
        if !is_tied && self.may_tie_by_time() {
            self.untied.add(trace, &reply, has_enclosing_span.then_some(began), replied_at);
        }
        let asked = reply.asked.to_lowercase();
        let turn = Turn {
            said: TurnText {
                conversation,
                reply: reply.text,
                replied_at,
                user_text: asked.as_str().into(),
                user_bytes_before: asked.len(),
            },
            began,
            own: &own,
            earlier: &earlier,
            may_follow_unseen_turns: !reply.is_first,
            doubt: (began <= self.threads.forgotten_until).then_some(FORGOTTEN),
        };
        let judged = judge.judge(turn, run);
        let was_read = !matches!(judged, JudgedReply::Untroubled);
        let conversation = conversation_id.or_else(|| own.first()?.call.conversation);
        self.open.add(trace, OpenReply { conversation, replied_at, is_tied, judged });
        if was_read { work } else { 0 }
    }

    /// Adds to a summary the rulings that a late span could still change.
    pub(crate) fn add_open_replies_to(&self, summary: &mut TaskSummary) {
        self.open.add_to(summary);
    }

    /// What whoever pointed an agent's spans at this very run must learn, if they gave less than they could.
    pub(crate) fn shortfall(&self, summary: &TaskSummary) -> Option<&'static str> {
        let has_judged_none = self.options.judges_replies && summary.tied_replies == 0;
        (self.options.takes_all && (summary.tasks == 0 || has_judged_none)).then(|| summary.why_no_reply())
    }
}
