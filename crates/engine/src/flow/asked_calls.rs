//! What the guard makes of a model's tasks: whose a call is, whether it is half of one, and which writes a restart would repeat.

use std::sync::Arc;

use mcpfault_crds::matching::Method;
use mcpfault_protocol::{
    hidden::{GuardEvent, Protection, WriteStatus},
    tasks::{SentCall, TaskNews},
};
use mcpfault_wire::{envelope::Text, request::Request};

use super::Flow;
use crate::{
    argument_values::{self, MAX_SENT},
    call::ActiveCall,
    known_tasks::{CallOrigin, DoneWrite, GuardChange},
};

/// A repeat of a write with a longer reply is refused, where it would be given that reply.
const MAX_KEPT_REPLY_BYTES: usize = 4096;

impl Flow<'_> {
    pub(super) fn learn_of_task(&mut self, news: TaskNews) {
        match self.run.known_tasks.learn(news, self.shared.now) {
            GuardChange::None => {}
            GuardChange::Hold(writes) => self.change_guard(|guard, now| {
                for write in writes {
                    let id = write.id;
                    if guard.track_own_write(write, now) {
                        guard.announce(id, now);
                        guard.client_gave_up(id, now);
                    }
                }
            }),
            GuardChange::Release(writes) => {
                for id in writes {
                    self.change_guard(|guard, now| guard.note(id, GuardEvent::Ended, now));
                }
            }
        }
    }

    pub(super) fn origin_of(&mut self, request: &Request) -> CallOrigin {
        if request.method != Method::CallTool || !self.run.known_tasks.has_open_asks() {
            return CallOrigin::Unknown;
        }
        let run = &self.run.context;
        let arguments = argument_values::of(request.arguments.as_str(), run.plan.key, MAX_SENT);
        let call = SentCall { tool: &request.name, arguments: &arguments, source: run.source(request.client.address) };
        self.run.known_tasks.origin_of(&call, self.shared.now)
    }

    /// Keeps a write whose success the agent has got, since a fault may yet keep that from the model.
    pub(super) fn remember_write(&mut self, call: &ActiveCall, reply: &Text) {
        let (plan, request) = (&self.run.armed_plan, &call.request);
        let is_wanted = plan.may_fail_a_model && plan.may_hide_a_write && request.method == Method::CallTool;
        if !is_wanted || !call.answer.executed || self.protection_against_repeats(request) != Some(Protection::Full) {
            return;
        }
        if !matches!(self.run.context.fate_of(request, reply.as_str()), WriteStatus::Ran { .. }) {
            return;
        }
        let is_small = reply.bytes().len() <= MAX_KEPT_REPLY_BYTES;
        let status = WriteStatus::Ran { reply: is_small.then(|| Arc::from(reply.as_str())) };
        let write = self.hidden_write(request, Protection::Full, status);
        let arguments = argument_values::of(request.arguments.as_str(), self.run.context.plan.key, MAX_SENT);
        let source = self.run.context.source(request.client.address);
        self.run.known_tasks.add_write(DoneWrite { write, arguments, source, arrived: request.arrived });
    }
}
