//! `--otlp`: takes the agent's spans, for its model's tokens and its replies.

use std::{net::SocketAddr, process::Command};

use anyhow::Context;
use mcpfault_analysis::{Ending, conversation::ReplyChecks, report::Report, spans::Listening};
use mcpfault_local::{Interrupts, LocalRun, SpanInbox, secrets::Secrets};

use super::servers;
use crate::{
    judging::{Judge, Judged},
    terminal::tell,
};

#[derive(clap::Args)]
pub struct SpanArguments {
    /// Take OpenTelemetry traces over OTLP/HTTP here, such as at 4318, and point the command's exporter at it. They give
    /// the model's tokens, and the agent's replies.
    #[arg(long, value_name = "ADDR", value_parser = servers::address)]
    otlp: Option<SocketAddr>,
}

impl SpanArguments {
    /// As they would be typed again.
    pub fn words(&self) -> Vec<String> {
        self.otlp.iter().flat_map(|address| ["--otlp".into(), address.to_string()]).collect()
    }

    /// `judge` is to judge the replies in the spans. There is none where a transcript has them.
    pub fn open<'a>(&self, judge: Option<&'a Judge>) -> anyhow::Result<Spans<'a>> {
        let inbox = self.otlp.map(SpanInbox::open).transpose().context("--otlp: cannot listen")?;
        Ok(Spans { inbox, judge })
    }
}

/// Without `--otlp`, it does nothing.
pub struct Spans<'a> {
    inbox: Option<SpanInbox>,
    judge: Option<&'a Judge>,
}

impl Spans<'_> {
    /// `by_hand`: there is no command whose environment could lead it here.
    pub fn announce(&self, by_hand: bool) {
        if let Some(inbox) = self.inbox.as_ref().filter(|_| by_hand) {
            tell(&format!("spans: set the agent's OTEL_EXPORTER_OTLP_ENDPOINT to {}", inbox.url()));
        }
    }

    pub fn lead_here(&self, command: &mut Command) {
        self.inbox.iter().for_each(|inbox| inbox.lead_here(command));
    }

    /// `ends_with_the_command`: the agent is to exit, and so to send its last spans, before the run ends.
    pub fn deliver_to(&self, run: &mut LocalRun, secrets: &Secrets, ends_with_the_command: bool) {
        let Some(inbox) = &self.inbox else { return };
        let listening = Listening {
            takes_all: true,
            judges_replies: self.judge.is_some(),
            keeps_unsure: self.judge.is_some_and(Judge::has_a_model),
            ends_with_the_command,
        };
        run.take_spans_from(inbox, listening, secrets);
    }

    /// Ends the run, waits for late spans, and gives the report, with whether that wait was interrupted.
    pub async fn finish(&self, run: &mut LocalRun, ending: Ending, interrupts: &mut Interrupts) -> (Report, bool) {
        let (mut report, was_interrupted) = tokio::select! {
            report = run.finish(ending.clone()) => (report, false),
            _ = interrupts.next(), if self.inbox.is_some() => {
                run.stop_waiting_for_spans();
                (run.finish(ending).await, true)
            }
        };
        if let Some(judge) = self.judge.filter(|judge| judge.has_a_model() && self.inbox.is_some()) {
            let checks = ReplyChecks::new(&run.experiment());
            let Judged { rulings, warning } = judge.rule(&checks, run.take_unsure_replies().into_iter()).await;
            run.add_rulings(rulings);
            report = run.report();
            report.warnings.extend(warning);
        }
        (report, was_interrupted)
    }
}
