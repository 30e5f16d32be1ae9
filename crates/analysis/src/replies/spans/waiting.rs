//! Exporters send spans in batches, so a run that is over waits for the late ones, for at most `settle`.

use std::time::Duration;

use mcpfault_protocol::time::Time;

use super::{Spans, task::AgentTask};
use crate::run::{RunEnding, RunState};

/// OpenTelemetry's exporters send every 5 s unless told otherwise.
const NEXT_BATCH: Duration = Duration::from_secs(7);
pub const LOOK_AGAIN: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct SpanWait {
    /// When the last call of the stages began.
    last_call: Option<Time>,
    /// When the latest span of the run's own tasks ended.
    latest_span: Option<Time>,
    /// When the first call since such a span came began.
    unanswered_since: Option<Time>,
    is_cut_short: bool,
}

impl SpanWait {
    pub fn note_call(&mut self, began: Time, run: &RunState) {
        self.unanswered_since.get_or_insert(began);
        if !run.is_settling_at(began) {
            self.last_call = Some(began);
        }
    }

    pub fn note_task(&mut self, latest_end: Time) {
        self.latest_span = self.latest_span.max(Some(latest_end));
        self.unanswered_since = None;
    }
}

impl Spans {
    /// Since when calls have been made and no span has come.
    pub(crate) fn silent_since(&self) -> Option<Time> {
        self.waiting.unanswered_since
    }

    pub(crate) fn stop_waiting(&mut self) {
        self.waiting.is_cut_short = true;
    }

    pub(crate) fn are_awaited(&self, run: &RunState, now: Time) -> bool {
        let (Some(over), Some(last_call)) = (run.stages_end(), self.waiting.last_call) else { return false };
        let ending = run.ending.as_ref().map(|(_, ending)| ending);
        let has_ended_badly = matches!(ending, Some(RunEnding::Aborted(_) | RunEnding::CommandExited(Some(_))));
        if now >= over + run.experiment.settle || has_ended_badly || self.waiting.is_cut_short {
            return false;
        }
        let may_bring_a_batch = now < over + NEXT_BATCH;
        let Some(latest_span) = self.waiting.latest_span else {
            let has_use_for_them = run.experiment.checks.iter().any(|check| check.settings.rule.reads_spans());
            return may_bring_a_batch || (has_use_for_them && !self.on_the_wire.has_tied_a_reply());
        };
        let is_behind = latest_span < last_call || self.has_work(run) || self.has_unfinished_tasks(over);
        let has_sent_all = self.options.ends_with_the_command && matches!(ending, Some(RunEnding::CommandExited(_)));
        is_behind || (may_bring_a_batch && !has_sent_all)
    }

    fn has_unfinished_tasks(&self, over: Time) -> bool {
        let is_whole = |task: &AgentTask| task.is_over() && task.has_a_model_call;
        let began_in_time = |task: &&AgentTask| task.is_an_agents && task.began.is_some_and(|began| began < over);
        let is_of_the_run = |task: &&AgentTask| task.agent.is_some() || self.options.takes_all;
        let mut own = self.tasks.iter().map(|(_, task)| task).filter(began_in_time).filter(is_of_the_run);
        own.any(|task| !task.is_over())
            || self.threads.troubled_traces(over).any(|trace| !self.tasks.get(trace).is_some_and(is_whole))
    }
}
