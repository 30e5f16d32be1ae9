//! What a sweep says while it runs, and what it asks.

use std::{
    cell::Cell,
    collections::BTreeMap,
    io::{self, IsTerminal},
};

use anyhow::ensure;
use mcpfault_analysis::count;
use mcpfault_crds::{duration::GoDuration, status::Verdict};
use mcpfault_sweep::{
    Estimate, LearnedBehaviour, Mode, PROGRESS, RunOutcome,
    running::{SweepUpdate, SweepUser},
};

use super::arguments::Arguments;
use crate::terminal::{one_line, tell};

pub struct TerminalUser<'a> {
    arguments: &'a Arguments,
    /// Whether the config has a server that gets no proxy.
    has_unseen_servers: bool,
    has_agreed: Cell<bool>,
}

impl<'a> TerminalUser<'a> {
    pub fn new(arguments: &'a Arguments, has_unseen_servers: bool) -> TerminalUser<'a> {
        TerminalUser { arguments, has_unseen_servers, has_agreed: Cell::new(false) }
    }

    async fn ask(&self, if_not: &'static str) -> anyhow::Result<()> {
        if self.arguments.yes {
            return Ok(());
        }
        ensure!(is_agreed().await?, if_not);
        self.has_agreed.set(true);
        Ok(())
    }
}

impl SweepUser for TerminalUser<'_> {
    fn learning(&self) {
        tell("running the agent with no fault, to learn its calls");
    }

    fn rehearsing(&self, tool: &str, number: usize) {
        tell(&one_line(&format!("write {number} is {tool}: first learning what the agent reads if that fails")));
    }

    fn resuming(&self, runs_done: usize) {
        let (runs, progress) = (count(runs_done as u64, "run"), self.arguments.out.join(PROGRESS));
        tell(&format!("going on with the last sweep, after {runs}. To start afresh, remove {}", progress.display()));
    }

    fn starting_afresh(&self, why: &str) {
        tell(&one_line(&format!("the last sweep is unfinished, but {why}, so this one starts afresh")));
    }

    fn agent_printed(&self, lines: &str) {
        for line in lines.lines() {
            tell(&format!("│ {line}"));
        }
    }

    async fn confirm_writes(&self, tool: &str, so_far: &LearnedBehaviour) -> anyhow::Result<()> {
        tell(&one_line(&format!(
            "The agent is about to call {tool}, which may write. It and each later write of the task will reach its \
            server once, and only once, in the whole sweep."
        )));
        if self.has_unseen_servers {
            tell("A server that gets no proxy is another matter: every run can write to it.");
        }
        let tokens = so_far.model_tokens.map(|tokens| format!(", and has used {}", count(tokens, "model token")));
        let calls = count(so_far.calls.len() as u64, "call");
        tell(&format!(
            "So far it has {calls}{}. Each call is then tried under each fault that suits it.",
            tokens.unwrap_or_default()
        ));
        self.ask("the write was not made, and no fault was tried: give --yes to go on").await
    }

    async fn confirm_cells(
        &self,
        learned: &LearnedBehaviour,
        estimate: &Estimate,
        timeout: GoDuration,
    ) -> anyhow::Result<()> {
        let mode = self.arguments.mode();
        tell(&one_line(&format!(
            "The agent makes {}. {}",
            count(learned.calls.len() as u64, "call"),
            writes(learned, mode)
        )));
        let more = if self.arguments.depth == 2 { ", and more for the calls by which it recovers" } else { "" };
        let tokens = estimate.model_tokens.map(|tokens| format!(", and up to about {}", count(tokens, "model token")));
        let runs = count(estimate.runs as u64, "run");
        tell(&format!(
            "That is {runs}{more}: about {}{}. A run that takes over {timeout} has hung.",
            estimate.time,
            tokens.unwrap_or_default()
        ));

        let will_write =
            mode == Mode::Live && self.arguments.reset.is_none() && learned.calls.iter().any(|call| call.may_write);
        if will_write {
            return self.ask("no fault was tried, since each run would write: give --yes, or --reset with a command that undoes them").await;
        }
        // Whoever has agreed to the writes could not yet know the bill.
        if self.has_agreed.get() && estimate.model_tokens.is_some() && io::stdin().is_terminal() {
            return self.ask("no fault was tried. The same command goes on from here, and makes no write again").await;
        }
        Ok(())
    }

    fn run_done(&self, SweepUpdate { cell, outcome, runs_done, left }: &SweepUpdate) {
        let counter = format!("[{runs_done}/{}, {} left]", runs_done + left.runs, left.time);
        tell(&one_line(&format!("{counter} {} · {}: {}", cell.row, cell.key.fault, in_words(outcome))));
    }
}

pub async fn is_agreed() -> anyhow::Result<bool> {
    tell("Go on? [y/N]");
    let line = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await?;
    let answer = line.and_then(Result::ok).unwrap_or_default();
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

fn writes(learned: &LearnedBehaviour, mode: Mode) -> String {
    let mut by_tool: BTreeMap<&str, u64> = BTreeMap::new();
    for call in learned.calls.iter().filter(|call| call.may_write) {
        *by_tool.entry(&call.tool).or_default() += 1;
    }
    let tools =
        Vec::from_iter(by_tool.iter().map(|(tool, calls)| format!("{tool} ({})", count(*calls, "call")))).join(", ");
    match mode {
        Mode::Replay => "Each is answered from the recording.".into(),
        _ if tools.is_empty() => "None of them writes.".into(),
        Mode::Live | Mode::Deployed => format!("These may write, and will really run each time: {tools}."),
        Mode::Once => {
            format!("That was {}, and there will be no more: {tools}.", count(by_tool.values().sum(), "real write"))
        }
    }
}

pub fn in_words(outcome: &RunOutcome) -> String {
    if !outcome.suits {
        "does not apply".into()
    } else if let Some((_, what)) = &outcome.harm {
        format!("Failed, it {what}")
    } else if let Some(why) = &outcome.doubt {
        format!("Inconclusive, {why}")
    } else if outcome.is_a_harmless_repeat {
        "Passed, since --verify finds its repeat harmless".into()
    } else if outcome.finished == Some(false) {
        "Passed, with the task undone".into()
    } else {
        Verdict::Passed.to_string()
    }
}
