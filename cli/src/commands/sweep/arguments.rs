//! The flags of `mcpfault sweep`.

use std::{path::PathBuf, thread::available_parallelism};

use anyhow::ensure;
use mcpfault_crds::{duration::GoDuration, matching::Globs};
use mcpfault_local::Answerer;
use mcpfault_sweep::{
    Jobs, Mode, RunScripts, Scope, fault_names,
    running::{SweepOptions, cell_process},
};

use super::deployed_arguments::DeployedArguments;
use crate::flags::{self, ReplyArguments, ServerArguments};

#[derive(clap::Args)]
#[command(
    after_help = "With a command, each of the task's writes reaches its server once, unless the sweep is live. With none, \
        it tries a few requests of each deployed agent, as in: mcpfault sweep -n shop -l app=tools --out out. It exits with 0 for Passed, 1 for \
        Failed and 3 for Inconclusive. After an interruption, the same command goes on from there."
)]
pub struct Arguments {
    #[command(flatten)]
    pub servers: ServerArguments,
    /// Where sweep.html, sweep.json, sweep.md, junit.xml and each cell's experiment and reports go.
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,
    /// Run each cell this many times, since a model varies.
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub repeats: u16,
    /// With 2, also fault the calls by which the agent recovered.
    #[arg(long, value_name = "1|2", default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=2))]
    pub depth: u8,
    /// Try only this fault, by its name in the grid. It may be repeated, and takes the wildcards * and ?.
    #[arg(long, value_name = "NAME", value_parser = known_fault)]
    fault: Vec<String>,
    /// Fault only this tool's calls. It may be repeated, and takes the wildcards * and ?.
    #[arg(long, value_name = "NAME")]
    tool: Vec<String>,
    /// Try only the cells that failed in this earlier sweep.
    #[arg(long, value_name = "SWEEP_JSON")]
    pub failed: Option<PathBuf>,
    /// Say what is new, fixed and unchanged since this earlier sweep, and exit with 1 only for a new failure.
    #[arg(long, value_name = "SWEEP_JSON")]
    pub baseline: Option<PathBuf>,
    /// Keep the tools' and the model's answers in this file, for --replay. It holds no key.
    #[arg(long, value_name = "FILE", conflicts_with_all = ["live", "reset", "verify", "replay"])]
    record: Option<PathBuf>,
    /// Answer from this recording, and start or dial no server and no model. What is not in it is Inconclusive.
    #[arg(long, value_name = "FILE", conflicts_with_all = ["live", "reset", "verify"])]
    replay: Option<PathBuf>,
    /// Let every run reach the servers, writes included. --reset and --verify imply it.
    #[arg(long)]
    live: bool,
    /// Make this many runs side by side, each in a process of its own. Default: the number of cores, not counting runs that only
    /// wait out a timeout; or 1 if the sweep is live or has a port of its own to listen on.
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    jobs: Option<u16>,
    /// Fault only the first so many calls of each tool.
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=1000))]
    calls_per_tool: u32,
    /// A shell command to run before each run, to put the servers' data back.
    #[arg(long, value_name = "COMMAND")]
    pub reset: Option<String>,
    /// A shell command to run after each run. If it fails, so does the run.
    #[arg(long, value_name = "COMMAND")]
    pub verify: Option<String>,
    /// An agent that takes longer has hung. Default: 90s more than three times as long as it takes with no fault.
    #[arg(long, value_name = "DURATION", value_parser = flags::time_limit)]
    pub timeout: Option<GoDuration>,
    /// Go on without asking, though the agent writes or the traffic is live.
    #[arg(short, long)]
    pub yes: bool,
    /// Take spec.tools and spec.traffic from this experiment, such as one that `init` drafted, in place of guesses.
    /// A sweep of deployed agents takes its checks too.
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    pub facts: Option<PathBuf>,
    #[command(flatten)]
    pub reply: ReplyArguments,
    /// Make one run for the sweep that has started this process.
    #[arg(long = cell_process::FLAG, hide = true)]
    pub is_one_run: bool,
    /// The agent, which is to do one task and exit: with 0, unless it has crashed.
    #[arg(last = true, requires = "servers")]
    pub command: Vec<String>,
    #[command(flatten)]
    pub deployed: DeployedArguments,
}

fn known_fault(pattern: &str) -> Result<String, String> {
    let globs = Globs::new(Some(&[pattern.into()]));
    if fault_names().any(|name| globs.matches(name)) {
        Ok(pattern.into())
    } else {
        Err(format!("the faults are {}", Vec::from_iter(fault_names()).join(", ")))
    }
}

impl Arguments {
    pub fn options(&self) -> anyhow::Result<SweepOptions> {
        let mode = self.mode();
        let mut servers = self.servers.options();
        servers.answerer = match mode {
            Mode::Live | Mode::Deployed => Answerer::RealServers,
            Mode::Once => Answerer::RecordingStandIns,
            Mode::Replay => Answerer::ReplayingStandIns,
        };
        let is_one_at_a_time = mode == Mode::Live || !servers.listen.is_empty() || self.reply.spans.has_a_fixed_port();
        let jobs = match self.jobs {
            Some(jobs) => Jobs::exactly(jobs.into()),
            None if is_one_at_a_time => Jobs::exactly(1),
            None => Jobs::for_cores(available_parallelism().map_or(1, usize::from)),
        };
        let has_scripts = self.reset.is_some() || self.verify.is_some();
        ensure!(
            jobs.in_all == 1 || !has_scripts,
            "--jobs: with --reset or --verify, runs share the servers' data, so it must be 1"
        );
        ensure!(
            jobs.in_all == 1 || servers.listen.is_empty(),
            "--jobs: with --listen, runs share one address, so it must be 1"
        );
        Ok(SweepOptions {
            servers,
            command: self.command.clone(),
            out: self.out.clone(),
            scope: self.scope(),
            repeats: self.repeats.into(),
            jobs,
            mode,
            recording: self.replay.clone().or(self.record.clone()),
            baseline: self.baseline.clone(),
            failed: self.failed.clone(),
            scripts: RunScripts { reset: self.reset.clone(), verify: self.verify.clone() },
            timeout: self.timeout,
            reply_flags: self.reply.to_args(),
        })
    }

    pub fn scope(&self) -> Scope {
        let unless_empty = |patterns: &Vec<String>| if patterns.is_empty() { None } else { Some(patterns.clone()) };
        Scope {
            faults: unless_empty(&self.fault),
            tools: unless_empty(&self.tool),
            cells: None,
            calls_per_tool: self.calls_per_tool,
            goes_deeper: self.depth == 2,
        }
    }

    pub fn mode(&self) -> Mode {
        if self.live || self.reset.is_some() || self.verify.is_some() {
            Mode::Live
        } else if self.replay.is_some() {
            Mode::Replay
        } else {
            Mode::Once
        }
    }
}
