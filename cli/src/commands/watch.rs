//! `mcpfault watch`: follows an experiment in the cluster.

use std::process::ExitCode;

use mcpfault_cluster::client::ClusterRun;
use mcpfault_crds::{duration::GoDuration, status::Status};
use mcpfault_local::Interrupts;

use crate::{
    flags::{self, ExperimentName},
    follow::{self, FollowEnd, FollowResult, ProgressFormat},
    output::{OutputFormat, exit_status},
    summary,
    terminal::{show, tell},
    view,
};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    experiment: ExperimentName,
    /// Exit with 0 for Passed, 1 for Failed and 3 for Inconclusive, or for a watch that is left before the end.
    #[arg(long)]
    exit_status: bool,
    /// Stop watching after this long, and exit with 3. The run goes on.
    #[arg(long, value_name = "DURATION", value_parser = flags::time_limit)]
    timeout: Option<GoDuration>,
    /// Give lines of progress in place of the live view.
    #[arg(long)]
    plain: bool,
}

pub async fn run(arguments: Arguments, output: OutputFormat) -> anyhow::Result<ExitCode> {
    let run = arguments.experiment.find().await?;
    let format = match output {
        OutputFormat::Text if !arguments.plain && view::is_supported() => ProgressFormat::LiveView,
        OutputFormat::Text => ProgressFormat::Lines,
        _ => ProgressFormat::JsonLines,
    };
    let FollowResult { end, last_status } =
        follow::until_end(&run, format, arguments.timeout, &mut Interrupts::new()?).await?;
    let name = &run.experiment.name;
    let verdict = match end {
        FollowEnd::RunEnded => last_status.verdict,
        FollowEnd::Interrupted => None,
        FollowEnd::TimedOut(limit) => {
            tell(&format!("{name} has not ended after {limit}, and goes on"));
            return Ok(exit_status(None));
        }
        FollowEnd::NoOperator => {
            tell(&format!("no operator is installed for its namespace, so {name} has no faults and will not end"));
            return Ok(exit_status(None));
        }
    };
    if end == FollowEnd::RunEnded && output == OutputFormat::Text {
        show_outcome(&run, &last_status).await;
    }
    Ok(if arguments.exit_status { exit_status(verdict) } else { ExitCode::SUCCESS })
}

/// Someone may watch an experiment who may not read its report.
async fn show_outcome(run: &ClusterRun, status: &Status) {
    match run.saved().await {
        Ok(saved) => show(&summary::report_text(&saved.report)),
        Err(error) => {
            show(&summary::report_text(&run.report_from(status)));
            tell(&format!("warning: that is its status, since its report cannot be read: {error:#}"));
        }
    }
}
