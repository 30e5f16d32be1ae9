//! `mcpfault sweep`: tries each fault on each of an agent's calls.

mod arguments;
mod text;

use std::{io, process::ExitCode};

use anyhow::ensure;
use mcpfault_analysis::count;
use mcpfault_crds::file::Venue;
use mcpfault_local::Interrupts;
use mcpfault_sweep::{
    AgentRunner, SweepResults,
    running::{Declared, Pages, Sweep, SweepEnd, SweepFiles, SweepProgress, SweepUpdate, SweepUser},
};

pub use self::arguments::Arguments;
use crate::{
    flags::ExperimentFile,
    frontend::CommandLine,
    output::{OutputFormat, exit_status},
    pages,
    terminal::{one_line, tell},
};

pub async fn run(arguments: Arguments, output: OutputFormat) -> anyhow::Result<ExitCode> {
    let interrupts = Interrupts::new()?;
    let manifest = match arguments.facts.clone() {
        Some(path) => Some(ExperimentFile { path }.only(Venue::Sweep)?),
        None => None,
    };
    let options = arguments.options();
    let judge = arguments.reply.judge()?;
    let spans = arguments.reply.spans(&judge)?;
    options.servers.check_command(&options.command)?;
    let upstreams = options.servers.open_and_warn(manifest.as_ref(), false).await?;
    let stdout_judge = arguments.reply.stdout_judge(&judge);
    let sweep = Sweep {
        options: &options,
        upstreams: &upstreams,
        files: SweepFiles::claim(&options.out, &CommandLine, pages_of)?,
        runner: AgentRunner::new(options.scripts.clone(), stdout_judge, spans, interrupts, &CommandLine),
        user: TerminalUser(&arguments),
    };
    let declared = match manifest {
        Some(manifest) => Declared { tools: manifest.experiment.tools, traffic: manifest.spec.traffic },
        None => Declared::default(),
    };
    let SweepEnd { results, error } = sweep.run(declared).await?;
    output.show(&results, || text::summary(&results, &arguments.out));
    match error {
        Some(error) => Err(error),
        None => Ok(exit_status(Some(results.verdict))),
    }
}

fn pages_of(results: &SweepResults) -> Pages {
    Pages { html: pages::sweep(results), markdown: pages::markdown::sweep(results) + "\n" }
}

/// Prints what a sweep is doing, and asks before it repeats writes.
struct TerminalUser<'a>(&'a Arguments);

impl SweepUser for TerminalUser<'_> {
    fn learning(&self) {
        tell("running the agent with no fault, to learn its calls");
    }

    fn resuming(&self, runs_done: usize) {
        let runs = count(runs_done as u64, "run");
        tell(&format!("going on with the last sweep, after {runs}. {}", text::how_to_start_afresh(&self.0.out)));
    }

    fn agent_printed(&self, lines: &str) {
        for line in lines.lines() {
            tell(&format!("│ {line}"));
        }
    }

    async fn confirm(&self, progress: &SweepProgress, runs_to_do: usize) -> anyhow::Result<()> {
        let Arguments { depth, yes, reset, .. } = self.0;
        tell(&text::intent(progress, runs_to_do, *depth));
        let writes = progress.plan.learned.calls.iter().any(|call| call.may_write);
        if !writes || *yes || reset.is_some() {
            return Ok(());
        }
        tell("Go on? [y/N]");
        let line = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await?;
        let answer = line.and_then(Result::ok).unwrap_or_default();
        let agrees = ["y", "yes"].contains(&answer.trim().to_lowercase().as_str());
        ensure!(
            agrees,
            "no fault was tried, since each run would write: give --yes, or --reset with a command that undoes them"
        );
        Ok(())
    }

    fn run_done(&self, news: &SweepUpdate) {
        let SweepUpdate { cell, outcome, runs_done, runs_to_do, time_left } = news;
        let counter = format!("[{runs_done}/{}, {time_left} left]", runs_done + runs_to_do);
        tell(&one_line(&format!("{counter} {} · {}: {}", cell.row, cell.fault, text::outcome(outcome))));
    }
}
