//! `mcpfault matrix`

use std::{fs, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, bail, ensure};
use mcpfault_analysis::{Ending, report::FORMAT_VERSION};
use mcpfault_crds::{duration::GoDuration, file::Venue};
use mcpfault_local::{
    Interrupts, Streams,
    matrix::{self, Agent, Cell},
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::run::ProxyArguments;
use crate::{
    Output,
    experiment_file::ExperimentFile,
    matrix_table::Row,
    out_dir, pages, summary,
    terminal::{table, tell},
};

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 when every run is done, 3 when interrupted. The same command again goes on from there."
)]
pub struct Arguments {
    /// Experiments. Each stage that has faults is run by itself, for as long as the agent's command.
    #[arg(short = 'f', long = "filename", value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// A shell command that does a task through MCPFAULT_URL, and exits with 0 if it got it right.
    #[arg(long = "agent", value_name = "NAME=COMMAND", required = true, value_parser = Agent::parse)]
    agents: Vec<Agent>,
    /// An MCP server to stand in front of, as for `run`.
    #[arg(long, value_name = "[NAME=]URL", required = true)]
    upstream: Vec<String>,
    /// Use the seeds from 1 to this.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u64).range(1..=10_000))]
    seeds: u64,
    /// A command that takes longer has failed its task.
    #[arg(long, default_value = "10m")]
    timeout: GoDuration,
    /// Where matrix.html, matrix.json and each run's files go.
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

pub async fn run(arguments: Arguments, output: Output) -> anyhow::Result<ExitCode> {
    let Arguments { agents, out, .. } = &arguments;
    let manifests = arguments
        .files
        .iter()
        .map(|path| ExperimentFile { path: path.clone() }.all(Venue::Local))
        .collect::<anyhow::Result<Vec<_>>>()?;
    let conditions = matrix::conditions(&manifests.concat())?;
    let mut interrupts = Interrupts::new()?;
    if let Some(agent) = agents.iter().find(|agent| agents.iter().filter(|other| other.name == agent.name).count() > 1)
    {
        bail!("two agents are named {}", agent.name);
    }
    let setting = &format!("{:?} {}", arguments.upstream, arguments.timeout);
    let pairs: Vec<_> =
        agents.iter().flat_map(|agent| conditions.iter().map(move |condition| (agent, condition))).collect();
    let cells = |seed| pairs.iter().map(move |(agent, condition)| Cell { agent, condition, seed, setting });
    // Seed by seed, so that a matrix that is cut short is still even.
    let due: Vec<_> = (1..=arguments.seeds).flat_map(cells).filter(|cell| cell.result(out).is_none()).collect();
    let total = pairs.len() * arguments.seeds as usize;
    let began = Instant::now();
    let mut done = 0;
    if due.len() < total {
        tell(&format!("{} of {total} runs are done already", total - due.len()));
    }
    for cell in &due {
        let Some(said) = run_one(&arguments, cell, &mut interrupts).await? else { break };
        done += 1;
        let left = GoDuration(Duration::from_secs(began.elapsed().as_secs() * (due.len() - done) as u64 / done as u64));
        let place = total - due.len() + done;
        tell(&format!(
            "[{place}/{total}, {left} left] {} · {} · seed {}: {said}",
            cell.agent.name, cell.condition.name, cell.seed
        ));
    }
    let row = |&(agent, condition)| {
        let runs: Vec<_> =
            (1..=arguments.seeds).filter_map(|seed| Cell { agent, condition, seed, setting }.result(out)).collect();
        Row::of(&agent.name, &condition.name, &runs)
    };
    let rows: Vec<_> = pairs.iter().map(row).collect();
    let complete = done == due.len();
    let summed = json!({"formatVersion": FORMAT_VERSION, "complete": complete, "rows": rows});
    fs::write(out.join("matrix.html"), pages::matrix(&rows))
        .and(fs::write(out.join("matrix.json"), format!("{summed:#}\n")))
        .context("--out")?;
    let headings = Row::HEADINGS.map(str::to_uppercase).to_vec();
    output.show(&summed, || table(&[headings].into_iter().chain(rows.iter().map(Row::cells)).collect::<Vec<_>>()));
    tell(&if complete {
        format!("wrote {}", out.join("matrix.html").display())
    } else {
        "interrupted: the same command goes on from here".into()
    });
    Ok(if complete { ExitCode::SUCCESS } else { crate::exit_status(None) })
}

/// Says how it went, unless it was interrupted.
async fn run_one(
    arguments: &Arguments,
    cell: &Cell<'_>,
    interrupts: &mut Interrupts,
) -> anyhow::Result<Option<String>> {
    let directory = cell.directory(&arguments.out);
    let trace = out_dir::start_trace(&directory)?;
    let log = directory.join("output.log");
    drop(fs::remove_file(directory.join("done.json")));
    let (mut run, mut environment) =
        ProxyArguments::unattended(&arguments.upstream).start(cell.manifest(), Some(trace), false).await?;
    environment.push(("MCPFAULT_SEED".into(), cell.seed.to_string()));
    let command = mcpfault_local::command(&["sh".into(), "-c".into(), cell.agent.command.clone()], &environment);
    let mut child = Streams::Into(fs::File::create(&log)?).spawn(command)?;
    let interrupted = || Ending::Aborted("interrupted".into());
    let ending = tokio::select! {
        biased;
        _ = interrupts.next() => interrupted(),
        status = child.wait() => {
            // The shell's own codes for a command that it cannot run. That is no result.
            let could_run = !matches!(status.code(), Some(126 | 127));
            ensure!(could_run, "the command of {} cannot be run: see {}", cell.agent.name, log.display());
            Ending::CommandExited((!status.success()).then(|| status.to_string()))
        }
        () = sleep(arguments.timeout.0) => Ending::CommandExited(Some(format!("it took longer than {}", arguments.timeout))),
        () = run.until_over() => interrupted(),
    };
    let report = run.finish(ending.clone()).await;
    child.stop().await;
    run.drain(Duration::ZERO).await;
    let report = report?;
    let Ending::CommandExited(failure) = ending else { return Ok(None) };
    out_dir::write_report_beside_trace(&directory, &report)?;
    // Only a warning, since a weak model may do just this.
    let seems_broken = cell.condition.name == matrix::FAULT_FREE && cell.seed == 1 && report.totals.totals.calls == 0;
    if let Some(failure) = failure.as_ref().filter(|_| seems_broken) {
        tell(&format!(
            "warning: with no fault on, {} failed ({failure}) and called no tool: see {}. Once it is mended, delete {}",
            cell.agent.name,
            log.display(),
            arguments.out.join("runs").join(&cell.agent.name).display()
        ));
    }
    cell.mark_done(&arguments.out, failure.is_none())?;
    Ok(Some(format!("{}; {}", failure.unwrap_or("succeeded".into()), summary::progress(&report.totals.totals))))
}
