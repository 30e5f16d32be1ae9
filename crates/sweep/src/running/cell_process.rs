//! A run in a process of its own, since a run reaps and kills every descendant of the process that it is in.
//!
//! That process is this program again, with the sweep's own arguments and [`FLAG`]. It reads its order as one line. A second
//! line says why a stand-in has no answer for it, and the end of its input interrupts it. It answers with one line.

use std::{env, io, process::Stdio};

use anyhow::{Context, anyhow};
use mcpfault_local::{Detour, warden::Warden};
use serde::{Deserialize, Serialize};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::Command,
};
use tokio_util::sync::CancellationToken;

use super::{
    options::SweepOptions,
    order::{RunEnd, RunOrder},
};
use crate::runner::AgentRunner;

pub const FLAG: &str = "one-run";

#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub order: RunOrder,
    /// What the sweep calls each upstream.
    pub names: Vec<String>,
    /// None in a live sweep.
    pub detours: Option<Vec<Detour>>,
}

type Outcome = Result<Option<RunEnd>, String>;

/// None if it was interrupted.
pub async fn start(
    assignment: &Assignment,
    unanswered: impl Future<Output = String>,
    interrupted: &CancellationToken,
) -> anyhow::Result<Option<RunEnd>> {
    let mut arguments = Vec::from_iter(env::args_os().skip(1));
    let before_the_agent = arguments.iter().position(|word| word == "--").unwrap_or(arguments.len());
    arguments.insert(before_the_agent, format!("--{FLAG}").into());
    let mut command = Command::new(env::current_exe()?);
    command.args(arguments).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut process = Warden::get()?.mark(|| command.spawn()).context("cannot start a process for a run")?;
    let (mut input, mut output) = process.stdin.take().zip(process.stdout.take()).context("it has no pipes")?;

    let steering = async move {
        let telling = async {
            _ = input.write_all(json_line(assignment)?.as_bytes()).await;
            _ = input.write_all(json_line(&unanswered.await)?.as_bytes()).await;
            std::future::pending::<serde_json::Result<()>>().await
        };
        interrupted.run_until_cancelled(telling).await.transpose()?;
        drop(input);
        std::future::pending::<serde_json::Result<()>>().await
    };
    let mut answer = String::new();
    tokio::select! {
        read = output.read_to_string(&mut answer) => read.map(drop)?,
        failed = steering => failed?,
    }
    let status = process.wait().await?;
    if interrupted.is_cancelled() && answer.is_empty() {
        return Ok(None);
    }
    let outcome: Outcome =
        serde_json::from_str(&answer).with_context(|| format!("the process of a run ended early ({status})"))?;
    outcome.map_err(|error| anyhow!(error))
}

/// The whole life of that process.
pub async fn serve(options: &SweepOptions, runner: anyhow::Result<AgentRunner<'_>>) -> io::Result<()> {
    let outcome: Outcome = carry_out(options, runner).await.map_err(|error| format!("{error:#}"));
    io::Write::write_all(&mut io::stdout(), json_line(&outcome)?.as_bytes())
}

async fn carry_out(options: &SweepOptions, runner: anyhow::Result<AgentRunner<'_>>) -> anyhow::Result<Option<RunEnd>> {
    let mut runner = runner?;
    let mut lines = BufReader::new(tokio::io::stdin()).lines();
    let Assignment { order, names, detours } = serde_json::from_str(&lines.next_line().await?.unwrap_or_default())?;
    let mut upstreams = options.servers.open(None, false).await?;
    for (upstream, name) in upstreams.all.iter_mut().zip(names) {
        upstream.name = name;
    }
    if let Some(detours) = detours {
        upstreams.take_detours(&detours)?;
    }
    let interrupted = CancellationToken::new();
    let unanswered = async {
        if let Ok(Some(line)) = lines.next_line().await {
            return serde_json::from_str(&line).unwrap_or_default();
        }
        interrupted.cancel();
        "interrupted".into()
    };
    let end = order.carry_out(&mut runner, &upstreams, &options.command, Box::pin(unanswered)).await?;
    Ok(if interrupted.is_cancelled() { None } else { end })
}

fn json_line(value: &impl Serialize) -> serde_json::Result<String> {
    Ok(serde_json::to_string(value)? + "\n")
}
