//! The agent's spans and its model's API, as sources of its tokens and its replies.

use std::process::Command;

use mcpfault_analysis::{RunEnding, replies::SpanOptions, report::Report};
use mcpfault_protocol::time::Time;

use crate::{
    frontend::Frontend,
    judge::ReplyJudge,
    process::interrupts::Interrupts,
    run::{local_run::LocalRun, span_inbox::SpanInbox},
};

/// Without `--otlp` or `--model-api`, it does nothing.
pub struct SpanSource<'a> {
    pub inbox: Option<SpanInbox>,
    /// The judge of the replies in the spans and the model's answers. None if the replies come from a transcript instead.
    pub judge: Option<&'a ReplyJudge>,
}

impl SpanSource<'_> {
    /// Tells the user where to send spans. A run with a command sets its environment instead.
    pub fn announce(&self, frontend: &dyn Frontend) {
        if let Some(inbox) = &self.inbox {
            frontend.tell(&format!("spans: set the agent's OTEL_EXPORTER_OTLP_ENDPOINT to {}", inbox.url()));
        }
    }

    pub fn set_otlp_env(&self, command: &mut Command) {
        if let Some(inbox) = &self.inbox {
            inbox.set_otlp_env(command);
        }
    }

    /// `ends_with_the_command`: the agent is to exit, and so to send its last spans, before the run ends.
    pub fn deliver_to(&self, run: &mut LocalRun, ends_with_the_command: bool) {
        let judges_replies = self.judge.is_some();
        if let Some(judge) = self.judge {
            run.with_analysis(|analysis| judge.prepare(analysis));
        }
        run.listen_to_models(judges_replies);
        if let Some(inbox) = &self.inbox {
            run.take_spans_from(inbox, SpanOptions { takes_all: true, judges_replies, ends_with_the_command });
        }
    }

    /// Ends the run, waits for late spans, and gives the report, with whether that wait was interrupted.
    pub async fn finish(&self, run: &mut LocalRun, ending: RunEnding, interrupts: &mut Interrupts) -> (Report, bool) {
        let (mut report, was_interrupted) = tokio::select! {
            report = run.finish(ending.clone()) => (report, false),
            _ = interrupts.next(), if self.inbox.is_some() => {
                run.with_analysis(|analysis| analysis.stop_waiting_for_spans(Time::now()));
                (run.finish(ending).await, true)
            }
        };
        if let Some(judge) = self.judge
            && judge.has_a_model()
            && (self.inbox.is_some() || run.experiment().sees_a_model)
        {
            report = judge.report_on(run).await;
        }
        (report, was_interrupted)
    }
}
