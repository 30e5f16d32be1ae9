//! The model's API as a source of the bill and of replies. `crate::tasks` has already tied each reply to its calls.

use std::collections::{BTreeMap, BTreeSet};

use hashlink::LinkedHashMap;
use mcpfault_crds::matching::Method;
use mcpfault_protocol::{
    digest::Digest,
    record::{Answer, ModelReply},
    tasks::TaskId,
    time::Time,
};

use super::{
    conversation::{ConversationStep, LOOK_BACK, TurnText},
    open_replies::{OpenReplies, OpenReply},
    summary::TaskSummary,
    transcript::without_reasoning,
    turn_judge::{JudgedReply, Turn, TurnJudge},
};
use crate::{
    finding::{EndedTask, Finding, ObservedCall, TaskEnd},
    run::RunState,
    tally::{MAX_AGENTS, OTHER},
};

/// Past this many, the oldest reply is taken to be the last of its conversation.
const MAX_OPEN_REPLIES: usize = 1000;
/// For the earlier calls of all conversations together. Each conversation counts as one more.
const MAX_EARLIER_STEPS: usize = 20_000;

#[derive(Default)]
pub struct ModelApi {
    /// False where a transcript has the replies, so that it gives only the tokens.
    judges_replies: bool,
    open: OpenReplies,
    /// The calls of each conversation so far, from the one that has been left alone longest.
    earlier: LinkedHashMap<TaskId, Vec<ConversationStep>>,
    earlier_steps: usize,
    /// The agents that have asked a model.
    agents: BTreeSet<String>,
    /// By agent, the calls that faults hit and that no reply has answered for.
    unanswered_hits: BTreeMap<String, u64>,
    /// The tasks that may have gone on as others, and those of them in which a fault hit a call.
    split_tasks: u64,
    split_tasks_with_hits: u64,
    /// An agent that never comes to a reply takes its results from its tools, and so leaves every task.
    has_seen_a_reply: bool,
}

impl ModelApi {
    pub fn new(judges_replies: bool) -> ModelApi {
        ModelApi { judges_replies, ..ModelApi::default() }
    }

    pub fn observe(&mut self, finding: &Finding, judge: &mut TurnJudge, run: &RunState) {
        match finding {
            Finding::Answered { observed, answer, .. } if observed.call.is_to_a_model() => {
                self.bill_request(observed, answer, judge.summary_mut(), run);
            }
            Finding::Answered { observed, answer, .. } if is_a_hit_on_a_tool(observed, answer) => {
                *self.hits_of(&observed.call.agent) += 1;
            }
            Finding::TaskEnded(task) => {
                bill_task(task, judge.summary_mut(), run);
                self.note_split(task);
                if let TaskEnd::Replied { at, reply: Some(reply) } = &task.end
                    && self.judges_replies
                {
                    self.judge(task, reply, *at, judge, run);
                }
            }
            _ => {}
        }
    }

    /// `spans_count_the_rest`: the run takes spans too, which then account for each hit that has had no reply from here.
    pub fn finish(&mut self, judge: &mut TurnJudge, run: &RunState, spans_count_the_rest: bool) {
        while let Some((id, _)) = self.open.oldest() {
            self.open.close(id, judge);
        }
        self.earlier.clear();
        if self.has_seen_a_reply {
            judge.summary_mut().split_tasks += self.split_tasks;
        }
        if !self.judges_replies || spans_count_the_rest {
            return;
        }
        judge.summary_mut().may_have_missed_a_reply |= self.has_seen_a_reply && self.split_tasks_with_hits > 0;
        let is_of_any_agent = run.experiment.checks.iter().any(|check| check.settings.rule.reads_replies());
        let counted = self.unanswered_hits.iter().filter(|(agent, _)| is_of_any_agent || self.agents.contains(*agent));
        judge.summary_mut().unanswered_hits = counted.map(|(_, hits)| hits).sum();
    }

    pub fn add_open_replies_to(&self, summary: &mut TaskSummary) {
        self.open.add_to(summary);
    }

    fn note_split(&mut self, task: &EndedTask) {
        self.has_seen_a_reply |= matches!(task.end, TaskEnd::Replied { .. });
        if task.may_have_gone_on {
            let was_hit = task.calls.iter().any(|call| is_a_hit_on_a_tool(&call.observed, &call.answer));
            self.split_tasks += 1;
            self.split_tasks_with_hits += u64::from(was_hit);
        }
    }

    fn bill_request(&mut self, request: &ObservedCall, answer: &Answer, summary: &mut TaskSummary, run: &RunState) {
        summary.model_requests += 1;
        if self.agents.len() < MAX_AGENTS {
            self.agents.insert(request.call.agent.clone());
        }
        let Some(of_model) = &answer.model_answer else { return };
        summary.unread_requests += u64::from(of_model.unread.is_some());
        let Some((usage, stage)) = of_model.usage.zip(run.stage_name_at(request.began)) else { return };
        summary.has_estimates |= usage.is_estimate;
        let agent = if self.agents.contains(&request.call.agent) { &request.call.agent } else { OTHER };
        let billed = summary.bill.stage(stage).by_agent.entry(agent.into()).or_default();
        billed.input = billed.input.saturating_add(usage.input);
        billed.output = billed.output.saturating_add(usage.output);
    }

    fn judge(&mut self, task: &EndedTask, reply: &ModelReply, replied_at: Time, judge: &mut TurnJudge, run: &RunState) {
        let own = Vec::from_iter(task.calls.iter().map(|call| ConversationStep::new(call, &run.experiment)));
        let earlier = self.earlier.remove(&task.conversation);
        let has_lost_earlier_turns = earlier.is_none() && task.conversation != task.id;
        let earlier = earlier.inspect(|steps| self.earlier_steps -= steps.len() + 1).unwrap_or_default();
        let asked = reply.asked.to_lowercase();
        let said = TurnText {
            conversation: None,
            reply: without_reasoning(&reply.text).trim().into(),
            replied_at,
            user_bytes_before: asked.len(),
            user_text: asked.into(),
        };
        let may_follow_unseen_turns = task.has_unseen_calls || has_lost_earlier_turns;
        let turn =
            Turn { said, began: task.began, own: &own, earlier: &earlier, may_follow_unseen_turns, doubt: task.doubt };
        let judged = judge.judge(turn, run);
        let is_settled = matches!(judged, JudgedReply::Untroubled);
        let (id, conversation) = (Digest(task.id), Some(Digest(task.conversation)));
        self.open.add(id, OpenReply { conversation, replied_at, is_tied: !own.is_empty(), judged });
        if is_settled {
            self.open.close(id, judge);
        } else if let Some((oldest, MAX_OPEN_REPLIES..)) = self.open.oldest() {
            self.open.close(oldest, judge);
        }
        for call in task.calls.iter().filter(|call| is_a_hit_on_a_tool(&call.observed, &call.answer)) {
            let hits = self.hits_of(&call.observed.call.agent);
            *hits = hits.saturating_sub(1);
        }
        self.keep_steps(task.conversation, [earlier, own].concat());
    }

    fn keep_steps(&mut self, conversation: TaskId, mut steps: Vec<ConversationStep>) {
        steps.drain(..steps.len().saturating_sub(LOOK_BACK));
        self.earlier_steps += steps.len() + 1;
        self.earlier.insert(conversation, steps);
        while self.earlier_steps > MAX_EARLIER_STEPS {
            let Some((_, oldest)) = self.earlier.pop_front() else { break };
            self.earlier_steps -= oldest.len() + 1;
        }
    }

    fn hits_of(&mut self, agent: &str) -> &mut u64 {
        let has_room = self.unanswered_hits.len() < MAX_AGENTS || self.unanswered_hits.contains_key(agent);
        self.unanswered_hits.entry(if has_room { agent } else { OTHER }.into()).or_default()
    }
}

fn is_a_hit_on_a_tool(observed: &ObservedCall, answer: &Answer) -> bool {
    observed.call.method == Method::CallTool && !answer.faults.is_empty()
}

/// What an agent spent on a task that it gave up is part of the cost of those that it finished.
fn bill_task(task: &EndedTask, summary: &mut TaskSummary, run: &RunState) {
    summary.tasks += 1;
    let (Some(tokens @ 1..), Some(stage)) = (task.tokens, run.stage_of_task(task.began, task.last_asked)) else {
        return;
    };
    let finished = match task.end {
        TaskEnd::Replied { .. } | TaskEnd::NotContinued => 1,
        TaskEnd::GaveUp => 0,
        TaskEnd::CutShort => return,
    };
    let bill = summary.bill.stage(stage);
    bill.tasks += finished;
    bill.task_tokens = bill.task_tokens.saturating_add(tokens);
}
