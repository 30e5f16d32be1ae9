//! The `mcpfault` command. It parses arguments and prints results; the libraries under `crates/` do the work.

mod commands;
mod flags;
mod follow;
mod frontend;
mod matrix_table;
mod output;
mod pages;
mod run_source;
mod summary;
mod sweep_summary;
mod terminal;
mod view;

use std::{process::ExitCode, sync::Arc};

use anyhow::ensure;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use mcpfault_conductor::SteeringAction;
use tracing_subscriber::EnvFilter;

use crate::{
    commands::steer,
    flags::ExperimentName,
    output::{BAD_INPUT, OutputFormat},
};

/// Put faults into MCP traffic on purpose, and get a verdict on how the agent coped.
#[derive(Parser)]
#[command(name = "mcpfault", version, after_help = "Exit status: 0 Passed, 1 Failed, 2 bad input, 3 Inconclusive.")]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// The form of the result. html, junit and markdown are for `report`, and jsonl is for `trace`.
    #[arg(short, long, global = true, default_value = "text", value_name = "FORMAT")]
    output: OutputFormat,
}

#[derive(Subcommand)]
enum Command {
    /// See the whole idea, with no cluster or key.
    Demo(commands::demo::Arguments),
    /// Find the faults that break an agent: learn its calls, and try each fault that suits each. With no command, it
    /// sweeps the agents that are deployed in a cluster.
    Sweep(Box<commands::sweep::Arguments>),
    /// List the tools of some servers: which ones write, and which names collide.
    Tools(flags::ListingArguments),
    /// Draft an experiment from the tools of some servers.
    Init(commands::init::Arguments),
    /// Check an experiment or a schedule as the Kubernetes API server would, or a conversations file.
    Validate(commands::validate::Arguments),
    /// Say what an experiment would do in the cluster, and what would stop it. It changes nothing.
    Preflight(commands::preflight::Arguments),
    /// Print a Deployment and a Service that put the proxy, with no privilege, in front of a server that it cannot enter.
    Gateway(commands::gateway::Arguments),
    /// Run an experiment on this machine, as a proxy in front of MCP servers.
    Run(Box<commands::run::Arguments>),
    /// Be a stdio server for a host such as an IDE: start the real one, and run an experiment on its traffic.
    Wrap(Box<commands::wrap::Arguments>),
    /// Have personas talk to an agent during a run, and judge its replies beside its calls.
    Talk(Box<commands::talk::Arguments>),
    /// Apply an experiment's checks to a saved trace, and to a transcript.
    Judge(commands::judge::Arguments),
    /// Run experiments against agents over several seeds, each beside a fault-free run, and sum them up.
    Matrix(commands::matrix::Arguments),
    /// Make an experiment in the cluster under a new name, follow it, and exit by its verdict.
    Start(commands::start::Arguments),
    /// Follow an experiment in the cluster until it ends, with keys to steer it.
    Watch(commands::watch::Arguments),
    /// Show a run's calls.
    Trace(commands::trace::Arguments),
    /// Give a run's report as text, Markdown, JSON, JUnit or one HTML page, or set several runs side by side.
    Report(commands::report::Arguments),
    /// Run an experiment in the cluster again, under a new name. The earlier run and its report stay.
    Rerun(commands::launch::RerunArguments),
    /// Start a schedule's experiment now.
    Trigger(commands::launch::TriggerArguments),
    /// Show the verdicts and figures of a schedule's runs, or of an experiment and its reruns.
    History(commands::history::Arguments),
    /// Stop an experiment's faults and its clock.
    Pause(ExperimentName),
    /// Go on after a pause.
    Resume(ExperimentName),
    /// End the stage that is running.
    Next(ExperimentName),
    /// Turn a fault on or off.
    Toggle(steer::ToggleArguments),
    /// End an experiment for good.
    Abort(steer::AbortArguments),
    /// Abort every experiment in the cluster, and let none start until --lift.
    Halt(commands::halt::Arguments),
    /// Print a script that completes these commands, as in: source <(mcpfault completions bash)
    Completions {
        /// The shell that the script is for.
        shell: clap_complete::Shell,
    },
    #[command(name = mcpfault_local::handoff::COMMAND, hide = true)]
    StdioServer(commands::stdio_server::Arguments),
    #[command(name = mcpfault_local::warden::COMMAND, hide = true)]
    Warden(commands::warden::Arguments),
}

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Every command and argument, with its help. The manual's reference is generated from it.
pub fn command() -> clap::Command {
    Arguments::command()
}

/// Runs the command. `name` is what people type to call it, for the usage lines.
pub fn run(name: &'static str) -> ExitCode {
    let matches = Arguments::command().bin_name(name).try_get_matches();
    let arguments = match matches.and_then(|matches| Arguments::from_arg_matches(&matches)) {
        Ok(arguments) => arguments,
        Err(help) if !help.use_stderr() => help.exit(),
        // The error may quote an argument, so it is sanitized like any other text.
        Err(error) => {
            terminal::tell(error.to_string().trim_end());
            terminal::finish();
            return ExitCode::from(BAD_INPUT);
        }
    };
    // These two run before anything is set up. A server replaces this process as it finds it, and a warden needs none of it.
    match &arguments.command {
        Command::StdioServer(arguments) => return commands::stdio_server::run(arguments),
        Command::Warden(arguments) => return commands::warden::run(arguments),
        _ => {}
    }
    mcpfault_cluster::client::drop_empty_no_proxy_entries();

    init_logging();
    let status = run_to_end(arguments).unwrap_or_else(|error| {
        terminal::tell(&format!("error: {error:#}"));
        ExitCode::from(BAD_INPUT)
    });
    terminal::finish();
    status
}

fn init_logging() {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "warn,rmcp=off,kube_client=off".into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(|| terminal::LogWriter)
        .with_ansi(false)
        .without_time()
        .init();
}

fn run_to_end(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(dispatch(arguments));
    // A plain drop would wait for every thread, and one may be waiting for a line from the terminal.
    runtime.shutdown_background();
    let status = outcome?;
    terminal::check_stdout()?;
    Ok(status)
}

fn check_output_format(command: &Command, output: OutputFormat) -> anyhow::Result<()> {
    match output {
        OutputFormat::Text | OutputFormat::Json => {}
        OutputFormat::Jsonl => ensure!(matches!(command, Command::Trace(_)), "only `trace` gives jsonl"),
        OutputFormat::Html | OutputFormat::Junit | OutputFormat::Markdown => {
            ensure!(matches!(command, Command::Report(_)), "only `report` gives html, junit or markdown");
        }
    }
    Ok(())
}

async fn dispatch(Arguments { command, output }: Arguments) -> anyhow::Result<ExitCode> {
    check_output_format(&command, output)?;
    // Past a limit on the size of files, a write is to fail as on a full disk, and not kill the process.
    signal_hook::flag::register(signal_hook::consts::SIGXFSZ, Arc::default())?;
    match command {
        Command::Demo(arguments) => commands::demo::run(arguments, output).await,
        Command::Sweep(arguments) => commands::sweep::run(*arguments, output).await,
        Command::Tools(servers) => commands::tools::run(servers, output).await,
        Command::Init(arguments) => commands::init::run(arguments, output).await,
        Command::Validate(arguments) => commands::validate::run(&arguments, output),
        Command::Preflight(arguments) => commands::preflight::run(arguments, output).await,
        Command::Gateway(arguments) => commands::gateway::run(arguments, output).await,
        Command::Run(arguments) => commands::run::run(*arguments, output).await,
        Command::Wrap(arguments) => commands::wrap::run(*arguments).await,
        Command::StdioServer(arguments) => Ok(commands::stdio_server::run(&arguments)),
        Command::Warden(arguments) => Ok(commands::warden::run(&arguments)),
        Command::Talk(arguments) => commands::talk::run(*arguments, output).await,
        Command::Judge(arguments) => commands::judge::run(arguments, output).await,
        Command::Matrix(arguments) => commands::matrix::run(arguments, output).await,
        Command::Start(arguments) => commands::start::run(arguments, output).await,
        Command::Watch(arguments) => commands::watch::run(arguments, output).await,
        Command::Trace(arguments) => commands::trace::run(arguments, output).await,
        Command::Report(arguments) => commands::report::run(arguments, output).await,
        Command::Rerun(arguments) => commands::launch::rerun(arguments, output).await,
        Command::Trigger(arguments) => commands::launch::trigger(arguments, output).await,
        Command::History(arguments) => commands::history::run(arguments, output).await,
        Command::Pause(experiment) => steer::run(experiment, SteeringAction::Pause, output).await,
        Command::Resume(experiment) => steer::run(experiment, SteeringAction::Resume, output).await,
        Command::Next(experiment) => steer::run(experiment, SteeringAction::Next, output).await,
        Command::Toggle(arguments) => steer::toggle(arguments, output).await,
        Command::Abort(arguments) => steer::abort(arguments, output).await,
        Command::Halt(arguments) => commands::halt::run(arguments, output).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "mcpfault", &mut script);
            terminal::show_document(&String::from_utf8(script)?);
            Ok(ExitCode::SUCCESS)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_arguments_of_a_command_clash() {
        Arguments::command().debug_assert();
    }
}
