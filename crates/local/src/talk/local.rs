//! Holds the conversations during a local run, which may also start the agent.

use std::time::Duration;

use anyhow::Context;
use mcpfault_analysis::{RunEnding, saved::SavedRun};
use mcpfault_crds::file::Manifest;
use tokio::time::{sleep, timeout};

use super::{Talk, agent::AgentClient};
use crate::{
    agent::{AgentRun, AgentSetup, Exit, SpanSource},
    judge::ReplyJudge,
    process::{interrupts::Interrupts, streams::Streams},
    run::{options::RunOptions, out_dir::OutDir},
    servers::options::ServerOptions,
};

const AGENT_START_TIMEOUT: Duration = Duration::from_secs(60);
const AGENT_POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct LocalTalk<'a> {
    pub manifest: Manifest,
    pub servers: ServerOptions,
    pub run: RunOptions,
    pub spans: SpanSource<'a>,
    /// Empty if the agent is started by hand.
    pub command: &'a [String],
    pub streams: Streams,
    /// End each stage as soon as its conversations are done.
    pub advance: bool,
    pub judge: &'a ReplyJudge,
}

impl LocalTalk<'_> {
    pub async fn play(self, talk: &mut Talk<'_>) -> anyhow::Result<SavedRun> {
        let frontend = self.run.frontend;
        let mut interrupts = Interrupts::new()?;
        let by_hand = self.command.is_empty();
        self.servers.check_command(self.command)?;
        let upstreams = self.servers.open_and_warn(Some(&self.manifest), by_hand).await?;
        let scratch = OutDir::temporary(frontend)?;
        let mut run = self.run.start(self.manifest.experiment, &upstreams.all).await?;
        run.write_trace_to(scratch.start_trace()?);
        run.with_analysis(|analysis| {
            self.judge.prepare(analysis);
            analysis.expect_a_transcript();
        });
        if by_hand {
            self.spans.announce(frontend);
        }
        self.servers.announce(&upstreams, by_hand);
        let setup = AgentSetup {
            command: if by_hand { None } else { Some(upstreams.command(self.command)) },
            streams: self.streams,
            timeout: None,
            exits: false,
            upstreams: &upstreams,
            spans: &self.spans,
            stdout_judge: None,
        };
        let mut agent = AgentRun::start(run, setup)?;

        let stages = agent.run.stages();
        let conversations = async {
            if !by_hand {
                frontend.tell(&format!("waiting for the agent at {}", talk.agent.shown_url()));
                until_listening(&talk.agent).await?;
            }
            talk.play(&stages, self.advance, |text| frontend.tell(text)).await
        };
        let ending = tokio::select! {
            // Once the last conversation is over, nothing can recover any more.
            played = conversations => played.map(|()| RunEnding::CommandExited(None)),
            exit = agent.until_command_ends(&mut interrupts) => Ok(match exit {
                Exit::Status(status) => RunEnding::CommandExited(Some(format!("the agent left early ({status})"))),
                _ => RunEnding::Aborted("interrupted".into()),
            }),
        };
        agent.finish(ending.as_ref().map_or(RunEnding::Completed, Clone::clone), &mut interrupts).await;
        agent.stop_command().await;
        agent.run.close_trace()?;
        ending?;

        let key = agent.run.key();
        agent.run.with_analysis(|analysis| analysis.record_transcript(&talk.transcript_of_the_run(), Some(key)));
        let report = agent.report_by(self.judge).await;
        Ok(SavedRun { report, lines: scratch.read_trace()?, transcript: Vec::new() })
    }
}

async fn until_listening(agent: &AgentClient) -> anyhow::Result<()> {
    let listening = async {
        while !agent.is_listening().await {
            sleep(AGENT_POLL_INTERVAL).await;
        }
    };
    timeout(AGENT_START_TIMEOUT, listening)
        .await
        .context("the command did not come to listen at the agent's URL within a minute")
}
