//! A run with an agent's command in it, from the command's start to the report.

mod exit;
mod hang;
mod spans;
mod stdout_reply;
pub mod unattended;

use std::{fs::File, process::Command, time::Duration};

use mcpfault_analysis::{RunEnding, replies::Utterance, report::Report};
use mcpfault_crds::duration::GoDuration;

use self::stdout_reply::StdoutReply;
pub use self::{
    exit::{Exit, TimedCommand},
    spans::SpanSource,
};
use crate::{
    judge::ReplyJudge,
    process::{interrupts::Interrupts, streams::Streams},
    run::local_run::LocalRun,
    servers::upstreams::Upstreams,
};

pub struct AgentSetup<'a, 'servers> {
    /// None if a person starts the agent by hand.
    pub command: Option<Command>,
    pub streams: Streams,
    pub timeout: Option<GoDuration>,
    /// Whether the agent does one task and exits. Otherwise it is a server, which outlasts the run.
    pub exits: bool,
    pub upstreams: &'servers Upstreams,
    pub spans: &'a SpanSource<'a>,
    /// To judge what the command prints, as its reply.
    pub stdout_judge: Option<&'a ReplyJudge>,
}

pub struct AgentRun<'a> {
    pub run: LocalRun,
    command: TimedCommand,
    spans: &'a SpanSource<'a>,
    reply: Option<StdoutReply<'a>>,
    /// A warning for each server whose calls the run does not see.
    unseen_servers: Vec<String>,
}

impl<'a> AgentRun<'a> {
    pub fn start(mut run: LocalRun, setup: AgentSetup<'a, '_>) -> anyhow::Result<AgentRun<'a>> {
        let AgentSetup { command, streams, timeout, exits, upstreams, spans, stdout_judge } = setup;
        spans.deliver_to(&mut run, exits);
        let mut child = None;
        let mut reply = None;
        if let Some(mut command) = command {
            command.env("MCPFAULT_SEED", run.seed().to_string());
            spans.set_otlp_env(&mut command);
            let connected = streams.connect(&mut command)?;
            if let Some(judge) = stdout_judge {
                reply = Some(StdoutReply::of(&mut command, judge, &run)?);
            }
            child = Some(connected.spawn(command)?);
        }
        let unseen_servers = upstreams.unseen.clone();
        Ok(AgentRun { run, command: TimedCommand::new(child, timeout), spans, reply, unseen_servers })
    }

    /// Keeps the run going until the command ends. None if the run is over first. It may be dropped and called again.
    pub async fn until_exit(&mut self, interrupts: &mut Interrupts) -> Option<Exit> {
        tokio::select! {
            biased;
            exit = self.command.until_exit(interrupts) => Some(exit),
            () = self.run.until_over() => None,
        }
    }

    /// Like [`Self::until_exit`], but it goes on waiting once the run is over.
    pub async fn until_command_ends(&mut self, interrupts: &mut Interrupts) -> Exit {
        match self.until_exit(interrupts).await {
            Some(exit) => exit,
            None => self.command.until_exit(interrupts).await,
        }
    }

    /// Ends the run, waits for late spans, and gives the report, with whether that wait was interrupted.
    pub async fn finish(&mut self, ending: RunEnding, interrupts: &mut Interrupts) -> (Report, bool) {
        let (report, was_interrupted) = self.spans.finish(&mut self.run, ending, interrupts).await;
        (self.with_warnings(report), was_interrupted)
    }

    /// Judges what the command printed, once the run has finished. Gives the report and the transcript, or None if the
    /// output is not taken for the agent's reply.
    pub async fn judge_stdout(&self) -> Option<(Report, Vec<Utterance>)> {
        let (report, transcript) = self.reply.as_ref()?.judge(&self.run).await;
        Some((self.with_warnings(report), transcript))
    }

    /// The report of a finished run that has been given a transcript, with the checks on those replies.
    pub async fn report_by(&self, judge: &ReplyJudge) -> Report {
        self.with_warnings(judge.report_on(&self.run).await)
    }

    /// What the command printed, if that is taken for its reply.
    pub fn stdout(&self) -> Option<&File> {
        self.reply.as_ref().map(StdoutReply::file)
    }

    /// Ends the command and all that it has started.
    pub async fn stop_command(&mut self) {
        self.command.stop().await;
    }

    /// Ends the command, and gives calls in flight this long to end.
    pub async fn wind_down(&mut self, limit: Duration) {
        self.stop_command().await;
        self.run.drain(limit).await;
    }

    fn with_warnings(&self, mut report: Report) -> Report {
        report.warnings.extend_from_slice(&self.unseen_servers);
        report
    }
}
