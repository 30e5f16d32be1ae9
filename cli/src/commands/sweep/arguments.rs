//! The flags of `mcpfault sweep`.

use std::path::PathBuf;

use mcpfault_crds::{duration::GoDuration, matching::Globs};
use mcpfault_sweep::{RunScripts, Scope, fault_names, running::SweepOptions};

use crate::flags::{self, ReplyArguments, ServerArguments};

#[derive(clap::Args)]
#[command(
    after_help = "Each run really calls the servers, writes included. It exits with 0 for Passed, 1 for Failed and 3 for \
        Inconclusive. After an interruption, the same command goes on from there.",
    mut_group("servers", |servers| servers.required(true))
)]
pub struct Arguments {
    #[command(flatten)]
    pub servers: ServerArguments,
    /// Where sweep.html, sweep.json, sweep.md and each cell's experiment and reports go.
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
    /// Go on without asking, though the agent writes.
    #[arg(short, long)]
    pub yes: bool,
    /// Take spec.tools and spec.traffic from this experiment, such as one that `init` drafted, in place of guesses.
    #[arg(short = 'f', long = "filename", value_name = "FILE")]
    pub facts: Option<PathBuf>,
    #[command(flatten)]
    pub reply: ReplyArguments,
    /// The agent, which is to do one task and exit: with 0, unless it has crashed.
    #[arg(last = true, required = true)]
    pub command: Vec<String>,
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
    pub fn options(&self) -> SweepOptions {
        let faults = if self.fault.is_empty() { None } else { Some(self.fault.clone()) };
        SweepOptions {
            servers: self.servers.options(),
            command: self.command.clone(),
            out: self.out.clone(),
            scope: Scope { faults, calls_per_tool: self.calls_per_tool, goes_deeper: self.depth == 2 },
            repeats: self.repeats.into(),
            scripts: RunScripts { reset: self.reset.clone(), verify: self.verify.clone() },
            timeout: self.timeout,
            reply_flags: self.reply.to_args(),
        }
    }
}
