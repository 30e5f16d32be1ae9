//! The flags of `mcpfault sweep` for a sweep of deployed agents.

use std::path::PathBuf;

use mcpfault_cluster::client::targets::PodChoice;
use mcpfault_crds::{duration::GoDuration, spec::Protocol};

use crate::flags::{self, ClusterArguments, EndpointArguments};

/// The flags that mean nothing without a command.
const FOR_A_COMMAND: [&str; 19] = [
    "command",
    "config",
    "upstream",
    "model_api",
    "listen",
    "repeats",
    "depth",
    "record",
    "replay",
    "live",
    "jobs",
    "calls_per_tool",
    "reset",
    "verify",
    "timeout",
    "reply",
    "otlp",
    "judge_url",
    "judge_model",
];

#[derive(clap::Args)]
#[group(skip)]
#[command(
    next_help_heading = "With no command, for deployed agents",
    group = clap::ArgGroup::new("deployed").multiple(true).conflicts_with_all(FOR_A_COMMAND).args([
        "selector", "model_pods", "port", "hits", "stage_timeout", "max_share", "dry_run", "notify_url_file", "mcp_path",
        "headers", "namespace", "context", "kubeconfig",
    ])
)]
pub struct DeployedArguments {
    /// The MCP servers' pods, by label. It may be repeated. Default: the targets of -f.
    #[arg(short = 'l', long)]
    selector: Vec<String>,
    /// Pods that serve a model's API, by label. The model's faults are tried too, and each cell is priced in model tokens.
    #[arg(long, value_name = "SELECTOR", requires = "selector")]
    model_pods: Vec<String>,
    /// The servers' MCP port, by number or name, where their pods declare several.
    #[arg(long, requires = "selector")]
    port: Option<String>,
    /// Try each fault on this many requests of each agent.
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=1000))]
    pub hits: u32,
    /// How long to watch at first, and the longest that one fault is on. A tool that nobody calls in this time is Inconclusive.
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = flags::time_limit)]
    pub stage_timeout: GoDuration,
    /// Wait between faults, so that they hit less than this share of all calls. With 100 it never waits.
    #[arg(long, value_name = "PERCENT", default_value_t = 10, value_parser = clap::value_parser!(u8).range(1..=100))]
    pub max_share: u8,
    /// Watch, show the plan, and try no fault.
    #[arg(long)]
    pub dry_run: bool,
    /// Post what is new, or why the sweep has stopped, to the Slack-compatible webhook whose URL is in this file.
    #[arg(long, value_name = "FILE")]
    pub notify_url_file: Option<PathBuf>,
    #[command(flatten)]
    pub endpoint: EndpointArguments,
    #[command(flatten)]
    pub cluster: ClusterArguments,
}

impl DeployedArguments {
    /// Empty if no selector is given.
    pub fn pod_choices(&self) -> Vec<PodChoice> {
        let server = |selector: &String| PodChoice {
            selector: selector.clone(),
            protocol: Protocol::Mcp,
            port: self.port.clone(),
        };
        let model = |selector: &String| PodChoice { selector: selector.clone(), protocol: Protocol::Model, port: None };
        self.selector.iter().map(server).chain(self.model_pods.iter().map(model)).collect()
    }
}
