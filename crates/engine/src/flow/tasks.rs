//! Calls whose reply comes by another request: the result of a task, or the rest of a stream that was cut.

use std::time::Duration;

use mcpfault_wire::{
    envelope::{self, Message, ReplyKind, Text},
    json,
};

use super::Flow;
use crate::{
    action::CallId,
    call::{
        ActiveCall, Recording,
        phase::{AwaitedReply, CallPhase, SentCall},
    },
    channel::Resumption,
};

const PARKING_TIMEOUT: Duration = Duration::from_secs(600);

/// What a message from the server says of a call's task.
pub enum TaskStatus {
    /// The message is the reply itself.
    NoTask,
    /// The task with this id has no result yet.
    Pending(String),
    /// The reply came inside the task, which is this member of the message.
    Done { reply: Text, holder: &'static str },
}

impl SentCall {
    pub fn task_status(&self, message: &Message) -> TaskStatus {
        if self.call.request.modern
            && let Some(task) = &self.task
        {
            return self.read_task(task, message);
        }
        match message.kind() {
            ReplyKind::Task(task) => TaskStatus::Pending(task),
            _ => TaskStatus::NoTask,
        }
    }

    /// From 2026-07-28 the result sits inside the task: in the reply to `tasks/get`, or in a notification.
    fn read_task(&self, task: &str, message: &Message) -> TaskStatus {
        let (holder, state) = match message.result {
            Some(result) => ("result", Some(result)),
            None => ("params", message.params),
        };
        let [status, result, error] = json::pick(state.unwrap_or_default(), ["status", "result", "error"]);
        let id = self.reply_id.as_str();
        let reply = match (status.and_then(json::string).as_deref(), result, error) {
            (Some("completed"), Some(result), _) => envelope::result(id, result),
            (Some("failed"), _, Some(error)) => format!(r#"{{"id":{id},"error":{error}}}"#),
            (Some("failed" | "cancelled"), ..) => envelope::error(id, envelope::INTERNAL_ERROR, ""),
            _ => return TaskStatus::Pending(task.to_owned()),
        };
        TaskStatus::Done { reply: reply.into(), holder }
    }
}

impl Flow<'_> {
    pub(super) fn await_task(&mut self, mut sent: SentCall, task: String) {
        sent.task = Some(task.clone());
        self.park(AwaitedReply::Task(task), sent);
    }

    /// The call whose result this `tasks/result` or `tasks/get` asks for.
    pub(super) fn fetch_task(&mut self, method: &str, message: &Message, body: &Text) -> Option<SentCall> {
        let reply_id = body.part(message.id?);
        let awaited = AwaitedReply::Task(json::string(message.param("taskId")?)?.into_owned());
        let id = *self.run.awaited_replies.get(&awaited)?;
        // Until 2025-11-25, `tasks/get` brings only the task's status.
        if method == "tasks/get" && !self.run.calls.get_mut(id)?.call().request.modern {
            return None;
        }
        Some(SentCall { reply_id, ..self.unpark(&awaited)? })
    }

    pub(super) fn await_resumption(&mut self, sent: SentCall) {
        let key = sent.call.request.client.key(sent.reply_id.as_str());
        self.park(AwaitedReply::Resumption(key), sent);
    }

    /// Leaves a stand-in for a call that is ending, in case the client resumes its stream and gets the reply after all.
    pub(super) fn leave_stand_in(&mut self, SentCall { call, reply_id, .. }: &SentCall) {
        let mut stand_in =
            ActiveCall::new(CallId(self.shared.next_id()), call.request.clone(), call.stage, call.route.channel);
        stand_in.recording = Recording::StandIn;
        stand_in.faults.held_until = call.faults.held_until;
        stand_in.guard_role = call.guard_role;
        self.await_resumption(SentCall { call: stand_in, reply_id: reply_id.clone(), task: None });
    }

    pub fn unpark(&mut self, awaited: &AwaitedReply) -> Option<SentCall> {
        let id = self.run.awaited_replies.remove(awaited)?;
        self.run.calls.take(id).map(|phase| phase.into_parts().0)
    }

    pub(super) fn abandon_parked_calls(&mut self) {
        while let Some((_, id)) = self.run.awaited_replies.pop_front() {
            self.abandon_by_id(id, Resumption::Impossible);
        }
    }

    fn park(&mut self, awaited: AwaitedReply, mut sent: SentCall) {
        self.shared.detach(&mut sent.call);
        if !self.run.is_leased() {
            return self.abandon(CallPhase::AwaitingServer(sent), Resumption::Impossible);
        }
        if let Some(displaced) = self.run.awaited_replies.remove(&awaited) {
            self.abandon_by_id(displaced, Resumption::Impossible);
        }
        if self.run.awaited_replies.len() >= self.shared.limits.held_calls
            && let Some((_, oldest)) = self.run.awaited_replies.pop_front()
        {
            self.abandon_by_id(oldest, Resumption::Impossible);
        }
        let id = sent.call.id;
        self.run.awaited_replies.insert(awaited.clone(), id);
        self.run.calls.put(id, CallPhase::Parked(awaited, sent), self.shared.now + PARKING_TIMEOUT);
    }
}

/// Puts a changed result, or an error, back into the task that it came in.
pub fn into_task(message: &str, holder: &str, shown: &str) -> String {
    let Ok(inner) = json::check(shown).map(Message::new) else {
        // A fault has made the reply unreadable, so the message that carries it is made unreadable too.
        return message[..message.floor_char_boundary(message.len() / 2)].into();
    };
    let put = |task: &str| {
        let (status, key, other, value) = match inner.error {
            Some(error) => (r#""failed""#, "error", "result", error),
            None => (r#""completed""#, "result", "error", inner.result?),
        };
        let task = json::set(&json::remove(task, other), "status", status);
        Some(json::set(&task, key, value))
    };
    let message = json::update(message, holder, put).unwrap_or_else(|| message.into());
    inner.id.and_then(|id| json::update(&message, "id", |_| Some(id.into()))).unwrap_or(message)
}
