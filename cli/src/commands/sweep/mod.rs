//! `mcpfault sweep`: tries each fault on each of an agent's calls.

mod arguments;
mod deployed;
mod deployed_arguments;
mod deployed_progress;
mod progress;

use std::process::ExitCode;

use mcpfault_crds::file::Venue;
use mcpfault_local::{Interrupts, ServerOptions, judge::ReplyJudge};
use mcpfault_sweep::{
    AgentRunner, SweepEnd, SweepFiles,
    running::{Declared, Sweep, SweepOptions, cell_process},
};

pub use self::arguments::Arguments;
use self::progress::TerminalUser;
use crate::{
    flags::ExperimentFile,
    frontend::CommandLine,
    output::{OutputFormat, exit_status},
    pages, sweep_summary,
};

pub async fn run(mut arguments: Arguments, output: OutputFormat) -> anyhow::Result<ExitCode> {
    let end = if arguments.command.is_empty() {
        deployed::run(&arguments, output).await?
    } else {
        run_here(&mut arguments).await?
    };
    let Some(SweepEnd { results, error }) = end else { return Ok(ExitCode::SUCCESS) };
    output.show(&results, || sweep_summary::text(&results, &arguments.out));
    match error {
        Some(error) => Err(error),
        None => Ok(exit_status(Some(results.gate_verdict()))),
    }
}

/// None in a process that makes one run for a sweep.
async fn run_here(arguments: &mut Arguments) -> anyhow::Result<Option<SweepEnd>> {
    let interrupts = Interrupts::new()?;
    let options = arguments.options()?;
    let judge = arguments.reply.judge()?;
    if arguments.is_one_run {
        if options.jobs.in_all > 1 {
            arguments.reply.spans.take_any_port();
        }
        cell_process::serve(&options, runner(arguments, &options, &judge, interrupts)).await?;
        return Ok(None);
    }

    let manifest = match arguments.facts.clone() {
        Some(path) => Some(ExperimentFile { path }.only(Venue::Sweep)?),
        None => None,
    };
    let own_runner =
        options.runs_in_this_process().then(|| runner(arguments, &options, &judge, Interrupts::new()?)).transpose()?;
    options.servers.check_command(&options.command)?;
    // The addresses of --listen are for whichever process makes the runs.
    let listen = if own_runner.is_some() { options.servers.listen.clone() } else { Vec::new() };
    let upstreams = ServerOptions { listen, ..options.servers.clone() }.open_and_warn(manifest.as_ref(), false).await?;
    let sweep = Sweep {
        options: &options,
        upstreams: &upstreams,
        files: SweepFiles::claim(&options.out, &CommandLine, pages::of_sweep)?,
        runner: own_runner,
        interrupts,
        user: TerminalUser::new(arguments, !upstreams.unseen.is_empty()),
    };
    let declared = match manifest {
        Some(manifest) => Declared { tools: manifest.experiment.tools, traffic: manifest.spec.traffic },
        None => Declared::default(),
    };
    sweep.run(declared).await.map(Some)
}

fn runner<'a>(
    arguments: &Arguments,
    options: &SweepOptions,
    judge: &'a ReplyJudge,
    interrupts: Interrupts,
) -> anyhow::Result<AgentRunner<'a>> {
    let spans = arguments.reply.spans(judge)?;
    Ok(AgentRunner::new(options.scripts.clone(), arguments.reply.stdout_judge(judge), spans, interrupts, &CommandLine))
}
