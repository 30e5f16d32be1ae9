//! Finds the task of each request to a model, and takes in its answer.

use std::{sync::Arc, time::Duration};

use mcpfault_protocol::{
    digest::Digest,
    record::{Call, ModelAnswer, ModelPrompt},
    sameness::name_digest,
    tasks::{AskPlace, TaskId, TaskLink},
    time::Time,
};

use super::{
    Tasks,
    task::{Ask, LOOK_ALIKES, Progress, Task},
};
use crate::finding::{AnsweredCall, Finding, LostWrite, ObservedCall, TaskEnd};

/// An agent sends its next request this soon after the last of its calls has ended.
const SUCCESSOR_WITHIN: Duration = Duration::from_secs(5);

impl Tasks {
    /// Gives a request its task, before anything else sees it. All of a task's requests get one `request` hash, so whatever
    /// follows one that failed is its retry, however the messages have changed.
    pub fn place_request(&mut self, seq: u64, call: &mut Call, now: Time) {
        let Some(prompt) = &call.model_prompt else { return };
        let sent = name_digest(&format!("{:?} {:?}", call.caller, prompt.messages));
        let link = self.link(prompt, sent, now);
        let goes_on = |link: &TaskLink| {
            self.open.get(&link.task).is_some_and(|task| !matches!(task.progress, Progress::Replied(_)))
        };
        let id = match link.filter(goes_on) {
            Some(link) => link.task,
            None => self.begin_task(seq, prompt, link, now),
        };
        if link.is_none() {
            self.note_possible_successor(call.source, now);
        }
        let Some(task) = self.touch(id, now) else { return };
        if link.is_some_and(|link| link.task == id && !link.is_sure) {
            task.doubt = Some(LOOK_ALIKES);
        }
        let earlier = std::mem::replace(&mut task.sent, sent);
        let of_its_calls = task.calls.values().next().map(|tied| tied.observed.call.agent.clone());
        self.stop_awaiting_retry(id, earlier);
        self.links.forget(id);
        self.by_seq.insert(seq, id);
        call.request = name_digest(&format!("task {id}"));
        if call.agent == Call::UNKNOWN_AGENT
            && let Some(name) = of_its_calls.or_else(|| self.agents.peek(&call.source).cloned())
        {
            call.agent = name;
        }
    }

    fn link(&mut self, prompt: &ModelPrompt, sent: Digest, now: Time) -> Option<TaskLink> {
        let is_recent = |id: &TaskId| self.open.get(id).is_some_and(|task| now - task.touched <= self.retry_window);
        // Nothing is known of the messages of a request that could not be read.
        let was_read = prompt.messages != Digest::default();
        let retried = self.to_retry.get(&sent).copied().filter(|id| was_read && is_recent(id));
        if let Some(waiting) = self.links.take_waiting(&prompt.follows) {
            return Some(TaskLink {
                is_sure: waiting.is_sure && retried.is_none_or(|id| id == waiting.task),
                ..waiting
            });
        }
        let task = retried.or_else(|| self.links.continued_before(&prompt.follows))?;
        Some(TaskLink { task, is_sure: true })
    }

    /// `earlier` is the task whose reply it follows, if it follows one.
    fn begin_task(&mut self, id: TaskId, prompt: &ModelPrompt, earlier: Option<TaskLink>, now: Time) -> TaskId {
        let conversation = earlier.filter(|link| link.is_sure).and_then(|link| {
            let still_open = self.open.get(&link.task).map(|task| task.conversation);
            still_open.or_else(|| self.conversations.peek(&link.task).copied())
        });
        let mut task = Task::new(conversation.unwrap_or(id), now);
        task.has_unseen_calls = !prompt.follows.is_empty() && conversation.is_none();
        if !prompt.results.is_empty() {
            task.has_unseen_calls = true;
            task.tokens = None;
        }
        task.parent = prompt.opening.and_then(|opening| self.delegate(opening));
        self.open.insert(id, task);
        id
    }

    /// For a request that goes on from no answer. An agent that sums its history up sends one when its calls have ended.
    fn note_possible_successor(&mut self, source: Digest, now: Time) {
        let Some(task) = self.last_asked.peek(&source).and_then(|id| self.open.get_mut(id)) else { return };
        let has_its_results = matches!(task.progress, Progress::AwaitingResults)
            && task.asks.iter().all(|ask| ask.met_by.is_some())
            && task.calls.values().all(|call| call.answered.is_some());
        task.may_have_gone_on |= has_its_results && now - task.touched <= SUCCESSOR_WITHIN;
    }

    /// The task whose model has asked for a tool with these very words, which no server has been sent.
    fn delegate(&mut self, opening: Digest) -> Option<TaskId> {
        let place = self.asks_by_value.remove(&opening)?;
        let ask = self.open.get_mut(&place.task)?.asks.get_mut(place.index)?;
        let is_its_ask = ask.met_by.is_none() && ask.call.arguments.iter().any(|value| value.1 == opening);
        ask.was_delegated |= is_its_ask;
        is_its_ask.then_some(place.task)
    }

    pub(super) fn begin_request(&mut self, request: &Arc<ObservedCall>) {
        let Some(id) = self.task_of(request.seq) else { return };
        let Some(task) = self.open.get_mut(&id) else { return };
        self.asks.close(id);
        self.findings.extend(task.lost_results.drain(..).map(Finding::ResultResent));
        self.findings.extend(task.show_results(request));
        task.request = Some(request.clone());
        task.progress = Progress::Asking;
        task.may_have_gone_on = false;
        if !request.call.held_by.is_empty() {
            self.to_retry.insert(task.sent, id);
        }
    }

    pub(super) fn answer_request(&mut self, answered: AnsweredCall) {
        let AnsweredCall { observed: request, answer, at, .. } = &answered;
        let Some(id) = self.by_seq.remove(&request.seq) else { return };
        let Some(task) = self.touch(id, *at) else { return };
        let of_model = answer.model_answer.as_deref().cloned().unwrap_or_default();
        task.add_tokens(of_model.usage.map_or(0, |usage| usage.input.saturating_add(usage.output)));
        task.was_hit |= !answer.faults.is_empty();
        // The agent gave up on it, and has asked again since.
        if task.request.as_ref().is_some_and(|latest| latest.seq != request.seq) {
            return;
        }
        task.faults.clone_from(&answer.faults);
        let sent = task.sent;
        if of_model.is_reply {
            task.progress = Progress::Replied(TaskEnd::Replied { at: *at, reply: of_model.reply.clone() });
        } else if answer.is_clean() {
            task.progress = Progress::AwaitingResults;
        } else {
            task.progress = Progress::Failed;
        }
        if answer.is_clean() {
            self.stop_awaiting_retry(id, sent);
        } else {
            self.to_retry.insert(sent, id);
            self.lose_results(id, &answered);
        }
        self.open_asks(id, &answered, of_model);
        self.end_if_over(id);
    }

    /// An agent whose model fails may start its task again, and so repeat each write that it has done.
    fn lose_results(&mut self, id: TaskId, request: &AnsweredCall) {
        if request.answer.faults.is_empty() {
            return;
        }
        let Some(task) = self.open.get_mut(&id) else { return };
        let lost_before = task.last_lost;
        for call in task.calls.values().filter_map(|call| call.answered.as_ref()) {
            let has_an_account = call.account_update.attempt_at.is_some();
            if !call.observed.call.seems_to_read() && call.answer.had_run() && !has_an_account {
                let write =
                    Arc::new(LostWrite { observed: call.observed.clone(), faults: request.answer.faults.clone() });
                let is_again = call.observed.seq <= lost_before;
                self.findings.push(Finding::ResultLost { write, at: request.at, is_again });
                task.last_lost = task.last_lost.max(call.observed.seq);
                task.lost_results.push(call.observed.seq);
            }
        }
    }

    fn open_asks(&mut self, id: TaskId, answered: &AnsweredCall, ModelAnswer { known_as, asks, .. }: ModelAnswer) {
        let Some(task) = self.open.get_mut(&id) else { return };
        let request = &answered.observed;
        self.links.wait(id, &known_as);
        if asks.is_empty() {
            return;
        }
        for (index, ask) in asks.iter().enumerate() {
            if ask.cut.is_some() {
                let faults = answered.answer.faults.clone();
                self.findings.push(Finding::AskCutOff { request: request.clone(), faults, tool: ask.tool.clone() });
                // A reply may go on to say that the call was made.
                task.add_call(request, Some(answered.clone()));
            }
            for value in &ask.arguments {
                self.asks_by_value.insert(value.1, AskPlace { task: id, index });
            }
        }
        task.asks = asks.iter().map(|ask| Ask { call: ask.clone(), met_by: None, was_delegated: false }).collect();
        self.asks.open(id, request.call.source, asks);
        self.last_asked.insert(request.call.source, id);
        self.tie_early_calls(request.began, answered.at);
    }
}
