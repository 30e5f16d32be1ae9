//! The ways that a request to a model ends, and what the guards of the tools are told of it.

use std::sync::Arc;

use mcpfault_faults::{ModelEffect, ModelFailure};
use mcpfault_protocol::{
    link::Fact,
    record::{Answer, Outcome, Remark},
    tasks::{TaskEvent, TaskNews},
};
use mcpfault_wire::model::{AnswerSoFar, Cut};

use crate::{
    action::RecorderEvent,
    call::model::{ModelCall, ModelPhase},
    flow::Flow,
    model::{self, ModelStep, Received},
};

impl Flow<'_> {
    pub(super) fn fail_model_call(&mut self, mut call: Box<ModelCall>, failure: ModelFailure, cut: Option<Cut>) {
        call.fire();
        call.answer.spoiled = true;
        let outcome = match &failure {
            ModelFailure::Disconnect => Outcome::NoReply,
            ModelFailure::Error(_) if call.output.is_a_stream => Outcome::RpcError,
            ModelFailure::Error(error) => {
                call.answer.note_status(error.status, error.retry_after);
                Outcome::HttpError
            }
        };
        if let Some(cut) = &cut {
            call.output.received = Received::UpTo(cut.clone());
        }
        self.step_model(&mut call, ModelStep::Fail(failure, cut));
        self.close_model_call(call, outcome);
    }

    /// Ends a request in any phase, because the agent or the model has left.
    pub(in crate::flow) fn abandon_model_call(&mut self, mut call: Box<ModelCall>) {
        if matches!(call.phase, ModelPhase::AwaitingGrant(..)) {
            return;
        }
        if matches!(call.effect(), Some(ModelEffect::Stalls { .. })) {
            call.fire();
        }
        self.drop_model_fault(&mut call, Some(Remark::NoTrueReply));
        // The provider bills for what it had done by then.
        if call.answer.executed {
            call.output.answer.get_or_insert_with(AnswerSoFar::default);
        }
        self.close_model_call(call, Outcome::NoReply);
    }

    /// Records what the agent got.
    pub(super) fn close_model_call(&mut self, mut call: Box<ModelCall>, outcome: Outcome) {
        if call.is_held {
            self.step_model(&mut call, ModelStep::Release);
        }
        let was_failed = !call.answer.faults.is_empty() && call.output.received != Received::Whole;
        if was_failed && self.shares_tasks() {
            let source = self.run.context.source(call.request.client.address);
            self.share_task_news(&call, TaskEvent::Failed { source });
        }
        let answer = Arc::new(Answer { outcome, ..call.answer });
        self.record(RecorderEvent::ModelAnswered { id: call.id, answer, output: Box::new(call.output) });
    }

    /// Whether the guards need to know of tasks.
    pub(super) fn shares_tasks(&self) -> bool {
        self.run.armed_plan.may_hide_a_write
    }

    pub(super) fn share_task_news(&mut self, call: &ModelCall, event: TaskEvent) {
        self.shared.share_fact(Fact::Task(TaskNews { request: call.shared_id, event }));
    }

    /// None if the guards have no need to know of this answer.
    pub(super) fn news_of_asks(&self, call: &ModelCall, cut: Option<&Cut>) -> Option<TaskEvent> {
        let answer = call.output.answer.as_ref()?;
        if answer.calls.is_empty() || !self.shares_tasks() {
            return None;
        }
        let run = &self.run.context;
        Some(TaskEvent::Asked {
            source: run.source(call.request.client.address),
            known_as: model::known_as(call.request.prompt().ok(), answer, run.plan.key),
            asks: model::asks_of(answer, cut, run.plan.key),
            is_cut_by_a_fault: cut.is_some(),
        })
    }
}
