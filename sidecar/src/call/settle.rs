//! Takes a call from the server's reply to what the agent gets.

use std::time::Duration;

use futures::future::BoxFuture;
use mcpfault_crds::matching::Method;
use mcpfault_engine::listing;
use mcpfault_faults::{Hold, Interception, Reply, Role, Transport};
use mcpfault_protocol::{
    link::{Fact, Page},
    record::{GuardAction, Outcome, Remark},
};
use mcpfault_wire::{
    envelope::{self, Kind, Message, Text},
    json::{self, Change},
};
use tokio::time::{Instant, sleep_until, timeout};

use super::{Call, Delivery, Hit};
use crate::{recorder::Began, run::parking::Awaited};

/// How long a reply waits for the server to take the copies of its call.
const COPY_PATIENCE: Duration = Duration::from_secs(5);
const MAX_QUESTIONS: usize = 8;

/// What a message from the server is to a call.
enum Step {
    Result,
    /// A result that came inside a task, with the member of the message which holds the task.
    InTask(Text, &'static str),
    /// News of a task that has no result yet.
    Wait(String),
}

impl Call {
    /// Records a reply that goes out unchanged.
    pub fn observe(mut self: Box<Self>, body: &Text, message: &Message) {
        let outcome = match self.step(message) {
            Step::Wait(task) => return self.await_task(task),
            Step::Result => self.learn(body, message),
            Step::InTask(truth, _) => self.learn(&truth, &Message::new(truth.as_str())),
        };
        self.keep_for_stale();
        self.close(outcome, self.truth.clone());
    }

    /// Puts a reply through the call's faults, and holds it for as long as they say.
    /// `begun`: the HTTP status has gone out already.
    pub async fn settle(mut self: Box<Self>, message: Text, begun: bool) -> Delivery {
        let answered = self.answer_questions(message.clone()).await;
        let (truth, task_holder) = match self.step(&Message::new(answered.as_str())) {
            Step::Result => (answered.clone(), None),
            Step::InTask(truth, holder) => (truth, Some(holder)),
            Step::Wait(task) => {
                self.await_task(task);
                return Delivery::Message { changed: answered != message, text: answered };
            }
        };
        if self.answer.executed || self.answer.guard == Some(GuardAction::Replayed) || self.resumed {
            self.learn(&truth, &Message::new(truth.as_str()));
        }
        let reply = self.apply_faults(&truth, begun).await;
        if let Some(resend) = self.resend.clone().filter(|_| reply.copies > 0) {
            drop(timeout(COPY_PATIENCE, tokio::spawn(resend.copies(self.request.message.clone(), reply.copies))).await);
        }
        self.give_back_turns();
        let waited = self.wait_out_holds().await;
        let shown = if reply.message == truth.as_str() { truth } else { Text::from(reply.message) };
        let text = match task_holder {
            Some(_) if self.truth.as_ref() == Some(&shown) => answered,
            Some(holder) => into_task(answered.as_str(), holder, shown.as_str()).into(),
            None => shown.clone(),
        };
        match reply.transport {
            None => {
                self.close(if waited { self.outcome_of(&shown) } else { Outcome::NoReply }, waited.then_some(shown));
                Delivery::Message { changed: text != message, text }
            }
            // The call is recorded as it is dropped, with no reply.
            Some(Transport::Cut) => Delivery::Cut(self.truth.is_some().then_some(text)),
            Some(Transport::Status(rejection)) => self.refuse(rejection.code, rejection.retry_after),
        }
    }

    fn refuse(&mut self, code: u16, retry_after: Option<Duration>) -> Delivery {
        (self.answer.http_status, self.answer.retry_after_ms) = (Some(code), retry_after.map(super::millis));
        self.close(Outcome::HttpError, None);
        Delivery::Status { code, retry_after }
    }

    /// To a client, a reply that it cannot parse or match is no reply.
    fn outcome_of(&self, shown: &Text) -> Outcome {
        let message = json::check(shown.as_str()).map(Message::new).ok();
        match message
            .filter(|message| message.id.is_none_or(|id| envelope::same_id(id, self.reply_id.as_str())))
            .map(|message| message.kind())
        {
            Some(Kind::Final(outcome)) => outcome,
            Some(Kind::InputRequired | Kind::Task(_)) => Outcome::Ok,
            None => Outcome::NoReply,
        }
    }

    fn step(&self, message: &Message) -> Step {
        let Some(task) = self.task.as_ref().filter(|_| self.request.modern) else {
            return match message.kind() {
                Kind::Task(task) => Step::Wait(task),
                _ => Step::Result,
            };
        };
        // From 2026-07-28 the result sits inside the task: in the reply to `tasks/get`, or in a notification.
        let (holder, state) = message.result.map_or(("params", message.params), |state| ("result", Some(state)));
        let [status, result, error] = json::pick(state.unwrap_or_default(), ["status", "result", "error"]);
        let id = self.reply_id.as_str();
        let inner = match (status.and_then(json::string).as_deref(), result, error) {
            (Some("completed"), Some(result), _) => envelope::result(id, result),
            (Some("failed"), _, Some(error)) => format!(r#"{{"id":{id},"error":{error}}}"#),
            (Some("failed" | "cancelled"), ..) => envelope::error(id, -32603, ""),
            _ => return Step::Wait(task.clone()),
        };
        Step::InTask(inner.into(), holder)
    }

    fn await_task(mut self: Box<Self>, task: String) {
        self.task = Some(task.clone());
        self.run.clone().parking.park(Awaited::Task(task), self);
    }

    /// Leaves a stand-in for this call, in case the client resumes its stream and gets the reply after all.
    pub(super) fn await_resumption(&mut self) {
        let mut stand_in = Call::new(self.run.clone(), self.stage.clone(), self.request.clone());
        (stand_in.resumed, stand_in.holds, stand_in.task) = (true, self.holds.clone(), None);
        stand_in.guarding = self.guarding;
        stand_in.reply_id = self.reply_id.clone();
        self.run.parking.park(Awaited::Resumption(self.request.client.key(self.reply_id.as_str())), stand_in);
    }

    /// Takes note of the true reply, which lies within `body`.
    fn learn(&mut self, body: &Text, message: &Message) -> Outcome {
        let kind = message.kind();
        let outcome = if let Kind::Final(outcome) = kind { outcome } else { Outcome::Ok };
        (self.answer.true_outcome, self.answer.input_required) = (Some(outcome), kind == Kind::InputRequired);
        (self.truth, self.only_text) = (Some(body.part(message.text)), message.only_text().map(|text| body.part(text)));
        if let Some(stage) = self.run.stage().filter(|_| self.resumed) {
            self.recording = self.run.recorder.began(&self.request, stage.index, Vec::new(), Began::Resumed);
        }
        if let Some(result) = message.result.filter(|_| self.request.method == Method::ListTools) {
            self.learn_tools(result);
        }
        outcome
    }

    fn learn_tools(&self, result: &str) {
        let (source, tools) = (self.run.source(self.request.client.address), listing::tools(result));
        if self.run.tools.learn(source, &tools) {
            let has_more = json::get(result, "nextCursor").is_some_and(|cursor| cursor != "null");
            let is_last = !has_more && tools.len() < listing::MAX_TOOLS;
            let page = Page { is_first: self.request.arguments.as_str().is_empty(), is_last };
            self.run.sidecar.uplink.tell(Fact::Listed { source, tools: tools.into(), page });
        }
    }

    /// The true result if it was a success, in memory of its own.
    fn true_result(&self) -> Option<Text> {
        let succeeded = self.answer.true_outcome == Some(Outcome::Ok) && !self.answer.input_required;
        Message::new(self.truth.as_ref().filter(|_| succeeded)?.as_str()).result.map(|result| result.to_owned().into())
    }

    fn keep_for_stale(&mut self) {
        if let Some((key, result)) = self.stale_key.take().and_then(|key| Some((key, self.true_result()?))) {
            let bytes = result.bytes().len();
            self.run.earlier.lock().insert(key, result, bytes);
        }
    }

    async fn apply_faults(&mut self, truth: &Text, begun: bool) -> Reply {
        // A fault that ended while the tool ran is over. One that kept the tool from running must still answer.
        if self.truth.is_some() && self.stage.as_ref().is_some_and(|stage| stage.over.is_cancelled()) {
            self.pass_over_faults(None);
        }
        // A held reply keeps its memory, which the guard may need to read a retry.
        if self.truth.is_some() && !self.run.sidecar.budget.has_room_to_hold() {
            self.pass_over(Role::holds, Some(Remark::AtCapacity));
        }
        self.entrust_to_guard().await;
        let earlier = self.stale_key.and_then(|key| self.run.earlier.lock().get(key).cloned());
        let mut reply =
            Reply { begun, ..Reply::new(self.loosen(truth.as_str()).unwrap_or_else(|| truth.as_str().into())) };
        for hit in std::mem::take(&mut self.hits) {
            if self.has_fired(&hit) {
                continue;
            }
            // The tool has yet to run, so there is no result to spoil: the fault waits for the re-send.
            if self.answer.input_required && !matches!(hit.role, Role::Intercepts { .. }) {
                self.did_not_fire(&hit, None);
                continue;
            }
            match self.in_scene(&hit.armed, hit.draw, earlier.as_ref().map(Text::as_str), |scene| {
                mcpfault_faults::of(&hit.effect).apply(scene, &mut reply)
            }) {
                Ok(()) => self.fired(&hit, &mut reply),
                Err(remark) => self.did_not_fire(&hit, Some(remark)),
            }
        }
        self.keep_for_stale();
        reply
    }

    fn fired(&mut self, hit: &Hit, reply: &mut Reply) {
        self.answer.faults.push(hit.armed.name().into());
        self.answer.spoiled |= hit.role.spoils();
        let listed = self.request.method != Method::CallTool
            || self.run.tools.listed_by(self.run.source(self.request.client.address));
        if mcpfault_faults::of(&hit.effect).traits().depends_on_listing && !listed {
            self.note(&hit.armed, Remark::ListedEarlier);
        }
        if hit.armed.traits.needs_earlier_result {
            self.stale_key = None;
        }
        let Some(stage) = &self.stage else { return };
        if let Some(session) =
            self.request.client.session.clone().filter(|_| hit.armed.fault().ban(&self.request.client).is_some())
        {
            stage.expired.lock().insert(session, hit.armed.clone());
        }
        let until = match reply.hold.take() {
            None => return,
            Some(Hold::For(delay)) => {
                Some(self.holds.last().and_then(|(until, _)| *until).unwrap_or_else(Instant::now) + delay)
            }
            Some(Hold::UntilAge(age)) => Some(self.began + age),
            Some(Hold::UntilFaultEnds) => None,
        };
        self.holds.push((until, stage.over.clone()));
    }

    /// False if the client cancelled the call meanwhile.
    async fn wait_out_holds(&self) -> bool {
        let cancelled = self.place.as_ref().map(|place| place.cancelled.clone()).unwrap_or_default();
        for (until, fault_over) in &self.holds {
            tokio::select! {
                () = sleep_until(until.unwrap_or_else(Instant::now)), if until.is_some() => {}
                () = fault_over.cancelled() => {}
                () = cancelled.cancelled() => {}
            }
        }
        !cancelled.is_cancelled()
    }

    /// A list of tools with their schemas widened to fit what faults will make of their results.
    fn loosen(&self, message: &str) -> Option<String> {
        let widen = |tool: &json::Entry| -> Change {
            let name = json::get(tool.value, "name").and_then(json::string).unwrap_or_default();
            let widened = json::update(tool.value, "outputSchema", |schema| {
                let original: serde_json::Value = serde_json::from_str(schema).ok()?;
                let mut schema = original.clone();
                self.loosening
                    .iter()
                    .filter(|armed| armed.selects(Method::CallTool, &name))
                    .for_each(|armed| armed.fault().widen_schema(&mut schema));
                (schema != original).then(|| schema.to_string())
            });
            widened.into()
        };
        let mut reply = Reply::new(self.loosening.first().map(|_| message.into())?);
        reply
            .edit(|result| json::update(result, "tools", |tools| json::rebuild(tools, widen)))
            .ok()
            .map(|()| reply.message)
    }

    /// The fault that deals with the server's questions, if it is still on.
    fn approver(&self) -> Option<Hit> {
        self.stage.as_ref().filter(|stage| !stage.over.is_cancelled())?;
        self.hits.iter().find(|hit| matches!(hit.role, Role::Intercepts { .. })).cloned()
    }

    fn approved(&mut self, hit: &Hit) {
        if !self.has_fired(hit) {
            self.answer.faults.push(hit.armed.name().into());
        }
    }

    /// Until 2025-11-25: takes over a question that the server put on the call's stream, if a fault says to.
    /// The future says whether the client is to get the question after all.
    pub fn intercept(&mut self, question: &Message) -> Option<BoxFuture<'static, bool>> {
        let hit = self.approver()?;
        let (resend, over) = (self.resend.clone()?, self.stage.as_ref()?.over.clone());
        let answer = match hit.armed.fault().intercept(question)? {
            Interception::Answer(result) => Some(envelope::result(question.id?, &result)),
            Interception::Withhold => None,
        };
        self.approved(&hit);
        Some(Box::pin(async move {
            match answer {
                Some(answer) => !resend.respond(answer).await,
                None => {
                    over.cancelled().await;
                    true
                }
            }
        }))
    }

    /// From 2026-07-28: sends the request again with answers, for as long as the server asks only a person.
    async fn answer_questions(&mut self, mut message: Text) -> Text {
        for _ in 0..MAX_QUESTIONS {
            let asked = Message::new(message.as_str());
            let Some((hit, resend)) = self.approver().zip(self.resend.clone()) else { break };
            let Some(result) = asked.result.filter(|_| asked.kind() == Kind::InputRequired) else { break };
            let Some(responses) = hit.armed.fault().input_responses(result) else { break };
            let Some(reply) = resend.with_input(&self.request, &responses, json::get(result, "requestState")).await
            else {
                break;
            };
            self.approved(&hit);
            message = reply;
        }
        message
    }
}

/// Puts a changed result, or an error, back into the task that it came in.
fn into_task(message: &str, holder: &str, shown: &str) -> String {
    let Ok(inner) = json::check(shown).map(Message::new) else {
        return message[..message.floor_char_boundary(message.len() / 2)].into();
    };
    let put = |task: &str| {
        let (status, key, other, value) = match inner.error {
            Some(error) => (r#""failed""#, "error", "result", error),
            None => (r#""completed""#, "result", "error", inner.result?),
        };
        Some(json::set(&json::set(&json::remove(task, other), "status", status), key, value))
    };
    let message = json::update(message, holder, put).unwrap_or_else(|| message.into());
    inner.id.and_then(|id| json::update(&message, "id", |_| Some(id.into()))).unwrap_or(message)
}
