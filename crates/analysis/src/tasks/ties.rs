//! Ties each tool call to the task whose model asked for it.

use std::sync::Arc;

use mcpfault_protocol::{
    record::Call,
    tasks::{SentCall, TieKind},
    time::Time,
};

use super::{
    Tasks,
    task::{LOOK_ALIKES, TiedCall},
};
use crate::finding::{AnsweredCall, Finding, ObservedCall};

/// So many of the latest calls that no model asked for are tried again when an answer ends.
const MAX_UNTIED: usize = 64;

impl Tasks {
    pub(super) fn begin_call(&mut self, observed: &Arc<ObservedCall>, now: Time) {
        if observed.call.agent != Call::UNKNOWN_AGENT {
            self.name_agent(observed.call.source, &observed.call.agent);
        }
        let call = TiedCall { observed: observed.clone(), answered: None, followed_by: None };
        if observed.call.resumed || self.tie(&call, now) {
            return;
        }
        if self.untied.len() >= MAX_UNTIED {
            self.untied.pop_front();
        }
        self.untied.push_back(call);
    }

    /// For an answer that has just ended, to a request that began at this time.
    pub(super) fn tie_early_calls(&mut self, since: Time, now: Time) {
        let mut untied = std::mem::take(&mut self.untied);
        untied.retain(|call| call.observed.began < since || !self.tie(call, now));
        self.untied = untied;
    }

    pub(super) fn answer_call(&mut self, answered: AnsweredCall) {
        let seq = answered.observed.seq;
        let Some(id) = self.task_of(seq) else { return self.answer_untied_call(answered) };
        let Some(call) = self.touch(id, answered.at).and_then(|task| task.calls.get_mut(&seq)) else { return };
        call.answered = Some(answered);
        let followed = call.failure_followed();
        self.findings.extend(followed);
        self.end_if_over(id);
    }

    /// A late commit, or a look that the agent's own code made, still bears on what a task's reply may say.
    fn answer_untied_call(&mut self, answered: AnsweredCall) {
        let bears_on = answered.account_update.standings.iter().find_map(|standing| self.task_of(standing.account));
        if let Some(task) = bears_on.and_then(|id| self.open.get_mut(&id)) {
            task.add_call(&answered.observed, Some(answered.clone()));
        }
        if let Some(call) = self.untied.iter_mut().rfind(|call| call.observed.seq == answered.observed.seq) {
            call.answered = Some(answered);
        }
    }

    /// False if no open ask fits the call.
    fn tie(&mut self, TiedCall { observed, answered, .. }: &TiedCall, now: Time) -> bool {
        let call = &observed.call;
        let sent = SentCall { tool: &call.tool, arguments: &call.argument_values, source: call.source };
        let Some(tie) = self.asks.tie(&sent) else { return false };
        for rival in tie.rivals.iter().flat_map(|rival| [rival, &tie.place.task]) {
            if let Some(task) = self.open.get_mut(rival) {
                task.doubt = Some(LOOK_ALIKES);
            }
        }
        let Some(task) = self.touch(tie.place.task, now) else { return false };
        task.add_call(observed, answered.clone());
        if let Some(ask) = task.asks.get_mut(tie.place.index) {
            ask.met_by = Some(observed.seq);
        }
        let is_kept = task.calls.contains_key(&observed.seq);
        if tie.kind == TieKind::FilledIn && !tie.is_from_its_source {
            task.doubt = Some(LOOK_ALIKES);
        }
        if matches!(tie.kind, TieKind::Partial | TieKind::FilledIn)
            && let Some(request) = task.request.clone()
        {
            let faults = task.faults.clone();
            let is_proven = tie.kind == TieKind::Partial;
            self.findings.push(Finding::PartialCall { request, faults, call: observed.clone(), is_proven });
        }
        if is_kept {
            self.by_seq.insert(observed.seq, tie.place.task);
        }
        true
    }
}
