//! `mcpfault matrix`: runs experiments against several agents and seeds.

use std::{path::PathBuf, process::ExitCode};

use mcpfault_crds::{duration::GoDuration, file::Venue};
use mcpfault_local::{Interrupts, OutDir, judge::ReplyJudge};
use mcpfault_sweep::{
    AgentRunner, RunScripts,
    matrix::{self, AgentCommand, FAULT_FREE, Matrix, MatrixUpdate},
};

use crate::{
    flags::{self, ExperimentFile, ServerArguments, SpanArguments},
    frontend::CommandLine,
    matrix_table,
    output::{OutputFormat, exit_status},
    pages, summary,
    terminal::{table_with_heading, tell},
};

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 when every run is done, 3 when interrupted. The same command again goes on from there.",
    mut_group("servers", |servers| servers.required(true))
)]
pub struct Arguments {
    /// Experiments. Each stage that has faults is run by itself, for as long as the agent's command.
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// A shell command that does a task through MCPFAULT_URL or {config}, and exits with 0 if it got it right.
    #[arg(long = "agent", value_name = "NAME=COMMAND", required = true, value_parser = AgentCommand::parse)]
    agents: Vec<AgentCommand>,
    #[command(flatten)]
    servers: ServerArguments,
    /// Use the seeds from 1 to this.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..=10_000))]
    seeds: u64,
    /// A command that takes longer has failed its task.
    #[arg(long, default_value = "10m", value_parser = flags::time_limit)]
    timeout: GoDuration,
    #[command(flatten)]
    spans: SpanArguments,
    /// Where matrix.html, matrix.json and each run's files go.
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Exit by the worst verdict: 0 for Passed, 1 for Failed and 3 for Inconclusive.
    #[arg(long)]
    exit_status: bool,
}

pub async fn run(arguments: Arguments, output: OutputFormat) -> anyhow::Result<ExitCode> {
    let mut manifests = Vec::new();
    for path in &arguments.files {
        manifests.extend(ExperimentFile { path: path.clone() }.all(Venue::Local)?);
    }
    let matrix = Matrix {
        conditions: matrix::conditions(&manifests)?,
        agents: &arguments.agents,
        servers: arguments.servers.options(),
        seeds: arguments.seeds,
        timeout: arguments.timeout,
        span_flags: arguments.spans.to_args(),
        out: &arguments.out,
    };
    let interrupts = Interrupts::new()?;
    matrix.check_agents()?;
    let out = OutDir::claim(&arguments.out, &CommandLine)?;
    let judge = ReplyJudge::default();
    let spans = arguments.spans.open(Some(&judge))?;
    let mut runner = AgentRunner::new(RunScripts::default(), None, spans, interrupts, &CommandLine);
    let results = matrix.run(&mut runner, print_progress).await?;

    // The results are shown even if they cannot be written.
    let page_written = out.write("matrix.html", &pages::matrix(&results.rows));
    let json_written = out.write_json("matrix.json", &results);
    output.show(&results, || {
        table_with_heading(&matrix_table::headings(&results.rows), matrix_table::cells(&results.rows))
    });
    page_written?;
    json_written?;
    if results.complete {
        tell(&format!("wrote {}", arguments.out.join("matrix.html").display()));
    } else {
        tell("interrupted: the same command goes on from here");
    }
    if arguments.exit_status {
        Ok(exit_status(Some(results.verdict)))
    } else if results.complete {
        Ok(ExitCode::SUCCESS)
    } else {
        Ok(exit_status(None))
    }
}

fn print_progress(news: &MatrixUpdate) {
    let MatrixUpdate { cell, failure, report, runs_done, runs_in_all, time_left } = news;
    let mut outcome = format!("{}; {}", failure.unwrap_or("succeeded"), summary::progress(&report.overall.totals));
    if cell.condition.name != FAULT_FREE {
        outcome += &format!("; {}", summary::verdict(report));
    }
    let name = format!("{} · {} · seed {}", cell.agent.name, cell.condition.name, cell.seed);
    tell(&format!("[{runs_done}/{runs_in_all}, {time_left} left] {name}: {outcome}"));
}
